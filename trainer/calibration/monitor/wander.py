"""The history's modes, and how far long averages wandered from them: the limits of creep."""

import numpy as np
from scipy.special import chdtri

from edge.batch import Batch
from edge.mcstream import nearest
from edge.monitor.creep import SPANS, TICK, average
from trainer.calibration.monitor.clusters import cluster
from trainer.calibration.monitor.sample import covariance, folds, slow_variance, whitening

# The chance that one average of a steady Gaussian plant lies beyond its limit.
FALSE_ALARM = 3e-6
# An average is used only if the history holds this many of its spans.
FEWEST_SPANS = 6
# However steady the history, a change of fewer deviations than this is not worth retraining for.
LEAST_CHANGE = 0.4
# Nor is a change of fewer than this many times what differed between quarters of the history.
UNSEEN = 7.0
# A limit is at least this many times the farthest that the average went in the history.
MARGIN = 1.25
# The plant is in transit while it moves this many times as fast as it usually does.
TRANSIT = 4.0


def describe_wander(positions: np.ndarray, biases: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """`biases` [P] are those at which each sensor is found faulty. A lesser one is not drift."""
    # Not whitened: that would shrink the gaps between modes to the size of the noise.
    clusters, count = cluster(_dwelling(positions), seed), positions.shape[1]
    positions = positions[::TICK]
    homes = nearest(positions, clusters.centres)[0]
    modes = clusters.centres.copy()
    for macro in np.unique(clusters.macro[homes]):
        modes[clusters.macro == macro] = positions[clusters.macro[homes] == macro].mean(axis=0)
    offsets = positions - modes[homes]
    unseen = UNSEEN * np.sqrt(slow_variance(positions))
    least = np.diag(np.maximum(np.maximum(biases, unseen), LEAST_CHANGE) ** 2)
    least = _at_least(LEAST_CHANGE**2 * covariance(positions), least)
    ticks = len(offsets)
    state, batch = np.zeros((1, len(SPANS), count)), Batch(np.zeros(ticks, int))
    averages = average(batch, state, offsets, np.ones(ticks, bool))

    whitenings = np.zeros((len(SPANS) - 1, count, count))
    for index in range(1, len(SPANS)):
        if ticks < FEWEST_SPANS * SPANS[index]:
            break
        farthest = max(
            np.linalg.norm(
                averages[held_out, index] @ _axes(averages[others], index, least), axis=1
            ).max()
            for held_out, others in folds(ticks)
        )
        whitenings[index - 1] = _axes(averages, index, least) / max(MARGIN * farthest, 1)
    return {"mode_centres": clusters.centres, "modes": modes, "creep_whitening": whitenings}


def _dwelling(positions: np.ndarray) -> np.ndarray:
    """Without those in transit: the way from one mode to another is no mode."""
    speeds = np.linalg.norm(np.diff(positions, axis=0, prepend=positions[:1]), axis=1)
    return positions[speeds <= TRANSIT * np.median(speeds)]


def _axes(averages: np.ndarray, index: int, least: np.ndarray) -> np.ndarray:
    """The whitening that puts the limit of one average at 1, were the plant steady and Gaussian."""
    ticks, _, count = averages.shape
    shorter, series = averages[:, index - 1], averages[:, index]
    floor = shorter.T @ shorter / ticks * SPANS[index - 1] / SPANS[index]
    spread = _at_least(series.T @ series / ticks, floor)
    limit = chdtri(count, FALSE_ALARM)
    # Directions that are held to the least change can hardly alarm, and so need no allowance.
    freedom = np.trace(np.linalg.solve(_at_least(limit * spread, least), limit * spread))
    # The mean and the spread are themselves estimates, from a few independent stretches.
    limit = chdtri(max(freedom, 1), FALSE_ALARM) * (1 + 6 * SPANS[index] / ticks)
    return whitening(_at_least(limit * spread, least))


def _at_least(measured: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """`measured`, raised to `floor` in every direction where chance left it lower."""
    variances, axes = np.linalg.eigh(measured - floor)
    return floor + axes * np.maximum(variances, 0) @ axes.T
