"""The sensor that stays physical for each cluster."""

import numpy as np

TIE = 1e-9  # the two members of a pair always tie, but for rounding


def quality(correlation: np.ndarray) -> np.ndarray:
    """The paper's Q for each member of a cluster: high for a strong and even correlation with all.

    Correlations count by their size, since a mirrored sensor predicts as well as a copy.

    >>> quality(np.array([[1.0, -0.5], [-0.5, 1.0]]))
    array([3.75, 3.75])
    """
    strength = np.abs(correlation)
    return (1 - strength.var(axis=1)) / np.maximum(1 - strength.mean(axis=1), 1e-12)


def representatives(correlation: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The member of highest Q in each cluster, in order of label. Ties go to the first column."""
    chosen = []
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        scores = quality(correlation[np.ix_(members, members)])
        chosen.append(members[np.argmax(scores >= scores.max() * (1 - TIE))])
    return np.array(chosen)
