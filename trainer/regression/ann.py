"""The paper's network: ten hidden layers of fifty rectified units."""

from itertools import pairwise

import jax
import numpy as np

from trainer.export.tflite import Graph
from trainer.regression.descent import Parameters, Schedule, descend

HIDDEN_WIDTHS = (50,) * 10


def fit(x: np.ndarray, y: np.ndarray, x_valid: np.ndarray, y_valid: np.ndarray, seed: int) -> bytes:
    """A .tflite model from `x` [T, in] to `y` [T, out]. The validation rows say when to stop."""
    rng = np.random.default_rng(seed)
    layers = [
        (rng.normal(0, np.sqrt(2 / (inputs + outputs)), (inputs, outputs)), np.zeros(outputs))
        for inputs, outputs in pairwise((x.shape[1], *HIDDEN_WIDTHS, y.shape[1]))
    ]
    *hidden, last = descend(_forward, layers, x, y, x_valid, y_valid, seed, Schedule())
    graph = Graph(x.shape[1])
    signal = graph.input
    for weights, bias in hidden:
        signal = graph.dense(signal, weights, bias, relu=True)
    return graph.finish(graph.dense(signal, *last))


def _forward(layers: Parameters, signal: jax.Array) -> jax.Array:
    for weights, bias in layers[:-1]:
        signal = jax.nn.relu(signal @ weights + bias)
    weights, bias = layers[-1]
    return signal @ weights + bias
