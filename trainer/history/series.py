"""One sensor's readings, and how the pieces from several files become one."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import polars as pl

from edge.engine.records import UNAVAILABLE
from edge.errors import InputError
from trainer.history.names import unit_ratio
from trainer.history.table import Note, counted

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


def extremes_of(values: np.ndarray) -> np.ndarray:
    """The lowest and highest reading, without copying those that are numbers."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if high == UNAVAILABLE:
        high = values.max(where=values < UNAVAILABLE, initial=low)
    return np.array([low, high])


def aligned(clocks: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray | slice]]:
    """Every time that occurs, in order, and the place in that of each clock's times."""
    first = clocks[0]
    unique = {id(clock): clock for clock in clocks}
    if all(np.array_equal(c, first) for c in unique.values()) and (first[1:] > first[:-1]).all():
        return first, [slice(None)] * len(clocks)
    times = np.concatenate(list(unique.values()))
    order = times.argsort(kind="stable")  # which merges the stretches that are in order already
    times = times[order]
    new = np.append(True, times[1:] > times[:-1])
    ranks = np.empty_like(order)
    ranks[order] = np.cumsum(new) - 1
    ends = np.cumsum([len(clock) for clock in unique.values()])
    places = dict(zip(unique, np.split(ranks, ends[:-1]), strict=True))
    return times[new], [places[id(clock)] for clock in clocks]


def on_clocks(work: Callable[[np.ndarray], R], series: list[Series]) -> list[R]:
    """What `work` makes of each series' times. Those that share them share the result."""
    clocks = {id(each.times): each.times for each in series}
    results = {key: work(times) for key, times in clocks.items()}
    return [results[id(each.times)] for each in series]


def merge(pieces: list[Series], notes: list[Note]) -> list[Series]:
    """One series per asset and name, in time order. Where a time repeats, the last reading wins."""
    groups: dict[tuple[str, str], list[Series]] = {}
    for piece in pieces:
        groups.setdefault((piece.asset, piece.name), []).append(piece)
    last = dict(zip(pieces, on_clocks(np.max, pieces), strict=True))
    plans = {}
    merged, repeats = [], 0
    for group in groups.values():
        group.sort(key=lambda piece: (last[piece], piece.source))
        key = tuple(id(piece.times) for piece in group)
        if key not in plans:
            plans[key] = aligned([piece.times for piece in group])
            repeats += sum(len(piece.times) for piece in group) - len(plans[key][0])
        merged.append(_joined(group, *plans[key]))
    if repeats:
        problem = f"{counted(repeats, 'row')} repeated a time"
        if repeats >= 0.9 * sum(len(times) for times, _ in plans.values()):
            problem += ", as when a spreadsheet has rounded the times"
        notes.append(Note("", problem, "the last one counts"))
    return merged


def _joined(group: list[Series], times: np.ndarray, places: list[np.ndarray | slice]) -> Series:
    if len(group) == 1 and times is group[0].times:
        return group[0]
    unit = next((piece.unit for piece in group[::-1] if piece.unit), "")
    values = np.full(len(times), np.nan)
    for piece, rows in zip(group, places, strict=True):
        ratio = 1 if _spelt_alike(piece.unit or unit, unit) else unit_ratio(piece.unit, unit)
        if ratio is None:
            raise InputError(
                f'"{piece.name}" is in {piece.unit} in {piece.source}, but elsewhere in {unit}; '
                "export every file in the same unit"
            )
        read = ~np.isnan(piece.values)
        values[read if isinstance(rows, slice) else rows[read]] = piece.values[read] * ratio
    return replace(group[0], times=times, values=values, unit=unit)


def _spelt_alike(*units: str) -> bool:
    plain = {unit.lower().replace("deg", "").strip("°º _").replace("³", "3") for unit in units}
    return len(plain) == 1
