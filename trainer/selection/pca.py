"""How many sensors to try keeping first."""

import numpy as np

EXPLAINED_SHARE = 0.95  # the paper names no threshold; this is the customary one


def starting_count(gram: np.ndarray, share: float = EXPLAINED_SHARE) -> int:
    """The fewest principal components that explain `share` of the variance (the paper's M0).

    >>> starting_count(np.diag([4.0, 90.0, 6.0]))
    2
    """
    explained = np.linalg.eigvalsh(gram)[::-1].clip(0).cumsum()
    return int(np.searchsorted(explained, share * explained[-1])) + 1
