"""Builds each `Sensor` from its readings and the user's sheet, and chooses the history's period.

The gaps between readings show how often a sensor reports. From that follow whether a frame waits
for it (`awaited`), and for how long its last reading is held (`stale_after`).
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from math import isinf

import numpy as np

from edge.errors import InputError
from edge.sensor import Sensor
from trainer.history.sensors.kinds import with_kind
from trainer.history.series import BySensor, Series, distinct_times, in_parallel, longest
from trainer.history.sheet import Entry

_MAX_STATES = 64  # distinct values of a sensor that the sheet calls a state

_HOLD_INTERVALS = 2.5  # a reading is held this long, which bridges one lost reading
_LONG_INTERVALS = 3  # a longer gap means that the value was unchanged, or an outage
_REGULAR_SHARE = 0.7  # the share of a regular sensor's gaps that are of about the usual length
_FEW_VALUES = 8  # distinct values of a switch or a setpoint
_SAMPLE_GAPS = 1_000  # gaps that show whether a sensor is in every row
_SPACING_SAMPLE = 20_000  # gaps that show the usual one, and how much the others vary
_EVERY_ROW_SHARE = 0.6  # a sensor in this share of the rows is meant to be in all

_JITTER = 0.3  # the fraction by which a gap may differ from the usual interval
# A sensor skips readings if this share of its gaps is longer than this many intervals.
_SKIP_SHARE = 0.01
_SKIP_INTERVALS = 1.5
_LONG_GAP_QUANTILE = 0.9
_SILENCE_MARGIN = 1.5  # a change-only sensor is held for this many of its longest normal silences
_MAX_EMPTY_PERCENT = 5  # of the rows, for a sensor to be taken as regular without further tests
_READINGS_PER_VALUE = 5  # with more, a sensor that reported regularly would sometimes repeat one
_OUTAGE_RATIO = 10  # a gap this many times the shortest of the longest gaps is an outage
_RECURRENCE_RATIO = 4  # two silences at one value are alike if within this factor


def describe_sensors(
    by_sensor: BySensor, sheet: dict[str, Entry], period: float | None
) -> tuple[tuple[Sensor, ...], float]:
    """The sensors, and the period in seconds, which is inferred if none is given."""
    everything = [each for parts in by_sensor.values() for each in parts]
    times_by_asset = defaultdict(list)
    for each in everything:
        times_by_asset[each.asset].append(each.times)
    rows = {asset: distinct_times(times) for asset, times in times_by_asset.items()}
    row_spacing = Spacing(np.concatenate([np.diff(times) for times in rows.values()]))
    size = longest(everything)
    reportings = in_parallel(
        lambda parts: reporting_of(parts, rows, row_spacing), by_sensor.values(), size
    )
    period = period or _choose_period(
        reportings, row_spacing, all(each.wide for each in everything)
    )
    sensors = [
        Sensor(
            name,
            unit=next((part.unit for part in parts if part.unit), ""),
            interval=round_interval(reporting.spacing.interval) or period,
            stale_after=reporting.stale_after(period),
            awaited=reporting.awaited(period),
        )
        for (name, parts), reporting in zip(by_sensor.items(), reportings, strict=True)
    ]
    known = in_parallel(
        lambda s: _with_sheet_entry(s, by_sensor[s.name], sheet.get(s.name)), sensors, size
    )
    return tuple(known), period


def _with_sheet_entry(sensor: Sensor, parts: list[Series], entry: Entry | None) -> Sensor:
    """Adds the kind and bounds. What the sheet states replaces what is inferred."""
    readings = [part.values for part in parts]
    if entry is None:
        return with_kind(sensor, readings)
    sensor = replace(sensor, unit=entry.unit or sensor.unit, device=entry.device)
    sensor = with_kind(sensor, readings, entry.kind)
    if len(sensor.states) > _MAX_STATES:
        raise InputError(
            f'{entry.where}: "{entry.name}" takes {len(sensor.states):,} values, but a state may '
            f'take {_MAX_STATES}; did you mean "level"?'
        )
    return with_stated_bounds(sensor, entry)


def with_stated_bounds(sensor: Sensor, entry: Entry) -> Sensor:
    """The sensor with the sheet's unit and bounds, where it states them."""
    sensor = replace(sensor, unit=entry.unit or sensor.unit)
    low, high = (
        inferred if stated is None else None if isinf(stated) else stated
        for stated, inferred in ((entry.min, sensor.min), (entry.max, sensor.max))
    )
    if sensor.kind == "angle" and (entry.max is None or high is None or low is None):
        low = sensor.min if low is None else low
        high = (low or 0.0) + sensor.turn
    return replace(sensor, min=low, max=high)


