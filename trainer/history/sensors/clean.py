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
from edge.errors import InputError
from edge.mqtt.values import LARGEST
from edge.sensor import Sensor
from trainer.history.options import ReadOptions
from trainer.history.series import BySensor, Series, in_parallel, map_times, min_max
from trainer.history.sheet import Entry
from trainer.history.table import Note, counted

_NINES = [10.0**digits - gap for digits in range(3, 10) for gap in (1, 0.1, 0.01)]
# The ends of 16-bit and 32-bit registers, some scaled, and loggers' overrange codes.
_REGISTER_LIMITS = [
    32767,
    32768,
    3276.7,
    3276.8,
    327.67,
    327.68,
    2**31 - 1,
    2**31,
    6999,
    7999,
    8888,
]
_CODES = np.array(
    [
        *(sign * code for code in (*_NINES, *_REGISTER_LIMITS) for sign in (-1, 1)),
        *(-99, -99.9, -99.99, -127, -200, 65535, 6553.5, 655.35, 2**32 - 1),
    ]
)
_CERTAIN_BELOW = -999  # a code this low is a sentinel even in a column of 0 and 1
_BOUNDS_MARGIN = 0.05  # of the range; a working humidity sensor may read 101%

_SAMPLE_SIZE = 64  # readings that are compared first, to avoid scanning whole columns

_FLOAT32_PRECISION = 1e-7
# With a bundle: standard deviations from the trained mean within which a code is a reading, and
# beyond which it is a sentinel even in a very short recording.
_PLAUSIBLE_Z_SCORE = 2
_IMPLAUSIBLE_Z_SCORE = 10
_MIN_LEVELS = 3  # distinct values that are needed to show a sensor's range
_SETPOINT_LEVELS = 5  # a sensor with no more distinct values may be a setpoint, which can jump
# A code this many times the largest reading is a sentinel.
_MAGNITUDE_RATIO = 2.5
_SETPOINT_MAGNITUDE_RATIO = 100
_NEGATIVE_RATIO = 10  # so is a negative code this many times the lowest reading
# Otherwise the gap between code and readings must reach this share of the code, and this multiple
# of the widest gap among the readings. It must also exceed their range, unless the code recurs.
_GAP_SHARE = 0.25
_GAP_RATIO = 4
_RECURRING_COUNT = 3
# A code inside the readings' range is a sentinel if it occurs _SPIKE_COUNT times, and _SPIKE_RATIO
# times as often as any value within a relative distance of _SPIKE_WINDOW.
_SPIKE_COUNT = 5
_SPIKE_RATIO = 10
_SPIKE_WINDOW = 0.2


