"""The present state of every gateway and asset on a broker, from their retained messages.

A retained state outlives its gateway, so an asset's state counts as present only while the gateway
is online. A retained `status` does not prove that: a broker that loses its power with the gateway
sends no will, and restores `online` from its disk. So each gateway is pinged, and must send a live
message. Anyone may publish on these topics, so every field is checked.
"""

from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from typing import Any, TypeVar

import orjson

from edge.config.topics import ROOT
from edge.events import Detail, Severity
from edge.mqtt.session import Session

# The fewest messages first. The stats are a sign of life for a login that may not ping.
FILTERS = tuple(f"{ROOT}/+/{topic}" for topic in ("status", "state", "stats", "+/state"))
# These bound the memory. The bytes are those of the assets' states, of about 1 kB each.
MAX_GATEWAYS = 1000
MAX_BYTES = 64 << 20
MAX_PAYLOAD = 1 << 20

T = TypeVar("T")


class Attention(IntEnum):
    """How much an asset needs an operator, least first."""

    FINE = 0
    MUTED = 1
    NOTICE = 2
    DEGRADED = 3
    IN_DOUBT = 4
    NO_DATA = 5
    OFFLINE = 6
    ALARM = 7
    HIGH_ALARM = 8

    @property
    def summary(self) -> str:
        return "gateway offline" if self is self.OFFLINE else self.name.lower().replace("_", " ")


_BY_QUALITY = {
    "good": Attention.FINE,
    "degraded": Attention.DEGRADED,
    "extrapolating": Attention.IN_DOUBT,
    "unknown": Attention.NO_DATA,
}
_BY_SEVERITY = {"low": Attention.NOTICE, "medium": Attention.ALARM, "high": Attention.HIGH_ALARM}


@dataclass(frozen=True)
class Episode:
    """An open episode: its start event, with its present severity."""

    episode: str
    time: float
    kind: str
    severity: str
    sensors: tuple[str, ...]
    message: str
    details: tuple[Detail, ...]


@dataclass(frozen=True)
class DoubtedSensor:
    """A physical sensor that has drifted or stepped by `offset`, and the estimates in doubt."""

    sensor: str
    cause: str
    offset: float | None
    estimates: tuple[str, ...]


@dataclass(frozen=True)
class ShadowResult:
    """A virtual sensor's RMS error on its true readings, in its unit."""

    readings: float | None
    error: float | None
    tolerance: float | None
    good_unplugged: float | None  # the share of its estimates that would have been good


@dataclass(frozen=True)
class Unplugging:
    """Whether a shadow run shows that a device can be unplugged."""

    verdict: str  # ready, wait or keep
    reason: str
    sensors: tuple[str, ...]


@dataclass(frozen=True)
class AssetState:
    """The last state that a gateway sent of an asset. Times are in seconds since 1970."""

    gateway: str
    name: str
    present: bool  # false if the gateway is offline, so that all the rest may be out of date
    time: float
    quality: str
    score: float | None
    drift_score: float | None
    bundle: str
    bundle_date: str | None
    episodes: tuple[Episode, ...]  # the most severe first
    doubts: tuple[DoubtedSensor, ...]
    muted_until: float | None
    shadow: dict[str, ShadowResult]  # by sensor
    unplug: dict[str, Unplugging]  # by device

    @property
    def attention(self) -> Attention:
        if not self.present:
            return Attention.OFFLINE
        if self.muted_until is not None:
            return Attention.MUTED
        return max([_BY_QUALITY[self.quality], *(_BY_SEVERITY[e.severity] for e in self.episodes)])

    @property
    def summary(self) -> str:
        return self.attention.summary

    def age_of(self, episode: Episode, now: float) -> float:
        """Seconds, by the asset's own clock for as long as it sends frames, and then by `now`."""
        until = max(self.time, now) if self.quality == "unknown" else self.time
        return max(until - episode.time, 0)


