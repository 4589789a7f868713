"""Anomaly detection on SKAB and Tennessee Eastman, and false alarms on ordinary data.

python -m benchmarks.detection DATA_DIR [DETECTOR...]
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.monitored import monitored
from benchmarks.protocol import complete_rows
from trainer.replay import replay

ORDINARY = ("appliances", "air_quality", "beijing_air", "gas_turbine")
SKAB_HISTORY, TEP_ONSET = 400, 160
# A peer alarms above this quantile of its scores on the history.
QUANTILE = 0.999

# Takes a table, how many of its rows are history, and the lengths of the runs that follow.
# Returns, for each run, which rows are alarmed.
Detector = Callable[[pl.DataFrame, int, list[int]], list[np.ndarray]]


def softgauge(table: pl.DataFrame, rows: int, runs: list[int]) -> list[np.ndarray]:
    bundle, split = monitored(table, rows)
    assets, names = np.repeat(np.arange(len(runs)), runs), tuple(map(str, range(len(runs))))
    results = replay(bundle, replace(split.test, assets=assets, asset_names=names))
    return np.split(results.anomaly | results.drift | results.fault, np.cumsum(runs)[:-1])


def peer(fit: Callable, table: pl.DataFrame, rows: int, runs: list[int]) -> list[np.ndarray]:
    """`fit` takes z-scored rows and returns a function from such rows to scores [T, k]."""
    values = table.drop("time", strict=False).to_numpy().astype(float)
    values = (values - values[:rows].mean(axis=0)) / values[:rows].std(axis=0).clip(1e-9)
    score = fit(values[:rows])
    levels = np.quantile(score(values[:rows][:: rows // 5000 + 1]), QUANTILE, axis=0)
    return np.split((score(values[rows:]) > levels).any(axis=1), np.cumsum(runs)[:-1])


def pca(history: np.ndarray, components: int | None = None) -> Callable:
    """T2 and Q. By default, the components that explain 85% of the variance."""
    _, singular, axes = np.linalg.svd(history, full_matrices=False)
    variances = singular**2 / len(history)
    kept = components or np.searchsorted(np.cumsum(variances) / variances.sum(), 0.85) + 1

    def score(rows: np.ndarray) -> np.ndarray:
        squares = (rows @ axes.T) ** 2
        t2, q = squares[:, :kept] @ (1 / variances[:kept]), squares[:, kept:].sum(axis=1)
        return np.column_stack((t2, q))

    return score


def river_model(name: str, history: np.ndarray) -> Callable:
    """Learns the history, then only scores: it would otherwise learn a lasting fault."""
    from river import anomaly, feature_extraction

    if name == "HalfSpaceTrees":
        limits = dict(enumerate(zip(history.min(axis=0), history.max(axis=0), strict=True)))
        model = anomaly.HalfSpaceTrees(limits=limits, window_size=len(history), seed=0)
    else:
        gamma = 1 / history.shape[1]
        features = feature_extraction.RBFSampler(gamma, n_components=4, seed=0)
        model = features | anomaly.OneClassSVM(nu=0.1)
    for row in history.tolist():
        model.learn_one(dict(enumerate(row)))
    # The SVM's score is a decision function, which is higher for a normal row.
    sign = 1 if name == "HalfSpaceTrees" else -1
    return lambda rows: (
        sign * np.array([[model.score_one(dict(enumerate(row)))] for row in rows.tolist()])
    )


DETECTORS: dict[str, Detector] = {
    "Softgauge": softgauge,
    "PCA": partial(peer, pca),
    "PCA-11": partial(peer, partial(pca, components=11)),
    "HalfSpaceTrees": partial(peer, partial(river_model, "HalfSpaceTrees")),
    "OneClassSVM": partial(peer, partial(river_model, "OneClassSVM")),
}


def skab(folder: Path, detector: Detector) -> tuple[float, float]:
    """F1 and the share of normal rows alarmed, pooled over the runs."""
    table = pl.read_parquet(folder / "skab.parquet").filter(~pl.col("run").str.contains("free"))
    alarms, labels = [], []
    for run in table.partition_by("run"):
        readings = run.drop("run", "label", "changepoint")
        alarms += detector(readings, SKAB_HISTORY, [len(run) - SKAB_HISTORY])
        labels.append(run["label"].to_numpy()[SKAB_HISTORY:] > 0)
    alarmed, faulty = np.concatenate(alarms), np.concatenate(labels)
    return 2 * (alarmed & faulty).sum() / (alarmed.sum() + faulty.sum()), alarmed[~faulty].mean()


def tennessee_eastman(folder: Path, detector: Detector) -> tuple[float, float]:
    """The mean share of faulty rows alarmed, and the share of the normal run alarmed."""
    table = pl.read_parquet(folder / "tep.parquet")
    names = ["d00", *(f"d{fault:02}_te" for fault in range(22))]
    runs = [table.filter(run=name).drop("run", "label", "fault") for name in names]
    normal, *faulty = detector(pl.concat(runs), len(runs[0]), [len(run) for run in runs[1:]])
    return float(np.mean([run[TEP_ONSET:].mean() for run in faulty])), normal.mean()


def ordinary(folder: Path) -> None:
    print("| Set | Physical | Anomaly or fault | Episodes | Drift | Episodes |")
    print("|---" * 6 + "|")
    for name, keep_all in product(ORDINARY, (True, False)):
        table = complete_rows(folder, name)
        bundle, split = monitored(table, int(0.8 * len(table)), keep_all)
        results = split.replay(bundle)
        starts = [event.kind for event in results.events if event.state == "start"]
        drifts = starts.count("drift")
        print(
            f"| {name} | {'all' if keep_all else 'default:'} {len(bundle.physical)} "
            f"| {(results.anomaly | results.fault).mean():.2%} | {len(starts) - drifts} "
            f"| {results.drift.mean():.0%} | {drifts} |",
            flush=True,
        )


def main(folder: Path, names: list[str]) -> None:
    print("| Detector | SKAB F1 | False alarms | Tennessee Eastman detection | False alarms |")
    print("|---" * 5 + "|")
    for name in names or DETECTORS:
        cells = ["", ""]
        if name != "PCA-11":  # SKAB has only eight sensors
            f1, false_alarms = skab(folder, DETECTORS[name])
            cells = [f"{f1:.3f}", f"{false_alarms:.1%}"]
        cells += [f"{share:.1%}" for share in tennessee_eastman(folder, DETECTORS[name])]
        print("|", " | ".join([name, *cells]), "|", flush=True)
    print()
    ordinary(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
