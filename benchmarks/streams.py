"""Data sets for the MCStream benchmarks, scaled to [0, 1], with their metrics and tables."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn.metrics.cluster import contingency_matrix


class Stream(NamedTuple):
    """Rows [T, D] in the order of arrival, and the true class [T] of each."""

    rows: np.ndarray
    classes: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Stream":
        return Stream(self.rows[index], self.classes[index])

    def shuffled(self, max_rows: int) -> "Stream":
        return self.take(np.random.default_rng(0).permutation(len(self.rows))[:max_rows])


def kdd99(data: Path) -> Stream:
    """The KDD Cup 1999 network connections, classed by type of attack."""
    return _scaled(pl.read_parquet(data / "kdd99.parquet"), "cls")


def epm(data: Path) -> Stream:
    """The UCI Educational Process Mining data set, classed by activity."""
    return _scaled(pl.read_parquet(data / "epm.parquet"), "activity")


def shapes(data: Path) -> Iterator[tuple[str, Stream]]:
    """The labelled two-dimensional clustering sets, with their names."""
    for (name,), table in pl.read_parquet(data / "shapes2d.parquet").group_by(
        "run", maintain_order=True
    ):
        yield str(name), _scaled(table, "cls")


def blobs(rows: int, dimensions: int, seed: int = 0) -> Stream:
    """Five Gaussian blobs, in the same places for every seed."""
    centres = np.random.default_rng(0).uniform(0.2, 0.8, (5, dimensions))
    random = np.random.default_rng(seed)
    classes = random.integers(5, size=rows)
    return Stream(centres[classes] + random.normal(0, 0.03, (rows, dimensions)), classes)


def as_dicts(rows: np.ndarray) -> list[dict[int, float]]:
    """Rows as river takes them."""
    return [dict(enumerate(row)) for row in rows.tolist()]


def purity(classes: np.ndarray, labels: np.ndarray) -> float:
    """The share of rows in their cluster's most common class (the MCStream paper's accuracy)."""
    return float(contingency_matrix(classes, labels).max(axis=0).sum() / len(classes))


def cpu_seconds(rows: Iterable, *functions: Callable[[Any], object]) -> float:
    """The CPU time taken to call each of `functions` on each row."""
    start = time.process_time()
    for row in rows:
        for function in functions:
            function(row)
    return time.process_time() - start


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*names: object) -> None:
    """Print the heading of a Markdown table."""
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def _scaled(table: pl.DataFrame, label: str) -> Stream:
    rows = table.select(pl.col(pl.Float64)).fill_null(0).to_numpy(order="c")
    spans = np.ptp(rows, axis=0)
    classes = table[label].rank("dense").to_numpy()
    return Stream((rows - rows.min(axis=0)) / np.where(spans > 0, spans, 1), classes)
