"""The size of `report.html`, and the CPU time to write it.

python -m benchmarks.report [DATA_DIR]

A quarter of the sensors are kept, so the others each have a chart. Training is not timed.
"""

import sys
import tempfile
import time
from pathlib import Path

from firmware_sim.plant import simulate
from trainer.history.options import ReadOptions
from trainer.history.read import read_history
from trainer.train import Options, train


def measure(path: Path) -> None:
    history = read_history([path], ReadOptions(timezone="UTC"))
    rows, sensors = history.readings.shape
    training = train(history, Options(physical=round(sensors / 4), regressor="lbfr"))
    started = time.process_time()
    size = len(training.render().encode())
    seconds = time.process_time() - started
    print(f"| {path.stem} | {rows:,} x {sensors} | {size / 1000:,.0f} kB | {seconds:.2f} s |")


def main(data: Path | None) -> None:
    print("| History | Rows x sensors | Size | CPU time |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for rows, sensors in ((400, 24), (20_000, 100)):
            simulate(rows, sensors=sensors).write_csv(path := Path(scratch) / "simulated.csv")
            measure(path)
    if data:
        for name in ("appliances", "pump", "beijing_air"):
            measure(data / f"{name}.parquet")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
