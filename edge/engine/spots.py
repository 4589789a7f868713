"""Spot readings: a virtual sensor that still reports now and then corrects its own estimate.

This is a soft sensor's bias update, as a linear regression of the present error:

    correction = a * last error + b * EWMA of errors + c * change in the estimate since

The trainer fits a, b and c for each sensor and each age of the last reading, so a correction fades
as fast as it stops helping.
"""

import numpy as np

from edge.batch import Batch
from edge.engine.channels import Channels
from edge.engine.screening import Screened
from edge.estimator import Estimator
from edge.memory import Memory
from edge.tracing.arrays import primitive

# The share of the EWMA of errors that each spot reading replaces. Stored weights depend on it.
ERROR_EWMA_WEIGHT = 0.2


def evidence(error: np.ndarray, mean_error: np.ndarray, movement: np.ndarray) -> np.ndarray:
    """The three regressors of the correction, along a new last axis.

    Weights of (1, 0, 0) carry the last error forward; (1, 0, -1) holds the last reading.
    """
    return np.stack((error, mean_error, movement), axis=-1)


def _believed(screened: Screened) -> np.ndarray:
    return ~(np.isnan(screened.errors) | screened.disputed)


class SpotCorrection:
    """Remembers the last true reading of each virtual sensor, and corrects its estimate."""

    def __init__(self, estimator: Estimator, channels: Channels, memory: Memory) -> None:
        self._channels = channels
        ages, count = estimator.spot_ages, estimator.count
        self._age_limits = np.append(np.sqrt(ages[1:] * ages[:-1]), 2 * ages[-1])
        forgotten = np.tile([0.0, 0.0, 0.0, 1.0], (1, count, 1))
        self._weights = np.concatenate((estimator.spot_weights.swapaxes(1, 2), forgotten))
        self._sensors = np.arange(count)
        self._age = memory.allocate("spot_age", count)
        self._last = memory.allocate("spot_last", 2, count)
        self._sums = memory.allocate("spot_sums", 2, count)

    def ages(self, asset: int) -> np.ndarray:
        """[virtual sensors] seconds since the reading that corrects each, or infinity."""
        return np.where(self._sums[asset, 1] > 0, self._age[asset], np.inf)

    def add_late(self, batch: Batch, age: float, scores: np.ndarray, screened: Screened) -> None:
        """Takes one asset's readings of `age` seconds ago, when the estimates were `scores`."""
        self.step(batch, np.zeros(1), scores, screened)
        self._age[batch.assets[0], _believed(screened)[0]] = age

    def forget(self, asset: int, sensors: np.ndarray) -> None:
        """These sensors have a new estimate, to which their earlier errors do not apply."""
        self._sums[asset][:, sensors] = 0

    def step(
        self, batch: Batch, elapsed: np.ndarray, scores: np.ndarray, screened: Screened
    ) -> tuple[np.ndarray, np.ndarray]:
        """Corrections to the estimates' z-`scores`, and factors for their bands.

        Arrays are [frames, virtual sensors]. A stuck or flatlined channel loses its correction.
        """
        read = _believed(screened)
        errors = np.where(read, screened.errors, 0.0)
        ages = batch.scan(self._age, ~read, elapsed[:, None] * ~read)
        last = batch.hold(self._last, np.stack((errors, scores), axis=1), read[:, None])
        keep = (1 - ERROR_EWMA_WEIGHT * read) * ~screened.ignored
        sums = batch.scan(self._sums, keep[:, None], np.stack((errors, read), axis=1))
        ages = np.where(sums[:, 1] > 0, ages, np.inf)
        weights = self._weights_at(ages)
        movement = self._channels.movement(scores, last[:, 1])
        regressors = evidence(last[:, 0], sums[:, 0] / np.maximum(sums[:, 1], 1), movement)
        return np.einsum("bvk,bvk->bv", weights[..., :3], regressors), weights[..., 3]

    @primitive
    def _weights_at(self, ages: np.ndarray) -> np.ndarray:
        return self._weights[self._age_limits.searchsorted(ages), self._sensors]
