"""Fits the monitor's autoregression and covariances, with blocked cross-validation.

The rows are cut into five blocks of time. Each is scored by a model fitted to the other four, so
the scores include the plant's usual change from one block to another. The autoregression is a
ridge regression, and the covariances are of its held-out innovations.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edge.batch import Batch
from edge.memory import Memory
from edge.monitor.filters import Bias, Filters, Timing
from edge.monitor.model import LEVEL, READING, Gaussian, whitening_of
from edge.monitor.settings import MonitorSettings

_FOLDS = 5
_BATCH_ROWS = 128  # a filter costs log2 of this many passes over the rows


@dataclass(frozen=True)
class Sample:
    """T rows of P sensors in time order, with each asset's together."""

    scores: np.ndarray  # [T, P] finite z-scores
    measured: np.ndarray  # [T, P] false where a gap was filled
    assets: np.ndarray  # [T]
    timing: Timing
    modes: np.ndarray  # [T]
    mode_count: int

    @property
    def folds(self) -> np.ndarray:
        """The block of time of each row."""
        return np.arange(len(self.scores)) * _FOLDS // len(self.scores)

    def batches(self) -> Iterator[tuple[Batch, slice]]:
        """All the rows in order, a few at a time."""
        for start in range(0, len(self.scores), _BATCH_ROWS):
            rows = slice(start, start + _BATCH_ROWS)
            yield Batch(self.assets[rows]), rows

    def timing_of(self, rows: slice) -> Timing:
        """The timing of some rows."""
        return Timing._make(each[rows] for each in self.timing)

    def memory(self) -> Memory:
        """Fresh memory for filters, with room for every asset."""
        return Memory(int(self.assets.max()) + 1)


@dataclass(frozen=True)
class Fit:
    """A model of some rows, and every row's distances under the model of the other blocks."""

    means: np.ndarray
    autoregression: np.ndarray
    whitening: np.ndarray
    statistics: np.ndarray  # [3, T] as `Filters.statistics`
    distances: np.ndarray  # [5, T] squared Mahalanobis distances
    residuals: np.ndarray  # [5, T, P] as `Gaussian.standardised_residuals`


def cross_validate(sample: Sample, usable: np.ndarray, settings: MonitorSettings) -> Fit:
    """Fits the `usable` rows, and scores all rows."""
    (rows, count), modes, folds = sample.scores.shape, sample.modes, sample.folds
    due, mode_range = sample.timing.due, range(sample.mode_count)
    means = np.array([_mean(sample.scores, usable & (modes == k)) for k in mode_range])
    values = sample.scores - means[modes]

    memory = sample.memory()
    bias = Bias.of_plant(len(means), count, memory, settings)
    filters = Filters(count, memory, settings)
    regressors, mean, restarts = np.empty((rows, 3 * count)), np.empty(values.shape), due.copy()
    for batch, at in sample.batches():
        mean[at], shrunk = bias.step(batch, modes[at], values[at], usable[at, None])
        restarts[at] = filters.restarts(batch, sample.timing_of(at), modes[at])
        regressors[at] = filters.regressors(batch, due[at], restarts[at, None], values[at], shrunk)

    # The regression is around the bias: of y - b on y[t-1] - b and EWMA - b.
    table = np.hstack((regressors[:, : 2 * count], values))
    table.reshape(rows, 3, count)[:] -= regressors[:, None, 2 * count :]
    del regressors
    moments = _Moments(table, usable & ~restarts, folds, modes, len(means))
    innovations = np.empty(values.shape)
    for fold, mode, cell in moments.cells():
        weights = _ridge(*moments.without(fold, mode), settings)
        innovations[cell] = table[cell, 2 * count :] - table[cell, : 2 * count] @ weights
    autoregression = np.array([_ridge(*moments.without(None, k), settings) for k in mode_range])
    del table  # to make room for the vectors

    vectors = np.empty((READING + 1, rows, count))
    vectors[READING] = values
    for batch, at in sample.batches():
        vectors[:READING, at] = filters.vectors(
            batch, sample.timing_of(at), restarts[at], values[at], mean[at], innovations[at]
        )
    del mean, innovations
    covariances = [_Moments(each, usable, folds, modes, len(means)) for each in vectors]
    distances = np.empty((READING + 1, rows))
    # Each cell is read once, so it can be whitened in place.
    whitened, residuals = vectors, np.empty(vectors.shape, np.float32)
    for fold, mode, cell in moments.cells():
        gaussian = Gaussian(_whitening(covariances, fold, mode, settings), autoregression[mode])
        held_out = vectors[:, cell]
        held_out[LEVEL:] -= _mean(values, usable & (modes == mode) & (folds != fold))
        whitened[:, cell] = part = held_out @ gaussian.whitening
        residuals[:, cell] = gaussian.standardised_residuals(part, slice(None))
        distances[:, cell] = np.einsum("stp,stp->st", part, part)
    statistics = np.hstack(
        [
            filters.statistics(b, due[at], restarts[at], whitened[:READING, at], count)
            for b, at in sample.batches()
        ]
    )
    whitening = np.array([_whitening(covariances, None, k, settings) for k in mode_range])
    return Fit(means, autoregression, whitening, statistics, distances, residuals)


