"""`softgauge-edge check`: validates the configuration and bundle, and samples live readings.

It reports which sensors were heard, and where their level, noise or rate differs from the history.
It also publishes one message, which is not retained, to see whether the broker lets it through.
"""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from edge.bundle import Bundle
from edge.config.setup import load_setup
from edge.engine.engine import Engine
from edge.engine.records import Frames
from edge.engine.roles import Roles, roles_by_profile
from edge.engine.sources import NO_SENDER, Sender
from edge.errors import suggestion
from edge.fleet import NEWCOMER
from edge.mqtt.lookup import SensorLookup
from edge.mqtt.stats import Stats, log
from edge.sensor import Sensor
from edge.service.listener import Listener
from edge.service.metrics import require_prometheus
from edge.service.sparkplug import require_protobuf

TIMED_FRAMES = 100  # to average the model's cost over
NAMES_SHOWN = 10  # of a longer list
# These two bound the sample's memory.
MAX_ASSETS = 100
MAX_READINGS = 200  # the latest, of one sensor of one asset

# Common mistakes of unit, with the scale and offset that convert back to the history's unit.
UNITS = {
    "°F for °C": (5 / 9, -160 / 9),
    "°C for °F": (1.8, 32),
    "K for °C": (1, -273.15),
    "°C for K": (1, 273.15),
    **{f"a unit {10**n:,} times smaller": (10.0**-n, 0) for n in (1, 2, 3, 5, 6)},
    **{f"a unit {10**n:,} times larger": (10.0**n, 0) for n in (1, 2, 3, 5, 6)},
}


@dataclass(frozen=True)
class CheckSettings:
    """How far live readings may differ from the history before `check` says so."""

    level_deviations: float = 4.0
    """Standard deviations between the live median and the history's mean."""
    unit_deviations: float = 3.0
    """Another unit is suggested if it brings the median within this many standard deviations."""
    noisy_ratio: float = 3.0
    """Live noise over the history's, above which a sensor is called noisy."""
    noisy_steps: int = 8
    """Differences between successive readings that are needed to call it noisy."""
    steady_ratio: float = 0.05
    """Live noise over the history's, below which a sensor is called steadier."""
    steady_steps: int = 33
    """Differences between successive readings that are needed to call it steadier."""
    interval_factor: float = 2.0
    """The factor, either way, between the live and the historical time between readings."""
    clock_seconds: float = 600.0
    """The gap between a payload's time and this machine's."""


class LiveSample:
    """Collects the latest live readings, and compares them with the history's statistics."""

    def __init__(self, settings: CheckSettings | None = None) -> None:
        self.settings = settings or CheckSettings()
        # Times and values, by column and then by asset.
        self.series: dict[int, dict[str, deque[tuple[float, float]]]] = defaultdict(dict)
        self.assets: set[str] = set()
        self.clock_ahead: float | None = None  # seconds, by the latest payload's time
        self._timed: set[str] = set()

    def add(
        self,
        asset: str,
        timestamp: float | None,
        columns: list[int],
        values: list[float],
        sender: Sender = NO_SENDER,
    ) -> None:
        if asset not in self.assets and len(self.assets) == MAX_ASSETS:
            return
        self.assets.add(asset)
        now = time.time()
        if timestamp is not None:
            self.clock_ahead = timestamp - now
            self._timed.add(asset)
        for column, value in zip(columns, values, strict=True):
            series = self.series[column].setdefault(asset, deque(maxlen=MAX_READINGS))
            series.append((now if timestamp is None else timestamp, value))

    def timed(self, asset: str) -> bool:
        return asset in self._timed

    def set_availability(self, asset: str, columns: list[int], values: list[float]) -> None:
        """Ignored: the sample holds only readings that were received."""

    def values(self, column: int) -> np.ndarray:
        return np.array([value for series in self.series[column].values() for _, value in series])

    def differences(self, column: int, sensor: Sensor) -> list[str]:
        """A phrase for each way in which the column's readings differ from `sensor`'s history."""
        runs = [np.array(series) for series in self.series[column].values()]
        runs = [run[np.isfinite(run[:, 1])] for run in runs]
        values = np.concatenate(runs)[:, 1]
        if not len(values):
            return ["it says that it has no value"]
        gaps, steps = np.concatenate([np.diff(run, axis=0) for run in runs]).T
        found = [_compare_interval(gaps, sensor, self.settings)]
        if sensor.kind == "level":
            level = _compare_level(float(np.median(values)), sensor, self.settings)
            found.append(level or _compare_noise(steps, sensor, self.settings))
        return [text for text in found if text]


