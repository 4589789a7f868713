"""The engine's tuning values. One set serves every plant; an ablation passes another."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BandSettings:
    """When a widened band also lowers the quality of its estimate."""

    # Degraded once stand-ins for its inputs add this share to the square of its band.
    degraded_share: float = 0.1
    # Unknown once they add this share of what they would add if no input were known at all.
    unknown_share: float = 0.6
    # Degraded while moving averages that are empty, or filled from stand-ins, make the band this
    # many times as wide as usual, and wider than the tolerance allows.
    warm_up_factor: float = 2.0


@dataclass(frozen=True)
class ShadowSettings:
    """How true readings of a virtual sensor are weighed as a check of its estimate.

    Errors are in multiples of the promised error, which is the tolerance or, if that is larger,
    the error measured in training.
    """

    # The recent error is an EWMA over this many periods or, if they are rarer, this many readings.
    recent_periods: int = 300
    recent_readings: int = 15
    # Hysteresis: out of tolerance above the first recent error, and back below the second.
    raise_above: float = 1.75
    clear_below: float = 1.25
    # One reading's error is clipped to this, so that a spike proves nothing.
    largest_error: float = 5.0
    # The share of the EWMA that must come from readings taken since an estimate became doubtful,
    # before they can make it good again.
    verifying_weight: float = 0.5


@dataclass(frozen=True)
class Settings:
    """All the tuning values of an `Engine`."""

    bands: BandSettings = BandSettings()
    shadow: ShadowSettings = ShadowSettings()
