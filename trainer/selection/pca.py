"""Principal component analysis (PCA) and correlations, from a Gram matrix per block of time.

The Gram matrix of z-scored rows Z is G = Z'Z. The principal components' variances are proportional
to its eigenvalues, and the squared distance between sensors i and j is G[i,i] + G[j,j] - 2 G[i,j].
So the rows are read once, and clustering costs the same for any length of history.
"""

import numpy as np

BLOCK_ROWS = 1000  # as in the paper on FAC2T, the clustering method that uses these blocks
MAX_BLOCKS = 100  # clustering starts from only the best few blocks, and each block costs time
MAX_ENTRIES = 16_000_000  # 128 MB: 16 blocks of 1,000 sensors


def block_grams(z: np.ndarray) -> np.ndarray:
    """Gram matrices [blocks, sensors, sensors] from finite z-scores [rows, sensors].

    Blocks are of equal length: about 1,000 rows, or more where the bounds above demand it.
    """
    rows, sensors = z.shape
    count = max(1, min(rows // BLOCK_ROWS, MAX_BLOCKS, MAX_ENTRIES // sensors**2))
    grams = np.empty((count, sensors, sensors))
    for gram, block in zip(grams, np.array_split(z, count), strict=True):
        block = block.astype(np.float64, copy=False)
        gram[:] = block.T @ block
    return grams


def correlation(gram: np.ndarray) -> np.ndarray:
    """Pearson correlations from the Gram matrix of centred rows; 0 for a constant sensor.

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


def component_count(gram: np.ndarray, share: float) -> int:
    """The fewest principal components that explain `share` of the variance (the FAC2T paper's M0).

    >>> component_count(np.diag([4.0, 90.0, 6.0]), 0.95)
    2
    """
    explained = np.linalg.eigvalsh(gram)[::-1].clip(0).cumsum()
    return int(np.searchsorted(explained, share * explained[-1])) + 1
