"""The refined method's model: a ridge path, and two small networks on what it leaves.

One network is cautious, trained with noise and decay, and suits noisy plants that drift. The other
is bold, and suits clean curves. Each output takes as much of each as earned its keep on later rows.
"""

from dataclasses import dataclass

import numpy as np

from trainer.export.tflite import Graph
from trainer.regression.network import Network
from trainer.regression.ridge import credence, ridge
from trainer.regression.timeline import Outlook, steadied

BATCH_ROWS = 128
LEARNING_RATE = 0.01
WARM_UP_STEPS = 20
PHASES = 4
# The networks learn what is left once nearly all of the wandering offset is taken out.
OUTLOOK = Outlook(forgetting=4, wander=500)
LARGEST_ERROR = 8.0  # deviations of a residual; a spike is learnt as no larger
# Shares of the cautious and the bold network that an output may take.
BLENDS = np.array([(0, 0), (0.5, 0), (1, 0), (0.75, 0.25), (0.5, 0.5), (0, 1)])
BLEND_FOLDS = 4
# An output missing from more rows than this is fitted on its own rows, not on filled ones.
SPARSE = 0.3
MOST_SPARSE = 40  # each costs a fit of its own


@dataclass(frozen=True)
class Temper:
    units: int
    noise: float  # added to every feature
    decay: float
    steps: tuple[int, int]  # for a short history and a long one


TEMPERS = (Temper(64, 0.25, 0.3, (300, 1500)), Temper(96, 0.01, 0.02, (1000, 4000)))
ROWS_PER_STEP = 12


@dataclass(frozen=True)
class Rows:
    """Rows to learn from, in time order."""

    x: np.ndarray  # [T, F]
    y: np.ndarray  # [T, V] with gaps filled
    known: np.ndarray  # [T, V]
    present: int  # how many of the features are the channels themselves

    def __getitem__(self, rows: slice) -> "Rows":
        return Rows(self.x[rows], self.y[rows], self.known[rows], self.present)


class Hybrid:
    def __init__(self, rows: Rows, rng: np.random.Generator) -> None:
        self._rows = rows
        self._line = weights, bias = _line(rows, rows.y)
        errors = (rows.y - rows.x @ weights - bias).astype(np.float32)
        self._scale = steadied(errors, OUTLOOK).std(axis=0) + 1e-9
        self._networks = [_network(rows, errors / self._scale, temper, rng) for temper in TEMPERS]

    def losses(self, later: Rows) -> np.ndarray:
        """Log errors [blends, folds, V] on rows that the model has not seen."""
        weights, bias = self._line
        errors, corrections = later.y - later.x @ weights - bias, self._corrections(later.x)
        squares = ((errors - np.tensordot(blend, corrections, 1)) ** 2 for blend in BLENDS)
        sums = [
            [f.sum(axis=0) for f in np.array_split(s * later.known, BLEND_FOLDS)] for s in squares
        ]
        return np.log(np.array(sums) + 1e-12)

    def export(self, losses: np.ndarray) -> bytes:
        """A .tflite model, with the networks blended as these losses advise."""
        shares = BLENDS.T @ credence(losses)
        corrections = np.einsum("nv,ntv->tv", shares, self._corrections(self._rows.x))
        graph = Graph(self._rows.x.shape[1])
        output = graph.dense(graph.input, *_line(self._rows, self._rows.y - corrections), terms=2)
        for network, share in zip(self._networks, shares, strict=True):
            scaled = graph.mul(
                network.write(graph, graph.input), graph.constant(share * self._scale)
            )
            output = graph.add(output, scaled)
        return graph.finish(output)

    def _corrections(self, x: np.ndarray) -> np.ndarray:
        return np.array([network(x) for network in self._networks]) * self._scale.astype("f4")


def _line(rows: Rows, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    weights, bias = ridge(rows.x, y, rows.present)
    counts = rows.known.sum(axis=0)
    sparse = np.flatnonzero((counts < (1 - SPARSE) * len(y)) & (counts >= 20))
    for output in sparse[counts[sparse].argsort(kind="stable")][:MOST_SPARSE]:
        own, column = rows.known[:, output], slice(output, output + 1)
        weights[:, column], bias[column] = ridge(rows.x[own], y[own, column], rows.present)
    return weights, bias


def _network(rows: Rows, errors: np.ndarray, temper: Temper, rng: np.random.Generator) -> Network:
    x = rows.x
    network = Network((x.shape[1], temper.units, errors.shape[1]), rng)
    # It starts silent, with its bends spread over the present values and deaf to the past.
    (first, bends), (last, _) = network.layers
    first[:], bends[:], last[:] = 0, rng.normal(0, 0.5, temper.units), 0
    first[: rows.present] = rng.normal(0, 0.7 / rows.present**0.5, (rows.present, temper.units))

    steps = int(np.clip(len(x) // ROWS_PER_STEP, *temper.steps))
    chances = np.exp(np.linspace(-OUTLOOK.forgetting, 0, len(x)))
    batches = rng.choice(len(x), (steps, BATCH_ROWS), p=chances / chances.sum())
    noise = temper.noise * rng.standard_normal((16 * BATCH_ROWS, x.shape[1]), np.float32)
    starts = rng.integers(len(noise) - BATCH_ROWS, size=steps)
    rates = LEARNING_RATE * np.cos(np.pi / 2 * np.arange(steps) / steps) ** 2
    rates *= np.minimum(np.arange(1, steps + 1) / WARM_UP_STEPS, 1)
    for phase in np.array_split(np.arange(steps), PHASES):
        # Until the curves are learnt, their swings from block to block pass for a wandering offset.
        learnt = network(x)
        y = learnt + steadied(errors - learnt, OUTLOOK).clip(-LARGEST_ERROR, LARGEST_ERROR)
        y = np.where(rows.known, y, np.nan).astype(np.float32)
        for step in phase:
            noisy = x[batches[step]] + noise[starts[step] :][:BATCH_ROWS]
            network.learn(noisy, y[batches[step]], float(rates[step]), temper.decay)
    return network
