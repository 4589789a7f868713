"""MCStream's clusters against river's: `python -m benchmarks.mcstream_quality DATA_DIR`.

On each set every clusterer gets twelve settings, and is shown at the one with the best adjusted
Rand index. Six are steps of its scale (a radius, or a number of clusters), each tried two ways.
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

WINDOW = 3000


class Trial(NamedTuple):
    dimensions: int
    radius: float
    clusters: int
    second_way: bool


class AsRiver:
    def __init__(self, trial: Trial, strict: bool) -> None:
        self._strict = strict
        self._stream = MCStream(
            trial.dimensions,
            trial.radius,
            memory=WINDOW,
            min_points=2 if trial.second_way else 5,
            capacity=1024,
        )

    def learn_one(self, row: dict[int, float]) -> None:
        self._stream.learn(list(row.values()))

    def predict_one(self, row: dict[int, float]) -> int:
        """Rows without a label count as one more cluster."""
        return self._stream.predict(list(row.values()), strict=self._strict) or 0


CLUSTERERS: dict[str, Callable[[Trial], Any]] = {
    "MCStream": lambda trial: AsRiver(trial, strict=False),
    "MCStream, strict": lambda trial: AsRiver(trial, strict=True),
    "DBSTREAM": lambda trial: cluster.DBSTREAM(
        trial.radius,
        fading_factor=1 / WINDOW,
        cleanup_interval=100,
        intersection_factor=0.1 if trial.second_way else 0.3,
    ),
    # Its epsilon bounds the RMS distance from a centre, which is about half the greatest.
    "DenStream": lambda trial: cluster.DenStream(
        decaying_factor=100 / WINDOW,
        epsilon=trial.radius / 2,
        mu=2 if trial.second_way else 5,
        n_samples_init=100,
    ),
    "CluStream": lambda trial: cluster.CluStream(
        trial.clusters,
        max_micro_clusters=30 if trial.second_way else 60,
        time_window=WINDOW,
        seed=0,
        mu=0.5,
        sigma=0.1,
    ),
    "STREAMKMeans": lambda trial: cluster.STREAMKMeans(
        10 if trial.second_way else 100, trial.clusters, seed=0, mu=0.5, sigma=0.1
    ),
    "KMeans": lambda trial: cluster.KMeans(
        trial.clusters, 0.05 if trial.second_way else 0.5, seed=0, mu=0.5, sigma=0.1
    ),
}


def labelled(model: Any, rows: np.ndarray) -> np.ndarray:
    if not isinstance(model, cluster.DenStream):
        return np.array([model.predict_one(row) for row in as_dicts(rows)])
    # It would cluster afresh for each row before taking the nearest centre. Once is enough.
    model.predict_one(as_dicts(rows[:1])[0])
    centres = [list(each.center.values()) for each in model.clusters.values()]
    return nearest(rows, np.array(centres))[0]


def judge(model: Any, stream: Stream) -> np.ndarray:
    """Rand index, purity and clusters used, as means over windows labelled after learning them."""
    results = []
    for start in range(0, len(stream.rows), WINDOW):
        window = stream.take(slice(start, start + WINDOW))
        for row in as_dicts(window.rows):
            model.learn_one(row)
        labels, classes = labelled(model, window.rows), window.classes
        results.append(
            (adjusted_rand_score(classes, labels), purity(classes, labels), len(set(labels)))
        )
    return np.mean(results, axis=0)


def tuned(name: str, stream: Stream, radii: np.ndarray, counts: list[int]) -> np.ndarray:
    trials = (
        Trial(stream.rows.shape[1], radius, count, second_way)
        for (radius, count), second_way in product(zip(radii, counts, strict=True), (False, True))
    )
    return max((judge(CLUSTERERS[name](trial), stream) for trial in trials), key=lambda r: r[0])


def show(name: str, results: np.ndarray) -> None:
    print_row(name, *(f"{rand:.3f} / {pure:.3f} / {k:.0f}" for rand, pure, k in results))


def main(data: Path) -> None:
    print("Adjusted Rand index / purity / clusters")
    print_head("Set", *CLUSTERERS)
    of_shapes = []
    for name, stream in shapes(data):
        true_count = len(set(stream.classes))
        counts = [max(round(true_count * share), 2) for share in (0.5, 0.75, 1, 1.25, 1.5, 2)]
        sample, radii = stream.shuffled(WINDOW), np.geomspace(0.025, 0.14, 6)
        of_shapes.append(np.array([tuned(each, sample, radii, counts) for each in CLUSTERERS]))
        show(name, of_shapes[-1])
    show("**mean of the shapes**", np.mean(of_shapes, axis=0))

    kdd, radii, counts = kdd99(data), np.geomspace(0.2, 1.5, 6), [2, 3, 4, 6, 10, 23]
    in_order = kdd.take(np.linspace(0, len(kdd.rows) - 1, 4 * WINDOW).astype(int))
    for name, stream in (("in order", in_order), ("shuffled", kdd.shuffled(2 * WINDOW))):
        results = np.array([tuned(each, stream, radii, counts) for each in CLUSTERERS])
        show(f"**KDD99, {name}**", results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
