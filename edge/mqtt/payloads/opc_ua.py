"""Payloads in the JSON mapping of OPC UA PubSub (OPC 10000-14), versions 1.04 and 1.05.

A NetworkMessage holds DataSetMessages, whose `Payload` holds fields. Either header may be left out.
A field is a bare value, a Variant, or a DataValue, which adds a status and a time (OPC 10000-6,
5.4.2.18). A field whose status, or whose message's status, is not Good becomes `unavailable`.
"""

from collections.abc import Callable, Iterator
from typing import Any

from edge.mqtt.payloads import json_text

STATUS_CODE_TYPE = 19  # a Variant of this type stands in the place of a bad value
SEVERITY_BITS = 0xC000_0000  # both are 0 in a Good status
_TAGS = ("PublisherId", "WriterGroupName", "DataSetWriterId", "DataSetWriterName")


def parse(payload: bytes, _report: Callable[[str, str], None]) -> list[dict[str, Any]]:
    """A point for each field, since each can have its own time.

    >>> parse(b'{"Payload": {"Flow": {"Value": 0, "Status": {"Code": 2156724224}}}}', print)
    [{'tags': {}, 'fields': {'Flow': 'unavailable'}}]
    """
    top = json_text.parse(payload)
    network = top if type(top) is dict and "Messages" in top else {"Messages": top}
    messages = network["Messages"]
    return [
        point
        for message in (messages if type(messages) is list else [messages])
        if type(message) is dict
        for point in _points(network, message)
    ]


def _points(network: dict[str, Any], message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "Payload" not in message and "MessageType" not in message:
        message = {"Payload": message}
    if type(fields := message.get("Payload")) is not dict:
        return
    tags = {key: part[key] for part in (network, message) for key in _TAGS if key in part}
    status, published = message.get("Status"), message.get("Timestamp")
    # The binary mapping keeps only the upper 16 bits of a message's status, and some do so in JSON.
    sound = _is_good(status << 16 if type(status) is int and status < 1 << 16 else status)
    for name, field in fields.items():
        value, good = _unwrapped(field)
        measured = field.get("SourceTimestamp") if type(field) is dict else None
        point = {"tags": tags, "fields": {name: value if sound and good else "unavailable"}}
        # The source time is that of the last change, so a steady value would seem ever older.
        times = {"timestamp": published or measured, "SourceTimestamp": measured}
        yield point | {key: time for key, time in times.items() if time}


def _unwrapped(field: Any) -> tuple[Any, bool]:
    """The value inside a DataValue or Variant, and whether it is good."""
    good = True
    while type(field) is dict:
        good &= _is_good(field.get("Status")) and _is_good(field.get("StatusCode"))
        good &= field.get("UaType", field.get("Type")) != STATUS_CODE_TYPE and "Code" not in field
        field = field.get("Value", field.get("Body"))
    return field, good


def _is_good(status: Any) -> bool:
    if type(status) is dict:
        status = status.get("Code", status.get("Symbol"))
    return status in (None, "Good") or (type(status) is int and not status & SEVERITY_BITS)