def check(file: Path, seconds: float) -> int:
    """Print the report, after listening for `seconds`. Returns the exit status."""
    config, bundle = load_setup(file)
    require_protobuf(config)
    require_prometheus(config)
    cost = time_model(bundle)
    print(f"{file} and its bundle, {bundle.label}, are valid.")
    print(f"{len(bundle.physical)} physical and {len(bundle.virtual)} virtual sensors, ", end="")
    print(f"a frame every {bundle.period:g} s. One frame takes {1000 * cost:.2f} ms here.")
    if bundle.fleet:
        print(f"Each of its {len(bundle.fleet.names):,} assets has its own share of those sensors.")
    if not seconds:
        return 0

    sample = LiveSample()
    lookup = SensorLookup(bundle.inputs, config.sensors, grows=True)
    listener = Listener(config, lookup, ZoneInfo(bundle.timezone), sample, Stats())
    log.info("listening for %g s", seconds)
    connected, access = _listen(listener, seconds, f"{config.prefix}/check")
    if not connected:
        print("No connection to the broker, so nothing was heard.")
        return 1
    if not listener.stats.counts["messages"]:
        print(f"Subscribed to {_short_list(listener.router.filters)}, but nothing was received.")
        print("Check the topics and the broker's access rules.")
    print(*_report(bundle, sample, lookup.names, listener.router.retained), sep="\n")
    if unborn := sorted("/".join(node) for node in listener.host.unborn):
        print(f"Sparkplug data came without a birth from {_short_list(unborn)}.")
    if config.sparkplug_inputs and (unborn or not sample.assets):
        print("A birth names all of a node's metrics. `run` and `record` ask for one, and `check`")
        print("never does: start one of those, or restart the node, while `check` listens.")
    if drops := listener.stats.drops:
        print("Dropped:", ", ".join(f"{count:,} {cause}" for cause, count in drops.most_common()))
    needed = _needed(bundle, _roles_heard(bundle, sample))
    slowest = max(bundle.sensors[column].interval for column in needed)
    if slowest > seconds and not all(sample.series[column] for column in needed):
        print(f"Some sensors report only every {slowest:g} s: try --listen {1.2 * slowest:.0f}")
    if access:
        print(f"Failed: {access}.")
    return int(bool(access))


def time_model(bundle: Bundle) -> float:
    """CPU seconds for a frame on its own, monitor included. Checks the models' test vectors."""
    engine = Engine(bundle)
    readings = np.full((1, len(bundle.inputs)), np.nan)
    readings[0, : len(bundle.physical)] = [sensor.mean for sensor in bundle.physical]
    began = time.process_time()
    for frame in range(TIMED_FRAMES):
        when = np.array([frame * bundle.period])
        engine.step(Frames(np.zeros(1, np.intp), when, when, readings.copy()))
    return (time.process_time() - began) / TIMED_FRAMES


def _listen(listener: Listener, seconds: float, probe: str) -> tuple[bool, str]:
    """Listen for `seconds` after connecting, and until a message on `probe` is back or overdue.

    Returns whether the broker was reached, and what its access rules seem to deny.
    """
    until, client, probed, access = np.inf, listener.client, None, ""
    with closing(listener.run()) as times:
        for now in times:
            if client.session and client.session is not probed:
                until, probed = min(until, now + seconds), client.session
                client.confirm_next(probe)
                probed.publish(probe, b"probe")
            access = client.warning
            if client.session and client.confirming:
                continue
            if now >= until or (client.problem and until == np.inf):
                break
    return until < np.inf, access


def _roles_heard(bundle: Bundle, sample: LiveSample) -> dict[str, Roles]:
    roles = roles_by_profile(bundle)
    return {asset: roles[bundle.profile(asset)] for asset in sorted(sample.assets)}


def _needed(bundle: Bundle, roles: dict[str, Roles]) -> set[int]:
    """The columns that are physical in any of these assets or, if there is none, in the bundle."""
    columns = {column for each in roles.values() for column in each.physical}
    return columns or set(range(len(bundle.physical)))


