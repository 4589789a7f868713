"""Spot readings: a virtual sensor that still reports now and then corrects its own estimate.

The correction is a weighted sum of three pieces of evidence. The trainer fits the weights for
each sensor and each age of the last reading, so a correction fades as fast as it stops helping.
"""

import numpy as np

from edge.batch import Batch, Memory
from edge.engine.channels import Channels
from edge.estimator import Estimator

# Share of the running mean of errors that each spot reading replaces.
ERROR_EWMA_WEIGHT = 0.2


def evidence(error: np.ndarray, mean_error: np.ndarray, movement: np.ndarray) -> np.ndarray:
    """[..., 3]: the last error, the mean of recent ones, and how far the estimate has moved since.

    Weights of (1, 0, 0) carry the last error forward; (1, 0, -1) holds the last reading.
    """
    return np.stack((error, mean_error, movement), axis=-1)


class Spots:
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

    def step(
        self, batch: Batch, elapsed: np.ndarray, scores: np.ndarray, errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Corrections to the [B, V] scores and factors for their bands. `errors` is NaN unread."""
        read = ~np.isnan(errors)
        errors = np.where(read, errors, 0.0)
        ages = batch.scan(self._age, ~read, elapsed[:, None] * ~read)
        last = batch.hold(self._last, np.stack((errors, scores), axis=1), read[:, None])
        sums = batch.scan(
            self._sums, 1 - ERROR_EWMA_WEIGHT * read[:, None], np.stack((errors, read), axis=1)
        )
        ages = np.where(sums[:, 1] > 0, ages, np.inf)
        weights = self._weights[self._age_limits.searchsorted(ages), self._sensors]
        movement = self._channels.movement(scores, last[:, 1])
        known = evidence(last[:, 0], sums[:, 0] / np.maximum(sums[:, 1], 1), movement)
        return np.einsum("bvk,bvk->bv", weights[..., :3], known), weights[..., 3]