def at_period(sensor: Sensor, period: float) -> Sensor:
    """A sensor that was described at a shorter period, as it reports once it is downsampled."""
    stale_after = max(sensor.stale_after, _HOLD_INTERVALS * period)
    if sensor.reports_changes:
        return replace(sensor, stale_after=stale_after)
    awaited = sensor.awaited or sensor.interval <= (1 + _JITTER) * period
    interval = max(sensor.interval, period)
    return replace(sensor, interval=interval, stale_after=stale_after, awaited=awaited)


@dataclass(frozen=True)
class Spacing:
    """Statistics of the gaps between consecutive times, in seconds."""

    gaps: np.ndarray

    @cached_property
    def _some(self) -> np.ndarray:
        """The gaps, or a seeded sample of them if they are many."""
        if len(self.gaps) <= _SPACING_SAMPLE:
            return self.gaps
        return self.gaps[np.random.default_rng(0).integers(len(self.gaps), size=_SPACING_SAMPLE)]

    @cached_property
    def interval(self) -> float:
        """The usual gap, or 0 if there are none."""
        if not len(self.gaps):
            return 0.0
        # Times jitter and are rounded, so the mean of the gaps near the median is more exact.
        middle = np.quantile(self._some, 0.5, method="lower")
        return float(self._some[np.abs(self._some - middle) <= _JITTER * middle].mean())

    @cached_property
    def regular(self) -> bool:
        """Whether most gaps are near the usual one."""
        usual = np.abs(self._some - self.interval) <= _JITTER * self.interval
        return len(usual) > 0 and usual.mean() >= _REGULAR_SHARE

    @cached_property
    def skips(self) -> bool:
        """Whether readings are missed more than rarely."""
        return (
            len(self.gaps) > 0
            and float(np.mean(self._some > _SKIP_INTERVALS * self.interval)) > _SKIP_SHARE
        )

    @cached_property
    def long_gap(self) -> float:
        return (
            float(np.quantile(self._some, _LONG_GAP_QUANTILE, method="lower"))
            if len(self.gaps)
            else 0.0
        )


@dataclass(frozen=True)
class Reporting:
    """How one sensor reports: regularly, irregularly, or only when its value changes."""

    spacing: Spacing
    in_every_row: bool  # whether it is in most rows, outages aside
    longest_silence: float | None  # seconds; None unless it reports only changes

    def awaited(self, period: float) -> bool:
        """Whether the sensor is expected in every frame."""
        prompt = self.spacing.interval <= (1 + _JITTER) * period or self.in_every_row
        return prompt and self.longest_silence is None

    def stale_after(self, period: float) -> float:
        """The seconds for which a reading is held."""
        spacing = self.spacing
        usual = _HOLD_INTERVALS * max(period, round_interval(spacing.interval))
        if self.longest_silence is not None:
            return max(usual, round_interval(_SILENCE_MARGIN * self.longest_silence))
        return (
            usual
            if spacing.regular
            else max(usual, round_interval(_HOLD_INTERVALS * spacing.long_gap))
        )


def round_interval(seconds: float) -> float:
    """Rounds to whole hours, minutes or seconds if within 1.5%, and otherwise to three digits.

    >>> [round_interval(seconds) for seconds in (59.97, 30.62, 0.1004, 3601, 10320.001)]
    [60.0, 30.6, 0.1, 3600.0, 10320.0]
    """
    for step in (3600, 60, 1):
        whole = round(seconds / step) * step
        if whole and abs(whole - seconds) <= min(0.015 * seconds, 0.02 * step + 0.1):
            return float(whole)
    return float(f"{seconds:.3g}") if seconds < 100 else float(round(seconds))


