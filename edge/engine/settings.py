"""The engine's tuning values. One set serves every plant; an ablation passes another."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CounterSettings:
    """Which totals of a counter are believed."""

    # A rise is withheld if it is this many times as fast as any in the history.
    rate_limit: float = 10.0
    # A total that has fallen and does not count on is accepted after this many readings.
    reset_after: int = 30


@dataclass(frozen=True)
class BandSettings:
    """When a widened error band also lowers its estimate's quality to degraded or unknown.

    A stand-in is an estimate that replaces a missing or faulty physical reading.
    """

    # Degraded once stand-ins among the inputs, unconfirmed readings or a doubtful clock add this
    # share to the squared band. Overdue readings must also put it past the promised error.
    degraded_share: float = 0.1
    # Unknown once they add this share of what they would add if no input were known at all.
    unknown_share: float = 0.6
    # Degraded while moving averages that are empty, or filled from stand-ins, make the band this
    # many times as wide as usual, and add an RMS error over this share of the tolerance. The share
    # is under 1 since that error comes all at once: when the plant has just changed mode unseen.
    warm_up_factor: float = 2.0
    warm_up_share: float = 1 / 3


@dataclass(frozen=True)
class QualitySettings:
    """When an estimate is no longer good. Sizes are multiples of its promised RMS error."""

    widest_band: float = 2.0  # a 90% band wider than this makes it degraded
    # It is extrapolating once this much of it rests on inputs that disagree or are unfamiliar,
    passing_doubt: float = 1.75
    lasting_doubt: float = 1.25  # or this much on inputs that have drifted or stepped


@dataclass(frozen=True)
class StepSettings:
    """Which steps in a physical sensor's reading may have left it offset."""

    step_factor: float = 1.5  # those over this many times the largest in the history
    step_back_factor: float = 1.25  # one the other way undoes it from this many times
    return_speed: float = 2.0  # so does a gradual return, at this many RMS steps in each period


@dataclass(frozen=True)
class ScreeningSettings:
    """Which readings of a virtual sensor are believed.

    A reading's departure is how far it has moved away from the estimate, in multiples of the band
    or of the promised error, whichever is larger. A run is a series of equal readings.
    """

    # Beyond this departure a reading is disputed, until a different reading bears it out.
    disputed_above: float = 2.0
    # So is one that has repeated for longer than a moving sensor does, once it has departed by this
    # many promised errors, however wide the band is.
    outdated_above: float = 3.0
    # A run is too long at this many times the usual length, and flatlined at as many times that.
    run_factor: float = 2.0
    # No run is too long, or shows a stuck channel, with fewer readings than this.
    shortest_run: int = 3
    # A run of any length shows one once its departures beyond the slack add up to the limit.
    cusum_slack: float = 4.0
    cusum_limit: float = 50.0
    # The length of the history's runs, for a bundle that does not give it.
    assumed_run: int = 10
    # The fault ends when the reading changes, or once this many readings have failed to come.
    missed_readings: float = 3.0


@dataclass(frozen=True)
class ShadowSettings:
    """How true readings of a virtual sensor are weighed as a check of its estimate.

    Errors are in multiples of the promised error, which is the tolerance or, if that is larger,
    the error measured in training.
    """

    # The recent error is an EWMA over this many periods or this many readings, whichever is longer.
    recent_periods: int = 300
    recent_readings: int = 15
    least_readings: int = 64  # from this many on, the part of the EWMA still unfilled is left out
    # Hysteresis: out of tolerance above the first recent error, and back below the second.
    raise_above: float = 1.75
    clear_below: float = 1.25
    # One reading's error is clipped to this, to limit the effect of a single spike.
    largest_error: float = 5.0
    # The share of the EWMA that must come from new readings before they can end a doubt.
    verifying_weight: float = 0.5
    doubt_growth: float = 2.0  # they end it only until it has grown by this factor


@dataclass(frozen=True)
class CommissioningSettings:
    """How a correction is learnt and tested for an asset that a fleet's bundle has not seen."""

    # Learning and testing each take this many usable frames or seconds of them, whichever is more.
    phase_frames: int = 1000
    phase_seconds: float = 2 * 86_400
    most_phases: float = 10.0  # with their pauses, both together may take as long as so many
    review_frames: int = 50  # a phase can end only at every so many frames
    least_readings: int = 200  # that a sensor needs in a phase, to be learnt or judged
    least_share: float = 0.5  # of the test, over which its readings must be spread
    independent_readings: float = 30.0  # that the learning phase is taken to be worth
    # In the prior of each weight, the mean spread of all weights counts as this many more members.
    pooling: float = 3.0
    # A sensor is ready if its tested error is within this share of its tolerance.
    margin: float = 0.8


@dataclass(frozen=True)
class JitSettings:
    """Which frames are replayed from recorded calls (see `edge.tracing`). Only speed changes."""

    most_frames: int = 4  # in a step; more than so many are quicker all at once
    misses: int = 4  # a path is recorded once this many frames have left the tree to take it
    size: int = 4 << 20  # the bytes of all paths, beyond which no more are recorded
    renew_after: int = 5_000  # misses at that size, after which all paths are forgotten


@dataclass(frozen=True)
class Settings:
    """All the tuning values of an `Engine`."""

    counters: CounterSettings = CounterSettings()
    bands: BandSettings = BandSettings()
    quality: QualitySettings = QualitySettings()
    steps: StepSettings = StepSettings()
    screening: ScreeningSettings = ScreeningSettings()
    shadow: ShadowSettings = ShadowSettings()
    commissioning: CommissioningSettings = CommissioningSettings()
    jit: JitSettings = JitSettings()
