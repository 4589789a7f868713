"""The engine's tuning values. One set serves every plant; an ablation passes another."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BandSettings:
    """When a widened error band also lowers its estimate's quality to degraded or unknown.

    A stand-in is an estimate that replaces a missing or faulty physical reading.
    """

    # Degraded once stand-ins among the inputs add this share to the squared band.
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

    # The recent error is an EWMA over this many periods or this many readings, whichever is longer.
    recent_periods: int = 300
    recent_readings: int = 15
    # Hysteresis: out of tolerance above the first recent error, and back below the second.
    raise_above: float = 1.75
    clear_below: float = 1.25
    # One reading's error is clipped to this, to limit the effect of a single spike.
    largest_error: float = 5.0
    # The share of the EWMA that must come from readings taken since an estimate's quality was
    # lowered, before they can restore it to good.
    verifying_weight: float = 0.5


@dataclass(frozen=True)
class Settings:
    """All the tuning values of an `Engine`."""

    bands: BandSettings = BandSettings()
    shadow: ShadowSettings = ShadowSettings()