def reporting_of(
    parts: list[Series], rows: dict[str, np.ndarray], row_spacing: Spacing
) -> Reporting:
    """Infers how a sensor reports.

    `parts` are its series in each asset, and `rows` are each asset's distinct times.
    """
    changes_only = any(part.changes_only for part in parts)
    plain = not changes_only and (parts[0].wide or (row_spacing.regular and not row_spacing.skips))
    if plain and all(_fills_rows(part, rows[part.asset]) for part in parts):
        return Reporting(row_spacing, True, None)
    gaps, held, steps, repeats = [], [], [], 0
    for part in parts:
        read = ~np.isnan(part.values)
        times, values = (each if read.all() else each[read] for each in (part.times, part.values))
        some = np.arange(0, len(times) - 1, len(times) // _SAMPLE_GAPS + 1)
        steps.append(np.diff(rows[part.asset].searchsorted([times[some], times[some + 1]]).T))
        # A change-only log marks its outages as unavailable, so those gaps are left out.
        live = np.isfinite(values[:-1]) if changes_only else slice(None)
        gaps.append(np.diff(times)[live])
        held.append(values[:-1][live])
        repeats += int(np.count_nonzero(values[1:] == values[:-1]))
    spacing, before = Spacing(np.concatenate(gaps)), np.concatenate(held)
    if changes_only and len(np.unique(before)) <= _FEW_VALUES:
        # A switch or a setpoint may be left alone for any length of time.
        tails = [rows[part.asset][-1] - part.times[-1] for part in parts]
        return Reporting(spacing, False, float(max(spacing.gaps.max(initial=0), *tails)))
    if not len(before):
        return Reporting(spacing, False, 0.0)
    in_every_row = float(np.mean(np.concatenate(steps) == 1)) >= _EVERY_ROW_SHARE
    if changes_only:
        on_change = (
            spacing.skips
            or not spacing.regular
            or spacing.gaps.max() > _LONG_INTERVALS * spacing.interval
        )
    elif parts[0].wide and in_every_row:
        on_change = False
    else:
        # A sensor with few distinct values that never repeats one is leaving the repeats out.
        omits_repeats = (
            spacing.skips
            and not repeats
            and _READINGS_PER_VALUE * len(np.unique(before)) < len(before)
        )
        alone = row_spacing.gaps.size == spacing.gaps.size
        on_change = omits_repeats or (not spacing.regular and (alone or not in_every_row))
    return Reporting(
        spacing, in_every_row, _longest_normal_silence(spacing, before) if on_change else None
    )


def _fills_rows(part: Series, rows: np.ndarray) -> bool:
    whole = len(part.times) == len(rows)
    return (
        whole
        and int(np.count_nonzero(np.isnan(part.values))) <= len(rows) * _MAX_EMPTY_PERCENT // 100
    )


def _longest_normal_silence(spacing: Spacing, before: np.ndarray) -> float:
    """The longest gap of a change-only sensor that is not an outage.

    The longest 1% of the gaps are sorted, and those after a large jump in length are outages.
    `before` holds the sensor's value at the start of each gap.
    """
    tail = np.sort(spacing.gaps)[-max(4, len(spacing.gaps) // 100) :]
    unlike = np.append(
        (tail[1:] > _LONG_INTERVALS * tail[:-1]) | (tail[1:] > _OUTAGE_RATIO * tail[0]), True
    )
    ordinary = max(2 * tail[0], tail[unlike.argmax()])
    long = spacing.gaps > _LONG_INTERVALS * spacing.interval
    values, gaps = before[long], spacing.gaps[long]
    order = np.lexsort((gaps, values))
    values, gaps = values[order], gaps[order]
    # A long gap is also normal if the sensor had a similar one at the same value.
    again = (values[1:] == values[:-1]) & (_RECURRENCE_RATIO * gaps[:-1] >= gaps[1:])
    return float(gaps[1:][again].max(initial=ordinary))


def _choose_period(reportings: list[Reporting], row_spacing: Spacing, wide: bool) -> float:
    """The spacing of a regular wide table's rows, or else the median of the sensors' intervals."""
    if wide and row_spacing.regular and any(reporting.in_every_row for reporting in reportings):
        return round_interval(row_spacing.interval)
    known = [reporting for reporting in reportings if reporting.spacing.interval]
    steady = [reporting for reporting in known if reporting.spacing.regular] or known
    intervals = sorted(reporting.spacing.interval for reporting in steady) or [
        row_spacing.interval or 1.0
    ]
    return round_interval(intervals[(len(intervals) - 1) // 2])