def _report(
    bundle: Bundle, sample: LiveSample, names: list[str], retained: set[int]
) -> Iterator[str]:
    unknown_names = names[len(bundle.inputs) :]
    roles = _roles_heard(bundle, sample)
    needed = _needed(bundle, roles)
    width = max(len(sensor.name) for sensor in bundle.inputs)
    yield f"\n{'sensor':{width}}  role      readings        last"
    for column, sensor in enumerate(bundle.inputs):
        physical, values = column in needed, sample.values(column)
        senders = sample.series[column].keys()
        constant = column >= len(bundle.sensors)
        if len(values) and constant:
            notes = [f"always {sensor.mean:g} in the history"]
        elif len(values):
            notes = sample.differences(column, sensor)
            if missing := [a for a in roles if column in roles[a].physical and a not in senders]:
                notes.append(f"not heard from {_short_list(missing)}")
            if ignored := [a for a in roles if column in roles[a].absent and a in senders]:
                notes.append(f"the bundle has no such sensor for {_short_list(ignored)}")
        elif column in retained:
            notes = ["not heard, but for a retained value, which is not taken as fresh"]
        else:
            notes = ["not heard" + suggestion(sensor.name, unknown_names[:200])]
        if physical and (freed := [a for a in roles if column in roles[a].virtual]):
            notes.append(f"virtual in {_short_list(freed)}")
        if physical or constant or len(values):
            last = f"{values[-1]:.6g}" if len(values) and np.isfinite(values[-1]) else "-"
            role = "physical" if physical else "constant" if constant else "virtual"
            line = f"{sensor.name:{width}}  {role:8}  {len(values):8}  {last:>10}"
            yield f"{line}  {'; '.join(notes)}".rstrip()
    heard = sum(bool(sample.series[column]) for column in needed)
    yield f"\nHeard {heard} of {len(needed)} physical sensors."
    if sample.assets:
        yield f"Assets: {_short_list(sorted(sample.assets))}"
    if bundle.fleet and (newcomers := [a for a in roles if bundle.profile(a) == NEWCOMER]):
        yield f"New to the bundle, so served by the fleet's model: {_short_list(newcomers)}"
    if unknown_names:
        yield f"Heard, but not in the bundle: {_short_list(unknown_names)}"
    if sample.clock_ahead is not None and abs(sample.clock_ahead) > sample.settings.clock_seconds:
        side = "ahead of" if sample.clock_ahead > 0 else "behind"
        hours = abs(sample.clock_ahead) / 3600
        yield f'Payload time is {hours:,.1f} h {side} this machine; check clocks and "timezone".'


def _short_list(names: list[str]) -> str:
    shown = ", ".join(name if name.isprintable() else repr(name) for name in names[:NAMES_SHOWN])
    return f"{shown} and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else shown


def _compare_level(live: float, sensor: Sensor, settings: CheckSettings) -> str | None:
    def distance(scale: float, offset: float) -> float:
        return abs(live * scale + offset - sensor.mean) / sensor.deviation

    if distance(1, 0) <= settings.level_deviations:
        return None
    text = f"level {live:.4g}, but {sensor.mean:.4g} +/- {sensor.deviation:.2g} in the history"
    unit = min(UNITS, key=lambda name: distance(*UNITS[name]))
    scale, offset = UNITS[unit]
    if distance(scale, offset) > settings.unit_deviations:
        return text
    return f"{text}; {unit}? Try scale: {scale:.6g}" + (f", offset: {offset:.6g}" if offset else "")


def _compare_noise(steps: np.ndarray, sensor: Sensor, settings: CheckSettings) -> str | None:
    if len(steps) < settings.noisy_steps or not sensor.noise:
        return None
    ratio = float(np.sqrt(np.mean(steps**2))) / sensor.noise
    if ratio > settings.noisy_ratio:
        return f"{ratio:.1f} times as noisy as the history; did that hold means of raw samples?"
    if ratio < settings.steady_ratio and len(steps) >= settings.steady_steps:
        return "far steadier than in the history"
    return None


def _compare_interval(gaps: np.ndarray, sensor: Sensor, settings: CheckSettings) -> str | None:
    if len(gaps) < 2 or not (sensor.awaited and sensor.interval):
        return None
    gap = float(np.median(gaps))
    if 1 / settings.interval_factor <= gap / sensor.interval <= settings.interval_factor:
        return None
    return f"reports every {gap:.3g} s, but every {sensor.interval:g} s in the history"
