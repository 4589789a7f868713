"""A history reduced to one Gram matrix per block of time.

Distances between sensors, their correlations and their principal components all follow from
Gram matrices, so the rows are read once and the search costs the same for any length of history.
"""

import numpy as np

BLOCK_ROWS = 1000  # the paper's
MOST_BLOCKS = 100  # the colony starts from only the best few, and scoring costs time per block
MOST_ENTRIES = 16_000_000  # 128 MB: 16 blocks of 1,000 sensors


def block_grams(z: np.ndarray) -> np.ndarray:
    """`block.T @ block` [L, N, N] for consecutive blocks of finite z-scores [T, N].

    Blocks are of equal length: about 1,000 rows, or more where the bounds above demand it.
    """
    rows, sensors = z.shape
    count = max(1, min(rows // BLOCK_ROWS, MOST_BLOCKS, MOST_ENTRIES // sensors**2))
    grams = np.empty((count, sensors, sensors))
    for gram, block in zip(grams, np.array_split(z, count), strict=True):
        block = block.astype(np.float64, copy=False)
        gram[:] = block.T @ block
    return grams


def correlation(gram: np.ndarray) -> np.ndarray:
    """Pearson correlations from the Gram matrix of centred rows. A constant sensor has none.

    >>> correlation(np.array([[4.0, -1, 0], [-1, 1, 0], [0, 0, 0]]))
    array([[ 1. , -0.5,  0. ],
           [-0.5,  1. ,  0. ],
           [ 0. ,  0. ,  1. ]])
    """
    lengths = np.sqrt(gram.diagonal())
    lengths[lengths == 0] = 1
    result = np.clip(gram / np.outer(lengths, lengths), -1, 1)
    np.fill_diagonal(result, 1)
    return result