def _mean(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return chosen @ values / max(chosen.sum(), 1)


class _Moments:
    """The second moments of some rows, by block of time and mode."""

    def __init__(
        self,
        table: np.ndarray,
        usable: np.ndarray,
        folds: np.ndarray,
        modes: np.ndarray,
        count: int,
    ) -> None:
        self._rows = [
            [np.flatnonzero((folds == f) & (modes == k)) for k in range(count)]
            for f in range(_FOLDS)
        ]
        self._sums = np.zeros((_FOLDS, count, table.shape[1], table.shape[1]))
        self._counts = np.zeros((_FOLDS, count))
        for fold, mode, rows in self.cells():
            part = table[rows[usable[rows]]]
            self._sums[fold, mode], self._counts[fold, mode] = part.T @ part, len(part)

    def cells(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """Each block and mode that has rows, and those rows."""
        for fold, by_mode in enumerate(self._rows):
            yield from ((fold, mode, rows) for mode, rows in enumerate(by_mode) if len(rows))

    def without(self, fold: int | None, mode: int) -> tuple[np.ndarray, float]:
        """A mode's mean moments in the other blocks, and the number of rows behind them.

        The moments of all modes together count as a prior, worth as many rows as there are columns.
        """
        others = np.arange(_FOLDS) != fold
        sums, counts = np.tensordot(others, self._sums, 1), others @ self._counts
        pooled, prior = sums.sum(axis=0) / max(counts.sum(), 1), sums.shape[1] * (len(counts) > 1)
        rows = max(counts[mode] + prior, 1)
        return (sums[mode] + prior * pooled) / rows, rows


def _ridge(moments: np.ndarray, rows: float, settings: MonitorSettings) -> np.ndarray:
    count = len(moments) // 3
    penalty = (settings.variance_floor / 10 + settings.shrinkage * count / rows) * np.eye(2 * count)
    return np.linalg.solve(
        moments[: 2 * count, : 2 * count] + penalty, moments[: 2 * count, 2 * count :]
    )


def _whitening(
    moments: list[_Moments], fold: int | None, mode: int, settings: MonitorSettings
) -> np.ndarray:
    """[5, P, P]. Each covariance is shrunk towards its diagonal, the more so the fewer independent
    rows it rests on. That of the level is widened where the sensors move together: by the square
    of the readings' covariance, which is large along the relations and small across them."""
    spans = (1, settings.drift_span, settings.fast_span, settings.drift_span, 1)
    covariances = []
    for each, span in zip(moments, spans, strict=True):
        covariance, rows = each.without(fold, mode)
        shrinkage = settings.shrinkage * span * len(covariance) / rows
        covariances.append(
            covariance + np.diag(shrinkage * covariance.diagonal() + settings.variance_floor)
        )
    covariances[LEVEL] += settings.along_relations * covariances[READING] @ covariances[READING]
    return np.array([whitening_of(covariance) for covariance in covariances])
