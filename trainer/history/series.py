"""One sensor's readings, and how the pieces from several files become one."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import polars as pl

from edge.engine.records import UNAVAILABLE

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class Series:
    """The columns of a wide table share one `times` array, so work on it is done once."""

    name: str
    times: np.ndarray
    values: np.ndarray  # coded as `Frames.readings`
    unit: str = ""
    asset: str = "main"
    tags: dict[str, str] = field(default_factory=dict)  # that may yet become part of the name
    source: str = ""  # the label of its file
    wide: bool = True  # whether it was a column, in rows with the other sensors
    changes_only: bool = False  # whether its file is known to omit repeated values


BySensor = dict[str, list[Series]]  # each sensor's series, one per asset


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """NumPy and Polars release the interpreter, so columns can use every core."""
    items = list(items)
    if len(items) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(work, items))


def min_max(values: np.ndarray) -> np.ndarray:
    """The lowest and highest reading, without copying those that are numbers."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if high == UNAVAILABLE:
        high = values.max(where=values < UNAVAILABLE, initial=low)
    return np.array([low, high])


def union_times(arrays: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray | slice]]:
    """Every time that occurs, in order, and the place in that of each clock's times."""
    first = arrays[0]
    unique = {id(array): array for array in arrays}
    if all(np.array_equal(c, first) for c in unique.values()) and (first[1:] > first[:-1]).all():
        return first, [slice(None)] * len(arrays)
    times = np.concatenate(list(unique.values()))
    order = times.argsort(kind="stable")  # which merges the stretches that are in order already
    times = times[order]
    new = np.append(True, times[1:] > times[:-1])
    ranks = np.empty_like(order)
    ranks[order] = np.cumsum(new) - 1
    ends = np.cumsum([len(array) for array in unique.values()])
    places = dict(zip(unique, np.split(ranks, ends[:-1]), strict=True))
    return times[new], [places[id(array)] for array in arrays]


def map_times(work: Callable[[np.ndarray], R], series: list[Series]) -> list[R]:
    """What `work` makes of each series' times. Those that share them share the result."""
    arrays = {id(each.times): each.times for each in series}
    results = {key: work(times) for key, times in arrays.items()}
    return [results[id(each.times)] for each in series]
