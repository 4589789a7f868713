"""What the monitor hands to the engine. Values are z-scores; B frames, P physical sensors."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from edge.events import Event, EventKind, Severity


@dataclass(frozen=True)
class Inputs:
    """The physical sensors as a model may see them. A stand-in replaces a stale or faulty one."""

    values: np.ndarray  # [B, P] the sound reading, else its stand-in; always finite
    uncertainty: np.ndarray  # [B, P] standard deviation of a stand-in; 0 for a sound reading
    residuals: np.ndarray  # [B, P] the reading less what the other sensors expect of it
    substituted: np.ndarray  # [B, P] stale or faulty
    unknown: np.ndarray  # [B, P] substituted, and the other sensors say too little about it


@dataclass(frozen=True)
class Verdict:
    """How the plant is doing. Arrays are [B]."""

    periods: np.ndarray  # the time that each frame covers, in periods of the history
    score: np.ndarray  # 1 is where an anomaly starts
    drift_score: np.ndarray  # 1 is where drift starts
    severities: np.ndarray  # [B, 3] of the open anomaly, drift and sensor faults; 0 if none
    extrapolating: np.ndarray  # the inputs lie outside what the models were trained on
    events: list[Event]

    def add(self, kind: EventKind, severity: np.ndarray, events: list[Event]) -> None:
        """Adds episodes found outside the monitor. Their alarms raise the score to at least 1."""
        column = get_args(EventKind).index(kind)
        self.severities[:, column] = np.maximum(self.severities[:, column], severity)
        scores = self.drift_score if kind == "drift" else self.score
        np.maximum(scores, severity > Severity.LOW, out=scores)
        self.events.extend(events)

    @property
    def anomaly(self) -> np.ndarray:
        """Whether an anomaly is open."""
        return self.severities[:, 0] > 0

    @property
    def drift(self) -> np.ndarray:
        """Whether drift is open."""
        return self.severities[:, 1] > 0

    @property
    def fault(self) -> np.ndarray:
        """Whether a sensor fault is open."""
        return self.severities[:, 2] > 0
