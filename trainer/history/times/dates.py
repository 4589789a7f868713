"""Columns of written times, and whether their day or their month comes first."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from trainer.history.files.raw import sample
from trainer.history.times.shapes import INTERVAL_END, ORDERS, WRAPPING, Shape, shape_of

DAY = 86400.0
_MAX_SHAPES = 40  # zones times halves of the day times spellings, with room to spare
_YEAR_1800 = -5.4e9  # an earlier date is a two-digit year that was read as four
_CLEARLY = 3  # one order must leave a gap this many times as long as the other's


@dataclass(frozen=True)
class Stamps:
    wall: np.ndarray  # seconds since 1970 as the clock showed them; NaN if unreadable
    offset: np.ndarray  # seconds east of Greenwich; NaN where no zone is named

    @staticmethod
    def local(wall: np.ndarray, offset: float = np.nan) -> "Stamps":
        return Stamps(wall, np.full(len(wall), offset))


def read_dates(text: pl.Series, order: str | None, zones: Mapping[str, float]) -> dict[str, Stamps]:
    """The column under each order of day and month that reads the most of it.

    The only key is "" if the order makes no difference.
    """
    if 2 * text.head(100).n_unique() < 100 < len(text):  # long form: read each run of a time once
        runs = text.rle().struct.unnest()
        lengths = runs["len"].to_numpy()
        return {
            key: Stamps(each.wall.repeat(lengths), each.offset.repeat(lengths))
            for key, each in _read_orders(runs["value"], order, zones).items()
        }
    return _read_orders(text, order, zones)


def _read_orders(
    text: pl.Series, order: str | None, zones: Mapping[str, float]
) -> dict[str, Stamps]:
    text = text.str.strip_chars(WRAPPING)
    if sample(text, 20).str.contains(INTERVAL_END).any():
        text = text.str.replace(INTERVAL_END, "$1")
    stamps, by_order = _read(text, order or "dmy", zones)
    if order or not by_order:
        return {"": stamps}
    first = next(iter(sample(text, 20)), "")
    others = ORDERS[1:2] if re.search(r"\d{4}", first) else ORDERS[1:]
    readings = {"dmy": stamps} | {other: _read(text, other, zones)[0] for other in others}
    unread = {key: np.isnan(value.wall).sum() for key, value in readings.items()}
    readings = {
        key: value for key, value in readings.items() if unread[key] == min(unread.values())
    }
    if "dmy" in readings and re.match(r"\d\d?\. ?\d\d?\.", first):
        readings.pop("mdy", None)  # nobody writes the month first with dots
    return readings


def settle(candidates: Mapping[str, np.ndarray]) -> str | None:
    """The order under which the times lie closest together, or None if none clearly does."""
    times = {order: np.unique(wall[~np.isnan(wall)]) for order, wall in candidates.items()}
    gaps = {order: np.diff(wall) if len(wall) > 1 else np.ones(1) for order, wall in times.items()}
    widest = {order: gap.max() for order, gap in gaps.items()}
    usual = min(gap for order, gap in widest.items() if order != "ymd")
    if "ymd" in widest and _CLEARLY * widest["ymd"] > usual:
        del widest["ymd"]  # so rare with a two-digit year that it needs evidence
    best, *others = sorted(widest, key=widest.__getitem__)
    for other in others:
        if np.array_equal(candidates[best], candidates[other], equal_nan=True):
            continue
        monthly = gaps[other].min() >= 27 * DAY and widest[other] <= 32 * DAY
        if monthly or widest[other] < _CLEARLY * widest[best]:
            rising = [o for o in (best, other) if not (np.diff(candidates[o]) < 0).any()]
            return rising[0] if len(rising) == 1 else None
    return best


def in_half(wall: np.ndarray, afternoon: np.ndarray | bool) -> np.ndarray:
    """Times from a 12-hour clock, moved to their half of the day."""
    return wall + DAY / 2 * (afternoon - (wall % DAY >= DAY / 2).astype(int))


def _read(text: pl.Series, order: str, zones: Mapping[str, float]) -> tuple[Stamps, bool]:
    stamps = Stamps.local(np.full(len(text), np.nan))
    rows = np.arange(len(text))
    tried: list[Shape] = []
    while len(rows) and len(tried) < _MAX_SHAPES:
        shapes = (shape_of(cell[:80], order, zones) for cell in sample(text, 200))
        shape = next((shape for shape in shapes if shape and shape not in tried), None)
        if shape is None:
            break
        tried.append(shape)
        wall = _apply(shape, text)
        unread = np.isnan(wall)
        stamps.wall[rows] = wall
        stamps.offset[rows] = shape.offset
        rows, text = rows[unread], text.filter(unread)
    return stamps, any(shape.by_order for shape in tried)


def _apply(shape: Shape, text: pl.Series) -> np.ndarray:
    try:
        parsed = text.str.to_datetime(shape.format, time_unit="us", strict=False, cache=False)
    except pl.exceptions.ComputeError:  # the cell only resembled a time
        return np.full(len(text), np.nan)
    wall = parsed.dt.epoch("us").to_numpy() / 1e6
    wall[wall < _YEAR_1800] = np.nan
    if shape.half:
        wall = in_half(wall, shape.half == "p")
    return wall + DAY if shape.midnight else wall