def without_span(
    series: list[Series], text: str, start: float, end: float, notes: list[Note]
) -> list[Series]:
    """Drops the readings from `start` to `end`. `text` is the span as the user wrote it."""
    dropped = []

    def outside(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keep = (times < start) | (times > end)
        dropped.append(np.count_nonzero(~keep))
        return keep, times[keep]

    pairs = zip(series, map_times(outside, series), strict=True)
    notes.append(
        Note(text, f"is to be excluded, and has {counted(sum(dropped), 'row')}", "left out")
    )
    return [replace(s, times=t, values=s.values[keep]) for s, (keep, t) in pairs if len(t)]


def without_sentinels(
    series: list[Series], options: ReadOptions, notes: list[Note]
) -> list[Series]:
    """Marks sentinels as unavailable. A code found in one sensor is looked for in the others."""
    trained = {s.name: s for s in options.sensors or () if s.kind != "counter"}
    found = in_parallel(lambda s: _codes_of(s.values, options, trained.get(s.name)), series)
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
        listed = " and ".join(f"{code:g}" for code in sorted(codes)[:3])
        problem = f"{listed} stands for no reading in {counted(marked.sum(), 'cell')}"
        values = np.where(marked, UNAVAILABLE, each.values)
        return replace(each, values=values), Note(each.name, problem, "read as missing")

    results = in_parallel(cleaned, zip(series, found, strict=True))
    notes += [note for _, note in results if note]
    return [each for each, _ in results]


def _is_code(values: np.ndarray) -> np.ndarray:
    """Which values are well-known codes, allowing for rounding to float32."""
    return (np.abs(values[:, None] - _CODES) <= _FLOAT32_PRECISION * np.abs(_CODES)).any(axis=1)


def _codes_of(values: np.ndarray, options: ReadOptions, trained: Sensor | None) -> list[float]:
    """The sentinels in one series: the user's, absurdly large values, and codes at its extremes."""
    codes = [code for code in options.missing if (values == code).any()]
    ends = min_max(values)
    if not codes and not (np.abs(ends) > LARGEST).any() and not _is_code(ends).any():
        return []
    levels, counts = np.unique(values[values < UNAVAILABLE], return_counts=True)
    huge = np.abs(levels) > LARGEST
    codes += levels[huge].tolist()
    real = ~np.isin(levels, codes)
    levels, counts = levels[real], counts[real]
    low, high = 0, len(levels)
    while low < high and _is_code(levels[low : low + 1])[0]:
        low += 1
    while low < high and _is_code(levels[high - 1 : high])[0]:
        high -= 1
    if not options.infer_missing:
        return codes
    rest = levels[low:high]
    suspects = (*range(low), *range(high, len(levels)))
    return codes + [
        float(levels[i]) for i in suspects if _is_sentinel(levels[i], counts[i], rest, trained)
    ]


def _is_sentinel(code: float, count: int, rest: np.ndarray, trained: Sensor | None) -> bool:
    """Prefers the `trained` sensor's range, since a recording may be too short to show it."""
    if trained is not None:
        if trained.min is not None and code < trained.min:
            return True
        distance = abs(code - trained.mean)
        if distance < _PLAUSIBLE_Z_SCORE * trained.deviation or code in trained.states:
            return False
        if distance > _IMPLAUSIBLE_Z_SCORE * trained.deviation and len(rest) < _MIN_LEVELS:
            return True
    return _is_outlier(code, count, rest)


def _is_outlier(code: float, count: int, rest: np.ndarray) -> bool:
    """Whether a code that occurs `count` times lies far from `rest`, the other values in order."""
    continuous = len(rest) > _SETPOINT_LEVELS
    ratio = _MAGNITUDE_RATIO if continuous else _SETPOINT_MAGNITUDE_RATIO
    if len(rest) > 1 and abs(code) > ratio * np.abs(rest).max():
        return True
    if len(rest) < _MIN_LEVELS:
        return code <= _CERTAIN_BELOW and not (np.abs(rest) > -code / 2).any()
    gap = rest[0] - code if code < rest[0] else code - rest[-1]
    if code < 0 and rest[0] > code / _NEGATIVE_RATIO:
        return continuous or code <= _CERTAIN_BELOW
    # A sensor that saturates at a code also has readings on the way there.
    far = gap >= _GAP_SHARE * abs(code) and (gap >= rest[-1] - rest[0] or count >= _RECURRING_COUNT)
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
    """Drops the sensors that the user's sheet marks "ignore", and applies its bounds."""
    kept = {}
    for name, parts in by_sensor.items():
        if name in sheet and sheet[name].role == "ignore":
            notes.append(Note(name, "is marked ignore in the sheet", "left out"))
        else:
            kept[name] = within_bounds(parts, sheet[name], notes) if name in sheet else parts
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
    margin = _BOUNDS_MARGIN * (
        high - low if high - low < np.inf else np.ptp(inside) if len(inside) else 0
    )
    beyond = [(part.values < low - margin) | (part.values > high + margin) for part in parts]
    count = np.count_nonzero((values < low - margin) | (values > high + margin))
    if not count:
        return parts
    problem = f"{counted(count, 'reading')} beyond the sheet's bounds"
    notes.append(Note(parts[0].name, problem, "read as missing"))
    pairs = zip(parts, beyond, strict=True)
    return [replace(part, values=np.where(out, UNAVAILABLE, part.values)) for part, out in pairs]


def without_unusable(by_sensor: BySensor, origin: str, notes: list[Note]) -> BySensor:
    """Drops constant and empty sensors, and refuses a history that has no others."""
    unusable = {name: why for name, parts in by_sensor.items() if (why := _why_unusable(parts))}
    notes += [Note(name, why, "left out") for name, why in unusable.items()]
    if by_sensor and all(len(part.times) == 1 for parts in by_sensor.values() for part in parts):
        raise InputError(f"{origin}: has only one row of readings")
    if len(unusable) == len(by_sensor):
        left_out = [note for note in notes if note.action == "left out"][:4]
        causes = "".join(f"; {note.subject} {note.problem}" for note in left_out)
        raise InputError(f"{origin}: has no column of readings that vary{causes}")
    return {name: parts for name, parts in by_sensor.items() if name not in unusable}


def _why_unusable(parts: list[Series]) -> str | None:
    """The reason for a note, or None if the sensor varies. `parts` are its series in each asset."""
    for stride in (max(1, len(parts[0].values) // _SAMPLE_SIZE), 1):
        values = np.concatenate([part.values[::stride] for part in parts])
        values = values[np.isfinite(values)]
        if len(values) and values.min() < values.max():
            return None
    return f"is constant at {values[0]:g}, so possibly dead" if len(values) else "is empty"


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
