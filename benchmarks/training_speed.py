"""Time and peak memory of `softgauge train`, as a process, on an otherwise idle machine.

python -m benchmarks.training_speed DATA_DIR [small] [together] [growth] [wide] [race]
"""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import polars as pl

from benchmarks.protocol import Split, print_table, rival_error
from benchmarks.rivals.emulators import paper_on_scikit_learn
from edge.bundle import load_bundle
from firmware_sim.plant import simulate

HEADER = ["History", "Seconds", "CPU seconds", "Peak MiB", "Kept", "Model, kB"]


def plant(rows: int, sensors: int) -> pl.DataFrame:
    recording = simulate(rows, sensors=sensors)
    stamps = pl.from_epoch(pl.Series("time", recording.times.astype("int64")))
    return pl.DataFrame(recording.values, list(recording.names)).insert_column(0, stamps)


def train_command(history: Path, bundle: Path, *flags: str) -> list:
    return [sys.executable, "-m", "trainer.cli", "train", history, "-o", bundle, *flags]


def timed(label: str, table: pl.DataFrame, scratch: Path, *flags: str) -> list:
    table.write_parquet(scratch / "timed.parquet")
    command = train_command(scratch / "timed.parquet", scratch / "bundle", *flags)
    # A small process in between keeps this process's own memory out of the child's peak.
    start = time.perf_counter()
    measure = "import subprocess as s, sys; s.run(sys.argv[1:], check=True, capture_output=True)"
    measure += "; import resource as r; used = r.getrusage(r.RUSAGE_CHILDREN)"
    measure += "; print(used.ru_utime + used.ru_stime, used.ru_maxrss)"
    cpu, peak = subprocess.check_output([sys.executable, "-c", measure, *command]).split()
    seconds = time.perf_counter() - start
    bundle = load_bundle(scratch / "bundle")
    size = len(bundle.estimators[0].model) // 1000
    return [
        label,
        f"{seconds:.1f}",
        f"{float(cpu):.1f}",
        int(peak) // 1024,
        len(bundle.physical),
        size,
    ]


def small(folder: Path, scratch: Path) -> None:
    house = pl.read_parquet(folder / "appliances.parquet")
    tables = {
        "appliances": house,
        "its first 400 rows": house[:400],
        "plant, 400 x 24": plant(400, 24),
    }
    print_table(HEADER, [timed(label, table, scratch) for label, table in tables.items()])


def together(folder: Path, scratch: Path) -> None:
    """Two trainings of appliances, one after the other and at once: the median of three runs."""
    commands = [train_command(folder / "appliances.parquet", scratch / name) for name in "ab"]

    def seconds(at_once: int) -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(partial(subprocess.run, check=True, capture_output=True), commands))
        return time.perf_counter() - start

    cases = {"one after the other": 1, "at once": 2}
    rows = [[case, f"{median(seconds(n) for _ in range(3)):.1f}"] for case, n in cases.items()]
    print_table(["Two trainings of appliances", "Seconds for both"], rows)


def growth(folder: Path, scratch: Path) -> None:
    table = plant(700_000, 99)
    print_table(
        HEADER, [timed(f"plant, {n:,} x 99", table[:n], scratch) for n in (7000, 70_000, 700_000)]
    )


def wide(folder: Path, scratch: Path) -> None:
    table = plant(50_000, 1000)
    runs = {"plant, 50,000 x 1,000": (), "the same, `--physical 250`": ("--physical", "250")}
    print_table(HEADER, [timed(label, table, scratch, *flags) for label, flags in runs.items()])


def race(folder: Path, scratch: Path) -> None:
    table = plant(875_000, 99)
    _, seconds, _, peak, *_ = timed("", table[:700_000], scratch, "--physical", "25")
    split, bundle = Split.of(table, 700_000, scratch), load_bundle(scratch / "bundle")
    ours = split.error(split.columns(bundle.virtual), split.replay(bundle).estimates)
    start = time.perf_counter()
    theirs = rival_error(split, paper_on_scikit_learn, 25, 0)
    rows = [
        ["Softgauge, from the file to the report", seconds, peak, f"{ours:.4f}"],
        [
            "The paper's pipeline, from an array",
            f"{time.perf_counter() - start:.1f}",
            "",
            f"{theirs:.4f}",
        ],
    ]
    print_table(["700,000 x 99, keeping 25", "Seconds", "Peak MiB", "Error later"], rows)


def main(folder: str, *parts: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for part in (small, together, growth, wide, race):
            if not parts or part.__name__ in parts:
                part(Path(folder), Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
