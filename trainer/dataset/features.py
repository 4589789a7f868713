"""A model's features over a whole history, made by the gateway's own code.

The columns are the C channels; for each span, the C exponentially weighted moving averages (EWMAs)
less the channels; and a sine and a cosine for each harmonic of the time of day.
"""

from dataclasses import dataclass, field

import numpy as np

from edge.batch import Batch, Memory
from edge.engine.features import DAY, Features
from edge.sensor import NEVER
from trainer.dataset.prepare import Dataset, chunks

# A shorter history has too few independent values of an EWMA, or of the time of day, to learn from.
MIN_SPANS = 10
MIN_DAYS = 2


@dataclass(frozen=True)
class FeatureSet:
    """The features that a model takes besides the present channels. By default, none."""

    ewma_spans: np.ndarray = field(default_factory=lambda: np.empty(0))  # seconds
    harmonics: np.ndarray = field(default_factory=lambda: np.empty(0))  # cycles a day

    @classmethod
    def supported_by(
        cls, dataset: Dataset, spans: tuple[int, ...], harmonics: tuple[int, ...]
    ) -> "FeatureSet":
        """Those of the spans (in periods) and harmonics that the history has enough rows for."""
        history = dataset.history
        periods = np.bincount(history.assets).max()
        daily = history.timed and periods * history.period >= MIN_DAYS * DAY
        return cls(
            np.array([span * history.period for span in spans if span * MIN_SPANS <= periods]),
            np.array([h for h in harmonics if daily and 3 * h * history.period <= DAY], float),
        )

    def compute(self, dataset: Dataset, channels: np.ndarray, stride: int = 1) -> np.ndarray:
        """[T / stride, F] from finite [T, C] channels. Every row feeds the EWMAs."""
        history = dataset.history
        stage = Features(
            channels.shape[1],
            self.ewma_spans,
            self.harmonics,
            history.period,
            history.timezone,
            Memory(len(history.asset_names)),
        )
        # The EWMAs restart at the held-out rows, as they will in the engine that measures errors.
        elapsed = np.where(np.diff(dataset.held_out, prepend=False), NEVER, dataset.elapsed)
        table = np.empty((-(-len(channels) // stride), stage.width), np.float32)
        for rows in chunks(len(channels), stage.width):
            batch = Batch(history.assets[rows])
            part, _ = stage.step(batch, history.times[rows], elapsed[rows], channels[rows])
            part = part[-rows.start % stride :: stride]
            table[-(-rows.start // stride) :][: len(part)] = part
        return table
