"""A model's inputs over a whole history, made by the gateway's own feature code."""

from dataclasses import dataclass, field

import numpy as np

from edge.batch import Batch, Memory
from edge.engine.features import DAY, Features
from edge.sensor import NEVER
from trainer.examples import Examples, chunks

SAMPLE_ROWS = 50_000
# Variance that no other channel is taken to explain. It keeps copies from being inverted.
OWN_VARIANCE = 0.01
FILL_STEPS = 8
# A moving average, or the time of day, is learnt only from a history this many times as long.
FEWEST_SPANS = 10
FEWEST_DAYS = 2
# A channel may move this many of its ranges beyond what was seen before the model stops following.
HEADROOM = 0.5


@dataclass(frozen=True)
class Layout:
    """What a model takes beyond the present channels; see `Features`."""

    spans: np.ndarray = field(default_factory=lambda: np.empty(0))
    harmonics: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def suited(
        cls, examples: Examples, spans: tuple[int, ...], harmonics: tuple[int, ...]
    ) -> "Layout":
        """Those of the spans (in periods) and harmonics that the history has enough rows for."""
        history = examples.history
        periods = np.bincount(history.assets).max()
        daily = history.timed and periods * history.period >= FEWEST_DAYS * DAY
        return cls(
            np.array([span * history.period for span in spans if span * FEWEST_SPANS <= periods]),
            np.array([h for h in harmonics if daily and 3 * h * history.period <= DAY], float),
        )


def moments(channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean [C] and covariance [C, C] of channels with gaps, each pair from its own rows."""
    sample = channels[:: len(channels) // SAMPLE_ROWS + 1]
    known = (~np.isnan(sample)).astype(np.float32)
    mean = np.nansum(sample, axis=0, dtype=float) / np.maximum(known.sum(axis=0), 1)
    centred = np.nan_to_num(sample - mean.astype(np.float32))
    # Correlations, not covariances, are taken pair by pair: they compare like rows with like.
    squares = (centred**2).T @ known
    shape = (centred.T @ centred).astype(float) / np.sqrt(squares.astype(float) * squares.T + 1e-20)
    deviations = np.sqrt(squares.diagonal() / np.maximum(known.sum(axis=0), 1))
    covariance = shape * np.outer(deviations, deviations)
    variances, axes = np.linalg.eigh(covariance)
    return mean, (axes * variances.clip(0)) @ axes.T


def filled(channels: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """Each gap takes its likeliest value given the rest of its row.

    With `rng` it also takes the noise that the rest cannot explain, so that a sensor which is often
    missing does not look easy to estimate.
    """
    incomplete = np.flatnonzero(np.isnan(channels).any(axis=1))
    if not incomplete.size:
        return channels
    mean, covariance = moments(channels)
    precision = np.linalg.inv(covariance + OWN_VARIANCE * np.eye(len(mean))).astype(np.float32)
    whole = channels.copy()
    for part in chunks(len(incomplete), len(mean) // 4):
        rows = incomplete[part]
        gaps = np.isnan(channels[rows])
        values = _likeliest(
            np.nan_to_num(channels[rows] - mean.astype(np.float32)), gaps, precision
        )
        if rng:
            values += rng.standard_normal(values.shape) / np.sqrt(precision.diagonal())
        whole[rows] = np.where(gaps, values + mean, channels[rows])
    return whole


def limits(channels: np.ndarray) -> np.ndarray:
    """[2, C] the bounds within which a model follows its finite inputs."""
    low, high = channels.min(axis=0).astype(float), channels.max(axis=0).astype(float)
    return np.stack((low - HEADROOM * (high - low), high + HEADROOM * (high - low)))


def features(
    examples: Examples, channels: np.ndarray, layout: Layout, stride: int = 1
) -> np.ndarray:
    """[T / stride, F] from finite [T, C] channels. Every row feeds the moving averages."""
    history = examples.history
    memory = Memory(len(history.asset_names))
    stage = Features(
        channels.shape[1], layout.spans, layout.harmonics, history.period, history.timezone, memory
    )
    # The later rows start cold, as they will in the engine that measures them.
    elapsed = np.where(np.diff(examples.later, prepend=False), NEVER, examples.elapsed)
    table = np.empty((-(-len(channels) // stride), stage.width), np.float32)
    for rows in chunks(len(channels), stage.width):
        batch = Batch(history.assets[rows])
        part, _ = stage.step(batch, history.times[rows], elapsed[rows], channels[rows])
        part = part[-rows.start % stride :: stride]
        table[-(-rows.start // stride) :][: len(part)] = part
    return table


def _likeliest(values: np.ndarray, gaps: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Conjugate gradients on every row at once, so that the cost is the same for any gaps."""
    direction = slope = -(values @ precision) * gaps
    size = (slope * slope).sum(axis=1, keepdims=True)
    for _ in range(FILL_STEPS):
        bent = (direction @ precision) * gaps
        step = size / ((direction * bent).sum(axis=1, keepdims=True) + 1e-12)
        values, slope = values + step * direction, slope - step * bent
        size, before = (slope * slope).sum(axis=1, keepdims=True), size
        direction = slope + size / (before + 1e-12) * direction
    return values
