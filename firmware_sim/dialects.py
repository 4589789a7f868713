"""The payload formats ("dialects") of real devices, each with the gateway input that reads it.

Every topic is under `sim/`, so that simulated devices cannot be mistaken for real ones on a broker.
"""

import math
import re
import time
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import orjson

from firmware_sim.network import Message

LOGGER_ZONE = "Europe/Berlin"  # it has summer time, so an hour of autumn comes twice
OPC_UA_BAD = {"Code": 0x80000000}


class Report(NamedTuple):
    """The readings that one device sends at one time."""

    asset: str
    device: str
    time: float  # seconds since 1970, by the device's own clock
    readings: dict[str, float]  # by sensor; infinity for a reading to report as invalid


class Dialect(NamedTuple):
    """A payload format, and how to configure a gateway for it."""

    encode: Callable[[Report], list[Message]]
    input: dict[str, object]  # the entry for `inputs` in gateway.yaml
    timestamp_resolution: float | None  # in seconds; None if the payload has no timestamp


def _json_message(topic: str, body: object) -> list[Message]:
    return [Message(topic, orjson.dumps(body))]


def _iso_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def _precise_iso_time(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{_iso_time(whole)}.{milliseconds:03}Z"


def _bare_numbers(report: Report) -> list[Message]:
    return [
        Message(
            f"sim/bare/{report.asset}/{sensor}",
            b"%r" % value if math.isfinite(value) else b"unavailable",
        )
        for sensor, value in report.readings.items()
    ]


def _flat_json(report: Report) -> list[Message]:
    return _json_message(f"sim/json/{report.asset}", {"time": report.time, **report.readings})


def _tasmota(report: Report) -> list[Message]:
    body = {"Time": _iso_time(report.time), "ANALOG": report.readings}
    return _json_message(f"sim/tele/{report.asset}/{report.device}/SENSOR", body)


def _zigbee2mqtt(report: Report) -> list[Message]:
    body = {**report.readings, "last_seen": _precise_iso_time(report.time)}
    return _json_message(f"sim/zigbee2mqtt/{report.asset}/{report.device}", body)


def _kepware(report: Report) -> list[Message]:
    timestamp = round(report.time * 1000)
    tags = [
        {
            "id": sensor,
            "v": value if (good := math.isfinite(value)) else 0,
            "q": good,
            "t": timestamp,
        }
        for sensor, value in report.readings.items()
    ]
    first = timestamp % len(tags)  # Kepware does not guarantee the order of tags, so vary it
    body = {"timestamp": timestamp, "values": tags[first:] + tags[:first]}
    return _json_message(f"sim/kepware/{report.asset}", body)


def _telegraf(report: Report) -> list[Message]:
    metric = {"name": report.device, "tags": {"asset": report.asset}, "fields": report.readings}
    return _json_message("sim/telegraf", {"metrics": [metric | {"timestamp": int(report.time)}]})


def _logger(report: Report) -> list[Message]:
    digits = int(
        datetime.fromtimestamp(report.time, ZoneInfo(LOGGER_ZONE)).strftime("%Y%m%d%H%M%S")
    )
    body = {"time": digits, **report.readings}
    return _json_message(f"sim/logger/{report.asset}/{report.device}", body)


def _line_protocol(report: Report) -> list[Message]:
    fields = (
        re.sub("[,= ]", r"\\\g<0>", sensor) + (f"={value!r}" if math.isfinite(value) else '="bad"')
        for sensor, value in report.readings.items()
    )
    line = f"readings {','.join(fields)} {round(report.time * 1000) * 10**6}"
    return [Message(f"sim/influx/{report.asset}/{report.device}", line.encode())]


def _opc_ua(report: Report) -> list[Message]:
    fields = {
        sensor: {"Value": value} if math.isfinite(value) else {"Value": 0, "Status": OPC_UA_BAD}
        for sensor, value in report.readings.items()
    }
    body = {"Messages": [{"Timestamp": _precise_iso_time(report.time), "Payload": fields}]}
    return _json_message(f"sim/opcua/{report.asset}/{report.device}", body)


DIALECTS = {
    "bare": Dialect(_bare_numbers, {"topic": "sim/bare/{asset}/{sensor}"}, None),
    "json": Dialect(_flat_json, {"topic": "sim/json/{asset}", "time": "time"}, 0.001),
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
    "logger": Dialect(
        _logger, {"topic": "sim/logger/{asset}/+", "time": "time", "timezone": LOGGER_ZONE}, 1.0
    ),
    "influx": Dialect(_line_protocol, {"topic": "sim/influx/{asset}/+", "format": "influx"}, 0.001),
    "opcua": Dialect(_opc_ua, {"topic": "sim/opcua/{asset}/+", "format": "opcua"}, 0.001),
}
