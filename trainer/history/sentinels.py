"""Numbers that stand for "no reading".

A usual code counts as one only where the sensor could not have read it: far outside everything
else in its column. A reading of -200 W among other negative powers is a measurement.
"""

from dataclasses import replace

import numpy as np

from edge.engine.records import UNAVAILABLE
from edge.mqtt.values import LARGEST
from edge.sensor import Sensor
from trainer.history.options import ReadOptions
from trainer.history.series import Series, extremes_of, in_parallel
from trainer.history.table import Note, counted

_NINES = [10.0**digits - gap for digits in range(3, 10) for gap in (1, 0.1, 0.01)]
_LIMITS = [32767, 32768, 3276.7, 3276.8, 327.67, 327.68, 2**31 - 1, 2**31, 6999, 7999, 8888]
CODES = np.array(
    [
        *(sign * code for code in (*_NINES, *_LIMITS) for sign in (-1, 1)),
        *(-99, -99.9, -99.99, -127, -200, 65535, 6553.5, 655.35, 2**32 - 1),
    ]
)
_UNMISTAKABLE = -999  # this low, a code is one even beside a switch's 0 and 1


def without_sentinels(
    series: list[Series], options: ReadOptions, notes: list[Note]
) -> list[Series]:
    trained = {s.name: s for s in options.sensors or () if s.kind != "counter"}
    found = in_parallel(lambda s: _codes_of(s.values, options, trained.get(s.name)), series)
    confirmed = {code for codes in found for code in codes if abs(code) <= LARGEST}

    def cleaned(pair: tuple[Series, list[float]]) -> tuple[Series, Note | None]:
        each, codes = pair
        if options.infer_missing:
            codes = codes + [c for c in confirmed - set(codes) if _stands_out(each.values, c)]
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
    """Allows for a code that has been through float32."""
    return (np.abs(values[:, None] - CODES) <= 1e-7 * np.abs(CODES)).any(axis=1)


def _codes_of(values: np.ndarray, options: ReadOptions, trained: Sensor | None) -> list[float]:
    codes = [code for code in options.missing if (values == code).any()]
    ends = extremes_of(values)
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
    """A recording may be too short to show a sensor's range, which its bundle knows."""
    if trained is not None:
        if trained.min is not None and code < trained.min:
            return True
        distance = abs(code - trained.mean)
        if distance < 2 * trained.deviation or code in trained.states:
            return False
        if distance > 10 * trained.deviation and len(rest) < 3:
            return True
    return _is_apart(code, count, rest)


def _is_apart(code: float, count: int, rest: np.ndarray) -> bool:
    """`rest` are the other values that occur, in order."""
    if len(rest) > 1 and abs(code) > (2.5 if len(rest) > 5 else 100) * np.abs(rest).max():
        return True
    if len(rest) < 3:
        return code <= _UNMISTAKABLE and not (np.abs(rest) > -code / 2).any()
    gap = rest[0] - code if code < rest[0] else code - rest[-1]
    if code < 0 and rest[0] > code / 10:
        return len(rest) > 5 or code <= _UNMISTAKABLE  # a few steps may be a setpoint's
    # A sensor that saturates at a code also has readings on the way there.
    far = gap >= abs(code) / 4 and (gap >= rest[-1] - rest[0] or count >= 3)
    return far and gap > 4 * np.diff(rest).max()


def _stands_out(values: np.ndarray, code: float) -> bool:
    """For a code that other sensors use: a pile of it amid values that hardly repeat."""
    count = np.count_nonzero(values == code)
    if count < 5:
        return False
    others = values[np.isfinite(values) & (values != code)]
    if not len(others):
        return True
    near = others[np.abs(others - code) < abs(code) / 5]
    if not (near < code).any() or not (near > code).any():
        return False
    return count > 10 * np.unique(near, return_counts=True)[1].max()
