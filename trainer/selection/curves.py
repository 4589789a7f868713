"""Freeing sensors that follow the others only along a curve, such as a square or a product.

The search's linear model is blind to these, and the networks are too slow to try on every
candidate. Ridge on hinges and pairwise products stands in for them.
"""

import numpy as np

from trainer.regression.timeline import Outlook, Timeline
from trainer.request import Request
from trainer.selection.sweep import Sweep

MOST_CHANNELS = 24  # products grow with the square; beyond this the linear choice stands
MOST_ROWS = 10_000
KNOTS = np.array([-1.5, -0.75, 0, 0.75, 1.5])
OUTLOOK = Outlook(forgetting=2, wander=0)
ORIGINS = (12, 16)
PENALTY = 1e-3


def free_curved(
    sweep: Sweep, request: Request, rows: np.ndarray, owners: np.ndarray, allowed: np.ndarray
) -> np.ndarray:
    """The sweep's choice [U], less the units that curves can replace.

    `rows` [T, 2, C] are the channels as inputs and as targets, in time order.
    """
    units = request.unit_of[owners]
    inputs = np.flatnonzero(sweep.chosen[units])
    if len(inputs) > MOST_CHANNELS:
        return sweep.chosen.copy()
    z, targets = rows[:: len(rows) // MOST_ROWS + 1].swapaxes(0, 1)
    first, second = inputs[np.array(np.triu_indices(len(inputs)))]
    hinges = np.maximum(z[:, inputs, None] - KNOTS, 0).reshape(len(z), -1)
    table = np.hstack((z[:, inputs], hinges, z[:, first] * z[:, second], targets))
    singles = np.concatenate((inputs, inputs.repeat(len(KNOTS))))
    needs = units[np.array([np.append(singles, first), np.append(singles, second)])]
    fitted, judged = Timeline(table).folds(ORIGINS, OUTLOOK)
    outputs = np.arange(needs.shape[1], table.shape[1])

    def worst(unit: int, linear: np.ndarray) -> float:
        chosen = sweep.chosen & (np.arange(len(sweep.chosen)) != unit)
        used = np.flatnonzero(chosen[needs].all(axis=0))
        own, across = np.s_[:, used[:, None], used], np.s_[:, used[:, None], outputs]
        weights = np.linalg.solve(fitted[own] + PENALTY * np.eye(len(used)), fitted[across])
        gain = (weights * (judged[own] @ weights - 2 * judged[across])).sum(axis=1)
        curved = (judged[:, outputs, outputs] + gain).mean(axis=0)
        return float((np.minimum(curved, linear) / allowed[owners] ** 2)[~chosen[units]].max())

    while sweep.chosen.sum() > 1 and (removable := sweep.chosen & ~request.kept).any():
        candidates = np.flatnonzero(removable).tolist()
        ratios = list(map(worst, candidates, sweep.neighbours(removable).mean(axis=0)))
        if min(ratios) > 1:
            break
        sweep.toggle(candidates[int(np.argmin(ratios))])
    return sweep.chosen.copy()
