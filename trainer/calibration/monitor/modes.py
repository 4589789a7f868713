"""The operating modes of a history, such as off, idle and loaded, found by MCStream."""

import numpy as np

from edge.mcstream import MCStream, choose_radius, nearest
from edge.monitor.settings import MonitorSettings

_POINTS, _MICRO_CLUSTERS = 2000, 96  # bound the time of training, and of a frame in the gateway
_LEAST_RADIUS = 0.1  # standard deviations for each sensor


def find_modes(
    scores: np.ndarray, seed: int, settings: MonitorSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Centres [M, P] and the mode of each, for finite z-scores [T, P] in time order.

    A macro-cluster is a mode if the plant spends enough of its time there, and stays for a while
    each time. All else, such as the way from one mode to another, forms one more mode.
    """
    count = scores.shape[1]
    single = np.zeros((1, count)), np.zeros(1, np.intp)
    # Shuffled, and with a memory longer than the sample, so that no time counts for more.
    points = scores[np.random.default_rng(seed).permutation(len(scores))[:_POINTS]]
    if settings.modes < 2 or len(scores) < 2 * settings.settling_time:
        return single
    radius = _LEAST_RADIUS * np.sqrt(count)
    if len(np.unique(points, axis=0)) > 10:
        radius = max(choose_radius(points), radius)
    stream = MCStream(count, radius, memory=2 * _POINTS, capacity=_MICRO_CLUSTERS)
    stream.learn_many(points)
    clusters = [cluster.members for cluster in stream.macro_clusters()]
    if len(clusters) < 2:
        return single
    centres = np.concatenate(clusters)
    labels = np.repeat(np.arange(len(clusters)), [len(members) for members in clusters])
    homes, distances = nearest(scores, centres)
    of_rows = labels[homes]
    rows = np.bincount(of_rows, minlength=len(clusters))
    visits = np.bincount(of_rows[np.diff(of_rows, prepend=-1) != 0], minlength=len(clusters))
    lasting = (rows >= settings.incident_share * len(scores)) & (
        rows >= settings.drift_span * visits
    )
    kept = np.argsort(-rows * lasting, kind="stable")[: min(lasting.sum(), int(settings.modes) - 1)]
    if len(kept) < 2:
        return single
    numbers = np.full(len(clusters), len(kept))
    numbers[kept] = np.arange(len(kept))
    between = scores[distances > 3 * radius]
    between = between[:: len(between) // (_MICRO_CLUSTERS // 3) + 1]
    return np.vstack((centres, between)), np.append(
        numbers[labels], np.full(len(between), len(kept))
    )
