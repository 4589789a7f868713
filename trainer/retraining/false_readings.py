"""Finding what a history logged under a sensor's name after the sensor was unplugged.

That may be its last value, repeated, or Softgauge's own estimates. Logged estimates follow the old
bundle's replay far more closely than the real sensor ever did. In each window of readings,

    distance = min(median |reading - replay| / known error,
                   median |step of reading - gain * step of replay| / usual step of the error)

The second term finds estimates that were shifted by the model's EWMAs or by spot readings. Windows
are then classified by hysteresis thresholding: those under a strong threshold, and those under a
weak one that adjoin them.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import binary_closing, binary_dilation, binary_propagation

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.records import Z_90
from edge.sensor import Sensor
from trainer.dataset.tuning import RetrainingSettings
from trainer.history.table import History, Note
from trainer.replay import replay_batches


def without_false_readings(history: History, old: Bundle, settings: RetrainingSettings) -> History:
    """The history with those values missing. It has the columns of `old.sensors`."""
    split = len(old.physical)
    estimates = np.vstack([results.estimates for results in replay_batches(old, history)])
    readings = history.readings.copy()
    finite = np.where(np.isfinite(readings[:, split:]), readings[:, split:], np.nan)
    residuals = Channels(old.virtual).difference(finite, estimates)
    bands = np.concatenate([estimator.band for estimator in old.estimators])
    # What is left of the error one period after a spot reading is the size of its usual step.
    step_shares = np.concatenate([estimator.spot_weights[0, 3] for estimator in old.estimators])
    notes = []
    for column, sensor in enumerate(old.virtual):
        rows = np.flatnonzero(~np.isnan(residuals[:, column]))
        # Both figures can overstate the usual error, but seldom at once, so the smaller is taken.
        error = min(sensor.error or np.inf, bands[column] * sensor.deviation / Z_90)
        step = error * step_shares[column]
        read, residual = finite[rows, column], residuals[rows, column]
        estimated = _logged_estimates(read, residual, error, step, settings)
        frozen = _frozen(read, residual, sensor, settings)
        for problem, found in (
            ("holds Softgauge's own estimates", estimated),
            ("repeats one value while the plant moves", frozen),
        ):
            if found.any():
                readings[rows[found], split + column] = np.nan
                notes.append(Note(sensor.name, problem, "read as missing"))
    return replace(history, readings=readings, notes=(*history.notes, *notes))


def _frozen(
    readings: np.ndarray, residuals: np.ndarray, sensor: Sensor, settings: RetrainingSettings
) -> np.ndarray:
    """Long runs of one value, during which the estimate varied by more than it may be wrong."""
    runs = np.cumsum(np.diff(readings, prepend=readings[:1]) != 0)
    lengths = np.bincount(runs)
    variances = (
        np.bincount(runs, residuals**2) / lengths - (np.bincount(runs, residuals) / lengths) ** 2
    )
    allowed = max(sensor.tolerance or 0.0, sensor.error or 0.0)
    return ((lengths >= settings.min_repeats) & (variances > allowed**2))[runs]


def _logged_estimates(
    readings: np.ndarray,
    residuals: np.ndarray,
    error: float,
    step: float,
    settings: RetrainingSettings,
) -> np.ndarray:
    """Whether each reading is an estimate. `error` and `step` are the real sensor's usual ones."""
    window, strong, margin = settings.window, settings.strong_distance, settings.min_true_windows
    windows = len(residuals) // window
    if not windows:
        return np.zeros(len(residuals), bool)
    # A historian that rounds leaves an estimate up to half a digit away.
    distinct = np.unique(readings)
    rounding = np.diff(distinct).min() / 2 if len(distinct) > 1 else 0.0
    read, residual = (x[: windows * window].reshape(windows, window) for x in (readings, residuals))
    steps, moves = np.diff(read), np.diff(read - residual)
    # A spot correction scales the estimate's moves, but adds no noise of its own.
    gains = np.median(steps / np.where(moves, moves, np.inf), axis=1, keepdims=True)
    noise, activity = (np.median(np.abs(x), axis=1) for x in (steps - gains * moves, steps))
    level = np.median(np.abs(residual), axis=1)
    in_steps = np.where(activity, noise / (np.minimum(step, activity) + 1e-300), np.inf)
    distance = np.minimum(level / error, in_steps)
    # Where the model does far better than its known error, a real sensor still has its own noise.
    distance[(level > 2 * strong * step) & (in_steps > strong) & (distance < strong)] = strong
    distance[(np.abs(residual) <= 1.01 * rounding).all(axis=1) & (rounding < error)] = 0
    constant = np.ptp(read, axis=1) == 0
    seeds = (distance < strong) & ~constant
    run = np.ones(min(settings.min_strong_windows, windows), int)
    if np.convolve(seeds, run).max() < len(run):
        return np.zeros(len(residuals), bool)
    found = binary_propagation(seeds, mask=(distance < settings.weak_distance) | constant)
    padded = np.pad(found, margin, constant_values=True)
    found = binary_closing(padded, np.ones(margin))[margin:-margin]
    # The windows in which the sensor was unplugged or plugged in are part estimate.
    return np.pad(binary_dilation(found).repeat(window), (0, len(residuals) % window), mode="edge")
