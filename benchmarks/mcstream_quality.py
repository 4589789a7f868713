"""MCStream's clusters against river's: `python -m benchmarks.mcstream_quality DATA_DIR`.

On each set every clusterer gets twelve settings, and is shown at the one with the best adjusted
Rand index. They are six radii or numbers of clusters, times two values of a second parameter.

Each window of 3,000 rows is learnt and then labelled, and figures are means over the windows.
"Strict" leaves the halo and rows beyond the radius unlabelled. river labels a row by the nearest
centre of a whole cluster, which costs DBSTREAM and DenStream much on rings and spirals.
"""

import sys
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from river import cluster
from sklearn.metrics import adjusted_rand_score

from benchmarks.streams import Stream, as_dicts, kdd99, print_head, print_row, purity, shapes
from edge.mcstream import MCStream, nearest

WINDOW = 3000  # rows that are learnt and then labelled; also about what each clusterer remembers


class Trial(NamedTuple):
    """One setting of a clusterer, which uses either the radius or the number of clusters."""

    dimensions: int
    radius: float
    clusters: int
    variant: bool  # selects between the two values of the second parameter


class RiverAdapter:
    """MCStream with the interface of river's clusterers."""

    def __init__(self, trial: Trial, strict: bool) -> None:
        self._strict = strict
        self._stream = MCStream(
            trial.dimensions,
            trial.radius,
            memory=WINDOW,
            min_points=2 if trial.variant else 5,
            capacity=1024,
        )

    def learn_one(self, row: dict[int, float]) -> None:
        self._stream.learn(list(row.values()))

    def predict_one(self, row: dict[int, float]) -> int:
        """Rows without a label count as one more cluster."""
        return self._stream.predict(list(row.values()), strict=self._strict) or 0


CLUSTERERS: dict[str, Callable[[Trial], Any]] = {
    "MCStream": lambda trial: RiverAdapter(trial, strict=False),
    "MCStream, strict": lambda trial: RiverAdapter(trial, strict=True),
    "DBSTREAM": lambda trial: cluster.DBSTREAM(
        trial.radius,
        fading_factor=1 / WINDOW,
        cleanup_interval=100,
        intersection_factor=0.1 if trial.variant else 0.3,
    ),
    # DenStream's epsilon bounds the RMS distance from a centre, which is about half the radius.
    "DenStream": lambda trial: cluster.DenStream(
        decaying_factor=100 / WINDOW,
        epsilon=trial.radius / 2,
        mu=2 if trial.variant else 5,
        n_samples_init=100,
    ),
    "CluStream": lambda trial: cluster.CluStream(
        trial.clusters,
        max_micro_clusters=30 if trial.variant else 60,
        time_window=WINDOW,
        seed=0,
        mu=0.5,
        sigma=0.1,
    ),
    "STREAMKMeans": lambda trial: cluster.STREAMKMeans(
        10 if trial.variant else 100, trial.clusters, seed=0, mu=0.5, sigma=0.1
    ),
    "KMeans": lambda trial: cluster.KMeans(
        trial.clusters, 0.05 if trial.variant else 0.5, seed=0, mu=0.5, sigma=0.1
    ),
}


def predict_labels(model: Any, rows: np.ndarray) -> np.ndarray:
    if not isinstance(model, cluster.DenStream):
        return np.array([model.predict_one(row) for row in as_dicts(rows)])
    # DenStream's `predict_one` reclusters on every call and then takes the nearest centre.
    # Reclustering once gives the same labels much faster.
    model.predict_one(as_dicts(rows[:1])[0])
    centres = [list(each.center.values()) for each in model.clusters.values()]
    return nearest(rows, np.array(centres))[0]


def evaluate(model: Any, stream: Stream) -> np.ndarray:
    """Adjusted Rand index, purity and cluster count, averaged over the stream's windows."""
    results = []
    for start in range(0, len(stream.rows), WINDOW):
        window = stream.take(slice(start, start + WINDOW))
        for row in as_dicts(window.rows):
            model.learn_one(row)
        labels, classes = predict_labels(model, window.rows), window.classes
        results.append(
            (adjusted_rand_score(classes, labels), purity(classes, labels), len(set(labels)))
        )
    return np.mean(results, axis=0)


def best_result(name: str, stream: Stream, radii: np.ndarray, counts: list[int]) -> np.ndarray:
    """The `evaluate` result of the setting with the highest adjusted Rand index."""
    trials = (
        Trial(stream.rows.shape[1], radius, count, variant)
        for (radius, count), variant in product(zip(radii, counts, strict=True), (False, True))
    )
    return max((evaluate(CLUSTERERS[name](trial), stream) for trial in trials), key=lambda r: r[0])


def print_results(name: str, results: np.ndarray) -> None:
    print_row(name, *(f"{rand:.3f} / {pure:.3f} / {k:.0f}" for rand, pure, k in results))


def main(data: Path) -> None:
    print("Adjusted Rand index / purity / clusters")
    print_head("Set", *CLUSTERERS)
    shape_results = []
    for name, stream in shapes(data):
        true_count = len(set(stream.classes))
        counts = [max(round(true_count * share), 2) for share in (0.5, 0.75, 1, 1.25, 1.5, 2)]
        sample, radii = stream.shuffled(WINDOW), np.geomspace(0.025, 0.14, 6)
        shape_results.append(
            np.array([best_result(each, sample, radii, counts) for each in CLUSTERERS])
        )
        print_results(name, shape_results[-1])
    print_results("**mean of the shapes**", np.mean(shape_results, axis=0))

    kdd, radii, counts = kdd99(data), np.geomspace(0.2, 1.5, 6), [2, 3, 4, 6, 10, 23]
    in_order = kdd.take(np.linspace(0, len(kdd.rows) - 1, 4 * WINDOW).astype(int))
    for name, stream in (("in order", in_order), ("shuffled", kdd.shuffled(2 * WINDOW))):
        results = np.array([best_result(each, stream, radii, counts) for each in CLUSTERERS])
        print_results(f"**KDD99, {name}**", results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
