"""Ridge regression, with model averaging in place of a choice of penalty.

Each candidate c is one prior (a forgetting rate for old rows, and the variance of a slowly drifting
offset) and one diagonal penalty L. From the covariances of inputs x and outputs y, its weights are

    W[c] = (Sxx + L)^-1 Sxy

A prior may also take errors to be autocorrelated. The covariances are then those of the rows'
quasi-differences (Cochrane and Orcutt, 1949), so the weights are learnt from how the plant responds
to changes, and not from levels that happened to coincide.

Each output takes its own average of the candidates. With d[c] the amount by which c's log squared
error exceeds the best candidate's in rolling-origin cross-validation, and se[c] its standard error
over the folds,

    averaging weight of c ~ exp(-d[c] / (temperature + se[c]))
"""

from itertools import product

import numpy as np

from trainer.dataset.tuning import ModelSettings
from trainer.regression.cross_validation import BLOCKS, BlockMoments


class Ridge:
    """`weights` [F, V] and `bias` [V] for F features and V outputs, from finite rows in time order.

    The first `channels` columns of `x` are present sensor values. The rest, moving averages, delays
    and time-of-day terms, have their penalty scaled by `settings.dynamic_penalty_factors`.
    """

    def __init__(
        self, x: np.ndarray, y: np.ndarray, channels: int, settings: ModelSettings
    ) -> None:
        self._x, self._channels, self._settings = x, channels, settings
        candidates, log_errors = self._candidates(y, settings.origins)
        self._shares = averaging_weights(log_errors, settings.temperature)
        self.weights, self.bias = self._average(candidates)

    def refit(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights and bias for other targets, with the same average of the candidates.

        It is for targets from which a fit to all the rows was subtracted. Cross-validation on those
        would no longer be of unseen rows.
        """
        return self._average(self._candidates(y, origins=())[0])

    def _average(self, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        average = np.einsum("cv,cfv->fv", self._shares, candidates)
        return average[:-1], average[-1]

    def _candidates(self, y: np.ndarray, origins: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's weights and bias [F + 1, V], and its log errors [origins, V]."""
        settings, channels, width = self._settings, self._channels, self._x.shape[1]
        rows = np.hstack((self._x, y))
        moments = BlockMoments(rows)
        factors = settings.dynamic_penalty_factors if width > channels else (1.0,)
        candidates, log_errors = [], []
        # A model of present values alone cannot follow the response to a change.
        for prior in (p for p in settings.priors if width > channels or not p.autocorrelation):
            # The fit on all blocks is solved in the same call as the folds.
            ends = (*origins, BLOCKS)
            training, means = map(
                np.array, zip(*(moments.before(end, prior) for end in ends), strict=True)
            )
            if prior.autocorrelation:
                changes = BlockMoments(quasi_differences(rows, prior.autocorrelation))
                training = np.array([changes.before(end, prior)[0] for end in ends])
                # Penalties are relative to the variance of a channel.
                training /= training[-1].diagonal()[:channels].mean() + 1e-9
            validation = np.array([*map(moments.after, origins, means)]).reshape(
                -1, *training.shape[1:]
            )
            xx, xy = validation[:, :width, :width], validation[:, :width, width:]
            yy = np.einsum("kii->ki", validation)[:, width:]
            training, mean = training[:, :width], means[-1]
            for penalty, factor in product(settings.penalties, factors):
                diagonal = np.diag(penalty * np.where(np.arange(width) < channels, 1, factor))
                solved = np.linalg.solve(training[..., :width] + diagonal, training[..., width:])
                by_fold, weights = solved[:-1], solved[-1]
                squared_errors = yy + (by_fold * (xx @ by_fold - 2 * xy)).sum(axis=1)
                log_errors.append(np.log(squared_errors.clip(1e-12)))
                candidates.append(np.vstack((weights, mean[width:] - mean[:width] @ weights)))
        return np.array(candidates), np.array(log_errors)


def quasi_differences(rows: np.ndarray, rho: float) -> np.ndarray:
    """Each row less `rho` times the one before it; the first is taken to follow its equal."""
    differences = np.empty_like(rows)
    np.multiply(rows[:1], np.float32(-rho), out=differences[:1])
    np.multiply(rows[:-1], np.float32(-rho), out=differences[1:])
    differences += rows
    return differences


def averaging_weights(log_errors: np.ndarray, temperature: float) -> np.ndarray:
    """Weights [candidates, outputs] that sum to 1, from log errors [candidates, folds, outputs]."""
    best = log_errors.mean(axis=1).argmin(axis=0)
    excess = log_errors - np.take_along_axis(log_errors, best[None, None], axis=0)
    standard_error = excess.std(axis=1) / np.sqrt(log_errors.shape[1])
    weights = np.exp(-excess.mean(axis=1) / (temperature + standard_error))
    return weights / weights.sum(axis=0)
