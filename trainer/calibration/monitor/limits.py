"""The monitor's control limits, from the scores of held-out rows.

One rule gives every limit: a high quantile of the held-out scores, but no less than a Gaussian
plant would have, times the ratio by which a chi-squared variable must exceed that quantile to leave
only `false_alarms` beyond it. The quantile shows what is particular to the plant, such as heavy
tails and seasons. The ratio extends it into the far tail, which no history is long enough to show.
"""

import numpy as np
from scipy.special import chdtri

from edge.monitor.filters import Bias
from edge.monitor.isolation import TESTED, exceedance_rate
from edge.monitor.model import READING, gaussian_limit, score_freedoms
from edge.monitor.settings import MonitorSettings
from trainer.calibration.monitor.cross_validation import Fit, Sample

# A Gaussian plant's quantile as a share of the chi-squared one; below 1, as spikes are discounted.
_LEAST_EXCESS = 0.85


def control_limits(
    sample: Sample, fit: Fit, clean: np.ndarray, settings: MonitorSettings
) -> dict[str, np.ndarray]:
    """The limits among the fields of `MonitorModel`, from the `clean` rows."""
    count, measured = sample.scores.shape[1], sample.measured & clean[:, None]
    contributions = (fit.residuals[TESTED] * measured)[:, clean] ** 2
    others = fit.distances[TESTED][:, clean] - contributions.max(axis=2)
    scores, readings = np.exp(fit.statistics[:, clean]), fit.residuals[READING] * measured
    usual, most_often = _exceedances(sample, readings, measured, settings)
    return {
        "score_limits": np.log(_limit(scores, score_freedoms(count), settings)),
        "distance_limits": np.maximum(np.quantile(others, settings.quantile, axis=1), count),
        "sensor_limits": _limit(contributions, np.ones(1), settings, tests=count),
        "usual_residuals": usual,
        "exceedance_limits": np.clip(1.5 * most_often, 0.4, 0.8),
        "error_factors": np.sqrt(
            ((readings**2).sum(axis=0) / measured.sum(axis=0).clip(1)).clip(1)
        ),
    }


def _limit(
    squares: np.ndarray, freedoms: np.ndarray, settings: MonitorSettings, tests: int = 1
) -> np.ndarray:
    """The limit of each statistic in `squares` [statistics, T, ...], which is a squared distance
    per degree of freedom. The false-alarm rate is divided among `tests` (Bonferroni)."""
    tail = (1 - settings.quantile) / tests
    excess = np.quantile(squares, 1 - tail, axis=1) / (chdtri(freedoms, tail) / freedoms)
    limits = np.array([gaussian_limit(each, settings.false_alarms / tests) for each in freedoms])
    return np.maximum(excess, _LEAST_EXCESS) * limits


def _exceedances(
    sample: Sample, residuals: np.ndarray, measured: np.ndarray, settings: MonitorSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Each sensor's usual largest standardised residual, and the highest that the EWMA of frames
    beyond it has been. As in the gateway, a residual counts with or without its slow offset."""
    count, rate = residuals.shape[1], exceedance_rate(settings)
    offsets = Bias.of_residuals(sample.mode_count, count, sample.memory(), settings)
    sizes = abs(residuals)
    for batch, at in sample.batches():
        _, slow = offsets.step(batch, sample.modes[at], residuals[at], measured[at])
        sizes[at] = np.minimum(sizes[at], np.abs(residuals[at] - slow))
    usual = np.maximum(np.quantile(sizes, settings.quantile, axis=0), 3)
    state = sample.memory().allocate("exceeded", count)
    shares = (
        batch.scan(state, 1 - rate, rate * (sizes[at] > usual)) for batch, at in sample.batches()
    )
    return usual, np.max([each.max(axis=0) for each in shares], axis=0)
