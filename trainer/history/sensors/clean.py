"""Removes what cannot be learnt from: excluded spans, sentinels, readings out of bounds, and
constant or empty sensors.

A sentinel is a number, such as -9999, that a logger writes for "no reading". A well-known code
counts as one only if it lies far outside the sensor's other readings: -200 W among other negative
powers is a measurement.
"""

from dataclasses import replace
from math import isinf

import numpy as np

from edge.engine.records import UNAVAILABLE
from edge.engine.validity import GAP_SHARE, NEGATIVE_RATIO, Validity, is_code, valid_range
from edge.errors import InputError
from edge.mqtt.values import LARGEST
from edge.sensor import Sensor
from trainer.history.options import ReadOptions
from trainer.history.series import BySensor, Series, in_parallel, longest, map_times, min_max
from trainer.history.sheet import Entry
from trainer.history.table import Note, counted

_CERTAIN_BELOW = -999  # a code this low is a sentinel even in a column of 0 and 1

_SAMPLE_SIZE = 64  # readings that are compared first, to avoid scanning whole columns

_MIN_LEVELS = 3  # distinct values that are needed to show a sensor's range
_SETPOINT_LEVELS = 5  # a sensor with no more distinct values may be a setpoint, which can jump
# A code this many times the largest reading is a sentinel.
_MAGNITUDE_RATIO = 2.5
_SETPOINT_MAGNITUDE_RATIO = 100
# Otherwise the gap between code and readings must reach this multiple of the widest gap among the
# readings. It must also exceed their range, unless the code recurs.
_GAP_RATIO = 4
_RECURRING_COUNT = 3
# A code inside the readings' range is a sentinel if it occurs _SPIKE_COUNT times, and _SPIKE_RATIO
# times as often as any value within a relative distance of _SPIKE_WINDOW.
_SPIKE_COUNT = 5
_SPIKE_RATIO = 10
_SPIKE_WINDOW = 0.2


