"""What is known about one sensor. The sensor map holds one of these per name."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["level", "counter", "angle", "state"]
# Seconds that stand for "never": the age of a reading that has never arrived.
NEVER = 1e9
# Standard deviations that are taken as the range of a sensor's readings, where that is not known.
RANGE = 5.0


@dataclass(frozen=True)
class Sensor:
    """Figures are in the sensor's unit; a counter's are of its rate, per hour."""

    name: str
    unit: str = ""
    device: str = ""
    kind: Kind = "level"
    min: float | None = None  # physical bounds, not the range seen
    max: float | None = None
    non_negative: bool = False  # estimates stop at 0, but unlike `min` it rejects no reading
    states: tuple[float, ...] = ()  # the values that a state takes

    missing: tuple[float, ...] = ()  # numbers that stand for "no reading"
    infer_missing: bool = True  # whether well-known codes far outside `seen` do too
    seen: tuple[float, ...] = ()  # the lowest and highest reading in the history, if known

    interval: float = 0.0  # usual seconds between readings
    stale_after: float = 0.0  # seconds for which the last reading stays valid
    awaited: bool = True  # whether a frame waits for it; not if it is slow, or sends only changes

    mean: float = 0.0
    deviation: float = 1.0  # standard deviation
    noise: float = 0.0  # RMS step between consecutive readings
    large_step: float = 0.0  # a step that is hardly ever exceeded; 0 if not known
    usual_run: float = 0.0  # equal readings in a row that are still ordinary; 0 if not known
    rests: tuple[float, ...] = ()  # values at which it stays for longer, such as 0 when idle
    longest_rest: float = 0.0  # the most readings in a row at one of those

    tolerance: float | None = None  # allowed RMS error of a virtual sensor
    held_to_tolerance: bool = False  # the user gave it, or an earlier model has met it
    error: float | None = None  # its RMS error on held-out rows
    unchecked: bool = False  # it was in doubt when its retraining history ended

    @property
    def turn(self) -> float:
        """A full circle in an angle's unit: degrees, unless its bounds say otherwise."""
        return 360.0 if self.max is None else self.max - (self.min or 0.0)

    @property
    def lowest_estimate(self) -> float | None:
        """The bound below which no estimate, stand-in or edge of a band goes, if there is one."""
        return 0.0 if self.min is None and self.non_negative else self.min

    @property
    def usual_range(self) -> tuple[float, ...]:
        """`seen`, or else a guess at it."""
        half = RANGE / 2 * self.deviation
        return self.seen or (self.mean - half, self.mean + half)

    @property
    def promise(self) -> float:
        """The RMS error that a virtual sensor should keep within. A forced one may have more."""
        return max(self.tolerance or 0.0, self.error or 0.0, 1e-6 * self.deviation)

    @property
    def promises_tolerance(self) -> bool:
        """Whether a virtual sensor is held to its tolerance, and not to a larger measured error."""
        return self.held_to_tolerance or (self.error or 0.0) <= (self.tolerance or 0.0)

    @property
    def breaks_promise(self) -> bool:
        """Whether a virtual sensor's measured error is over a tolerance that it is held to."""
        return self.held_to_tolerance and (self.error or 0.0) > (self.tolerance or 0.0)

    @property
    def reports_changes(self) -> bool:
        """Whether silence means "no change", and not "not due yet"."""
        return not self.awaited and self.stale_after > 4 * self.interval
