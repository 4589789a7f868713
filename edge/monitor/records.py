"""What the monitor hands to the engine. Values are z-scores; B frames, P physical sensors."""

from dataclasses import dataclass

import numpy as np

from edge.events import Event


@dataclass(frozen=True)
class Inputs:
    """The physical sensors as the model may see them."""

    values: np.ndarray  # [B, P] the sound reading, else its stand-in; always finite
    uncertainty: np.ndarray  # [B, P] standard deviation of a stand-in; 0 for a sound reading
    substituted: np.ndarray  # [B, P] stale or faulty
    unknown: np.ndarray  # [B, P] substituted, and the other sensors say too little about it
    fault: np.ndarray  # [B] whether a sensor fault is open
    events: list[Event]

    frames: np.ndarray  # [B] the frame's number among its asset's, from 1
    doubt: np.ndarray | None  # [B, P] `uncertainty`, and that of late readings; None if all 0
    tainted: np.ndarray | None  # [B] a fault was found that earlier frames had let through


@dataclass(frozen=True)
class Verdict:
    """How the plant is doing."""

    score: np.ndarray  # [B] 1 is the alarm level
    anomaly: np.ndarray  # [B] whether an episode of that kind is open
    drift: np.ndarray
    extrapolating: np.ndarray  # [B] the inputs lie outside what the model was trained on
    events: list[Event]