@dataclass(frozen=True)
class GatewayState:
    """A gateway, with its assets worst first. Of version 0.1, only `online` is known."""

    name: str
    online: bool
    assets: list[AssetState]
    asset_count: int = 0  # by its own count; any more than `assets` have not been heard
    bundle: str | None = None
    bundle_date: str | None = None
    drops: dict[str, int] = field(default_factory=dict)
    commands: tuple[str, ...] = ()
    units: dict[str, str] = field(default_factory=dict)

    @property
    def attention(self) -> Attention:
        own = Attention.FINE if self.online else Attention.OFFLINE
        return max([own, *(asset.attention for asset in self.assets[:1])])


@dataclass
class _Heard:
    status: bool | None = None  # whether it says that it is online
    live: bool = False  # whether any message of it was not a retained one
    pinged: bool = False
    asked_again: bool = False
    fields: dict[str, Any] = field(default_factory=dict)
    size: int = 0
    assets: dict[str, tuple[dict[str, Any], int]] = field(default_factory=dict)  # fields and size

    @property
    def online(self) -> bool:
        # One without a state of its own is of version 0.1, which answers no ping.
        return bool(self.status) and (self.live or not self.fields)


class Overview:
    """Feed it the messages of `FILTERS`. After a break in the connection, begin a new one."""

    def __init__(self) -> None:
        self._gateways: dict[str, _Heard] = {}
        self._bytes = 0

    def take(self, topic: str, payload: bytes | None, retained: bool = False) -> bool:
        """Returns whether the message was used. An empty one removes what was retained."""
        root, *levels = topic.split("/")
        if root != ROOT or len(levels) < 2 or payload is None or len(payload) > MAX_PAYLOAD:
            return False
        name, *rest = levels
        if name not in self._gateways and len(self._gateways) >= MAX_GATEWAYS:
            return False
        heard = self._gateways.get(name, _Heard())
        try:
            self._update(heard, rest, payload, retained)
        except (ValueError, TypeError, LookupError, OverflowError):
            return False
        self._gateways[name] = heard
        heard.live |= bool(payload) and not retained
        if heard.status is None and not ((heard.live and payload) or heard.fields or heard.assets):
            del self._gateways[name]
        return True

    def ping(self, session: Session) -> bool:
        """Pings the gateways that have not been. Returns whether a sign of life is still due."""
        for name, heard in self._gateways.items():
            if not heard.pinged:
                heard.pinged = True
                session.publish(f"{ROOT}/{name}/ping", b"")
        return any(heard.status and not heard.online for heard in self._gateways.values())

    def gateways(self) -> list[GatewayState]:
        """Worst first."""
        found = []
        for name, heard in self._gateways.items():
            online, states = heard.online, heard.assets.items()
            assets = (AssetState(name, asset, online, **fields) for asset, (fields, _) in states)
            found.append(GatewayState(name, online, sorted(assets, key=_rank), **heard.fields))
        return sorted(found, key=lambda gateway: (-gateway.attention, gateway.name))

    def ranked(self) -> list[AssetState]:
        """The assets of all gateways, worst first."""
        return sorted((asset for each in self.gateways() for asset in each.assets), key=_rank)

    def ask_again(self, session: Session) -> bool:
        """Asks for the states of one gateway, some of which have not come. Returns whether any
        may yet come. Call it while no retained message is on its way.

        A broker drops what does not fit in its queue: by default, 1,000 messages in Mosquitto.
        """
        missing = [
            name
            for name, heard in self._gateways.items()
            if len(heard.assets) < heard.fields.get("asset_count", 0)
            and (heard.online or not heard.asked_again)
        ]
        if name := next((name for name in missing if not self._gateways[name].asked_again), None):
            self._gateways[name].asked_again = True
            session.watch(topics := f"{ROOT}/{name}/+/state")
            session.unwatch(topics)
        return bool(missing)

    def _update(self, heard: _Heard, levels: list[str], payload: bytes, retained: bool) -> None:
        match levels:
            case ["status"]:
                heard.status = {b"online": True, b"offline": False, b"": None}[payload]
            case ["state"]:
                state = orjson.loads(payload) if payload else {}
                fields = _gateway_fields(state) if payload else {}
                self._reserve(len(payload) - heard.size)
                heard.fields, heard.size = fields, len(payload)
                if fields and not retained:
                    heard.status = bool(state.get("listening", heard.status))
            case ["stats"]:
                pass
            case [asset, "state"]:
                fields = _asset_fields(orjson.loads(payload)) if payload else {}
                self._reserve(len(payload) - heard.assets.get(asset, ({}, 0))[1])
                heard.assets[asset] = fields, len(payload)
                if not payload:
                    del heard.assets[asset]
            case _:
                raise ValueError("another topic")

    def _reserve(self, size: int) -> None:
        if self._bytes + size > MAX_BYTES:
            raise ValueError("no room")
        self._bytes += size