def without_span(
    series: list[Series], asset: str, text: str, start: float, end: float, notes: list[Note]
) -> list[Series]:
    """Drops the readings from `start` to `end`, of one asset or, if `asset` is empty, of all.

    `text` is the span as the user wrote it.
    """
    dropped = []
    affected = [each for each in series if asset in ("", each.asset)]

    def outside(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keep = (times < start) | (times > end)
        dropped.append(np.count_nonzero(~keep))
        return keep, times[keep]

    pairs = zip(affected, map_times(outside, affected), strict=True)
    notes.append(
        Note(text, f"is to be excluded, and has {counted(sum(dropped), 'row')}", "left out")
    )
    cut = {s: replace(s, times=t, values=s.values[keep]) for s, (keep, t) in pairs}
    kept = [rest for each in series if len((rest := cut.get(each, each)).times)]
    gone = {each.name for each in series} - {each.name for each in kept}
    notes += [
        Note(name, "has readings only in an excluded period", "left out") for name in sorted(gone)
    ]
    return kept


def without_sentinels(
    series: list[Series], options: ReadOptions, notes: list[Note]
) -> list[Series]:
    """Marks sentinels as unavailable. A code found in one sensor is looked for in the others."""
    size = longest(series)
    found = in_parallel(lambda s: _codes_of(s.values, options), series, size)
    confirmed = {code for codes in found for code in codes if abs(code) <= LARGEST}

    def cleaned(pair: tuple[Series, list[float]]) -> tuple[Series, Note | None]:
        each, codes = pair
        if options.infer_missing:
            codes = codes + [
                c for c in confirmed - set(codes) if _is_spike_in_histogram(each.values, c)
            ]
        if not codes:
            return each, None
        marked = np.isin(each.values, codes)
        values = np.where(marked, UNAVAILABLE, each.values)
        each = replace(each, values=values, missing=tuple(c for c in codes if abs(c) <= LARGEST))
        return each, _sentinel_note(each.name, codes, int(marked.sum()))

    results = in_parallel(cleaned, zip(series, found, strict=True), size)
    notes += [note for _, note in results if note]
    return [each for each, _ in results]


def with_codes(sensor: Sensor, parts: list[Series], options: ReadOptions) -> Sensor:
    """The sensor with the user's sentinels, those found in `parts`, and the range of `parts`."""
    codes = {*sensor.missing, *options.missing, *(code for part in parts for code in part.missing)}
    if parts and sensor.kind != "counter":
        low, high = min_max(np.concatenate([min_max(part.values) for part in parts])).tolist()
        sensor = replace(sensor, seen=(low, high) if low < high else ())
    return replace(
        sensor,
        missing=tuple(sorted(code for code in codes if abs(code) <= LARGEST)),
        infer_missing=sensor.infer_missing and options.infer_missing,
    )


def as_the_gateway_reads(parts: list[Series], sensor: Sensor, notes: list[Note]) -> list[Series]:
    """Marks as unavailable exactly the numbers that a gateway would, for a bundle's `sensor`."""
    validity, kept = Validity([sensor]), []
    for part in parts:
        values = validity.clean(part.values[:, None])[:, 0]
        values = np.where(np.abs(values) > LARGEST, UNAVAILABLE, values)
        if (rejected := part.values[np.isinf(values) & np.isfinite(part.values)]).size:
            notes.append(_sentinel_note(part.name, np.unique(rejected).tolist(), rejected.size))
        kept.append(replace(part, values=values) if rejected.size else part)
    return kept


def _sentinel_note(name: str, codes: list[float], count: int) -> Note:
    listed = " and ".join(f"{code:g}" for code in sorted(codes)[:3])
    problem = f"{listed} stands for no reading in {counted(count, 'cell')}"
    return Note(name, problem, "read as missing")


def _codes_of(values: np.ndarray, options: ReadOptions) -> list[float]:
    """The sentinels in one series: the user's, absurdly large values, and codes at its extremes."""
    codes = [code for code in options.missing if (values == code).any()]
    ends = min_max(values)
    if not codes and not (np.abs(ends) > LARGEST).any() and not is_code(ends).any():
        return []
    levels, counts = np.unique(values[values < UNAVAILABLE], return_counts=True)
    huge = np.abs(levels) > LARGEST
    codes += levels[huge].tolist()
    real = ~np.isin(levels, codes)
    levels, counts = levels[real], counts[real]
    low, high = 0, len(levels)
    while low < high and is_code(levels[low : low + 1])[0]:
        low += 1
    while low < high and is_code(levels[high - 1 : high])[0]:
        high -= 1
    if not options.infer_missing:
        return codes
    rest = levels[low:high]
    suspects = (*range(low), *range(high, len(levels)))
    return codes + [float(levels[i]) for i in suspects if _is_outlier(levels[i], counts[i], rest)]


def _is_outlier(code: float, count: int, rest: np.ndarray) -> bool:
    """Whether a code that occurs `count` times lies far from `rest`, the other values in order."""
    continuous = len(rest) > _SETPOINT_LEVELS
    ratio = _MAGNITUDE_RATIO if continuous else _SETPOINT_MAGNITUDE_RATIO
    if len(rest) > 1 and abs(code) > ratio * np.abs(rest).max():
        return True
    if len(rest) < _MIN_LEVELS:
        return code <= _CERTAIN_BELOW and not (np.abs(rest) > -code / 2).any()
    gap = rest[0] - code if code < rest[0] else code - rest[-1]
    if code < 0 and rest[0] > code / NEGATIVE_RATIO:
        return continuous or code <= _CERTAIN_BELOW
    # A sensor that saturates at a code also has readings on the way there.
    far = gap >= GAP_SHARE * abs(code) and (gap >= rest[-1] - rest[0] or count >= _RECURRING_COUNT)
    return far and gap > _GAP_RATIO * np.diff(rest).max()


def _is_spike_in_histogram(values: np.ndarray, code: float) -> bool:
    """Whether a code within the sensor's range occurs far more often than the values around it."""
    count = np.count_nonzero(values == code)
    if count < _SPIKE_COUNT:
        return False
    others = values[np.isfinite(values) & (values != code)]
    if not len(others):
        return True
    near = others[np.abs(others - code) < _SPIKE_WINDOW * abs(code)]
    if not (near < code).any() or not (near > code).any():
        return False
    return count > _SPIKE_RATIO * np.unique(near, return_counts=True)[1].max()


def with_sheet_applied(by_sensor: BySensor, sheet: dict[str, Entry], notes: list[Note]) -> BySensor:
    """Drops the series that the user's sheet marks "ignore", and applies its bounds."""
    kept = {}
    for name, parts in by_sensor.items():
        if name not in sheet:
            kept[name] = parts
        elif parts := [p for p in parts if sheet[name].choice_in(p.asset).role != "ignore"]:
            kept[name] = within_bounds(parts, sheet[name], notes)
        else:
            notes.append(Note(name, "is marked ignore in the sheet", "left out"))
    return kept


def within_bounds(parts: list[Series], entry: Entry, notes: list[Note]) -> list[Series]:
    """Marks readings well beyond the user's bounds as unavailable; refuses if most are outside."""
    low = -np.inf if entry.min is None else entry.min
    high = np.inf if entry.max is None else entry.max
    if (isinf(low) and isinf(high)) or entry.kind in ("counter", "angle"):
        return parts
    values = np.concatenate([part.values[np.isfinite(part.values)] for part in parts])
    inside = values[(values >= low) & (values <= high)]
    if 2 * len(inside) < len(values):
        raise InputError(
            f'{entry.where}: most readings of "{entry.name}" lie outside its min and max; '
            f"they run from {values.min():g} to {values.max():g}"
        )
    stated = Sensor(entry.name, min=low, max=high, deviation=inside.std() if len(inside) else 0.0)
    low, high = valid_range(stated)
    beyond = [(part.values < low) | (part.values > high) for part in parts]
    count = np.count_nonzero((values < low) | (values > high))
    if not count:
        return parts
    problem = f"{counted(count, 'reading')} beyond the sheet's bounds"
    notes.append(Note(parts[0].name, problem, "read as missing"))
    pairs = zip(parts, beyond, strict=True)
    return [replace(part, values=np.where(out, UNAVAILABLE, part.values)) for part, out in pairs]


def without_unusable(
    by_sensor: BySensor, sheet: dict[str, Entry], origin: str, notes: list[Note]
) -> tuple[BySensor, tuple[Sensor, ...]]:
    """The sensors that vary, and the constant ones. Refuses a history in which none varies."""
    varying, constant = {}, []
    for name, parts in by_sensor.items():
        low, high = _some_range(parts)
        if low < high:
            varying[name] = parts
        elif low == high:
            entry = sheet.get(name, Entry("", name))
            unit = entry.unit or next((part.unit for part in parts if part.unit), "")
            constant.append(Sensor(name, unit, entry.device, awaited=False, mean=low))
            problem = f"is constant at {low:g}, so possibly dead"
            notes.append(Note(name, problem, "left out, and only watched for a change"))
        else:
            notes.append(Note(name, "is empty", "left out"))
    if by_sensor and all(len(part.times) == 1 for parts in by_sensor.values() for part in parts):
        raise InputError(f"{origin}: has only one row of readings")
    if not varying:
        left_out = [note for note in notes if note.problem and note.action.startswith("left out")]
        causes = "".join(f"; {note.subject} {note.problem}" for note in left_out[:4])
        causes += "".join(f"; {note.action}" for note in left_out if "; " in note.action)
        raise InputError(f"{origin}: has no column of readings that vary{causes}")
    return varying, tuple(constant)


def _some_range(parts: list[Series]) -> tuple[float, float]:
    """The lowest and highest of a sample of the readings, or of all if the sample's are equal."""
    for stride in (max(1, len(parts[0].values) // _SAMPLE_SIZE), 1):
        values = np.concatenate([part.values[::stride] for part in parts])
        values = values[np.isfinite(values)]
        low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        if low < high:
            break
    return float(low), float(high)


def duplicate_notes(names: list[str], readings: np.ndarray) -> list[Note]:
    """A note for each column of `readings` that equals an earlier one."""
    sampled = readings[:: max(1, len(readings) // _SAMPLE_SIZE)]
    seen: dict[bytes, list[int]] = {}
    notes = []
    for column, name in enumerate(names):
        alike = seen.setdefault(np.nan_to_num(sampled[:, column]).tobytes(), [])
        for other in alike:
            if np.array_equal(readings[:, other], readings[:, column], equal_nan=True):
                problem = f"is a duplicate of {names[other]}"
                notes.append(Note(name, problem, "kept as a sensor like any other"))
                break
        else:
            alike.append(column)
    return notes
