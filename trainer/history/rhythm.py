"""How often each sensor reports, how long a reading stays good, and the period that follows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainer.history.series import Series

HOLD = 2.5  # usual intervals: one lost reading is bridged, with room for jitter
LONG = 3  # usual intervals after which a sensor is resting, or out
_REGULAR = 0.7  # the share of a regular sensor's gaps that are of about the usual length
_FEW_VALUES = 8
_JUDGED = 5_000  # gaps that show whether a sensor is in every row
_MOSTLY = 0.6  # a sensor in this share of the rows has gone missing from the others


@dataclass(frozen=True)
class Pace:
    """Of the gaps between readings, in seconds."""

    gaps: np.ndarray

    @cached_property
    def interval(self) -> float:
        if not len(self.gaps):
            return 0.0
        # Stamps jitter and are rounded, so the mean of the usual gaps is truer than their median.
        middle = np.quantile(self.gaps, 0.5, method="lower")
        return float(self.gaps[np.abs(self.gaps - middle) <= 0.3 * middle].mean())

    @cached_property
    def regular(self) -> bool:
        usual = np.abs(self.gaps - self.interval) <= 0.3 * self.interval
        return len(usual) > 0 and usual.mean() >= _REGULAR

    @cached_property
    def skips(self) -> bool:
        return len(self.gaps) > 0 and float(np.mean(self.gaps > 1.5 * self.interval)) > 0.01

    @cached_property
    def slow_end(self) -> float:
        return float(np.quantile(self.gaps, 0.9, method="lower")) if len(self.gaps) else 0.0


@dataclass(frozen=True)
class Rhythm:
    pace: Pace
    in_every_row: bool  # nearly, while it reports at all
    longest_rest: float | None  # for a sensor that reports only changes

    def awaited(self, period: float) -> bool:
        prompt = self.pace.interval <= 1.3 * period or self.in_every_row
        return prompt and self.longest_rest is None

    def stale_after(self, period: float) -> float:
        pace = self.pace
        usual = HOLD * max(period, tidy(pace.interval))
        if self.longest_rest is not None:
            return max(usual, tidy(1.5 * self.longest_rest))
        return usual if pace.regular else max(usual, tidy(HOLD * pace.slow_end))


def tidy(seconds: float) -> float:
    """The round figure that an interval is meant to be, if one is near.

    >>> tidy(59.97), tidy(30.62), tidy(0.1004), tidy(3601), tidy(10320.001)
    (60.0, 30.6, 0.1, 3600.0, 10320.0)
    """
    for step in (3600, 60, 1):
        whole = round(seconds / step) * step
        if whole and abs(whole - seconds) <= min(0.015 * seconds, 0.02 * step + 0.1):
            return float(whole)
    return float(f"{seconds:.3g}") if seconds < 100 else float(round(seconds))


def rhythm_of(parts: list[Series], rows: dict[str, np.ndarray], row_pace: Pace) -> Rhythm:
    """`parts` are one sensor's series in each asset; `rows` are each asset's distinct times."""
    changes_only = any(part.changes_only for part in parts)
    plain = not changes_only and (parts[0].wide or (row_pace.regular and not row_pace.skips))
    if plain and all(_fills(part, rows[part.asset]) for part in parts):
        return Rhythm(row_pace, True, None)
    gaps, held, steps, repeats = [], [], [], 0
    for part in parts:
        read = ~np.isnan(part.values)
        times, values = part.times[read], part.values[read]
        some = np.arange(0, len(times) - 1, len(times) // _JUDGED + 1)
        steps.append(np.diff(rows[part.asset].searchsorted([times[some], times[some + 1]]).T))
        live = np.isfinite(values[:-1]) | (not changes_only)  # else the outage is marked as one
        gaps.append(np.diff(times)[live])
        held.append(values[:-1][live])
        repeats += int(np.count_nonzero(values[1:] == values[:-1]))
    pace, before = Pace(np.concatenate(gaps)), np.concatenate(held)
    if changes_only and len(np.unique(before)) <= _FEW_VALUES:
        # A switch or a setpoint may be left alone for any length of time.
        tails = [rows[part.asset][-1] - part.times[-1] for part in parts]
        return Rhythm(pace, False, float(max(pace.gaps.max(initial=0), *tails)))
    if not len(before):
        return Rhythm(pace, False, 0.0)
    in_every_row = float(np.mean(np.concatenate(steps) == 1)) >= _MOSTLY
    if changes_only:
        resting = pace.skips or not pace.regular or pace.gaps.max() > LONG * pace.interval
    elif parts[0].wide and in_every_row:
        resting = False
    else:
        # A sensor with few distinct values that never repeats one is leaving the repeats out.
        sparing = pace.skips and not repeats and 5 * len(np.unique(before)) < len(before)
        alone = row_pace.gaps.size == pace.gaps.size
        resting = sparing or (not pace.regular and (alone or not in_every_row))
    return Rhythm(pace, in_every_row, _longest_rest(pace, before) if resting else None)


def _fills(part: Series, rows: np.ndarray) -> bool:
    whole = len(part.times) == len(rows)
    return whole and int(np.count_nonzero(np.isnan(part.values))) <= len(rows) // 20


def _longest_rest(pace: Pace, before: np.ndarray) -> float:
    """The longest silence that is a habit. One that is unlike all the others is an outage."""
    tail = np.sort(pace.gaps)[-max(4, len(pace.gaps) // 100) :]
    unlike = np.append((tail[1:] > LONG * tail[:-1]) | (tail[1:] > 10 * tail[0]), True)
    ordinary = max(2 * tail[0], tail[unlike.argmax()])
    long = pace.gaps > LONG * pace.interval
    values, gaps = before[long], pace.gaps[long]
    order = np.lexsort((gaps, values))
    values, gaps = values[order], gaps[order]
    # Nor is it an outage if the sensor has stayed at that value nearly as long another time.
    again = (values[1:] == values[:-1]) & (4 * gaps[:-1] >= gaps[1:])
    return float(gaps[1:][again].max(initial=ordinary))


def choose_period(rhythms: list[Rhythm], row_pace: Pace, wide: bool) -> float:
    """A wide table's own spacing; otherwise the middle one of the sensors' intervals."""
    if wide and row_pace.regular and any(rhythm.in_every_row for rhythm in rhythms):
        return tidy(row_pace.interval)
    known = [rhythm for rhythm in rhythms if rhythm.pace.interval]
    steady = [rhythm for rhythm in known if rhythm.pace.regular] or known
    intervals = sorted(rhythm.pace.interval for rhythm in steady) or [row_pace.interval or 1.0]
    return tidy(intervals[(len(intervals) - 1) // 2])
