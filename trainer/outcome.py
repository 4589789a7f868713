"""What a training run found: the bundle, and the evidence for it that the report shows."""

from dataclasses import dataclass, field

import numpy as np

from edge.bundle import Bundle
from trainer.history.table import History, Note


@dataclass(frozen=True)
class HeldOut:
    """The latest rows, through the engine with only the physical sensors. Sensors' own units."""

    assets: np.ndarray  # [T]
    times: np.ndarray  # [T]
    truth: np.ndarray  # [T, V] NaN where not measured
    estimates: np.ndarray  # [T, V] NaN where unknown
    bands: np.ndarray  # [T, V] half-widths


@dataclass(frozen=True)
class Loss:
    """What happens on held-out rows when one physical sensor falls silent."""

    stand_in_error: float | None  # RMS, in its unit; None if nothing can stand in for it
    errors: np.ndarray  # [V] RMS, in their units; inf if unknown, NaN if not measured


@dataclass(frozen=True)
class Retraining:
    """How a bundle compares with the one that it was retrained from."""

    old_errors: dict[str, float]  # of the old bundle on the same held-out rows, by relearnt sensor
    carried: tuple[str, ...]  # virtual sensors that keep their old model
    plug_in: tuple[str, ...]  # devices (or sensors that have none) worth plugging in for a while


@dataclass(frozen=True)
class Training:
    bundle: Bundle
    history: History
    held_out: HeldOut
    # By number of sensors kept: the mean, over the others, of RMS error / standard deviation.
    # It is the search's own estimate, so it need not pass through the measured errors.
    curve: dict[int, float]
    clusters: dict[str, int]  # FAC2T's label for each sensor
    correlation: np.ndarray  # [N, N] in the order of `clusters`
    leaning: np.ndarray  # [P, V] each estimate's shares of what it leans on; sum to 1
    losses: tuple[Loss, ...]  # [P]
    ranges: dict[str, tuple[float, float]]  # of each physical sensor, that the promise covers
    reasons: dict[str, str] = field(default_factory=dict)  # why a sensor had to stay physical
    provisional: tuple[str, ...] = ()  # if any, the reasons for "run in shadow first"
    notes: tuple[Note, ...] = ()  # the history's and the trainer's
    retraining: Retraining | None = None
