"""Requests to edge nodes for a new birth. This is the only command that is ever sent to one.

A birth can be large, and reaches every host on the broker. So the requests are limited, for each
node by exponential back-off, and for all together by a fixed rate.
"""

import time
from dataclasses import dataclass
from math import inf

from edge.config.sparkplug import NAMESPACE
from edge.mqtt.session import Session
from edge.mqtt.sparkplug.payload import REBIRTH, DataType, payload_class

NodeId = tuple[str, str]  # the group and the node

MAX_NODES = 2000  # that are waiting, or remembered; it bounds the memory


@dataclass(frozen=True)
class RebirthSettings:
    """How often a rebirth may be asked for. Times are in seconds."""

    first_gap: float = 5.0
    """Between two requests to one node. It doubles for as long as they keep being needed."""
    longest_gap: float = 300.0
    """It doubles no further than this."""
    per_second: int = 20
    """Requests to all nodes together."""


class Rebirths:
    """The nodes that are to be asked for a birth. Call `send` on every pass of the loop."""

    def __init__(self, settings: RebirthSettings | None = None) -> None:
        self.waiting: dict[NodeId, None] = {}  # a set that keeps its order
        self._settings = settings or RebirthSettings()
        self._asked: dict[NodeId, tuple[float, float]] = {}  # when, and the gap that must follow
        self._resume_at = -inf

    def request(self, node: NodeId) -> None:
        self.waiting[node] = None
        trim(self.waiting)

    def cancel(self, node: NodeId) -> None:
        self.waiting.pop(node, None)

    def send(self, session: Session, now: float) -> None:
        """Publish the requests that the limits allow."""
        if not self.waiting or now < self._resume_at or session.congested:
            return
        settings = self._settings
        due = [node for node in self.waiting if now >= self._allowed_at(node)]
        self._resume_at = now + 1
        for node in due[: settings.per_second]:
            last, gap = self._asked.pop(node, (-inf, 0.0))
            again = now < last + 2 * gap
            self._asked[node] = (
                now,
                min(2 * gap, settings.longest_gap) if again else settings.first_gap,
            )
            trim(self._asked)
            del self.waiting[node]
            session.publish(f"{NAMESPACE}/{node[0]}/NCMD/{node[1]}", _command())

    def _allowed_at(self, node: NodeId) -> float:
        last, gap = self._asked.get(node, (-inf, 0.0))
        return last + gap


def trim(nodes: dict) -> None:
    """Drop the oldest entry if there are too many. Call it after adding one."""
    if len(nodes) > MAX_NODES:
        del nodes[next(iter(nodes))]


def _command() -> bytes:
    """It has a timestamp and no `seq` (payloads-ncmd-timestamp, payloads-ncmd-seq)."""
    payload = payload_class()(timestamp=(now := round(1000 * time.time())))
    payload.metrics.add(name=REBIRTH, timestamp=now, datatype=DataType.BOOLEAN, boolean_value=True)
    return payload.SerializeToString()
