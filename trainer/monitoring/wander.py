"""How far the plant's long averages wandered in the history: the limits of creep."""

import numpy as np
from scipy.special import chdtri

from edge.batch import Batch
from edge.monitor.creep import SPANS, TICK, average
from trainer.monitoring.behaviour import Behaviour
from trainer.monitoring.sample import folds, whitening

# The chance that one average of a steady Gaussian plant lies beyond its limit.
FALSE_ALARM = 3e-6
# An average is used only if the history holds this many of its spans.
FEWEST_SPANS = 6
# However steady the history, a change of fewer deviations than this is not worth retraining for.
LEAST_CHANGE = 0.4
# A limit is at least this many times the farthest that the average went in the history.
MARGIN = 1.25


def describe_wander(behaviour: Behaviour, biases: np.ndarray) -> dict[str, np.ndarray]:
    """`biases` [P] are those at which each sensor is found faulty. A lesser one is not drift."""
    least = np.diag(np.maximum(biases, LEAST_CHANGE) ** 2)
    positions, macro = behaviour.positions, behaviour.reference["macro_clusters"]
    labels, count = macro[behaviour.centres], positions.shape[1]
    means = {label: positions[labels == label].mean(axis=0) for label in np.unique(labels)}
    modes = np.array([means.get(label, positions.mean(axis=0)) for label in macro])
    offsets = (positions - modes[behaviour.centres])[::TICK]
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
    return {"modes": modes, "creep_whitening": whitenings}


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
