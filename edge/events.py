"""The start or end of an episode, as the gateway publishes it and `replay` writes it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from time import gmtime, strftime
from typing import Literal, NamedTuple

EventKind = Literal["anomaly", "drift", "sensor_fault"]

Condition = tuple[str, frozenset[str], bool]  # see `condition_of`

_TWO_DIGITS = [f"{number:02}" for number in range(60)]


class Severity(IntEnum):
    """How urgent an episode is. The lower-case name is what is published."""

    LOW = 1  # a notice
    MEDIUM = 2  # an alarm: someone should act
    HIGH = 3


class Detail(NamedTuple):
    """What a sensor read and what was expected of it, in its unit. None if there is no value."""

    sensor: str
    value: float | None
    expected: float | None
    unit: str


class Subject(NamedTuple):
    """What an episode is about. See `Event` for the fields."""

    kind: EventKind
    sensors: tuple[str, ...]
    clock: bool = False


def iso_time(seconds: float) -> str:
    """
    >>> iso_time(1798884000), iso_time(0.25)
    ('2027-01-02T10:00:00Z', '1970-01-01T00:00:00.250Z')
    """
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    stamp = f"{_iso_hour(whole // 3600)}:{_TWO_DIGITS[whole // 60 % 60]}:{_TWO_DIGITS[whole % 60]}"
    return f"{stamp}.{milliseconds:03}Z" if milliseconds else stamp + "Z"


@lru_cache(maxsize=64)  # every frame needs a time, and `strftime` is slow
def _iso_hour(hours: int) -> str:
    return strftime("%Y-%m-%dT%H", gmtime(3600 * hours))


def condition_of(kind: str, sensors: Iterable[str], clock: bool = False) -> Condition:
    """What an episode's start and end have in common, even if it is forgotten when it began."""
    return kind, frozenset(sensors), clock


def episode_id(asset_name: str, started: str, kind: str, sensors: Iterable[str]) -> str:
    """The id that an episode's two events share. `started` is the `iso_time` of the first."""
    return _digest(asset_name, started, kind, *sensors)


@dataclass(frozen=True)
class Event:
    """An episode is a lasting condition, such as a faulty sensor. It has two events."""

    asset: int  # its row in the engine's memory
    time: float
    kind: EventKind
    state: Literal["start", "end"]
    sensors: tuple[str, ...]  # most responsible first; the same in both events
    message: str
    severity: Severity = Severity.MEDIUM  # the same in both events
    details: tuple[Detail, ...] = ()  # most responsible first
    started: float | None = None  # in an end event, the time of its start event
    clock: bool = False  # it reports a wrong clock; a fault of its sensors is another episode

    def payload(self, asset_name: str) -> dict[str, object]:
        """The published object. Its id depends only on what happened, so a repeat has the same."""
        time = iso_time(self.time)
        started = time if self.started is None else iso_time(self.started)
        cause = "clock" if self.clock else self.kind
        return {
            "id": _digest(asset_name, time, cause, self.state, *self.sensors),
            "episode": episode_id(asset_name, started, cause, self.sensors),
            "time": time,
            "kind": self.kind,
            "state": self.state,
            "severity": self.severity.name.lower(),
            "sensors": list(self.sensors),
            "message": self.message,
            "details": [detail._asdict() for detail in self.details],
            **({"clock": True} if self.clock else {}),
        }


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]
