"""The neural network of the paper on FAC2T, the sensor selection method that this project follows.

It has ten hidden layers of fifty ReLU units, and is trained with early stopping.
"""

from collections.abc import Callable

import numpy as np

from trainer.export.tflite import Graph
from trainer.regression.network import Network

# The paper's values
HIDDEN_WIDTHS = (50,) * 10
LEARNING_RATE = 1e-3

# The paper gives none of these.
BATCH_ROWS = 256
# A round is about one pass over the rows, but within these bounds, which limit the time.
STEPS_PER_ROUND = (20, 200)
ROUNDS = 100
PATIENCE = 10  # rounds without a better validation error
MAX_VALIDATION_ROWS = 10_000


def fit(x: np.ndarray, y: np.ndarray, x_valid: np.ndarray, y_valid: np.ndarray, seed: int) -> bytes:
    """A .tflite model from `x` [rows, in] to `y` [rows, out], stopped early on validation rows."""
    return _train(x, y, x_valid, y_valid, seed, ROUNDS)[0]


def fit_with_refit(
    x: np.ndarray, y: np.ndarray, x_valid: np.ndarray, y_valid: np.ndarray, seed: int
) -> tuple[bytes, Callable[[np.ndarray, np.ndarray], bytes]]:
    """As `fit`, and a function that fits other rows for as many rounds, holding none out."""
    model, rounds = _train(x, y, x_valid, y_valid, seed, ROUNDS)
    return model, lambda all_x, all_y: _train(all_x, all_y, all_x, all_y, seed, rounds)[0]


def _train(
    x: np.ndarray, y: np.ndarray, x_valid: np.ndarray, y_valid: np.ndarray, seed: int, rounds: int
) -> tuple[bytes, int]:
    """The model of the round with the least validation error, and that round's number."""
    rng = np.random.default_rng(seed)
    if not np.isfinite(y_valid).any():
        x_valid, y_valid = x, y
    stride = len(x_valid) // MAX_VALIDATION_ROWS + 1
    x, y, x_valid, y_valid = (
        np.asarray(rows, np.float32) for rows in (x, y, x_valid[::stride], y_valid[::stride])
    )
    network = Network((x.shape[1], *HIDDEN_WIDTHS, y.shape[1]), rng)
    steps = np.clip(len(x) // BATCH_ROWS, *STEPS_PER_ROUND)
    best, least, best_round = network.parameters.copy(), np.inf, 0
    for number in range(1, rounds + 1):
        for rows in rng.integers(len(x), size=(steps, BATCH_ROWS)):
            network.learn(x[rows], y[rows], LEARNING_RATE)
        error = np.nanmean((network(x_valid) - y_valid) ** 2)
        if error < least:
            best, least, best_round = network.parameters.copy(), error, number
        if number - best_round == PATIENCE:
            break
    network.parameters[:] = best
    graph = Graph(x.shape[1])
    return graph.finish(network.write(graph, graph.input)), best_round
