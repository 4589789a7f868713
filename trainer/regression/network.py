"""A small fully connected network, and Adam to train it.

Networks of this size train in NumPy in less time than a compiler takes to start on them.
"""

from itertools import pairwise

import numpy as np

from trainer.export.tflite import Graph, Tensor

# Adam's shares of the newest gradient, and of its square.
MOMENTUM_SHARE = 0.1
SQUARE_SHARE = 0.001


class Network:
    """Rectified hidden layers and a linear output, from Xavier normal weights."""

    def __init__(self, widths: tuple[int, ...], rng: np.random.Generator) -> None:
        self._shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(widths)]
        size = sum(rows * columns for rows, columns in self._shapes)
        # One vector for all layers makes a step of Adam a handful of calls.
        self.parameters, self._gradient, self._momentum, self._square = np.zeros((4, size), "f4")
        self.layers = self._layers(self.parameters)
        self._slopes = self._layers(self._gradient)
        self._steps = 0
        for weights, _ in self.layers:
            weights[:] = rng.normal(0, np.sqrt(2 / sum(weights.shape)), weights.shape)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self._signals(x)[-1]

    def learn(self, x: np.ndarray, y: np.ndarray, rate: float, decay: float = 0.0) -> None:
        """One step down the squared error of a batch. NaN in `y` is a missing reading."""
        *signals, output = self._signals(x)
        error = (output - y) / len(x)
        error[np.isnan(error)] = 0
        for depth in reversed(range(len(signals))):
            np.matmul(signals[depth].T, error, out=self._slopes[depth][0])
            error.sum(axis=0, out=self._slopes[depth][1])
            if depth:
                error = (error @ self.layers[depth][0].T) * (signals[depth] > 0)
        self._steps += 1
        # The tiny term keeps an idle unit's averages from decaying into slow subnormal numbers.
        self._gradient += 1e-15
        self._momentum += MOMENTUM_SHARE * (self._gradient - self._momentum)
        self._square += SQUARE_SHARE * (self._gradient**2 - self._square)
        unbiased = (1 - (1 - SQUARE_SHARE) ** self._steps) ** 0.5 / (
            1 - (1 - MOMENTUM_SHARE) ** self._steps
        )
        self.parameters *= 1 - rate * decay
        self.parameters -= rate * unbiased * self._momentum / (np.sqrt(self._square) + 1e-8)

    def write(self, graph: Graph, signal: Tensor) -> Tensor:
        for depth, (weights, bias) in enumerate(self.layers, 1):
            signal = graph.dense(signal, weights, bias, relu=depth < len(self.layers))
        return signal

    def _signals(self, x: np.ndarray) -> list[np.ndarray]:
        signals = [x]
        for depth, (weights, bias) in enumerate(self.layers, 1):
            signal = signals[-1] @ weights
            signal += bias
            signals.append(
                np.maximum(signal, 0, out=signal) if depth < len(self.layers) else signal
            )
        return signals

    def _layers(self, vector: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        ends = np.cumsum([rows * columns for rows, columns in self._shapes])
        blocks = map(np.reshape, np.split(vector, ends[:-1]), self._shapes)
        return [(block[:-1], block[-1]) for block in blocks]
