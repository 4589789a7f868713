"""The output `ASSET/home_assistant`: each asset's present state, repeated every few seconds.

Home Assistant misses a message that comes just after discovery or while it restarts, and after a
break it shows what it had before. A retained state would outlive the gateway. So the state is
repeated, and the entities expire within seconds once it stops.

The state is the `readings` object of the last frame, with `event` and `faulty_sensor` added, and
without the notices in `alarms`.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from time import monotonic, time
from typing import Any

import orjson

from edge.bundle import Bundle
from edge.config.settings import Config
from edge.config.topics import level
from edge.events import Severity
from edge.files import replacing
from edge.mqtt.outputs.discovery import discovery, state_topic
from edge.mqtt.outputs.readings import highest_severity, sensor_names, silent_frame_object
from edge.mqtt.session import Session
from edge.mqtt.stats import Stats
from edge.mqtt.values import Rejected

FORMAT = 2
MAX_NAMES = 500  # of former sensors, and of assets, so that the list fits in a message
MAX_STATE = 255  # characters; Home Assistant's limit

Frame = dict[str, Any]
Starts = Collection[dict[str, Any]]  # the start events of an asset's open episodes


@dataclass(frozen=True)
class RepeatSettings:
    """How the state is repeated. Times are in seconds."""

    interval: float = 3.0
    """Between repeats."""
    expiry: int = 10
    """Entities expire after this. Home Assistant waits as long before it retries a broker, so it
    comes back with no value from before the break."""
    short_interval: float = 0.5
    """Between repeats while Home Assistant may be subscribing."""
    subscribing_time: float = 15.0
    """For how long it may be, after an announcement."""


def names_topic(config: Config) -> str:
    """Where the names of the announced sensors and assets are retained."""
    return f"{config.prefix}/home_assistant"


class HomeAssistantOutput:
    """Announces each asset, and keeps its state current. One object serves across reloads.

    A sensor can be removed from Home Assistant only by name, so the names that have been announced
    must survive a restart. They are kept in `file` and as a retained message on `names_topic`,
    since a gateway may have no state folder and a broker may forget.
    """

    def __init__(
        self,
        file: Path | None,
        starts_of: Callable[[str], Starts],
        stats: Stats,
        settings: RepeatSettings | None = None,
    ) -> None:
        self.deadline = inf  # the monotonic time by which `maintain` should be called again
        self._file = file
        self._starts_of = starts_of
        self._stats = stats
        self._settings = settings or RepeatSettings()
        self._frames: dict[str, tuple[Frame, float]] = {}  # the last, and until when it is current
        self._due: dict[str, None] = {}  # assets whose state is to be sent, in order
        self._announced: set[str] = set()
        self._assets: dict[str, None] = {}  # that have had a value since the start
        self._former_assets: dict[str, None] = {}  # that had one before the start
        self._sensors: dict[str, None] = {}  # of this bundle and of earlier ones, the latest last
        self._saved: bytes | None = None  # the names, as in the file; None until it has been read
        self._retained = b""
        self._subscribing_until = -inf

    def configure(self, config: Config, bundle: Bundle, silence: float) -> None:
        """Call it first, and at each reload. `silence` is as in `publisher.Publisher`."""
        self._config, self._bundle = config, bundle
        self._lifetime = silence + 2 * bundle.period
        self._names = names = [sensor.name for sensor in bundle.sensors]
        if not config.outputs.home_assistant:
            self._frames, self._due = {}, {}
            return
        self._sensors = dict.fromkeys([*(n for n in self._sensors if n not in names), *names])
        for asset, (frame, _) in list(self._frames.items()):
            if not config.serves(asset):
                self.forget(asset)
            elif list(frame["values"]) != sensor_names(bundle, asset)[0]:
                self._set_unknown(asset)
        if self._saved is None:
            self._saved = b""
            with suppress(OSError, Rejected):
                self._saved = self._file.read_bytes() if self._file else b""
                self.recall(self._saved)
        self.announce_again()

    def publish(self, session: Session, asset: str, frame: Frame) -> None:
        # A stray message on a wildcard must not leave a device behind in Home Assistant.
        if frame["quality"] != "unknown":
            self._assets[asset] = None
        if asset in self._assets or asset in self._former_assets:
            self._set(asset, frame)

    def recall(self, payload: bytes) -> None:
        """Take the names that an earlier run announced."""
        try:
            names = orjson.loads(payload)
            sensors = [name for name in names["sensors"][-MAX_NAMES:] if type(name) is str]
            assets = [level(name) for name in names["assets"][:MAX_NAMES]]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Rejected("malformed", "not a list of announced names") from None
        if former := dict.fromkeys(name for name in sensors if name not in self._sensors):
            self._sensors = dict.fromkeys(
                [*former, *self._sensors][-MAX_NAMES - len(self._names) :]
            )
            self.announce_again()
        for asset in filter(self._config.serves, assets):
            known = asset in self._assets or asset in self._former_assets
            if not known and len(self._former_assets) < MAX_NAMES:
                self._former_assets[asset] = None
                self._set_unknown(asset)

    def announce_again(self) -> None:
        """Home Assistant may have forgotten the devices, or they have changed."""
        self._announced.clear()
        self._due = dict.fromkeys(self._frames)

    def interrupt(self) -> None:
        """The link has broken. A newer reading may have been missed, so no value is still good."""
        self._retained = b""
        self.announce_again()
        for asset, (frame, until) in self._frames.items():
            quality = "degraded" if frame["quality"] == "good" else frame["quality"]
            qualities = dict.fromkeys(frame["values"], "degraded") | frame["qualities"]
            self._frames[asset] = frame | {"quality": quality, "qualities": qualities}, until

    def show_episodes(self, asset: str) -> None:
        """Episodes have been announced between frames, so the last frame's severity is too low."""
        if asset in self._frames:
            (frame, until), starts = self._frames[asset], self._starts_of(asset)
            self._frames[asset] = frame | {"severity": highest_severity(starts)}, until
            self._due[asset] = None

    def forget(self, asset: str) -> None:
        for table in (self._frames, self._due, self._assets):
            table.pop(asset, None)
        self._announced.discard(asset)

    def maintain(self, session: Session | None) -> None:
        """Send the announcements and states that are due, as far as the session has room."""
        now, settings = monotonic(), self._settings
        if not (session and self._frames):
            self.deadline = inf
            return
        if now >= self.deadline:
            self.deadline = inf
            self._due |= {asset: None for asset, (_, until) in self._frames.items() if now < until}
            self._store_names(session)
        for asset in list(self._due):
            if session.congested:
                break
            del self._due[asset]
            self._send(session, asset, now)
        subscribing = now < self._subscribing_until
        interval = settings.short_interval if subscribing else settings.interval
        self.deadline = min(self.deadline, now + interval)

    def _set(self, asset: str, frame: Frame) -> None:
        self._frames[asset] = frame, monotonic() + self._lifetime
        self._due[asset] = None

    def _set_unknown(self, asset: str) -> None:
        names, physical = sensor_names(self._bundle, asset)
        self._set(asset, silent_frame_object(time(), names, physical, self._starts_of(asset)))

    def _send(self, session: Session, asset: str, now: float) -> None:
        if asset not in self._announced:
            self._announced.add(asset)
            self._subscribing_until = now + self._settings.subscribing_time
            sensors = self._bundle.sensors_of(self._bundle.profile(asset))
            topic, device = discovery(
                self._config, asset, sensors, self._sensors, self._settings.expiry
            )
            session.publish(topic, orjson.dumps(device))
        frame, until = self._frames[asset]
        if now < until:
            state = frame | _episodes(self._starts_of(asset), frame["severity"])
            session.publish(state_topic(self._config, asset), orjson.dumps(state))

    def _store_names(self, session: Session) -> None:
        # Assets that have not come back are left out, or they would be announced for ever.
        assets = sorted(self._assets or self._former_assets)[:MAX_NAMES]
        sensors = list(self._sensors)[-MAX_NAMES:]
        names = orjson.dumps({"format": FORMAT, "sensors": sensors, "assets": assets})
        if names != self._retained:
            self._retained = names
            session.publish(names_topic(self._config), names, retain=True)
        if self._file and names != self._saved:
            self._saved = names
            try:
                with replacing(self._file) as stream:
                    stream.write(names)
            except OSError as error:
                self._stats.warn("names", f"{self._file}: cannot be saved: {error.strerror}")


def _episodes(starts: Starts, severity: str | None) -> dict[str, Any]:
    """What to show of the open episodes. `severity` is the highest of them at present."""

    def rank(name: str | None) -> int:
        return Severity[name.upper()] if name else 0

    # An alarm may have sunk to a notice since its start.
    alarms = [s for s in starts if min(rank(s["severity"]), rank(severity)) >= Severity.MEDIUM]
    worst = max(starts, key=lambda start: (rank(start["severity"]), start["time"]), default=None)
    faulty = (name for s in starts if s["kind"] == "sensor_fault" for name in s["sensors"])
    return {
        "alarms": sorted({start["kind"] for start in alarms}),
        "event": worst["message"][:MAX_STATE] if worst else None,
        "faulty_sensor": ", ".join(dict.fromkeys(faulty))[:MAX_STATE],
    }
