"""How far the plant's long averages wandered in the history: the limits of creep."""

import numpy as np
from scipy.special import chdtri

from edge.batch import Batch
from edge.monitor.creep import SPANS, TICK, average
from trainer.monitoring.behaviour import Behaviour
from trainer.monitoring.sample import whitening

# The chance that one average of a steady Gaussian plant lies beyond its limit.
FALSE_ALARM = 1e-6
# An average is used only if the history holds this many of its spans.
FEWEST_SPANS = 6
# However steady the history, a change of fewer deviations than this is not worth retraining for.
LEAST_CHANGE = 0.4
# A limit is at least this many times the farthest that the average went in the history.
MARGIN = 1.25


def describe_wander(behaviour: Behaviour) -> dict[str, np.ndarray]:
    positions, macro = behaviour.positions, behaviour.reference["macro_clusters"]
    labels, count = macro[behaviour.centres], positions.shape[1]
    means = {label: positions[labels == label].mean(axis=0) for label in np.unique(labels)}
    modes = np.array([means.get(label, positions.mean(axis=0)) for label in macro])
    offsets = (positions - modes[behaviour.centres])[::TICK]
    ticks = len(offsets)
    state, batch = np.zeros((1, len(SPANS), count)), Batch(np.zeros(ticks, int))
    averages = average(batch, state, offsets, np.ones(ticks, bool))

    whitenings = np.zeros((len(SPANS) - 1, count, count))
    spread = averages[:, 0].T @ averages[:, 0] / ticks
    for index, span in enumerate(SPANS[1:]):
        if ticks < FEWEST_SPANS * span:
            break
        series, independent = averages[:, index + 1], ticks / span
        spread = _at_least(series.T @ series / ticks, spread * SPANS[index] / span)
        # The mean and the spread are themselves estimates, from that many independent stretches.
        limit = chdtri(count, FALSE_ALARM) * (1 + 8 / independent)
        axes = whitening(limit * spread + LEAST_CHANGE**2 * np.eye(count))
        farthest = np.linalg.norm(series @ axes, axis=1).max()
        whitenings[index] = axes / max(MARGIN * farthest, 1)
    return {"modes": modes, "creep_whitening": whitenings}


def _at_least(measured: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """`measured`, raised to `floor` in every direction where chance left it lower."""
    variances, axes = np.linalg.eigh(measured - floor)
    return floor + axes * np.maximum(variances, 0) @ axes.T
