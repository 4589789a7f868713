"""What a retraining found and decided, in a form that the summary and the report can show."""

from dataclasses import dataclass, field
from typing import Literal

from edge.events import iso_time
from trainer.calibration.monitor.incidents import Incident
from trainer.history.table import History

Verdict = Literal["better", "the same", "worse", "not compared"]
FaultKind = Literal["anomaly", "sensor_fault"]


@dataclass(frozen=True)
class Comparison:
    """The new model against the old, on the latest rows, which the new one has not learnt from.

    For a virtual sensor the figures are RMS errors. For the monitor they are the shares of those
    rows in which it has an episode open. Where the new model is worse, the old one stays.
    """

    verdict: Verdict
    old: float | None = None
    new: float | None = None
    insensitive: bool = False  # whether a monitor is worse only as it would miss much more


@dataclass(frozen=True)
class Fault:
    """A stretch of the history that was left out, since the old bundle reports a fault in it."""

    asset: str
    kind: FaultKind
    sensors: tuple[str, ...]
    start: str  # as `moment` gives them
    end: str | None  # None if it is still there when the history ends
    rows: int


@dataclass(frozen=True)
class Retraining:
    """How a bundle, or one asset's part of a fleet's, compares with the one it replaces."""

    monitor: Comparison
    sensors: dict[str, Comparison] = field(default_factory=dict)  # of each virtual sensor
    # Where the rows that were learnt from begin, as `moment` gives it; None if at the first row.
    estimates_since: str | None = None
    monitor_since: str | None = None
    left_out: tuple[Fault, ...] = ()
    incidents: tuple[Incident, ...] = ()  # that the new monitor found itself, and did not learn
    warnings: tuple[str, ...] = ()  # to be read before the new bundle is put to use
    carried: tuple[str, ...] = ()  # virtual sensors that keep their old model
    plug_in: tuple[str, ...] = ()  # devices (or sensors without one) worth plugging in for a while

    @property
    def old_errors(self) -> dict[str, float]:
        """The old model's error for each sensor that was relearnt."""
        relearnt = (pair for pair in self.sensors.items() if pair[0] not in self.carried)
        return {name: each.old for name, each in relearnt if each.old is not None}


def compare_errors(old: float | None, new: float | None, margin: float) -> Comparison:
    """Errors within a factor of `margin` are the same. None or NaN is an error not measured.

    >>> [compare_errors(1.0, new, 1.1).verdict for new in (0.5, 1.05, 2.0, None)]
    ['better', 'the same', 'worse', 'not compared']
    """
    old, new = (float(error) if error is not None and error >= 0 else None for error in (old, new))
    if old is None or new is None:
        return Comparison("not compared", old, new)
    if new > margin * old:
        return Comparison("worse", old, new)
    return Comparison("better" if old > margin * new else "the same", old, new)


def moment(history: History, time: float) -> str:
    """The time in ISO 8601, or the number of its row if the history has no dates."""
    return iso_time(time) if history.timed else f"row {round(time / history.period) + 1:,}"
