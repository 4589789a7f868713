"""Finding what a history logged under a sensor's name after the sensor was unplugged.

That may be its last value, repeated, or an echo of Softgauge's own estimates. An echo follows the
old bundle's replay far more closely than the real sensor ever did: in level, or, where memory or
spot corrections had shifted the live estimate, in its steps.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import binary_closing, binary_dilation, binary_propagation

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.records import Z_90
from edge.sensor import Sensor
from trainer.history.table import History, Note
from trainer.replay import replay_batches

WINDOW = 24  # readings judged together
CLOSER = 0.1  # than the real sensor's known error, or its step, for a window to be an echo
SUSPECT = 0.4  # the same, for a window next to an echo
FEWEST_ECHOES = 4  # windows in a row; fewer can be chance
FEWEST_TRUE = 8  # windows between echoes; fewer are echoes that were missed
FEWEST_REPEATS = 96  # of one value, for it to be taken as frozen


def without_echoes(history: History, old: Bundle) -> History:
    """The history has the columns of `old.sensors`."""
    split = len(old.physical)
    estimates = np.vstack([results.estimates for results in replay_batches(old, history)])
    readings = history.readings.copy()
    finite = np.where(np.isfinite(readings[:, split:]), readings[:, split:], np.nan)
    gaps = Channels(old.virtual).difference(finite, estimates)
    bands = np.concatenate([estimator.band for estimator in old.estimators])
    # What is left of the error one period after a spot reading is the size of its usual step.
    step_shares = np.concatenate([estimator.spot_weights[0, 3] for estimator in old.estimators])
    notes = []
    for column, sensor in enumerate(old.virtual):
        rows = np.flatnonzero(~np.isnan(gaps[:, column]))
        # A few bad stretches inflate an RMS, and a bad early one the band; seldom both.
        error = min(sensor.error or np.inf, bands[column] * sensor.deviation / Z_90)
        step = error * step_shares[column]
        read, gap = finite[rows, column], gaps[rows, column]
        for problem, untrue in (
            ("holds Softgauge's own estimates", _echoes(read, gap, error, step)),
            ("repeats one value while the plant moves", _frozen(read, gap, sensor)),
        ):
            if untrue.any():
                readings[rows[untrue], split + column] = np.nan
                notes.append(Note(sensor.name, problem, "read as missing"))
    return replace(history, readings=readings, notes=(*history.notes, *notes))


def _frozen(readings: np.ndarray, gaps: np.ndarray, sensor: Sensor) -> np.ndarray:
    """Long runs of one value, during which the estimate varied by more than it may be wrong."""
    runs = np.cumsum(np.diff(readings, prepend=readings[:1]) != 0)
    lengths = np.bincount(runs)
    variances = np.bincount(runs, gaps**2) / lengths - (np.bincount(runs, gaps) / lengths) ** 2
    allowed = max(sensor.tolerance or 0.0, sensor.error or 0.0)
    return ((lengths >= FEWEST_REPEATS) & (variances > allowed**2))[runs]


def _echoes(readings: np.ndarray, gaps: np.ndarray, error: float, step: float) -> np.ndarray:
    windows = len(gaps) // WINDOW
    if not windows:
        return np.zeros(len(gaps), bool)
    # A historian that rounds leaves an echo up to half a digit away.
    distinct = np.unique(readings)
    rounding = np.diff(distinct).min() / 2 if len(distinct) > 1 else 0.0
    read, gap = (x[: windows * WINDOW].reshape(windows, WINDOW) for x in (readings, gaps))
    steps, moves = np.diff(read), np.diff(read - gap)
    # A spot correction scales the estimate's moves, but adds no noise of its own.
    gains = np.median(steps / np.where(moves, moves, np.inf), axis=1, keepdims=True)
    noise, activity = (np.median(np.abs(x), axis=1) for x in (steps - gains * moves, steps))
    level = np.median(np.abs(gap), axis=1)
    in_steps = np.where(activity, noise / (np.minimum(step, activity) + 1e-300), np.inf)
    closeness = np.minimum(level / error, in_steps)
    # Where the model does far better than its known error, a real sensor still has its own noise.
    closeness[(level > 2 * CLOSER * step) & (in_steps > CLOSER) & (closeness < CLOSER)] = CLOSER
    closeness[(np.abs(gap) <= 1.01 * rounding).all(axis=1) & (rounding < error)] = 0
    still = np.ptp(read, axis=1) == 0
    sure, run = (closeness < CLOSER) & ~still, np.ones(min(FEWEST_ECHOES, windows), int)
    if np.convolve(sure, run).max() < len(run):
        return np.zeros(len(gaps), bool)
    echo = binary_propagation(sure, mask=(closeness < SUSPECT) | still)
    padded = np.pad(echo, FEWEST_TRUE, constant_values=True)
    echo = binary_closing(padded, np.ones(FEWEST_TRUE))[FEWEST_TRUE:-FEWEST_TRUE]
    # The windows in which the sensor was unplugged or plugged in are part estimate.
    return np.pad(binary_dilation(echo).repeat(WINDOW), (0, len(gaps) % WINDOW), mode="edge")
