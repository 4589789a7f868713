"""Ridge regression, with model averaging in place of a choice of penalty.

Each candidate c is one prior (a forgetting rate for old rows, and the variance of a slowly drifting
offset) and one diagonal penalty L. From the covariances of inputs x and outputs y, its weights are

    W[c] = (Sxx + L)^-1 Sxy

One eigendecomposition serves every multiple L = p D of a diagonal matrix D:

    D^(-1/2) Sxx D^(-1/2) = U diag(e) U'      Q = D^(-1/2) U      W = Q diag(1 / (e + p)) Q' Sxy

A prior may also take errors to be autocorrelated. The covariances are then those of the rows'
quasi-differences (Cochrane and Orcutt, 1949), so the weights are learnt from how the plant responds
to changes, and not from levels that happened to coincide.

Each output takes its own average of the candidates. With d[c] the amount by which c's log squared
error exceeds the best candidate's in rolling-origin cross-validation, and se[c] its standard error
over the folds,

    averaging weight of c ~ exp(-d[c] / (temperature + se[c]))
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from trainer.dataset.tuning import ModelSettings
from trainer.regression.cross_validation import BLOCKS, BlockMoments


class _Basis(NamedTuple):
    """The eigenvalues e and the scaled eigenvectors Q in the module's equations."""

    values: np.ndarray
    vectors: np.ndarray

    @classmethod
    def of(cls, covariances: np.ndarray, scale: np.ndarray) -> "_Basis":
        """`scale` is the diagonal of D^(-1/2)."""
        values, vectors = np.linalg.eigh(covariances * np.outer(scale, scale))
        return cls(values, scale[:, None] * vectors)


class Ridge:
    """`weights` [F, V] and `bias` [V] for F features and V outputs, from finite rows in time order.

    The first `channels` columns of `x` are present sensor values. The rest, moving averages, delays
    and time-of-day terms, have their penalty scaled by `settings.dynamic_penalty_factors`.
    """

    def __init__(
        self, x: np.ndarray, y: np.ndarray, channels: int, settings: ModelSettings
    ) -> None:
        self._x, self._channels = x, channels
        width, dynamic = x.shape[1], x.shape[1] > channels
        # A model of present values alone cannot follow the response to a change.
        self._priors = [p for p in settings.priors if dynamic or not p.autocorrelation]
        self._penalties = np.array(settings.penalties)
        factors = settings.dynamic_penalty_factors if dynamic else (1.0,)
        scales = [np.where(np.arange(width) < channels, 1, factor**-0.5) for factor in factors]
        moments = BlockMoments(x, y)
        self._bases: list[list[_Basis]] = []  # by prior and factor, of the fit to all blocks
        final, log_errors = [], []
        for training, means in self._training(moments, y, (*settings.origins, BLOCKS)):
            bases = [_Basis.of(training[:, :width, :width], scale) for scale in scales]
            validation = np.array([*map(moments.after, settings.origins, means)])
            for values, vectors in bases:
                folds = _Basis(values[:-1], vectors[:-1])
                log_errors.append([*self._log_errors(folds, training[:-1], validation)])
            self._bases.append(
                [_Basis(values[-1], vectors[-1].copy()) for values, vectors in bases]
            )
            final.append((training[-1:].copy(), means[-1:]))
        shares = averaging_weights(np.concatenate(log_errors), settings.temperature)
        self._shares = shares.reshape(len(self._priors), len(scales), len(self._penalties), -1)
        self.weights, self.bias = self._average(final)

    def refit(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights and bias for other targets, with the same average of the candidates.

        It is for targets from which a fit to all the rows was subtracted. Cross-validation on those
        would no longer be of unseen rows.
        """
        return self._average(self._training(BlockMoments(self._x, y), y, (BLOCKS,)))

    def _training(
        self, moments: BlockMoments, y: np.ndarray, ends: tuple[int, ...]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each prior, the covariances and means to fit on, of the blocks before `ends`."""
        for prior in self._priors:
            training, means = map(
                np.array, zip(*(moments.before(end, prior) for end in ends), strict=True)
            )
            if prior.autocorrelation:
                changes = BlockMoments(self._x, y, autocorrelation=prior.autocorrelation)
                training = np.array([changes.before(end, prior)[0] for end in ends])
                # Penalties are relative to the variance of a channel.
                training /= training[-1].diagonal()[: self._channels].mean() + 1e-9
            yield training, means

    def _log_errors(
        self, basis: _Basis, training: np.ndarray, validation: np.ndarray
    ) -> Iterator[np.ndarray]:
        """For each penalty, the log squared errors [folds, V]."""
        width, (values, vectors) = self._x.shape[1], basis
        fitted = vectors.mT @ training[:, :width, width:]
        xx = vectors.mT @ validation[:, :width, :width] @ vectors
        xy = 2 * vectors.mT @ validation[:, :width, width:]
        yy = np.einsum("kii->ki", validation)[:, width:]
        for penalty in self._penalties:
            weights = fitted / (values[..., None] + penalty)
            errors = yy + np.einsum("kfv,kfv->kv", weights, xx @ weights - xy)
            yield np.log(errors.clip(1e-12))

    def _average(
        self, by_prior: Iterable[tuple[np.ndarray, np.ndarray]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The average of the candidates, from what `_training` gives for all the blocks."""
        width, outputs = self._x.shape[1], self._shares.shape[-1]
        weights, bias = np.zeros((width, outputs)), np.zeros(outputs)
        for ([training], [mean]), bases, by_factor in zip(
            by_prior, self._bases, self._shares, strict=True
        ):
            for (values, vectors), shares in zip(bases, by_factor, strict=True):
                gains = 1 / (values[:, None] + self._penalties) @ shares
                part = vectors @ (gains * (vectors.T @ training[:width, width:]))
                weights += part
                bias += shares.sum(axis=0) * mean[width:] - mean[:width] @ part
        return weights, bias


def averaging_weights(log_errors: np.ndarray, temperature: float) -> np.ndarray:
    """Weights [candidates, outputs] that sum to 1, from log errors [candidates, folds, outputs]."""
    best = log_errors.mean(axis=1).argmin(axis=0)
    excess = log_errors - np.take_along_axis(log_errors, best[None, None], axis=0)
    standard_error = excess.std(axis=1) / np.sqrt(log_errors.shape[1])
    weights = np.exp(-excess.mean(axis=1) / (temperature + standard_error))
    return weights / weights.sum(axis=0)
