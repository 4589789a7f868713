"""`Series`, one sensor's times and values, and operations on many of them at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import polars as pl

from edge.engine.records import UNAVAILABLE
from trainer.history.conservation import Part

T = TypeVar("T")
R = TypeVar("R")

_MIN_THREADED_SIZE = 20_000  # with fewer values to an item, threads cost more than they save


@dataclass(frozen=True, eq=False)
class Series:
    """One sensor's readings from one asset.

    The series of a wide table share one `times` array, so that work on it can be done once.
    """

    name: str
    times: np.ndarray
    values: np.ndarray  # NaN for no reading; `UNAVAILABLE` (infinity) for a report of no value
    unit: str = ""
    asset: str = "main"
    tags: dict[str, str] = field(default_factory=dict)  # long form: column name -> label
    source: tuple[str, ...] = ()  # its table's folders, file and worksheet
    wide: bool = True  # whether it was a column of its own, as opposed to rows with a tag
    changes_only: bool = False  # whether its file is known to omit repeated values
    part: Part | None = None  # the cells that it was read from
    missing: tuple[float, ...] = ()  # the missing-value codes that were found in it


BySensor = dict[str, list[Series]]  # each sensor's series, one per asset


def in_parallel(work: Callable[[T], R], items: Iterable[T], size: int) -> list[R]:
    """Maps `work` over `items`, each of which has up to `size` values.

    Large items are given to threads, which use every core since NumPy and Polars release the GIL.
    """
    items = list(items)
    if len(items) < 2 or size < _MIN_THREADED_SIZE:
        return [work(item) for item in items]
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(work, items))


def longest(series: Iterable[Series]) -> int:
    """The most readings that any of them has."""
    return max((len(each.values) for each in series), default=0)


def min_max(values: np.ndarray) -> np.ndarray:
    """The lowest and highest value, ignoring NaN and `UNAVAILABLE`, without copying the array."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if high == UNAVAILABLE:
        high = values.max(where=values < UNAVAILABLE, initial=low)
    return np.array([low, high])


def distinct_times(arrays: list[np.ndarray]) -> np.ndarray:
    """The sorted union of arrays of times that are each sorted and without repeats."""
    unique = list({id(array): array for array in arrays}.values())
    if len(unique) == 1:
        return unique[0]
    times = np.concatenate(unique)
    times.sort()
    return times[np.append(True, times[1:] > times[:-1])]


def union_times(arrays: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray | slice]]:
    """The sorted union of several arrays of times, and each array's positions in it."""
    first = arrays[0]
    unique = {id(array): array for array in arrays}
    if all(np.array_equal(c, first) for c in unique.values()) and (first[1:] > first[:-1]).all():
        return first, [slice(None)] * len(arrays)
    times = np.concatenate(list(unique.values()))
    order = times.argsort(kind="stable")  # fast on runs that are already sorted
    times = times[order]
    new = np.append(True, times[1:] > times[:-1])
    ranks = np.empty_like(order)
    ranks[order] = np.cumsum(new) - 1
    ends = np.cumsum([len(array) for array in unique.values()])
    places = dict(zip(unique, np.split(ranks, ends[:-1]), strict=True))
    return times[new], [places[id(array)] for array in arrays]


def selected_rows(place: np.ndarray | slice, mask: np.ndarray) -> np.ndarray:
    """The positions, from `union_times`, of the readings where `mask` is true."""
    return np.flatnonzero(mask) if isinstance(place, slice) else place[mask]


def map_times(work: Callable[[np.ndarray], R], series: list[Series]) -> list[R]:
    """`work(times)` for each series, computed once for each shared array."""
    arrays = {id(each.times): each.times for each in series}
    results = {key: work(times) for key, times in arrays.items()}
    return [results[id(each.times)] for each in series]
