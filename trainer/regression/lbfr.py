"""Linear basis function regression (LBFR), as in the paper on the FAC2T sensor selection method.

It is least squares on a constant, the inputs and one Gaussian radial basis function:

    y = x W + w exp(-|x - centre|^2 / (2 variance)) + b
"""

import numpy as np

from trainer.export.tflite import Graph

RIDGE = 1e-6  # per row: bounds the weights of collinear inputs, and changes nothing else


def fit(x: np.ndarray, y: np.ndarray, x_valid: np.ndarray, y_valid: np.ndarray, seed: int) -> bytes:
    """A .tflite model from `x` [rows, in] to `y` [rows, out]. Other arguments are unused.

    The Gaussian is centred on the inputs' mean, and its variance is their mean squared distance
    from there.
    """
    centre = x.mean(axis=0, dtype=np.float64)
    distances = np.square(x - centre).sum(axis=1)
    decay = -0.5 / (distances.mean() or 1)
    weights = _least_squares(np.column_stack([x, np.exp(decay * distances), np.ones(len(x))]), y)

    graph = Graph(x.shape[1])
    offsets = graph.add(graph.input, graph.constant(-centre))
    exponent = graph.dense(graph.mul(offsets, offsets), np.full((x.shape[1], 1), decay), 0)
    radial = graph.dense(graph.exp(exponent), weights[-2:-1], 0)
    linear = graph.dense(graph.input, weights[:-2], weights[-1], terms=2)
    return graph.finish(graph.add(linear, radial))


def _least_squares(features: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Weights [features, out], each output's from the rows in which it is known."""
    known = np.isfinite(y)
    gram = features.T @ features + RIDGE * len(y) * np.eye(features.shape[1])
    moments = features.T @ np.where(known, y, 0)
    weights = np.linalg.solve(gram, moments)
    for output in np.flatnonzero(~known.all(axis=0)):
        missing = features[~known[:, output]]
        weights[:, output] = np.linalg.solve(gram - missing.T @ missing, moments[:, output])
    return weights
