"""Ridge regression, with model averaging in place of a choice of penalty.

Each candidate c is one prior (a forgetting rate for old rows, and the variance of a slowly drifting
offset) and one diagonal penalty L. From the covariances of inputs x and outputs y, its weights are

    W[c] = (Sxx + L)^-1 Sxy

Each output takes its own average of the candidates. With d[c] the amount by which c's log squared
error exceeds the best candidate's in rolling-origin cross-validation, and se[c] its standard error
over the folds,

    averaging weight of c ~ exp(-d[c] / (temperature + se[c]))
"""

import numpy as np

from trainer.dataset.tuning import ModelSettings
from trainer.regression.cross_validation import BLOCKS, BlockMoments


def ridge(
    x: np.ndarray, y: np.ndarray, channels: int, settings: ModelSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Weights [F, V] and bias [V] for F features and V outputs, from finite rows in time order.

    The first `channels` columns of `x` are present sensor values. The rest, moving averages and
    time-of-day terms, have their penalty scaled by `settings.dynamic_penalty_factors`.
    """
    width = x.shape[1]
    moments = BlockMoments(np.hstack((x, y)))
    factors = settings.dynamic_penalty_factors if width > channels else (1.0,)
    candidates, log_errors = [], []
    for prior in settings.priors:
        training, validation = moments.folds(settings.origins, prior)
        covariance, mean = moments.before(BLOCKS, prior)
        # The fit on all blocks is solved in the same call as the folds.
        training = np.concatenate((training[:, :width], covariance[None, :width]))
        xx, xy = validation[:, :width, :width], validation[:, :width, width:]
        yy = np.einsum("kii->ki", validation)[:, width:]
        for penalty in settings.penalties:
            for factor in factors:
                diagonal = np.diag(penalty * np.where(np.arange(width) < channels, 1, factor))
                solved = np.linalg.solve(training[..., :width] + diagonal, training[..., width:])
                by_fold, weights = solved[:-1], solved[-1]
                squared_errors = yy + (by_fold * (xx @ by_fold - 2 * xy)).sum(axis=1)
                log_errors.append(np.log(squared_errors.clip(1e-12)))
                candidates.append(np.vstack((weights, mean[width:] - mean[:width] @ weights)))
    shares = averaging_weights(np.array(log_errors), settings.temperature)
    average = np.einsum("cv,cfv->fv", shares, np.array(candidates))
    return average[:-1], average[-1]


def averaging_weights(log_errors: np.ndarray, temperature: float) -> np.ndarray:
    """Weights [candidates, outputs] that sum to 1, from log errors [candidates, folds, outputs]."""
    best = log_errors.mean(axis=1).argmin(axis=0)
    excess = log_errors - np.take_along_axis(log_errors, best[None, None], axis=0)
    standard_error = excess.std(axis=1) / np.sqrt(log_errors.shape[1])
    weights = np.exp(-excess.mean(axis=1) / (temperature + standard_error))
    return weights / weights.sum(axis=0)
