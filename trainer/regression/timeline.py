"""Rows in time order, reduced to the moments of a few blocks, for fits that look ahead.

Two facts about real plants shape every fit. Recent rows say more about the future than old ones.
And the relation between sensors carries an offset that wanders, with fouling, ageing and the
season; plain least squares explains it by whichever input happened to drift alongside, which goes
wrong as soon as that input turns. Here the offset is a random process over the blocks and is
integrated out, so weights come mostly from movement within blocks.
"""

from dataclasses import dataclass

import numpy as np

BLOCKS = 20
HORIZON = 8  # blocks after a fit's last on which it is judged
OLDEST_WEIGHT = 0.01  # no block counts for less than this share of the newest
OFFSET_MEMORY = 6.0  # blocks


@dataclass(frozen=True)
class Outlook:
    forgetting: float  # the weight of a row falls by exp(-forgetting) over the whole history
    wander: float  # variance of the offset over that of a fit's mean error; 0 for a fixed offset


class Timeline:
    def __init__(self, rows: np.ndarray) -> None:
        blocks = np.array_split(rows, BLOCKS)
        self.means = np.array([block.mean(axis=0, dtype=float) for block in blocks])
        self._covariances = np.empty((BLOCKS, rows.shape[1], rows.shape[1]))
        for covariance, block, mean in zip(self._covariances, blocks, self.means, strict=True):
            centred = block - mean
            covariance[:] = centred.T @ centred / len(block)

    def past(self, end: int, outlook: Outlook) -> tuple[np.ndarray, np.ndarray]:
        """The covariance to fit on from the blocks before `end`, and the mean row at `end`."""
        weights, kernel, precision = _prior(end, outlook)
        mean = weights @ self.means[:end]
        offsets = self.means[:end] - mean
        within = np.tensordot(weights, self._covariances[:end], 1)
        return within + offsets.T @ precision @ offsets, mean + kernel[-1] @ precision @ offsets

    def future(self, start: int, mean: np.ndarray) -> np.ndarray:
        """Second moments about `mean` of the blocks from `start` on."""
        ahead = slice(start, start + HORIZON)
        offsets = self.means[ahead] - mean
        return self._covariances[ahead].mean(axis=0) + offsets.T @ offsets / len(offsets)

    def folds(self, origins: tuple[int, ...], outlook: Outlook) -> tuple[np.ndarray, np.ndarray]:
        """For each origin, the matrix to fit on and the matrix to be judged on."""
        pasts = [self.past(origin, outlook) for origin in origins]
        futures = [self.future(o, mean) for o, (_, mean) in zip(origins, pasts, strict=True)]
        return np.array([covariance for covariance, _ in pasts]), np.array(futures)


def steadied(errors: np.ndarray, outlook: Outlook) -> np.ndarray:
    """[T, V] errors less their wandering offset."""
    blocks = np.array_split(errors, BLOCKS)
    means = np.array([block.mean(axis=0) for block in blocks])
    weights, kernel, precision = _prior(BLOCKS, outlook)
    offsets = weights @ means + kernel @ precision @ (means - weights @ means)
    return np.vstack([block - offset for block, offset in zip(blocks, offsets, strict=True)])


def _prior(count: int, outlook: Outlook) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each block's weight, the offset's covariance between blocks, and block means' precision."""
    blocks = np.arange(count)
    weights = np.exp(-outlook.forgetting * blocks[::-1] / BLOCKS) + OLDEST_WEIGHT
    weights /= weights.sum()
    kernel = outlook.wander * np.exp(-np.abs(blocks[:, None] - blocks) / OFFSET_MEMORY)
    return weights, kernel, np.linalg.inv(np.diag(1 / weights) + kernel)
