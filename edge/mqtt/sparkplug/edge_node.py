"""The publishing side of Sparkplug: the gateway as an edge node, with a device for each asset.

The node has a connection of its own, since a connection has only one will, and the node's must be
its death. Metrics go by name, without aliases, and only those that have changed are sent.
"""

import time
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from math import inf, isfinite
from typing import Any, NamedTuple, get_args

from edge.bundle import Bundle
from edge.config.broker import Login
from edge.config.settings import Config
from edge.config.sparkplug import NAMESPACE
from edge.events import EventKind
from edge.mqtt.client import Client
from edge.mqtt.outputs.readings import sensor_names
from edge.mqtt.session import ClientSettings, Session, Will
from edge.mqtt.sparkplug.payload import (
    BAD,
    BIRTH_DEATH_SEQUENCE,
    ESTIMATES,
    GOOD,
    QUALITY,
    REBIRTH,
    SEQUENCE_LENGTH,
    STALE,
    DataType,
    decode,
    payload_class,
)
from edge.mqtt.stats import Stats
from edge.mqtt.values import Rejected

FOLDER = "Softgauge"  # holds the metrics that are not sensors
# Sparkplug has no code for "uncertain", and only a good value may be shown as good.
QUALITY_CODES = {"good": GOOD, "degraded": STALE, "extrapolating": BAD, "unknown": BAD}
REBIRTH_GAP = 1.0  # seconds; requests that come faster share a birth
_PROPERTIES = (QUALITY, b"qualityName", b"band")  # of every sensor's metric


class _Sensor(NamedTuple):
    """What a sensor's metric says. None stands for no value, or no band."""

    value: float | None
    band: float | None
    quality: str


# An asset's metrics by name.
_Metrics = dict[str, _Sensor | float | bool | str]


class EdgeNode:
    """An output that publishes frames as node `config.name` of the group `outputs.sparkplug`.

    Call `maintain` on every pass of the loop, which must wake for `client` too.
    """

    def __init__(self, config: Config, bundle: Bundle, stats: Stats) -> None:
        self.identity = config.outputs.sparkplug, config.name
        self._payload, self._stats = payload_class(), stats
        self._units = _units(bundle)
        self._assets: dict[str, tuple[int, _Metrics]] = {}  # each one's last frame, with its time
        self._session: Session | None = None  # the one on which the node has been born
        self._birth_due, self._born_at = False, -inf
        self._sequence = 0
        self._limit = config.limits.payload
        # message-flow-edge-node-ncmd-subscribe asks for QoS 1.
        settings, commands = ClientSettings(subscription_qos=1), [self._topic("NCMD")]
        self.client = Client(_login(config), commands, self._limit, Stats(), settings, self._will)
        self.client.auxiliary = commands

    @property
    def congested(self) -> bool:
        return bool(self.client.session and self.client.session.congested)

    def reconfigure(self, config: Config, bundle: Bundle) -> None:
        """Carry on in the same group. A device whose metrics change is born anew."""
        self._limit = config.limits.payload
        if (units := _units(bundle)) != self._units:
            self.forget_all()
            self._units, self._birth_due = units, True
        for asset, (_, metrics) in list(self._assets.items()):
            born_with = {name for name, each in metrics.items() if isinstance(each, _Sensor)}
            if born_with != set(sensor_names(bundle, asset)[0]):
                self.forget(asset)
        self.client.reconfigure(_login(config), [self._topic("NCMD")], self._limit)

    def publish(self, session: Session, asset: str, frame: dict[str, Any]) -> None:
        """Publish a frame on the node's own connection, and not on `session`."""
        before = self._assets.get(asset)
        if not before and frame["quality"] == "unknown":
            return  # a stray name must not leave a device behind in the hosts
        when = max(0, round(1000 * datetime.fromisoformat(frame["time"]).timestamp()))
        metrics = _metrics(frame)
        self._assets[asset] = when, metrics
        if not self._is_born:
            return
        if not before:
            self._send_metrics("DBIRTH", asset, when, metrics)
        elif changed := {name: new for name, new in metrics.items() if new != before[1][name]}:
            self.client.confirm_next(self._topic("DDATA", asset))
            self._send_metrics("DDATA", asset, when, changed)

    def forget(self, asset: str) -> None:
        """End the asset's device."""
        if self._assets.pop(asset, None) and self._is_born:
            self._send("DDEATH", asset, self._payload())

    def forget_all(self) -> None:
        """End every device. Call it when frames stop reaching `publish`."""
        for asset in list(self._assets):
            self.forget(asset)

    def maintain(self) -> None:
        """Keep the connection, read commands, and publish the births if they are due."""
        self.client.wait(0)
        for messages in self.client.receive(0):
            for topic, data, retained in messages:
                if topic == self._topic("NCMD") and data is not None and not retained:
                    self._on_command(data)
        session, now = self.client.session, time.monotonic()
        asked = self._birth_due and now >= self._born_at + REBIRTH_GAP and not self.congested
        if session and (asked or session is not self._session):
            self._session, self._birth_due, self._born_at = session, False, now
            self._send_births(session)
        self.client.maintain()

    def close(self) -> None:
        """Publish the node's death, and disconnect."""
        self.client.close()

    @property
    def _is_born(self) -> bool:
        """Data stops at a request for a rebirth (data-commands-rebirth-action-1)."""
        return bool(self._session) and self._session is self.client.session and not self._birth_due

    def _on_command(self, data: bytes) -> None:
        try:
            metrics = decode(data, self._limit).metrics
        except Rejected as rejection:
            self._stats.drop(rejection.args[0], f"{self._topic('NCMD')}: {rejection.args[1]}")
            return
        if any(each.name == REBIRTH and each.boolean_value for each in metrics):
            self._birth_due = True
        else:
            self._stats.drop("command", f"the only Sparkplug command is {REBIRTH.decode()}")

    def _will(self, connections: int) -> Will:
        """The death for a new connection. Each has the next `bdSeq` (payloads-ndeath-bdseq)."""
        payload = self._payload(uuid=ESTIMATES)
        number = connections % SEQUENCE_LENGTH
        payload.metrics.add(name=BIRTH_DEATH_SEQUENCE, datatype=DataType.INT64, long_value=number)
        return Will(self._topic("NDEATH"), payload.SerializeToString())

    def _send_births(self, session: Session) -> None:
        assert session.will
        now, payload = _milliseconds(), self._payload()
        payload.metrics.extend(self._payload.FromString(session.will.payload).metrics)
        payload.metrics.add(name=REBIRTH, datatype=DataType.BOOLEAN, boolean_value=False)
        for metric in payload.metrics:
            metric.timestamp = now
        self._sequence = 0
        self._send("NBIRTH", None, payload)
        for asset, (when, metrics) in self._assets.items():
            self._send_metrics("DBIRTH", asset, when, metrics)

    def _send_metrics(self, kind: str, asset: str, when: int, metrics: _Metrics) -> None:
        """Data repeats each metric's type, since some hosts cannot decode a value without it."""
        payload = self._payload()
        for name, content in metrics.items():
            metric = payload.metrics.add(name=name.encode(), timestamp=when)
            if isinstance(content, _Sensor):
                _fill(metric, content, self._units[name] if kind == "DBIRTH" else "")
            elif isinstance(content, bool):
                metric.datatype, metric.boolean_value = DataType.BOOLEAN, content
            elif isinstance(content, str):
                metric.datatype, metric.string_value = DataType.STRING, content.encode()
            else:
                metric.datatype, metric.double_value = DataType.DOUBLE, content
        self._send(kind, asset, payload)

    def _send(self, kind: str, asset: str | None, payload: Any) -> None:
        assert self._session
        payload.timestamp, payload.seq, payload.uuid = _milliseconds(), self._sequence, ESTIMATES
        self._sequence = (self._sequence + 1) % SEQUENCE_LENGTH
        self._session.publish(self._topic(kind, asset), payload.SerializeToString())

    def _topic(self, kind: str, asset: str | None = None) -> str:
        group, node = self.identity
        return f"{NAMESPACE}/{group}/{kind}/{node}" + (f"/{asset}" if asset else "")


