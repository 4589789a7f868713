"""The history's micro-clusters, and how far from them normal rows lie when they are held out."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from edge.batch import Memory
from edge.monitor.motion import SPAN, Motion, Movement
from edge.monitor.novelty import SHIFT, STEADY, Novelty
from trainer.calibration.monitor.clusters import cluster
from trainer.calibration.monitor.sample import (
    Sample,
    batches,
    covariance,
    folds,
    slow_variance,
    whitening,
)

# An axis with more than this share of its variance between quarters of the history is damped.
SLOW_SHARE = 0.08
# The alarm level is as many times this quantile of held-out rows as that is of their median, so a
# plant with a long tail gets more room, up to LONGEST_TAIL times.
QUANTILE, LONGEST_TAIL = 0.995, 3.5
# In a short history the quantile is lowered until this many rows lie beyond it.
FEWEST_BEYOND = 6
# What the plant did in this many stretches of this many frames, such as a change of mode, is
# normal however rare, and so is this many times as much.
OCCASIONS, OCCASION, PEAK_MARGIN = 3, 100, 1.3
# Centres that tile a mode closely must not make its own tail look strange, so no level is nearer
# than this many deviations of the position.
LEAST_SHIFT = 3.0
USUAL_SCORE = 0.3


def follow(sample: Sample, period: float) -> Movement:
    motion = Motion(sample.values.shape[1], period, Memory(1))
    pieces = [
        motion.step(batch, sample.elapsed[rows], sample.values[rows], None)
        for batch, rows in batches(len(sample.values))
    ]
    *parts, _ = zip(*pieces, strict=True)
    return Movement._make([*map(np.concatenate, parts), None])


def describe_behaviour(values: np.ndarray, movement: Movement, seed: int) -> dict[str, np.ndarray]:
    plain = whitening(covariance(values))
    unseen = np.diag(_unseen(values @ plain) / (plain**2).sum(axis=0))
    scale = np.maximum((movement.position @ plain).std(axis=0), STEADY**-0.5)

    def fit(rows: np.ndarray | slice) -> dict[str, np.ndarray]:
        axes = whitening(covariance(values[rows]) + unseen)
        return {
            "whitening": axes,
            "position_scale": scale,
            "step_scale": _step_scale(movement.steps[rows]),
            "centres": cluster(movement.position[rows] @ (axes / scale), seed).centres,
            "levels": np.ones(3),
            "powers": np.ones(3),
        }

    views, energies = [], []
    for held_out, others in folds(len(values)):
        novelty, block = Novelty(fit(others), Memory(1)), _rows(movement, held_out)
        for batch, rows in batches(len(block.position)):
            sighting = novelty.step(batch, _rows(block, rows), None)
            views.append(novelty.views(sighting.offsets, sighting.energies))
            energies.append(sighting.energies[::SPAN])

    least = LEAST_SHIFT * np.array([1, scale.max() / np.sqrt(len(scale)), 0.1])
    levels, powers = _calibrate(np.sqrt(np.concatenate(views)), least)
    return fit(slice(None)) | {
        # Views are squares.
        "levels": levels**2,
        "powers": powers / 2,
        # A radius spans all the axes, each with a deviation of scatter; the level is for one.
        "new_mode_radius": np.hypot(levels[SHIFT], np.sqrt(len(scale))),
        "usual_energies": np.maximum(np.median(np.concatenate(energies), axis=0), 1e-6),
    }


def _rows(movement: Movement, rows: slice) -> Movement:
    return Movement._make(None if part is None else part[rows] for part in movement)


def _unseen(axes: np.ndarray) -> np.ndarray:
    """Extra variance for each axis that changed so slowly that the history shows little of it."""
    return (slow_variance(axes) / np.maximum(axes.var(axis=0), 1e-3) / SLOW_SHARE) ** 4


def _step_scale(steps: np.ndarray) -> np.ndarray:
    """The size of steps in a busy spell. For a switch, which is seldom busy, one step sets it."""
    energy = uniform_filter1d(steps**2, SPAN, axis=0)
    return np.sqrt(np.maximum(_habitual_peak(energy), np.maximum(energy.max(axis=0) / 9, 1e-6)))


def _habitual_peak(series: np.ndarray) -> np.ndarray:
    """For each column, the height that it reached on OCCASIONS separate occasions."""
    span = min(OCCASION, max(len(series) // OCCASIONS, 1))
    peaks = np.maximum.reduceat(series, np.arange(0, len(series), span))
    return np.sort(peaks, axis=0)[-min(OCCASIONS, len(peaks))]


def _calibrate(distances: np.ndarray, least: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each view's alarm level, and the power that puts its median at USUAL_SCORE or below."""
    quantile = np.clip(1 - FEWEST_BEYOND / len(distances), 0.95, QUANTILE)
    median, extreme = np.quantile(distances, [0.5, quantile], axis=0)
    levels = extreme * np.minimum(extreme / np.maximum(median, 1e-9), LONGEST_TAIL)
    levels = np.maximum(levels, PEAK_MARGIN * _habitual_peak(distances))
    levels = np.maximum(levels, np.hypot(1.1 * median, least))
    return levels, np.log(USUAL_SCORE) / np.log(np.maximum(median / levels, USUAL_SCORE))
