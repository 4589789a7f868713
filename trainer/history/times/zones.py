"""Converts local wall-clock times to UTC, across changes of daylight saving.

A `wall` time is local time counted as seconds since 1970-01-01 00:00. Offsets are seconds east of
UTC.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from math import nan
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import polars as pl
import tzlocal

from edge.errors import InputError
from trainer.history.parsing.dates import (
    DAY,
    SHARED_ZONES,
    ZONE_HOURS,
    ZONE_NAMES,
    Timestamps,
    looks_like_time,
)
from trainer.history.raw_table import RawTable, sample

_EPOCH = datetime(1970, 1, 1)
_ABBREVIATION = r"((?:^|[ T])\d\d?:[\d:.]+(?: ?[AaPp][Mm])?) [(\[]?([A-Z]{3,5})\b[)\]]?"


def local_zone() -> str:
    """The IANA name of this machine's time zone."""
    try:
        return tzlocal.get_localzone_name() or "UTC"
    except (ZoneInfoNotFoundError, ValueError):
        raise InputError(
            "this machine's time zone has no name; give one, as in --timezone Europe/Rome"
        ) from None


def abbreviations(zone: str, tables: Iterable[RawTable] = ()) -> dict[str, float]:
    """Hours east of UTC for each zone abbreviation.

    One that several zones share, such as CST, is known if `zone` uses it, or if its twin from the
    other season is in the `tables` too. Any other in the tables is refused.
    """
    own = own_abbreviations(zone)
    by_table = [dict(_abbreviations_in(table)) for table in tables]
    found = {name: where for each in by_table[::-1] for name, where in each.items()}
    hours = {**ZONE_HOURS, **own}
    for name in sorted(found.keys() - hours.keys()):
        # In another file, GMT may come from any system that logs in UTC.
        beside = (found.keys() - {"GMT"}).union(*(each for each in by_table if name in each))
        twins = [value for twin, value in SHARED_ZONES.get(name, {}).items() if twin in beside]
        # The tz database has only numbers, such as "+04", for the abbreviations of many zones.
        if not twins and any(map(str.isalpha, own)):
            raise InputError(
                f"{found[name]}: {name} may stand for more than one time zone; give the zone "
                "that uses it, as in --timezone America/Chicago"
            )
        hours[name] = twins[0] if twins else nan
    return hours


def own_abbreviations(zone: str) -> dict[str, float]:
    """The zone's abbreviations in winter and summer, with their hours east of UTC."""
    moments = (datetime(2025, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7))
    return {str(m.tzname()): (m.utcoffset() or timedelta()) / timedelta(hours=1) for m in moments}


def holds_zones(column: pl.Series) -> bool:
    """Whether the column holds nothing but zone abbreviations."""
    return column.dtype == pl.String and sample(column, 20).is_in(list(ZONE_NAMES)).mean() == 1


def _abbreviations_in(table: RawTable) -> Iterator[tuple[str, str]]:
    """Each abbreviation that follows a time in the table, with the place where it first does."""
    columns = table.cells.get_columns()
    for before, column in zip([None, *columns], columns, strict=False):
        if column.dtype != pl.String:
            continue
        some = sample(column, 20)
        if some.str.contains(_ABBREVIATION).any() and _are_times(some):
            names = column.str.extract(_ABBREVIATION, 2)
        elif before is not None and holds_zones(some) and _are_times(sample(before, 20)):
            names = column.str.strip_chars()
        else:
            continue
        yield from ((names[row], table.where(row)) for row in names.arg_unique() if names[row])