def _login(config: Config) -> Login:
    login = config.login()
    return replace(login, client_id=f"{login.client_id}-sparkplug", will=None)


def _units(bundle: Bundle) -> dict[str, str]:
    return {sensor.name: sensor.unit for sensor in bundle.sensors}


def _milliseconds() -> int:
    return round(1000 * time.time())


def _metrics(frame: dict[str, Any]) -> _Metrics:
    """From the object that the `readings` topic carries."""
    bands, qualities = frame["bands"], frame["qualities"]
    sensors: _Metrics = {
        name: _Sensor(
            value if isfinite(value) else None, bands.get(name), qualities.get(name, "good")
        )
        for name, value in frame["values"].items()
    }
    return {
        f"{FOLDER}/Quality": frame["quality"],
        f"{FOLDER}/Score": frame["score"],
        f"{FOLDER}/Drift score": frame["drift_score"],
        f"{FOLDER}/Severity": frame["severity"] or "none",
        **{f"{FOLDER}/Alarms/{kind}": kind in frame["alarms"] for kind in get_args(EventKind)},
        **sensors,
    }


def _fill(metric: Any, sensor: _Sensor, unit: str) -> None:
    metric.MergeFrom(_template(sensor.quality, sensor.band is not None, unit))
    if sensor.value is None:
        metric.is_null = True
    else:
        metric.double_value = sensor.value
    if sensor.band is not None:
        metric.properties.values[_PROPERTIES.index(b"band")].double_value = sensor.band


@lru_cache(maxsize=256)
def _template(quality: str, has_band: bool, unit: str) -> Any:
    """A sensor's metric without its numbers. Copying one is quicker than building it.

    Hosts keep a property until it is sent again, so a band that has gone is sent as null.
    """
    metric = payload_class()().metrics.add(datatype=DataType.DOUBLE)
    properties = metric.properties
    properties.keys.extend(_PROPERTIES)
    add = properties.values.add
    add(type=DataType.INT32, int_value=QUALITY_CODES[quality])
    add(type=DataType.STRING, string_value=quality.encode())
    add(type=DataType.DOUBLE, is_null=None if has_band else True)
    if unit:
        properties.keys.append(b"engUnit")
        add(type=DataType.STRING, string_value=unit.encode())
    return metric
