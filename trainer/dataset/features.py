"""Computes a model's input features for all T rows of a history, with the gateway's own code.

The inputs are C channels: each is a sensor's z-score, or the sine or cosine of an angle sensor.
The F features are the channels; for each time span, each channel's exponentially weighted moving
average (EWMA) minus its present value; some of those as they were a dead time ago; and a sine
and a cosine per harmonic of the time of day.
"""

from dataclasses import dataclass, field

import numpy as np

from edge.batch import Batch
from edge.engine.features import DAY, Features
from edge.memory import Memory
from edge.sensor import NEVER
from trainer.dataset.prepare import Dataset, chunks

# The history must last this many EWMA spans, or days, for those features to be learnt from it.
MIN_SPANS = 10
MIN_DAYS = 2


@dataclass(frozen=True)
class FeatureSet:
    """Which features a model takes besides the channels themselves. By default, none."""

    ewma_spans: np.ndarray = field(default_factory=lambda: np.empty(0))  # seconds
    harmonics: np.ndarray = field(default_factory=lambda: np.empty(0))  # cycles a day
    delays: tuple[tuple[int, float], ...] = ()  # each a signal's number, and seconds

    @classmethod
    def supported_by(
        cls, dataset: Dataset, spans: tuple[int, ...], harmonics: tuple[int, ...]
    ) -> "FeatureSet":
        """The spans (in sampling periods) and harmonics that the history has enough rows for."""
        history = dataset.history
        periods = np.bincount(history.assets).max()
        daily = history.timed and periods * history.period >= MIN_DAYS * DAY
        return cls(
            np.array([span * history.period for span in spans if span * MIN_SPANS <= periods]),
            np.array([h for h in harmonics if daily and 3 * h * history.period <= DAY], float),
        )

    def compute(self, dataset: Dataset, channels: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[rows, F] from finite [T, C] channels. Every row feeds the EWMAs and the delays.

        `rows` are the indices of those that are wanted, in any order.
        """
        return self.compute_filled(dataset, channels, rows)[0]

    def compute_filled(
        self, dataset: Dataset, channels: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `compute`, and in which of the rows no delay reaches back to a gap."""
        history = dataset.history
        stage = Features(
            channels.shape[1],
            self.ewma_spans,
            self.harmonics,
            history.period,
            history.timezone,
            Memory(len(history.asset_names)),
            self.delays,
        )
        # The EWMAs restart at the validation rows, as they do when errors are measured there.
        elapsed = np.where(np.diff(dataset.held_out, prepend=False), NEVER, dataset.elapsed)
        places = np.full(len(channels), -1)
        places[rows] = np.arange(len(rows))
        table = np.empty((len(rows), stage.width), np.float32)
        filled = np.ones(len(channels), bool)
        for chunk in chunks(len(channels), stage.width):
            batch, kept = Batch(history.assets[chunk]), places[chunk] >= 0
            part, empty = stage.step(batch, history.times[chunk], elapsed[chunk], channels[chunk])
            table[places[chunk][kept]] = part[kept]
            filled[chunk] = (empty[:, len(self.ewma_spans) :] < 1).all(axis=1)
        return table, filled[rows]
