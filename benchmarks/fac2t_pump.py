"""The FAC2T paper's table for its pump, with a shuffled and with a chronological split.

python -m benchmarks.fac2t_pump DATA_DIR

The data is a tenth of the paper's. A fifth of the rows are the test, and the last tenth of the
others validates the network. Figures are the mean squared test error of the exported model, with
each sensor scaled to 0..1: the median of three seeds. The paper states neither scale nor split.
A shuffled test row has its neighbours in the training data, so that split flatters every method.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.protocol import complete_rows
from edge.engine.runtime import Model
from trainer.regression import ann, lbfr, svr
from trainer.selection.fac2t import cluster_sensors, representatives
from trainer.selection.pca import block_grams, component_count, correlation

PUBLISHED = {  # LBFR, ANN and SVR, by the number of sensors kept
    7: (0.0095527, 0.0053111, 0.0098801),
    12: (0.0056825, 0.0030742, 0.0059130),
    17: (0.0034265, 0.0017912, 0.0035294),
}
SEEDS = range(3)


def errors(readings: np.ndarray, kept: int, shuffled: bool, seed: int) -> list[float]:
    """Test MSE on the min-max scale of LBFR, ANN, SVR and the training mean."""
    rng = np.random.default_rng(seed)
    if shuffled:
        readings = rng.permutation(readings)
    known = readings[: int(0.8 * len(readings))]
    z = (readings - known.mean(axis=0)) / known.std(axis=0)
    train, valid, test = np.split(z, [int(0.9 * len(known)), len(known)])
    grams = block_grams(z[: len(known)])
    physical = representatives(correlation(grams.sum(axis=0)), cluster_sensors(grams, kept, rng))
    virtual = np.setdiff1d(np.arange(z.shape[1]), physical)
    data = train[:, physical], train[:, virtual], valid[:, physical], valid[:, virtual]
    estimates = [Model(method.fit(*data, seed))(test[:, physical]) for method in (lbfr, ann, svr)]
    ranges = np.ptp(z[:, virtual], axis=0)
    return [np.mean(((guess - test[:, virtual]) / ranges) ** 2) for guess in (*estimates, 0)]


def main(folder: Path) -> None:
    readings = complete_rows(folder, "pump").select(pl.selectors.float()).to_numpy().astype(float)
    start = component_count(np.corrcoef(readings[: int(0.8 * len(readings))].T), 0.95)
    print(f"{len(readings):,} rows of {readings.shape[1]} sensors; PCA starts at {start}\n")
    print("| Kept | Split | LBFR | ANN | SVR | Training mean |\n|---|---|---|---|---|---|")
    for kept, published in PUBLISHED.items():
        print(f"| {kept} | the paper's figures |", *(f"{mse:.4f} |" for mse in published), "|")
        for split in ("shuffled", "chronological"):
            runs = [errors(readings, kept, split == "shuffled", seed) for seed in SEEDS]
            print(f"| {kept} | {split} |", *(f"{mse:.4f} |" for mse in np.median(runs, axis=0)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
