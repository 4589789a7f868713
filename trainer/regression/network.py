"""A multilayer perceptron, trained by Adam (Kingma and Ba, 2015) with decoupled weight decay.

With gradient g, step t updates the parameters p by

    m += (1 - beta1) (g - m)
    v += (1 - beta2) (g^2 - v)
    p = (1 - rate * decay) p - rate * sqrt(1 - beta2^t) / (1 - beta1^t) * m / (sqrt(v) + epsilon)

It is plain NumPy, because networks this small train in less time than a JIT compiler needs.
"""

from itertools import pairwise

import numpy as np

from trainer.export.tflite import Graph, Tensor

# 1 - beta1 and 1 - beta2, at Adam's published defaults.
MOMENTUM_SHARE = 0.1
SQUARE_SHARE = 0.001


class Network:
    """ReLU hidden layers and a linear output, from Xavier normal weights."""

    def __init__(self, widths: tuple[int, ...], rng: np.random.Generator) -> None:
        self._shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(widths)]
        size = sum(rows * columns for rows, columns in self._shapes)
        # One vector for all layers makes a step of Adam a handful of calls.
        self.parameters, self._gradient, self._momentum, self._square = np.zeros((4, size), "f4")
        self.layers = self._layers(self.parameters)
        self._layer_gradients = self._layers(self._gradient)
        self._steps = 0
        for weights, _ in self.layers:
            weights[:] = rng.normal(0, np.sqrt(2 / sum(weights.shape)), weights.shape)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self._activations(x)[-1]

    def learn(
        self, x: np.ndarray, y: np.ndarray, rate: float, decay: float = 0.0, limit: float = np.inf
    ) -> None:
        """One Adam step on the squared error of a batch. NaN in `y` is a missing reading.

        Errors are clipped at `limit`, which makes it the Huber loss.
        """
        *activations, error = self._activations(x)
        error -= y
        error.clip(-limit, limit, out=error)
        error /= len(x)
        error[np.isnan(error)] = 0
        for depth in reversed(range(len(activations))):
            np.matmul(activations[depth].T, error, out=self._layer_gradients[depth][0])
            error.sum(axis=0, out=self._layer_gradients[depth][1])
            if depth:
                error = (error @ self.layers[depth][0].T) * (activations[depth] > 0)
        self._steps += 1
        # The tiny term keeps an idle unit's averages from decaying into slow subnormal numbers.
        self._gradient += 1e-15
        self._momentum += MOMENTUM_SHARE * (self._gradient - self._momentum)
        self._square += SQUARE_SHARE * (self._gradient**2 - self._square)
        bias_correction = (1 - (1 - SQUARE_SHARE) ** self._steps) ** 0.5 / (
            1 - (1 - MOMENTUM_SHARE) ** self._steps
        )
        self.parameters *= 1 - rate * decay
        self.parameters -= rate * bias_correction * self._momentum / (np.sqrt(self._square) + 1e-8)

    def write(self, graph: Graph, signal: Tensor, terms: int = 1) -> Tensor:
        """Adds the layers to a TFLite graph, each weight matrix as a sum of `terms` int8 ones."""
        for depth, (weights, bias) in enumerate(self.layers, 1):
            signal = graph.dense(signal, weights, bias, relu=depth < len(self.layers), terms=terms)
        return signal

    def _activations(self, x: np.ndarray) -> list[np.ndarray]:
        activations = [x]
        for depth, (weights, bias) in enumerate(self.layers, 1):
            signal = activations[-1] @ weights
            signal += bias
            activations.append(
                np.maximum(signal, 0, out=signal) if depth < len(self.layers) else signal
            )
        return activations

    def _layers(self, vector: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        ends = np.cumsum([rows * columns for rows, columns in self._shapes])
        blocks = map(np.reshape, np.split(vector, ends[:-1]), self._shapes)
        return [(block[:-1], block[-1]) for block in blocks]
