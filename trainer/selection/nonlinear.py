"""Backward elimination of sensors that depend on the others only nonlinearly, such as a product.

Neural networks are too slow to try on every candidate, so this step uses ridge regression on hinge
functions max(z - knot, 0) and pairwise products.

Shapes: D devices (groups of sensors that are unplugged together) and C channels (a z-score
for each sensor, or a sine and a cosine for an angle).
"""

import numpy as np

from trainer.dataset.tuning import SearchSettings
from trainer.regression.cross_validation import BlockMoments
from trainer.selection.stepwise import StepwiseSearch


def eliminate_nonlinear(
    search: StepwiseSearch,
    table: np.ndarray,
    columns: np.ndarray,
    owners: np.ndarray,
    settings: SearchSettings,
) -> np.ndarray:
    """The search's present choice [D], without the devices that a nonlinear model can replace.

    The first C columns of `table` are the channels as inputs, and `columns` [C] are the same as
    targets. `owners` [C] are their sensors.
    """
    sweep, constraints = search.sweep, search.constraints
    devices = constraints.device_of[owners]
    inputs = np.flatnonzero(sweep.chosen[devices])
    if len(inputs) > settings.max_nonlinear_channels:
        return sweep.chosen.copy()
    rows = table[:: len(table) // settings.max_nonlinear_rows + 1]
    z, targets = rows[:, : len(owners)], rows[:, columns]
    knots = np.array(settings.hinge_knots)
    first, second = inputs[np.array(np.triu_indices(len(inputs)))]
    hinges = np.maximum(z[:, inputs, None] - knots, 0).reshape(len(z), -1)
    table = np.hstack((z[:, inputs], hinges, z[:, first] * z[:, second], targets))
    singles = np.concatenate((inputs, inputs.repeat(len(knots))))
    # [2, features] the devices that each feature is computed from
    needs = devices[np.array([np.append(singles, first), np.append(singles, second)])]
    moments = BlockMoments(table)
    training, validation = moments.folds(settings.nonlinear_origins, settings.nonlinear_prior)
    outputs = np.arange(needs.shape[1], table.shape[1])
    limits = search.limits[owners] ** 2

    def worst_ratio(device: int, linear_errors: np.ndarray) -> float:
        """The worst squared error / limit without this device, using the better of both models."""
        chosen = sweep.chosen & (np.arange(len(sweep.chosen)) != device)
        used = np.flatnonzero(chosen[needs].all(axis=0))
        xx, xy = np.s_[:, used[:, None], used], np.s_[:, used[:, None], outputs]
        penalty = settings.nonlinear_penalty * np.eye(len(used))
        weights = np.linalg.solve(training[xx] + penalty, training[xy])
        change = (weights * (validation[xx] @ weights - 2 * validation[xy])).sum(axis=1)
        errors = (validation[:, outputs, outputs] + change).mean(axis=0)
        return float((np.minimum(errors, linear_errors) / limits)[~chosen[devices]].max())

    staying = constraints.kept.copy()
    while sweep.chosen.sum() > 1 and (removable := sweep.chosen & ~staying).any():
        candidates = np.flatnonzero(removable).tolist()
        ratios = list(map(worst_ratio, candidates, sweep.neighbours(removable).mean(axis=0)))
        if min(ratios) > 1:
            break
        device = candidates[int(np.argmin(ratios))]
        sweep.toggle(device)
        if search.lacks_spares():
            sweep.toggle(device)
            staying[device] = True
    return sweep.chosen.copy()
