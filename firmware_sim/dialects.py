"""The ways in which devices word their readings, each with the gateway input that understands it.

Every topic is under `sim/`, so that a fleet on a site's broker cannot pass for real devices.
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import orjson

from firmware_sim.network import Message


class Report(NamedTuple):
    asset: str
    device: str
    time: float  # by the device's own clock
    readings: dict[str, float]  # infinity where the sensor has no value to give


class Dialect(NamedTuple):
    encode: Callable[[Report], list[Message]]
    input: dict[str, object]
    resolution: float | None  # of its stamps, in seconds; None if it sends none


def _json(topic: str, body: object) -> list[Message]:
    return [Message(topic, orjson.dumps(body))]


def _calendar(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def _bare(report: Report) -> list[Message]:
    return [
        Message(
            f"sim/bare/{report.asset}/{sensor}",
            b"%r" % value if math.isfinite(value) else b"unavailable",
        )
        for sensor, value in report.readings.items()
    ]


def _flat(report: Report) -> list[Message]:
    return _json(f"sim/json/{report.asset}", {"time": report.time, **report.readings})


def _tasmota(report: Report) -> list[Message]:
    body = {"Time": _calendar(report.time), "ANALOG": report.readings}
    return _json(f"sim/tele/{report.asset}/{report.device}/SENSOR", body)


def _zigbee2mqtt(report: Report) -> list[Message]:
    seconds, milliseconds = divmod(round(report.time * 1000), 1000)
    body = {**report.readings, "last_seen": f"{_calendar(seconds)}.{milliseconds:03}Z"}
    return _json(f"sim/zigbee2mqtt/{report.asset}/{report.device}", body)


def _kepware(report: Report) -> list[Message]:
    stamp = round(report.time * 1000)
    tags = [
        {"id": sensor, "v": value if (good := math.isfinite(value)) else 0, "q": good, "t": stamp}
        for sensor, value in report.readings.items()
    ]
    first = stamp % len(tags)  # it promises no order
    body = {"timestamp": stamp, "values": tags[first:] + tags[:first]}
    return _json(f"sim/kepware/{report.asset}", body)


def _telegraf(report: Report) -> list[Message]:
    metric = {"name": report.device, "tags": {"asset": report.asset}, "fields": report.readings}
    return _json("sim/telegraf", {"metrics": [metric | {"timestamp": int(report.time)}]})


DIALECTS = {
    "bare": Dialect(_bare, {"topic": "sim/bare/{asset}/{sensor}"}, None),
    "json": Dialect(_flat, {"topic": "sim/json/{asset}", "time": "time"}, 0.001),
    "tasmota": Dialect(
        _tasmota,
        {
            "topic": "sim/tele/{asset}/+/SENSOR",
            "value": "ANALOG",
            "time": "Time",
            "timezone": "UTC",
        },
        1.0,
    ),
    "zigbee2mqtt": Dialect(
        _zigbee2mqtt, {"topic": "sim/zigbee2mqtt/{asset}/+", "time": "last_seen"}, 0.001
    ),
    "kepware": Dialect(
        _kepware,
        {
            "topic": "sim/kepware/{asset}",
            "each": "values[id={sensor}]",
            "value": "v",
            "good": {"q": True},
            "time": "t",
        },
        0.001,
    ),
    "telegraf": Dialect(
        _telegraf,
        {
            "topic": "sim/telegraf",
            "each": "metrics[tags.asset={asset}]",
            "value": "fields",
            "time": "timestamp",
        },
        1.0,
    ),
}
