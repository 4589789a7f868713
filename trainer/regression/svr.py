"""Linear support vector regression (SVR), as in the paper on the FAC2T sensor selection method.

Each output has its own model, which minimises

    |w|^2 / 2 + C sum(max(|y - x w - b| - epsilon, 0))
"""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVR

from trainer.export.tflite import Graph

PENALTY = 1.0  # the paper's C
MARGIN = 0.1  # the paper's epsilon, as a share of a sensor's range
MAX_ROWS = 50_000  # bounds the time on a long history, which is thinned evenly


def fit(x: np.ndarray, y: np.ndarray, x_valid: np.ndarray, y_valid: np.ndarray, seed: int) -> bytes:
    """A .tflite model from `x` [rows, in] to `y` [rows, out]. It needs no validation rows."""
    rng = np.random.default_rng(seed)
    weights, bias = np.zeros((x.shape[1], y.shape[1])), np.zeros(y.shape[1])
    inputs, centre, span = _unit_range(x)
    for output, column in enumerate(y.T):
        rows = np.flatnonzero(np.isfinite(column))
        if len(rows) == 0:
            continue
        target, level, scale = _unit_range(column[rows])
        stride = -(-len(rows) // MAX_ROWS)
        machine = LinearSVR(C=PENALTY, epsilon=MARGIN, random_state=rng.integers(2**31))
        with warnings.catch_warnings():
            # Stopping at the iteration limit bounds the time, and the error is measured afterwards.
            warnings.simplefilter("ignore", ConvergenceWarning)
            machine.fit(inputs[rows[::stride]], target[::stride])
        weights[:, output] = scale * machine.coef_ / span
        bias[output] = level + scale * machine.intercept_[0] - centre @ weights[:, output]
    graph = Graph(x.shape[1])
    return graph.finish(graph.dense(graph.input, weights, bias, terms=2))


def _unit_range(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values on the paper's min-max scale, with the mean and range that undo it.

    They are centred as well, because LIBLINEAR penalises the intercept.
    """
    centre, span = values.mean(axis=0), np.ptp(values, axis=0)
    span = np.where(span > 0, span, 1)
    return (values - centre) / span, centre, span
