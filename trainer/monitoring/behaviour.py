"""The history's micro-clusters, and how far from them normal rows lie when they are held out."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from edge.batch import Memory
from edge.mcstream import MCStream, choose_radius, nearest
from edge.monitor.motion import SPAN, Motion, Movement
from edge.monitor.novelty import SHIFT, Novelty
from trainer.monitoring.sample import Sample, batches, covariance, folds, whitening

# An axis with more than this share of its variance between quarters of the history is damped.
SLOW_SHARE = 0.08
MOST_POINTS, MOST_CENTRES = 1500, 64
# Micro-clusters are this much wider than the points need, so that one blob takes few of them.
WIDTH, LEAST_RADIUS = 1.5, 0.5
# The alarm level is as many times this quantile of held-out rows as that is of their median, so a
# plant with a long tail gets more room, up to LONGEST_TAIL times.
QUANTILE, LONGEST_TAIL = 0.995, 3.5
# No level is nearer than this many widths of a mode.
LEAST_SHIFT = 3.0
USUAL_SCORE = 0.3


@dataclass(frozen=True)
class Behaviour:
    reference: dict[str, np.ndarray]
    positions: np.ndarray  # [T, P]
    centres: np.ndarray  # [T] the micro-cluster nearest to each


def describe_behaviour(sample: Sample, period: float, seed: int) -> Behaviour:
    values = sample.values
    motion = Motion(values.shape[1], period, Memory(1))
    moves = [
        motion.step(batch, sample.elapsed[rows], values[rows], None)
        for batch, rows in batches(len(values))
    ]
    movement = Movement(*map(np.concatenate, zip(*moves, strict=True)))
    positions, full = movement.position, whitening(covariance(values))
    damping = _damping(values @ full)
    scales = {
        "position_scale": np.maximum((positions @ full).std(axis=0), (2 * SPAN) ** -0.5),
        "levels": np.ones(3),
        "powers": np.ones(3),
    }

    def fit(rows: np.ndarray | slice) -> dict[str, np.ndarray]:
        axes = whitening(covariance(values[rows])) * damping
        projection = axes / scales["position_scale"]
        fitted = {"whitening": axes, "step_scale": _step_scale(movement.steps[rows])}
        return scales | fitted | _cluster(positions[rows], projection, seed)

    views, energies = [], []
    for held_out, others in folds(len(values)):
        novelty, part = Novelty(fit(others), Memory(1)), _rows(movement, held_out)
        for batch, rows in batches(len(part.position)):
            sighting = novelty.step(batch, _rows(part, rows), None)
            views.append(novelty.views(sighting.offsets, sighting.energies))
            energies.append(sighting.energies[::SPAN])

    reference = fit(slice(None))
    reference |= _levels(np.sqrt(np.concatenate(views)), _least_levels(reference))
    reference["usual_energies"] = np.maximum(np.median(np.concatenate(energies), axis=0), 1e-6)
    reference["new_mode_radius"] = np.sqrt(reference["levels"][SHIFT])
    points = positions @ (reference["whitening"] / scales["position_scale"])
    return Behaviour(reference, positions, nearest(points, reference["centres"])[0])


def _rows(movement: Movement, rows: slice) -> Movement:
    return Movement(*(part[rows] for part in movement))


def _damping(axes: np.ndarray) -> np.ndarray:
    """Below 1 for an axis that changed so slowly that the history shows little of its range."""
    slow = uniform_filter1d(axes, max(len(axes) // 4, 1), axis=0).var(axis=0)
    return (1 + (slow / np.maximum(axes.var(axis=0), 1e-3) / SLOW_SHARE) ** 4) ** -0.5


def _step_scale(steps: np.ndarray) -> np.ndarray:
    """The size of steps in a busy spell. For a switch, which is seldom busy, one step sets it."""
    energy = uniform_filter1d(steps**2, 2 * SPAN, axis=0)
    busy = np.maximum(np.quantile(energy, 0.99, axis=0), energy.max(axis=0) / 4)
    return np.sqrt(np.maximum(busy, 1e-6))


def _cluster(positions: np.ndarray, projection: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Micro-cluster centres, and the macro-cluster of each."""
    chosen = np.random.default_rng(seed).permutation(len(positions))[:MOST_POINTS]
    points = positions[chosen] @ projection
    spaced = positions[:: max(len(positions) // 1000, 2)] @ projection
    varied = len(np.unique(spaced, axis=0)) > 5
    radius = max(WIDTH * choose_radius(spaced), LEAST_RADIUS) if varied else LEAST_RADIUS
    stream = MCStream(
        points.shape[1], radius, memory=2 * len(points), min_points=3, capacity=MOST_CENTRES
    )
    stream.learn_many(points)
    groups = [cluster.members for cluster in stream.macro_clusters()] or [points[:1]]
    macro = np.repeat(np.arange(len(groups)), [len(members) for members in groups])
    # MCStream moves a centre only by rows in its shell; the mean of all is a steadier one.
    homes = nearest(points, np.concatenate(groups))[0]
    used = np.unique(homes)
    labels = macro[homes]
    within = [
        points[labels == label] - points[labels == label].mean(axis=0) for label in set(labels)
    ]
    return {
        "mode_width": np.concatenate(within).std(axis=0),
        "centres": np.array([points[homes == home].mean(axis=0) for home in used]),
        "macro_clusters": macro[used],
    }


def _least_levels(reference: dict[str, np.ndarray]) -> np.ndarray:
    """Centres that tile a mode closely must not make its own tail look strange."""
    shift = LEAST_SHIFT * reference["mode_width"]
    spread = (shift * reference["position_scale"]).max() / np.sqrt(len(shift))
    return np.array([shift.max(), spread, 0])


def _levels(distances: np.ndarray, least: np.ndarray) -> dict[str, np.ndarray]:
    """Each view's squared alarm level, and the power that puts its median at USUAL_SCORE."""
    median, extreme = np.quantile(distances, [0.5, QUANTILE], axis=0)
    level = extreme * np.minimum(extreme / np.maximum(median, 1e-9), LONGEST_TAIL)
    level = np.maximum(level, np.hypot(1.1 * median, np.maximum(least, 0.1)))
    power = np.log(USUAL_SCORE) / np.log(np.maximum(median / level, USUAL_SCORE))
    return {"levels": level**2, "powers": power / 2}
