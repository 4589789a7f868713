"""The tuning values of the running gateway. Users' own settings are in `edge.config`."""

from dataclasses import dataclass, field

from edge.engine.agreement import ClockSettings


@dataclass(frozen=True)
class EchoSettings:
    """The test for estimates that come back as readings. Evidence is a log-likelihood ratio."""

    window: int = 12
    """A rounded echo may be this many frames late."""
    long_window: int = 1000
    """An echo that keeps all its digits may be this many frames late, as after a queue."""
    capacity: int = 500_000
    """The values and bands that are kept for that, of all assets together: 2 MB. Where they do
    not fit, each asset's long window is shorter."""
    late_chance: float = 0.01
    """The most probability with which a real reading may match an estimate in the long window."""
    echo_evidence: float = 25.0
    """At this, a sensor's readings are called echoes. Evidence is capped at twice this."""
    mismatch_evidence: float = 8.0
    """What one real reading among echoes takes away. At 0 the sensor is real again."""
    suspect_evidence: float = 14.0
    """Above this, about a million to one, the matches of a once real sensor are withheld."""
    patience: int = 8
    """Frames in which a sensor sends nothing new, before its repeats may be withheld."""
    patience_growth: int = 4
    """The factor on that each time they are, so that a real sensor loses ever fewer readings."""
    doubt_evidence: float = 0.5
    """Repeats are unlikely if this much evidence has come with them."""
    doubt_factor: float = 3.0
    """They are also if they lie this many RMS errors from the model's estimate, or if the
    sensor's usual step is this many times their last decimal."""


@dataclass(frozen=True)
class UnplugSettings:
    """What a shadow run must show of a sensor, besides an error within its tolerance."""

    days: float = 7.0
    """Its readings cover this long, so that they include every day of a working week."""
    readings: int = 100
    """There are this many. With fewer, an RMS error is uncertain by more than a tenth."""
    good_share: float = 0.8
    """This share of its estimates would have been good, had it been unplugged."""


@dataclass(frozen=True)
class ServiceSettings:
    """How the daemon shares its time, and how often it writes files. Times are in seconds."""

    read_time: float = 0.05
    """The longest that the loop reads messages before it sees to anything else."""
    maintain_within: float = 0.2
    """Routine readings put the loop's other work off by at most this long."""
    batching_load: float = 0.2
    """Above this load, as `edge.service.pacing` defines it, a pause follows each step."""
    longest_pause: float = 0.02
    """The pause grows to this, which it reaches at twice that load."""
    overloaded_step_share: float = 0.2
    """The share of the loop's time that steps get while messages wait unread."""
    longest_lag: float = 10.0
    """Unread messages are given up once reading has been behind for this long, and a period."""
    batch_values: int = 25_000
    """Frames times sensors in one step: enough to share its cost, and a bound on its memory."""
    fleet_batch_values: int = 3_200
    """The same with a fleet's bundle, where each frame brings its asset's own matrices."""
    stall_time: float = 0.03
    """The loop has stalled if it leaves the socket for this long, and for a quarter of a period.
    Arrival times then say nothing of when readings were sent, so open frames wait longer."""
    trim_interval: float = 60.0
    """Freed memory goes back to the system this often, and after a reload."""

    established_frames: int = 10
    """An asset with fewer frames may be a stray name, and loses its place when it falls silent."""
    retire_after: float = 7 * 86_400.0
    """An established asset can lose its place in a full table after this much silence."""
    shadow_assets: int = 10
    """One stats message gives the live errors of this many assets. More assets take turns."""

    state_every: float = 60.0
    """The least time between an asset's retained states, unless more than its scores change."""
    state_gap: float = 1.0
    """The least time between them if its quality or severity changes. An event has no such wait."""
    own_state_every: float = 2.0
    """The least time between the gateway's own retained states, which are sent on a change."""
    state_batch: int = 8
    """The most states that are sent between two steps."""

    save_interval: float = 3600.0
    """The state is saved this long after an ordinary change. SD cards wear with each write."""
    urgent_save_interval: float = 600.0
    """The least time between saves, when an episode or an accepted mode has changed."""
    doubt_interval: float = 2.0
    """Doubts about sensors are looked at this often, and saved if they have changed."""
    doubt_bytes_per_second: float = 500.0
    """Saving them waits as long as it takes to keep within this rate."""
    sync_interval: float = 0.5
    """The least time between syncs of the event journal. A lone event is synced and sent at once,
    and those of a burst wait this long to share a sync."""
    compact_interval: float = 60.0
    """The least time between rewrites of the event journal."""
    record_interval: float = 300.0
    """The longest that a frame waits to be written to the rolling record."""
    record_values: int = 125_000
    """It is written sooner once this many readings wait: 1 MB. At twice that, frames are lost."""

    echoes: EchoSettings = EchoSettings()
    unplug: UnplugSettings = UnplugSettings()
    clocks: ClockSettings = field(default_factory=ClockSettings)
    """How the devices' clocks are judged."""


DEFAULT_SETTINGS = ServiceSettings()
