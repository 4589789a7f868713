"""The default model: ridge regression, plus small neural networks fitted to its residuals.

    y = x W + b + sum over networks n of a[n] * f[n](x)

Each network f has one hidden layer, and they differ in how strongly they are regularised. Each
output has its own blend weights a, averaged over a few candidates by their error on later rows.
Once a is known, W and b are fitted again to y minus the networks' part.

Shapes: T rows, F features and V outputs.
"""

from dataclasses import dataclass

import numpy as np

from trainer.dataset.prepare import chunks
from trainer.dataset.roles import MIN_READINGS
from trainer.dataset.threads import parallel_map
from trainer.dataset.tuning import Hyperparameters, ModelSettings
from trainer.export.tflite import Graph
from trainer.regression.cross_validation import block_numbers, drifting_offsets
from trainer.regression.network import Network
from trainer.regression.ridge import Ridge, averaging_weights


@dataclass(frozen=True)
class Samples:
    """Features and targets to learn from, in time order."""

    x: np.ndarray  # [T, F]
    y: np.ndarray  # [T, V] with gaps imputed
    measured: np.ndarray  # [T, V] false where `y` is imputed
    # The first `channels` features are present sensor values. The rest are moving averages (EWMAs),
    # delayed values and harmonics of the time of day.
    channels: int

    def __getitem__(self, rows: slice | np.ndarray) -> "Samples":
        return Samples(self.x[rows], self.y[rows], self.measured[rows], self.channels)