def _are_times(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_temporal()
    return 2 * sum(map(looks_like_time, cells.str.replace(_ABBREVIATION, "$1"))) > len(cells)


def _local_offsets(wall: np.ndarray, zone: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two UTC offsets for each run of times, and the runs' lengths.

    The offsets differ only during a change of daylight saving. The first is the larger in the
    repeated hour of autumn, and the smaller in the skipped hour of spring.
    """
    if zone in ("UTC", "Etc/UTC"):
        return np.zeros(1), np.zeros(1), np.array([len(wall)])
    # Clocks change on a quarter of an hour, so one look-up serves all the times in it.
    runs = np.flatnonzero(np.append(True, wall[1:] != wall[:-1]))
    quarters = np.floor(wall[runs] / 900)
    new = np.append(True, quarters[1:] != quarters[:-1])
    starts, index = np.unique(quarters[new], return_inverse=True)
    days, day_of = np.unique(starts // 96, return_inverse=True)
    info = ZoneInfo(zone)
    edges = np.array([[_offset(d * DAY + s, info, s > 0) for s in (0, DAY)] for d in days])
    offsets = edges[day_of]
    for at in np.flatnonzero(offsets[:, 0] != offsets[:, 1]):
        offsets[at] = [_offset(starts[at] * 900, info, fold) for fold in (False, True)]
    return offsets[index, 0], offsets[index, 1], np.diff(runs[new], append=len(wall))


def ignores_daylight_saving(wall: np.ndarray, zone: str) -> bool:
    """Whether the skipped hour of spring has at least half as many rows as the hour before it."""
    before, after, lengths = _local_offsets(wall, zone)
    if not (before < after).any():
        return False
    skipped = wall[(before < after).repeat(lengths)]
    start = skipped.min() // 3600 * 3600
    hour_before = np.count_nonzero((wall >= start - 3600) & (wall < start))
    return bool(2 * np.count_nonzero(skipped < start + 3600) >= hour_before)


def standard_offset(zone: str, wall: float) -> float:
    """The zone's offset without daylight saving: the smallest of three seasons around `wall`."""
    info = ZoneInfo(zone)
    return min(_offset(wall + days * DAY, info, False) for days in (-120, 0, 120))


def to_utc(stamps: Timestamps, zone: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Seconds since 1970, taking the repeated hour of autumn as its first occurrence.

    The second result is what to add to each time if it belongs to the second occurrence, or None if
    no time is in that hour.
    """
    local = np.isnan(stamps.offset)
    if not local.any():
        return stamps.wall - stamps.offset if stamps.offset.any() else stamps.wall, None
    before, after, lengths = _local_offsets(stamps.wall, zone)
    times = before.repeat(lengths)
    np.copyto(times, stamps.offset, where=~local)
    np.subtract(stamps.wall, times, out=times)
    if not (before > after).any():
        return times, None
    return times, (before - after).clip(0).astype(np.float32).repeat(lengths) * local


def resolve_repeated_hour(times: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Moves one sensor's times in the second occurrence of the repeated hour by `later` seconds.

    `times` must be in the order of the file, since only that tells the two occurrences apart.
    """
    twice = np.flatnonzero(later)
    if len(twice) and np.sign(np.diff(times)).sum() < 0:
        twice = twice[::-1]  # the newest comes first
    years = np.round((times[twice] - times[twice[:1]]) / (365.25 * DAY))
    times = times.copy()
    for year in np.unique(years):
        rows = twice[years == year]
        second = rows[_is_second_occurrence(times[rows])]
        times[second] += later[second]
    return times


def _is_second_occurrence(wall: np.ndarray) -> np.ndarray:
    back = np.diff(wall, prepend=wall[0]) < 0
    if back.sum() == 1:
        return np.cumsum(back) > 0
    # The rows are sorted by local time, or hourly. Take the later half of each group of equal
    # times.
    stamp = pl.col("wall")
    later = (2 * pl.int_range(pl.len()) >= pl.len()).over(stamp)
    return pl.DataFrame({"wall": wall}).select(later).to_series().to_numpy()


def _offset(wall: float, zone: ZoneInfo, fold: bool) -> float:
    moment = (_EPOCH + timedelta(seconds=float(wall))).replace(tzinfo=zone, fold=int(fold))
    return (moment.utcoffset() or timedelta()).total_seconds()
