"""The start or end of an episode, as the gateway publishes it and `replay` writes it."""

import hashlib
from dataclasses import dataclass
from time import gmtime, strftime
from typing import Literal

EventKind = Literal["anomaly", "drift", "sensor_fault"]


def iso_time(seconds: float) -> str:
    """
    >>> iso_time(1798884000), iso_time(0.25)
    ('2027-01-02T10:00:00Z', '1970-01-01T00:00:00.250Z')
    """
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    stamp = strftime("%Y-%m-%dT%H:%M:%S", gmtime(whole))
    return f"{stamp}.{milliseconds:03}Z" if milliseconds else stamp + "Z"


@dataclass(frozen=True)
class Event:
    """An episode is a lasting condition, such as a faulty sensor. It has two events."""

    asset: int  # its row in the engine's memory
    time: float
    kind: EventKind
    state: Literal["start", "end"]
    sensors: tuple[str, ...]  # most responsible first
    message: str

    def payload(self, asset_name: str) -> dict[str, object]:
        """The published object. Its id depends only on what happened, so a repeat has the same."""
        time = iso_time(self.time)
        identity = "\0".join((asset_name, time, self.kind, self.state, *self.sensors))
        return {
            "id": hashlib.sha256(identity.encode()).hexdigest()[:16],
            "time": time,
            "kind": self.kind,
            "state": self.state,
            "sensors": list(self.sensors),
            "message": self.message,
        }
