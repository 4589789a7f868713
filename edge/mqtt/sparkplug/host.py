"""The reading side of Sparkplug: follows each edge node through its births, data and deaths.

Data carries only changes, and may name a metric only by an alias that the birth has declared. So a
node's values are known only while every message since its birth has been read:

    a death                           the values end
    a gap in `seq`, an unknown alias  the values end, and a rebirth is requested
    a broken link to the broker       the same, for every node
    data without a birth              it is dropped, and a rebirth is requested
    an unreadable message, or a       a rebirth is requested. Unless the node is heard from soon,
    death with another `bdSeq`        its values are suspended until its next message in sequence

The host never publishes `STATE`, so no edge node waits for it.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol

from edge.config.settings import Config
from edge.config.sparkplug import NAMESPACE
from edge.config.topics import level
from edge.engine.records import UNAVAILABLE
from edge.mqtt.lookup import SensorLookup
from edge.mqtt.session import Session
from edge.mqtt.sparkplug.devices import Device, Mapper
from edge.mqtt.sparkplug.owners import Owners
from edge.mqtt.sparkplug.payload import (
    BIRTH_DEATH_SEQUENCE,
    ESTIMATES,
    SEQUENCE_LENGTH,
    decode,
    payload_class,
)
from edge.mqtt.sparkplug.rebirths import MAX_NODES, NodeId, Rebirths
from edge.mqtt.stats import Stats
from edge.mqtt.values import YEAR_2200, Rejected, brief

MAX_METRICS = 100_000  # of all nodes together, by `Device.size`; it bounds the memory
# Seconds in which devices must follow their node's new birth with their own, or count as dead.
BIRTH_WAIT = 1.0
# Seconds for which a node that may have died, or changed unseen, keeps its values. A rebirth that
# is requested at the start should have come by then.
DOUBT_WAIT = 3.0
# The levels in the topic of each kind of message that an edge node sends.
_LEVELS = {"NBIRTH": 4, "NDATA": 4, "NDEATH": 4, "DBIRTH": 5, "DDATA": 5, "DDEATH": 5}

Changes = dict[float, dict[int, float]]  # readings by their time, and then by column


class Follower(Protocol):
    """Takes what the host learns about devices. Times are by the edge node's clock."""

    needs_births: bool
    """If not, it also takes the metrics of data without a birth that state their name and type."""

    def birth(self, device: Device, readings: Changes, sent: float) -> None:
        """Take all of a device's values. They still held at `sent`, the time of the message."""

    def change(self, device: Device, time: float, readings: dict[int, float], sent: float) -> None:
        """Take values that hold from `time` on. `sent` is the time of their message."""

    def historical(self, device: Device, time: float, readings: dict[int, float]) -> None:
        """Take values of the past, which say nothing of the present."""

    def death(self, device: Device, ended: set[int]) -> None:
        """The device is followed no more, and the sensors in `ended` have lost their values."""

    def remap(self, device: Device, readings: dict[int, float]) -> None:
        """A new configuration has changed the device's asset or columns."""


@dataclass(slots=True)
class _Node:
    birth_number: int | None  # its `bdSeq`
    sequence: int
    devices: dict[str | None, Device] = field(default_factory=dict)
    former: dict[str | None, Device] = field(default_factory=dict)  # from before its latest birth
    last_message: int | None = None  # its hash
    suspended: bool = False  # whether its devices wait for `_resume`


