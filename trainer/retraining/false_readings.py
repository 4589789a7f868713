"""Finding what a history logged under a sensor's name after the sensor was unplugged.

That may be its last value, repeated, or Softgauge's own estimates. Logged estimates follow the old
bundle's replay far more closely than the real sensor ever did, though they may be rounded and a few
frames late. A spot reading shifts and scales the estimates that follow it, and adds no noise: for
some frames they lie on a straight line when plotted against the replay.

So for each delay, a window of readings has a distance from the replay, as a share of what the real
sensor's would be. It is the least of:

    level    median |reading - replay|
    steps    median |step of reading - gain * step of replay|
    triples  how far the straightest runs of three readings are from a line (for frequent spots)
    scatter  the RMS distance from a fitted line, less what rounding explains (for rounded logs)
    spots    the RMS distance of the closest short run from the replay, as corrected by that run's
             first reading (for frequent spots in rounded logs)

Windows are then classified by hysteresis thresholding: those under a strong threshold, and those
under a weak one that adjoin them.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import binary_closing, binary_dilation, binary_propagation
from scipy.special import ndtri

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.records import Z_90
from edge.estimator import Estimator
from edge.sensor import Sensor
from trainer.dataset.tuning import RetrainingSettings
from trainer.history.table import History, Note
from trainer.replay import replay_batches


def without_false_readings(
    history: History,
    old: Bundle,
    settings: RetrainingSettings,
    error_limits: np.ndarray | None = None,
) -> History:
    """The history with those values missing. It has the columns of `old.sensors`.

    With a fleet's bundle, it is the history of one asset. `error_limits` has the most that each
    real sensor's usual error is taken to be, for an asset whose stated errors are mostly an offset.
    """
    split, estimators, sensors = len(old.model_inputs), old.estimators, old.estimated
    if old.fleet:
        profile = old.profile(history.asset_names[0])
        estimators = (old.fleet.estimator(estimators[0], profile),)
        sensors = tuple(old.fleet.as_virtual(profile, c, s) for c, s in enumerate(sensors, split))
    estimates = np.vstack([results.estimates for results in replay_batches(old, history)])
    readings = history.readings.copy()
    finite = np.where(np.isfinite(readings[:, split:]), readings[:, split:], np.nan)
    residuals = Channels(sensors).difference(finite, estimates)
    bands = np.concatenate([estimator.band for estimator in estimators])
    # What is left of the error one period after a spot reading is the size of its usual step.
    step_shares = np.concatenate([estimator.spot_weights[0, 3] for estimator in estimators])
    weights = np.hstack([_spot_weights(e, old.period, settings.spot_run) for e in estimators])
    notes = []
    for column, sensor in enumerate(sensors):
        rows = np.flatnonzero(~np.isnan(residuals[:, column]))
        # Both figures can overstate the usual error, but seldom at once, so the smaller is taken.
        error = min(sensor.error or np.inf, bands[column] * sensor.deviation / Z_90)
        if error_limits is not None:
            error = min(error, error_limits[column])
        step = error * step_shares[column]
        read, residual = finite[rows, column], residuals[rows, column]
        estimated = np.zeros(len(rows), bool)
        for delay in range(settings.max_delay + 1):
            earlier = estimates[np.maximum(rows - delay, 0), column, None]
            late = Channels([sensor]).difference(read[:, None], earlier)[:, 0]
            late = np.where(np.isnan(late), residual, late)
            estimated |= _logged_estimates(read, late, error, step, weights[:, column], settings)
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
    weights: np.ndarray,
    settings: RetrainingSettings,
) -> np.ndarray:
    """Whether each reading is an estimate. `error` and `step` are the real sensor's usual ones.

    `weights` are the sensor's own from `_spot_weights`.
    """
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
    usual_step = np.minimum(step, activity) + 1e-300
    in_steps = np.where(activity, noise / usual_step, np.inf)
    distance = np.minimum(level / error, in_steps)
    # Where the model does far better than its known error, a real sensor still has its own noise.
    distance[(level > 2 * strong * step) & (in_steps > strong) & (distance < strong)] = strong
    distance[(np.abs(residual) <= 1.01 * rounding).all(axis=1) & (rounding < error)] = 0
    # A spot reading bends the line, so the straighter half of each window is taken.
    halves, replayed = (x.reshape(2 * windows, -1) for x in (read, read - residual))
    scatter = _scatter(halves, replayed, 2 * rounding).reshape(windows, 2).min(axis=1)
    off_line = np.minimum(scatter, _triples(steps, moves, settings.straight_share))
    corrected = _after_spots(readings, residuals, weights)
    off_line = np.minimum(off_line, corrected[: windows * window].reshape(windows, -1).min(axis=1))
    distance = np.minimum(distance, off_line / usual_step)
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


def _spot_weights(estimator: Estimator, period: float, run: int) -> np.ndarray:
    """[run, sensors, 3] the correction's weights at a spot reading and in the frames after it."""
    ages = period * np.arange(1, run)
    nearest = np.abs(np.log(estimator.spot_ages / ages[:, None])).argmin(axis=1)
    at_the_reading = np.tile([1.0, 0.0, 0.0], (1, estimator.count, 1))
    return np.vstack((at_the_reading, estimator.spot_weights[nearest, :3].swapaxes(1, 2)))


def _after_spots(readings: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each reading, the RMS residual if it is a spot reading and the next few are estimates.

    Those would follow the equation in `edge.engine.spots`, whose two errors are fitted by least
    squares. The result is infinite where the readings vary too little for that to explain most.
    """
    run = len(weights)
    read, residual = (sliding_window_view(x, run) for x in (readings, residuals))
    replay = read - residual
    shifts = residual - weights[:, 2] * (replay - replay[:, :1])
    basis = weights[:, :2]
    left = shifts - shifts @ (basis @ np.linalg.pinv(basis))
    squares = (left**2).sum(axis=1)
    distances = np.where(2 * squares < run * read.var(axis=1), np.sqrt(squares / (run - 2)), np.inf)
    return np.pad(distances, (0, run - 1), constant_values=np.inf)


def _triples(steps: np.ndarray, moves: np.ndarray, share: float) -> np.ndarray:
    """For each window, how far three successive readings are from a line against the replay.

    `steps` are the readings' and `moves` the replay's. The figure is the quantile `share`, over
    that of |N(0, 1)|, so that it estimates the noise of a real sensor.
    """
    cross = np.abs(steps[:, 1:] * moves[:, :-1] - steps[:, :-1] * moves[:, 1:])
    length = np.hypot(moves[:, 1:], moves[:, :-1])
    # A reading that stays, or a replay that does, lies on a line and shows nothing.
    moving = (steps[:, 1:] * steps[:, :-1] != 0) & (moves[:, 1:] * moves[:, :-1] != 0)
    off_line = np.divide(cross, length, out=np.full(cross.shape, np.inf), where=moving)
    return np.quantile(off_line, share, axis=1, method="higher") / ndtri(0.5 + share / 2)


def _scatter(readings: np.ndarray, replay: np.ndarray, resolution: float) -> np.ndarray:
    """For each window, the RMS residual of a least-squares line, with Sheppard's correction.

    It is infinite where the readings vary too little for a line to explain most of it.
    """
    y, x = (each - each.mean(axis=1, keepdims=True) for each in (readings, replay))
    total = (y**2).sum(axis=1)
    left = total - (x * y).sum(axis=1) ** 2 / ((x**2).sum(axis=1) + 1e-300)
    variance = left / (readings.shape[1] - 2) - resolution**2 / 12
    return np.where(2 * left < total, np.sqrt(np.maximum(variance, 0)), np.inf)
