"""What FAC2T's clusters add to the default method, against K-Means and random clusters.

python -m benchmarks.fac2t_ablation DATA_DIR [real] [wide]

The clusters are replaced by one K-Means run, or by as many random clusters. The figures are the
sensors that the search's first choice keeps, before validation, with one seed. `wide` does this on
a simulated plant of 1,000 sensors.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import softgauge
from benchmarks.protocol import SETS, Split, complete_rows, print_table
from benchmarks.training_speed import plant
from trainer.dataset.constraints import resolve
from trainer.dataset.options import Options
from trainer.dataset.roles import training_dataset
from trainer.dataset.threads import one_blas_thread
from trainer.dataset.tuning import SearchSettings
from trainer.history.table import History
from trainer.selection.choose import Chooser, Selection

CLUSTERINGS = {"FAC2T": "fac2t", "K-Means": "kmeans", "Random": "random"}


def choices(history: History, **options) -> Iterator[tuple[Selection, float]]:
    """With each clustering: the search's first choice, and the CPU seconds that both steps took."""
    dataset = training_dataset(history, Options())
    for clustering in CLUSTERINGS.values():
        chosen = Options(search=SearchSettings(clustering=clustering), **options)
        start = time.process_time()
        selection = next(Chooser(dataset, resolve(dataset, chosen), chosen).proposals())
        yield selection, time.process_time() - start


def real(folder: Path) -> None:
    rows = []
    for name in SETS:
        table = complete_rows(folder, name)
        with tempfile.TemporaryDirectory() as scratch:
            history = Split.of(table, int(0.8 * len(table)), Path(scratch)).history
        found = [f"{len(s.physical)} ({len(s.spares)})" for s, _ in choices(history)]
        rows.append([name, len(history.sensors), *found])
    print("Sensors kept (and of those, spares)\n")
    print_table(["Set", "Sensors", *CLUSTERINGS], rows)


def wide(folder: Path) -> None:
    found = choices(softgauge.read_history(plant(10_000, 1000)))
    rows = [
        [name, len(selection.physical), len(selection.spares), f"{seconds:.0f}"]
        for name, (selection, seconds) in zip(CLUSTERINGS, found, strict=True)
    ]
    print_table(["Plant, 10,000 x 1,000", "Kept", "Spares", "CPU seconds"], rows)


@one_blas_thread()
def main(folder: str, *parts: str) -> None:
    for part in (real, wide):
        if not parts or part.__name__ in parts:
            part(Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