def _rank(asset: AssetState) -> tuple:
    # Healthy assets go by name, so that the order does not change with every message.
    drift = (asset.drift_score or 0) if asset.attention > Attention.MUTED else 0
    return -asset.attention, -drift, asset.gateway, asset.name


def _gateway_fields(state: dict) -> dict[str, Any]:
    return {
        "asset_count": _typed(state["assets"], int),
        "bundle": _typed(state["bundle"], str),
        "bundle_date": _optional_text(state["bundle_date"]),
        "drops": {cause: _typed(n, int) for cause, n in _typed(state["drops"], dict).items()},
        "commands": _texts(state["commands"]),
        "units": {name: _typed(unit, str) for name, unit in _typed(state["units"], dict).items()},
    }


def _asset_fields(state: dict) -> dict[str, Any]:
    if _typed(state, dict)["quality"] not in _BY_QUALITY:
        raise ValueError("not a quality")
    episodes = map(read_episode, state["episodes"])
    shadow = {name: _typed(each, dict) for name, each in _typed(state["shadow"], dict).items()}
    return {
        "time": _seconds(state["time"]),
        "quality": state["quality"],
        "score": _number(state["score"]),
        "drift_score": _number(state["drift_score"]),
        "bundle": _typed(state["bundle"], str),
        "bundle_date": _optional_text(state.get("bundle_date")),
        "episodes": tuple(sorted(episodes, key=lambda e: (-Severity[e.severity.upper()], e.time))),
        "doubts": tuple(map(_doubt, state.get("doubts", ()))),
        "muted_until": _seconds(until) if (until := state.get("muted_until")) else None,
        "shadow": {
            name: ShadowResult(*(_number(each.get(key)) for key in ShadowResult.__annotations__))
            for name, each in shadow.items()
        },
        "unplug": {
            device: _unplugging(each)
            for device, each in _typed(state.get("unplug", {}), dict).items()
        },
    }


def read_episode(start: dict) -> Episode:
    """Raises `ValueError`, `TypeError` or `LookupError` for what is not an event."""
    episode, kind, message = _texts([start["episode"], start["kind"], start["message"]])
    if start["severity"] not in _BY_SEVERITY:
        raise ValueError("not a severity")
    details = tuple(map(_detail, start["details"]))
    time, sensors = _seconds(start["time"]), _texts(start["sensors"])
    return Episode(episode, time, kind, start["severity"], sensors, message, details)


def _detail(detail: dict) -> Detail:
    sensor, unit = _texts([detail["sensor"], detail["unit"]])
    return Detail(sensor, _number(detail["value"]), _number(detail["expected"]), unit)


def _doubt(doubt: dict) -> DoubtedSensor:
    sensor, cause = _texts([doubt["sensor"], doubt["cause"]])
    return DoubtedSensor(sensor, cause, _number(doubt["offset"]), _texts(doubt["estimates"]))


def _unplugging(entry: dict) -> Unplugging:
    verdict, reason = _texts([entry["verdict"], entry["reason"]])
    return Unplugging(verdict, reason, _texts(entry["sensors"]))


def _typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"not {kind.__name__}")
    return value


def _texts(values: object) -> tuple[str, ...]:
    return tuple(_typed(each, str) for each in _typed(values, list))


def _optional_text(value: object) -> str | None:
    return None if value is None else _typed(value, str)


def _number(value: Any) -> float | None:
    return None if value is None else value + 0.0


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()
