"""Rolling-origin cross-validation of linear models, from the moments of blocks of time.

The rows are cut into blocks in time order. A fold is fitted on the blocks before its origin and
validated on the next few, so its error is always that of a forecast. Only each block's mean m[b]
and covariance S[b] are needed, so the cost of a fit does not depend on the number of rows.

Fits are by generalised least squares, under two assumptions (a `Prior`):

- Exponential forgetting: block b of B has the weight w[b] ~ exp(-forgetting * age / B).
- The relation between sensors has an offset that drifts, with fouling, ageing and the season.
  Ordinary least squares would explain it by whichever input happened to drift alongside. Here it is
  a mean-reverting random walk (an Ornstein-Uhlenbeck process), and is integrated out:

      K[a, b] = offset_variance * exp(-|a - b| / OFFSET_TIME_CONSTANT)
      P = (diag(1 / w) + K)^-1
      covariance to fit on = sum(w[b] S[b]) + D' P D        with rows D[b] = m[b] - sum(w m)
      offset in each block = K P D

  So the coefficients are learnt mostly from variation within blocks.
"""

import numpy as np

from trainer.dataset.threads import parallel_map
from trainer.dataset.tuning import Prior

# A fold's origin is counted in these blocks, as are the next two values.
BLOCKS = 20
HORIZON = 8  # blocks after its origin on which a fold is validated
OFFSET_TIME_CONSTANT = 6.0
MIN_WEIGHT = 0.01  # added to each block's weight, as a share of the newest, so that none is lost


class BlockMoments:
    """The mean and covariance of each block of a table [rows, M columns] in time order."""

    def __init__(self, *parts: np.ndarray, autocorrelation: float = 0.0) -> None:
        """The table is its `parts` side by side, or their `quasi_differences`."""
        width = sum(part.shape[1] for part in parts)
        self._means = np.empty((BLOCKS, width))
        self._covariances = np.empty((BLOCKS, width, width))
        ends = block_numbers(len(parts[0])).searchsorted(range(BLOCKS + 1))

        def measure(block: int) -> None:
            first, end = ends[block : block + 2]
            start = max(first - 1, 0)
            table = np.hstack([part[start:end] for part in parts])
            if autocorrelation:
                table = quasi_differences(table, autocorrelation)
            centred = table[first - start :].astype(float)
            self._means[block] = centred.mean(axis=0)
            centred -= self._means[block]
            np.matmul(centred.T, centred, out=self._covariances[block])
            self._covariances[block] /= len(centred)

        parallel_map(measure, range(BLOCKS))

    def before(self, origin: int, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
        """The covariance to fit on from the blocks before `origin`, and the mean at `origin`."""
        weights, kernel, precision = _prior_matrices(origin, prior)
        mean = weights @ self._means[:origin]
        offsets = self._means[:origin] - mean
        within = np.tensordot(weights, self._covariances[:origin], 1)
        return within + offsets.T @ precision @ offsets, mean + kernel[-1] @ precision @ offsets

    def after(self, origin: int, mean: np.ndarray) -> np.ndarray:
        """Second moments about `mean` of the blocks on which a fold is validated."""
        ahead = slice(origin, origin + HORIZON)
        offsets = self._means[ahead] - mean
        return self._covariances[ahead].mean(axis=0) + offsets.T @ offsets / len(offsets)

    def folds(self, origins: tuple[int, ...], prior: Prior) -> tuple[np.ndarray, np.ndarray]:
        """The training moments and the validation moments, each [origins, M, M]."""
        training = [self.before(origin, prior) for origin in origins]
        validation = [self.after(o, mean) for o, (_, mean) in zip(origins, training, strict=True)]
        return np.array([covariance for covariance, _ in training]), np.array(validation)


def quasi_differences(rows: np.ndarray, rho: float) -> np.ndarray:
    """Each row less `rho` times the one before it; the first is taken to follow its equal."""
    differences = np.empty_like(rows)
    np.multiply(rows[:1], np.float32(-rho), out=differences[:1])
    np.multiply(rows[:-1], np.float32(-rho), out=differences[1:])
    differences += rows
    return differences


def drifting_offsets(errors: np.ndarray, prior: Prior) -> np.ndarray:
    """[blocks, outputs] the estimate of the offset in each block of errors [rows, outputs]."""
    means = np.array([block.mean(axis=0) for block in np.array_split(errors, BLOCKS)])
    weights, kernel, precision = _prior_matrices(BLOCKS, prior)
    return weights @ means + kernel @ precision @ (means - weights @ means)


def block_numbers(rows: int) -> np.ndarray:
    """The block of each of this many rows."""
    return np.arange(BLOCKS).repeat(rows // BLOCKS + (np.arange(BLOCKS) < rows % BLOCKS))


def _prior_matrices(count: int, prior: Prior) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """w, K and P for the first `count` blocks."""
    blocks = np.arange(count)
    weights = np.exp(-prior.forgetting * blocks[::-1] / BLOCKS) + MIN_WEIGHT
    weights /= weights.sum()
    lags = np.abs(blocks[:, None] - blocks)
    kernel = prior.offset_variance * np.exp(-lags / OFFSET_TIME_CONSTANT)
    return weights, kernel, np.linalg.inv(np.diag(1 / weights) + kernel)
