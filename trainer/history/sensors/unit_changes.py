"""Finds a sensor whose unit changes within the history although no file says so, as from kW to W.

The candidate change points are the extremes of the CUSUM of the readings' log magnitudes. A change
is accepted if one conversion maps both the readings on one side and their steps onto those on the
other. A machine that starts or stops usually fails that test: its noise does not scale with its
level.
"""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from trainer.history.parsing.names import words
from trainer.history.series import BySensor, Series
from trainer.history.table import Note

# Factor, offset and description. Tenfold is not here, since real steps of that size are common.
_SCALINGS = [(1e2, 0, "a hundredfold"), (1e3, 0, "a thousandfold"), (1e6, 0, "a millionfold")]
_FAHRENHEIT = (1.8, 32, "as from °C to °F")
_MIN_LEAP = 10  # a smaller ratio of the means is none of those, which saves testing them
_SAMPLE_SIZE = 2_000
_WINDOW = 200  # sampled readings that are compared on each side
_MIN_READINGS = 10  # on each side
_LEVEL_TOLERANCE = 0.1  # of the leap, in logarithms: the error allowed in each quartile
_STEP_RATIO = 3  # the factor by which the converted steps may differ from the others


def find_unit_changes(by_sensor: BySensor, zone: str | None, notes: list[Note]) -> list[str]:
    """The names of the sensors to leave out. `zone` is None if the history has no dates."""
    found = (next(filter(None, map(_leap, parts)), None) for parts in by_sensor.values())
    changed = {name: leap for name, leap in zip(by_sensor, found, strict=True) if leap}
    for name, (time, how) in changed.items():
        when = f"{datetime.fromtimestamp(time, ZoneInfo(zone or 'UTC')):%Y-%m-%d %H:%M}"
        problem = f"{how} at {when if zone else f'{time:g} s'}, as if its unit had changed"
        action = (
            "left out; convert the readings on one side, or drop them with --exclude, "
            "or give it a kind in the sheet if the leap is real"
        )
        notes.append(Note(name, problem, action))
    return list(changed)


def _leap(series: Series) -> tuple[float, str] | None:
    """The time of the first reading in the new unit, and how the readings change there."""
    rows = np.arange(0, len(series.values), len(series.values) // _SAMPLE_SIZE + 1)
    rows = rows[np.isfinite(series.values[rows]) & (series.values[rows] != 0)]
    values = series.values[rows]
    if len(rows) < 2 * _MIN_READINGS:
        return None
    is_temperature = bool({"t", "temp", "temperature"} & set(words(series.name)))
    is_temperature |= series.unit.startswith("°")
    for cut in _change_points(values):
        before, after = values[:cut][-_WINDOW:], values[cut:][:_WINDOW]
        if min(len(before), len(after)) < _MIN_READINGS:
            continue
        ratio = np.abs(after).mean() / np.abs(before).mean()
        if not is_temperature and 1 / _MIN_LEAP < ratio < _MIN_LEAP:
            continue
        rises = ratio > 1
        low, high = (before, after) if rises else (after, before)
        for factor, offset, how in _SCALINGS + [_FAHRENHEIT] * is_temperature:
            if _converts(low, high, factor, offset):
                # The sample may have skipped the first readings in the new unit.
                between = np.arange(rows[cut - 1] + 1, rows[cut] + 1)
                sizes = np.abs(series.values[between])
                larger = sizes > np.sqrt(abs(values[cut - 1] * values[cut]))
                new = (larger == rises) & (sizes > 0) & np.isfinite(sizes)
                how = how if rises or not offset else "as from °F to °C"
                time = float(series.times[between[new.argmax()]])
                return time, f"{'leaps' if rises else 'drops'} {how}"
    return None


def _change_points(values: np.ndarray) -> list[int]:
    logs = np.log(np.abs(values))
    cusum = np.cumsum(logs - logs.mean())
    return sorted({int(cusum.argmin()) + 1, int(cusum.argmax()) + 1})


def _converts(low: np.ndarray, high: np.ndarray, factor: float, offset: float) -> bool:
    """Whether `low`, once converted, has the quartiles and the usual step of `high`."""
    # The steps are tested first, since that is much quicker.
    steps = [np.abs(np.diff(v)).mean() for v in (low * factor, high)]
    # With a factor as small as 1.8 the steps prove little, so the two sides must not even touch.
    apart = not offset or high.min() - low.max() > _STEP_RATIO * steps[1]
    if not (apart and min(steps) > 0 and max(steps) < _STEP_RATIO * min(steps)):
        return False
    quartiles = [
        np.quantile(np.abs(v), [0.25, 0.5, 0.75]) for v in (low, low * factor + offset, high)
    ]
    if not np.all(quartiles):
        return False
    plain, converted, target = np.log(quartiles)
    return not (np.abs(converted - target) > _LEVEL_TOLERANCE * np.abs(converted - plain)).any()