class Host:
    """Takes messages through `receive`, and tells `follower` of the devices' values.

    Call `maintain` on every pass of the loop. Unless `may_ask`, it never publishes.
    `unborn` holds the nodes that have sent data which lacked a birth.
    """

    def __init__(
        self,
        config: Config,
        lookup: SensorLookup,
        follower: Follower,
        stats: Stats,
        may_ask: bool = True,
        clock: Callable[[], float] = time.monotonic,
        owners: Owners | None = None,
    ) -> None:
        self.filters: list[str] = []
        self.unborn: set[NodeId] = set()
        self._follower, self._stats, self._may_ask, self._clock = follower, stats, may_ask, clock
        self._nodes: dict[NodeId, _Node] = {}
        self._unused: dict[NodeId, None] = {}  # the nodes without a sensor, oldest first
        self._reborn: dict[NodeId, float] = {}  # until when the nodes' former devices may follow
        self._in_doubt: dict[NodeId, float] = {}  # when to suspend the nodes, soonest first
        self._size = 0
        self._rebirths = Rebirths()
        self._session: Session | None = None
        self._named: set[NodeId] = set()  # the nodes that an input names
        self._owners = owners or Owners(None, stats)
        self.configure(config, lookup)

    def configure(self, config: Config, lookup: SensorLookup) -> None:
        """Apply a configuration. The nodes that it still covers need no new birth."""
        if config.sparkplug_inputs:
            payload_class()
        self._mapper = Mapper(config, lookup, self._stats, self._owners)
        self._limit = config.limits.payload
        self.filters = [each.filter for each in config.sparkplug_inputs]
        for node_id, node in list(self._nodes.items()):
            covered = self._mapper.input_of(node_id)
            for device in (*node.former.values(), *node.devices.values()):
                device.columns = set()
                if covered:
                    self._mapper.attach(device)
                if covered and not device.suspended:
                    self._follower.remap(device, self._mapper.readings(device))
            if covered:
                self._note_use(node_id, node)
            else:
                self._forget(node_id)
        # A node sends nothing while nothing changes, so one that is known is asked straight away.
        named = (each.sparkplug for each in config.sparkplug_inputs)
        self._named = {(group, name) for group, name in named if name}
        for node_id in {*self._rebirths.waiting, *self._named.difference(self._nodes)}:
            self._rebirths.cancel(node_id)
            self._ask(node_id)

    def maintain(self, session: Session | None) -> None:
        """Notice a broken link, end the waits that are over, and ask for rebirths."""
        if self._session and session is not self._session:
            for node_id in [*self._named, *self._nodes]:
                self._forget(node_id)
                self._ask(node_id)
        self._session = session
        now = self._clock()
        while self._reborn and now >= next(iter(self._reborn.values())):
            self._end_former(next(iter(self._reborn)))
        while self._in_doubt and now >= next(iter(self._in_doubt.values())):
            self._suspend(next(iter(self._in_doubt)))
        if session:
            self._rebirths.send(session, now)

    def receive(self, topic: str, data: bytes | None, retained: bool) -> bool:
        """Returns whether an input covers the message. `data` is None if it was too large."""
        levels = topic.split("/")
        if len(levels) < 4 or levels[0] != NAMESPACE or len(levels) != _LEVELS.get(levels[2]):
            return False
        kind, node_id = levels[2][1:], (levels[1], levels[3])
        if not self._mapper.input_of(node_id):
            return False
        name = levels[4] if len(levels) == 5 else None
        try:
            for each in levels[3:]:
                level(each)
        except ValueError as problem:
            self._doubt(node_id)
            raise Rejected("asset_name", f"a node's or device's name {problem}") from None
        if retained:
            raise Rejected("retained", "a retained message may be of any age")
        node_death = kind == "DEATH" and name is None
        try:
            payload = self._decode(data, numbered=not node_death)
        except Rejected:
            self._doubt(node_id)
            raise
        if payload.uuid == ESTIMATES:
            self._stats.counts["ignored"] += 1
        elif node_death:
            self._on_node_death(node_id, payload)
        elif kind == "BIRTH" and name is None:
            self._on_node_birth(node_id, payload)
        elif node := self._nodes.get(node_id):
            self._check_sequence(node_id, node, payload.seq, hash((topic, data)))
            try:
                self._on_next(kind, node_id, node, name, payload)
            finally:  # after the message, so that no value that it replaces is passed on
                self._resume(node, payload)
        else:
            self._on_unborn(node_id, name, payload)
        return True

    def _decode(self, data: bytes | None, numbered: bool) -> Any:
        if data is None:
            raise Rejected("too_large", "the message is over the limit; see limits.payload")
        payload = decode(data, self._limit)
        if numbered and not (payload.HasField("seq") and payload.seq < SEQUENCE_LENGTH):
            raise Rejected("malformed", "it has no sequence number from 0 to 255")
        return payload

    def _on_node_death(self, node_id: NodeId, payload: Any) -> None:
        node, number = self._nodes.get(node_id), _birth_number(payload)
        if not node or None in (number, node.birth_number) or number == node.birth_number:
            self._forget(node_id)
            self._rebirths.cancel(node_id)
        else:
            # It may be the will of an earlier connection (payloads-ndeath-bdseq). But some nodes
            # misnumber every death, such as those built on Eclipse Tahu's Python example.
            self._doubt(node_id)

    def _on_node_birth(self, node_id: NodeId, payload: Any) -> None:
        self._rebirths.cancel(node_id)
        self._in_doubt.pop(node_id, None)
        self.unborn.discard(node_id)
        self._end_former(node_id)
        old = self._nodes.get(node_id)
        node = self._nodes[node_id] = _Node(_birth_number(payload), payload.seq)
        if old:  # any host may have asked for this birth, and that must not interrupt the values
            node.former = old.devices
            self._reborn[node_id] = self._clock() + BIRTH_WAIT
        self._on_birth(node_id, node, None, payload)

    def _check_sequence(self, node_id: NodeId, node: _Node, number: int, message: int) -> None:
        """Raises `Rejected` unless the message, given as its hash, is the node's next."""
        if number == node.sequence and message == node.last_message:
            raise Rejected("repeated", "the same message has come twice")
        if number != (expected := (node.sequence + 1) % SEQUENCE_LENGTH):
            self._lose(node_id, f"message {number} came in place of {expected}")
        node.sequence, node.last_message = number, message
        self._in_doubt.pop(node_id, None)

    def _on_next(
        self, kind: str, node_id: NodeId, node: _Node, name: str | None, payload: Any
    ) -> None:
        if kind == "BIRTH":
            self._on_birth(node_id, node, name, payload)
        elif kind == "DEATH":
            if device := node.devices.pop(name, None) or node.former.pop(name, None):
                self._end(device)
        elif device := node.devices.get(name):
            self._on_data(device, payload)
        else:
            self._on_unborn(node_id, name, payload)

    def _on_birth(self, node_id: NodeId, node: _Node, name: str | None, payload: Any) -> None:
        device = Device(node_id, name)
        device.declare(payload)
        if old := node.devices.pop(name, None) or node.former.pop(name, None):
            self._release(old)
        self._unused.pop(node_id, None)
        while self._size + device.size > MAX_METRICS and self._unused:
            self._forget(next(iter(self._unused)))
        if self._size + device.size > MAX_METRICS:
            if old:
                self._report_death(old, old.columns)
            if name is None:
                self._forget(node_id)
            else:
                self._note_use(node_id, node)
            raise Rejected("sparkplug_limit", f"{MAX_METRICS:,} metrics are already followed")
        node.devices[name] = device
        self._size += device.size
        self._mapper.attach(device)
        present, past = self._read(device, payload, is_birth=True)
        self._note_use(node_id, node)
        if old:
            self._report_death(old, old.columns - device.columns)
        sent = _time_sent(payload, present)
        # A metric whose value in the birth is historical has no present one.
        if silent := device.columns.difference(*present.values()):
            unknown = dict.fromkeys(silent, UNAVAILABLE)
            present.setdefault(min(present, default=sent), {}).update(unknown)
        self._follower.birth(device, present, sent)
        self._pass_on(device, payload, {}, past)

    def _on_data(self, device: Device, payload: Any) -> None:
        had_sensors = bool(device.columns)
        present, past = self._read(device, payload)
        self._pass_on(device, payload, {} if device.suspended else present, past)
        if device.columns and not had_sensors:
            self._unused.pop(device.node, None)

    def _on_unborn(self, node_id: NodeId, name: str | None, payload: Any) -> None:
        if len(self.unborn) < MAX_NODES:
            self.unborn.add(node_id)
        self._ask(node_id)
        if not self._follower.needs_births:
            device = Device(node_id, name)
            device.declare(payload)
            if device.metrics and all(each.name and each.datatype for each in payload.metrics):
                self._mapper.attach(device)
                self._pass_on(device, payload, *self._read(device, payload))
                self._mapper.release(device)
                return
        raise Rejected("sparkplug_unborn", "no birth has been heard that declares its metrics")

    def _read(
        self, device: Device, payload: Any, is_birth: bool = False
    ) -> tuple[Changes, Changes]:
        """The present readings in a payload, and the historical ones."""
        present: Changes = {}
        past: Changes = {}
        default = _seconds(payload.timestamp) or time.time()
        read, metrics = self._mapper.read, device.metrics
        for name, sent, _, timestamp, historical in device.named(payload):
            if name is None:
                if is_birth:
                    continue
                self._lose(device.node, f"the birth has declared no alias {sent.alias}")
            if not (metric := metrics.get(name)):
                self._ask(device.node)
                self._stats.drop("sparkplug_unborn", f"{device}: {brief(name)} is not in its birth")
                continue
            reading = read(device, name, metric, sent, not historical)
            if reading is not None and metric.column is not None:
                when = _seconds(timestamp) or default
                (past if historical else present).setdefault(when, {})[metric.column] = reading
        return present, past

    def _pass_on(self, device: Device, payload: Any, present: Changes, past: Changes) -> None:
        for when in sorted(past):
            self._follower.historical(device, when, past[when])
        sent = _time_sent(payload, present)
        for when in sorted(present):
            self._follower.change(device, when, present[when], sent)

    def _lose(self, node_id: NodeId, reason: str) -> NoReturn:
        self._forget(node_id)
        self._ask(node_id)
        raise Rejected("sparkplug_gap", f"{reason}, so the node has no values until its next birth")

    def _doubt(self, node_id: NodeId) -> None:
        if node_id in self._nodes:
            self._in_doubt.setdefault(node_id, self._clock() + DOUBT_WAIT)
            self._ask(node_id)

    def _suspend(self, node_id: NodeId) -> None:
        """End the node's values for the follower, but remember them for `_resume`."""
        del self._in_doubt[node_id]
        node = self._nodes[node_id]
        node.suspended = True
        for device in node.devices.values():
            self._report_death(device, device.columns)
            device.suspended = True

    def _resume(self, node: _Node, payload: Any) -> None:
        """The payload was next in sequence, so the node has neither died nor changed unseen."""
        if not node.suspended:
            return
        node.suspended, sent = False, _time_sent(payload, {})
        for device in node.devices.values():
            if device.suspended:
                device.suspended = False
                self._follower.birth(device, {sent: self._mapper.readings(device)}, sent)

    def _ask(self, node_id: NodeId) -> None:
        source = self._mapper.input_of(node_id)
        if self._may_ask and source and source.rebirth:
            self._rebirths.request(node_id)

    def _note_use(self, node_id: NodeId, node: _Node) -> None:
        if any(device.columns for device in reversed(node.devices.values())) or node.former:
            self._unused.pop(node_id, None)
        else:
            self._unused[node_id] = None

    def _forget(self, node_id: NodeId) -> None:
        self._end_former(node_id)
        self._unused.pop(node_id, None)
        self._in_doubt.pop(node_id, None)
        if node := self._nodes.pop(node_id, None):
            for name in list(node.devices):
                self._end(node.devices.pop(name))

    def _end_former(self, node_id: NodeId) -> None:
        if self._reborn.pop(node_id, None) is not None:
            node = self._nodes[node_id]
            while node.former:
                self._end(node.former.popitem()[1])
            self._note_use(node_id, node)

    def _end(self, device: Device) -> None:
        self._release(device)
        self._report_death(device, device.columns)

    def _report_death(self, device: Device, ended: set[int]) -> None:
        if not device.suspended:
            self._follower.death(device, ended)

    def _release(self, device: Device) -> None:
        self._size -= device.size
        self._mapper.release(device)


def _seconds(milliseconds: int) -> float:
    """0 for a timestamp that is absent or impossible."""
    return milliseconds / 1000 if milliseconds < 1000 * YEAR_2200 else 0.0


def _time_sent(payload: Any, readings: Changes) -> float:
    return _seconds(payload.timestamp) or max(readings, default=time.time())


def _birth_number(payload: Any) -> int | None:
    for metric in payload.metrics:
        if metric.name == BIRTH_DEATH_SEQUENCE:
            return metric.long_value or metric.int_value
    return None
