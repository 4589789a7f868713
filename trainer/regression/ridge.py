"""Ridge regression whose settings each output chooses by how they fared on later rows."""

import numpy as np

from trainer.regression.timeline import BLOCKS, Outlook, Timeline

OUTLOOKS = (Outlook(forgetting=2, wander=0), Outlook(forgetting=7, wander=70))
PENALTIES = (1e-6, 1e-4, 1e-3, 1e-2, 0.04, 0.15, 0.6, 3.0)
PAST_FACTORS = (0.1, 10.0)  # the penalty on moving averages and waves, over that on the present
ORIGINS = (8, 12, 16)
# Settings are averaged, not picked. One whose log error is this much above the best, plus the
# standard error of that difference, weighs 1/e.
INDIFFERENCE = 0.03


def ridge(x: np.ndarray, y: np.ndarray, present: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights [F, V] and bias [V] from finite rows in time order.

    The first `present` columns of `x` are the channels themselves.
    """
    width = x.shape[1]
    timeline = Timeline(np.hstack((x, y)))
    factors = PAST_FACTORS if width > present else (1.0,)
    candidates, losses = [], []
    for outlook in OUTLOOKS:
        fitted, judged = timeline.folds(ORIGINS, outlook)
        covariance, mean = timeline.past(BLOCKS, outlook)
        fitted = np.concatenate((fitted[:, :width], covariance[None, :width]))
        xx, xy = judged[:, :width, :width], judged[:, :width, width:]
        yy = np.einsum("kii->ki", judged)[:, width:]
        for penalty in PENALTIES:
            for factor in factors:
                diagonal = np.diag(penalty * np.where(np.arange(width) < present, 1, factor))
                solved = np.linalg.solve(fitted[..., :width] + diagonal, fitted[..., width:])
                tried, weights = solved[:-1], solved[-1]
                losses.append(
                    np.log((yy + (tried * (xx @ tried - 2 * xy)).sum(axis=1)).clip(1e-12))
                )
                candidates.append(np.vstack((weights, mean[width:] - mean[:width] @ weights)))
    average = np.einsum("cv,cfv->fv", credence(np.array(losses)), np.array(candidates))
    return average[:-1], average[-1]


def credence(losses: np.ndarray) -> np.ndarray:
    """Weights [candidates, V] that sum to 1, from log errors [candidates, folds, V]."""
    best = losses.mean(axis=1).argmin(axis=0)
    excess = losses - np.take_along_axis(losses, best[None, None], axis=0)
    doubt = excess.std(axis=1) / np.sqrt(losses.shape[1])
    weights = np.exp(-excess.mean(axis=1) / (INDIFFERENCE + doubt))
    return weights / weights.sum(axis=0)