class Linear:
    """One ridge fit for all outputs, and a separate one for each output with many gaps."""

    def __init__(self, samples: Samples, settings: ModelSettings) -> None:
        x, y, channels = samples.x, samples.y, samples.channels
        self._measured, self._shared = samples.measured, Ridge(x, y, channels, settings)
        self.weights, self.bias = self._shared.weights.copy(), self._shared.bias.copy()
        self._own: dict[int, Ridge] = {}
        for output in sparse_outputs(samples.measured, settings).tolist():
            rows = samples.measured[:, output]
            own = self._own[output] = Ridge(x[rows], y[rows][:, [output]], channels, settings)
            self.weights[:, [output]], self.bias[[output]] = own.weights, own.bias

    def residuals(self, samples: Samples) -> np.ndarray:
        """[T, V] float32. The sums are in float64, since large weights may cancel."""
        residuals = np.empty(samples.y.shape, np.float32)
        for rows in chunks(len(samples.x), samples.x.shape[1] // 4):
            residuals[rows] = samples.y[rows] - samples.x[rows] @ self.weights - self.bias
        return residuals

    def refit(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights [F, V] and bias [V] for other targets in the same rows."""
        weights, bias = self._shared.refit(y)
        for output, own in self._own.items():
            targets = y[self._measured[:, output], output, None]
            weights[:, [output]], bias[[output]] = own.refit(targets)
        return weights, bias


class Hybrid:
    """Fits the ridge model and the networks. The blend weights a are set by `export`."""

    def __init__(self, samples: Samples, settings: ModelSettings, rng: np.random.Generator) -> None:
        self._samples, self._settings = samples, settings
        self._blends = np.array(settings.blends, np.float32)
        self._linear = Linear(samples, settings)
        residuals = self._linear.residuals(samples)
        sample = residuals[_offset_rows(samples, settings)]
        offsets = drifting_offsets(sample, settings.network_prior)[block_numbers(len(sample))]
        self._scale = ((sample - offsets).std(axis=0) + 1e-9).astype(np.float32)
        residuals /= self._scale
        self._networks = parallel_map(
            lambda each: _fit_network(samples, residuals, settings, *each),
            zip(settings.networks, rng.spawn(len(settings.networks)), strict=True),
        )

    def blend_errors(self, validation: Samples) -> np.ndarray:
        """Log squared errors [blends, folds, V] on samples that the model was not fitted on."""
        residuals = self._linear.residuals(validation)
        corrections = self._corrections(validation.x)
        sums = []
        for blend in self._blends:
            squares = (residuals - np.tensordot(blend, corrections, 1)) ** 2 * validation.measured
            folds = np.array_split(squares, self._settings.blend_folds)
            sums.append([fold.sum(axis=0, dtype=float) for fold in folds])
        return np.log(np.array(sums) + 1e-12)

    def export(self, blend_errors: np.ndarray) -> bytes:
        """A .tflite model. Candidate blends are weighted by their `blend_errors`."""
        samples, settings = self._samples, self._settings
        shares = self._blends.T @ averaging_weights(blend_errors, settings.temperature)
        targets = samples.y.astype(np.float32)
        for rows in chunks(len(targets), samples.x.shape[1] // 4):
            corrections = self._corrections(samples.x[rows])
            targets[rows] -= np.einsum("nv,ntv->tv", shares.astype(np.float32), corrections)
        weights, bias = self._linear.refit(targets)
        graph = Graph(samples.x.shape[1])
        output = graph.dense(graph.input, weights, bias, terms=settings.ridge_int8_terms)
        for network, share in zip(self._networks, shares, strict=True):
            correction = network.write(graph, graph.input, settings.network_int8_terms)
            output = graph.add(output, graph.mul(correction, graph.constant(share * self._scale)))
        return graph.finish(output)

    def _corrections(self, x: np.ndarray) -> np.ndarray:
        """[networks, T, V] each network's estimate of the ridge fit's residuals."""
        return np.array([network(x) for network in self._networks]) * self._scale


def sparse_outputs(measured: np.ndarray, settings: ModelSettings) -> np.ndarray:
    """The outputs with so many gaps that each is fitted to its own rows, the sparsest first."""
    counts = measured.sum(axis=0)
    sparse = np.flatnonzero(
        (counts < (1 - settings.sparse_share) * len(measured)) & (counts >= MIN_READINGS)
    )
    return sparse[counts[sparse].argsort(kind="stable")][: settings.max_sparse_fits]


def _offset_rows(samples: Samples, settings: ModelSettings) -> slice:
    """The evenly spaced rows from which the drifting offset is estimated."""
    return slice(None, None, len(samples.x) // settings.max_offset_rows + 1)


def _fit_network(
    samples: Samples,
    residuals: np.ndarray,
    settings: ModelSettings,
    hyperparameters: Hyperparameters,
    rng: np.random.Generator,
) -> Network:
    """Adam with linear warm-up and cosine decay, on batches that favour recent rows."""
    x, channels, units = samples.x, samples.channels, hyperparameters.hidden_units
    network = Network((x.shape[1], units, residuals.shape[1]), rng)
    # Output weights, and those of EWMAs and harmonics, start at zero, so training begins from the
    # ridge fit. Random biases spread the units' thresholds over the range of the inputs.
    (input_weights, hidden_bias), (output_weights, _) = network.layers
    input_weights[:], hidden_bias[:], output_weights[:] = 0, rng.normal(0, 0.5, units), 0
    input_weights[:channels] = rng.normal(0, 0.7 / channels**0.5, (channels, units))

    prior, batch_rows, limit = settings.network_prior, settings.batch_rows, settings.max_residual
    steps = int(np.clip(len(x) // settings.rows_per_step, *hyperparameters.steps))
    chances = np.exp(np.linspace(-prior.forgetting, 0, len(x)))
    batches = rng.choice(len(x), (steps, batch_rows), p=chances / chances.sum())
    # Slices of one table of noise are much quicker than fresh noise for each batch.
    noise = rng.standard_normal((16 * batch_rows, x.shape[1]), np.float32)
    noise *= hyperparameters.input_noise
    starts = rng.integers(len(noise) - batch_rows, size=steps)
    rates = settings.learning_rate * np.cos(np.pi / 2 * np.arange(steps) / steps) ** 2
    rates *= np.minimum(np.arange(1, steps + 1) / settings.warm_up_steps, 1)
    sample, blocks = _offset_rows(samples, settings), block_numbers(len(x))
    for phase in np.array_split(np.arange(steps), settings.offset_updates):
        # Backfitting: a nonlinear effect that is not yet learnt looks like a drifting offset, so
        # the offset is estimated again from the network's residuals.
        offsets = drifting_offsets(residuals[sample] - network(x[sample]), prior).astype(np.float32)
        for step in phase:
            rows = batches[step]
            noisy, y = x.take(rows, axis=0), residuals.take(rows, axis=0)
            noisy += noise[starts[step] :][:batch_rows]
            y -= offsets.take(blocks[rows], axis=0)
            y[~samples.measured.take(rows, axis=0)] = np.nan
            network.learn(noisy, y, float(rates[step]), hyperparameters.weight_decay, limit)
    return network
