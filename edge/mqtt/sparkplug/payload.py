"""The Sparkplug B payload: the Protocol Buffers fields that are used here, and a metric's value.

protobuf is an optional dependency, and is imported with the first payload.
"""

import zlib
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from edge.errors import InputError
from edge.mqtt.values import Rejected

REBIRTH = b"Node Control/Rebirth"
BIRTH_DEATH_SEQUENCE = b"bdSeq"  # the metric that pairs a node's death with its birth
SEQUENCE_LENGTH = 256  # both `seq` and `bdSeq` count from 0 to 255, and start again
QUALITY = b"Quality"  # the key of a metric's property, with these values:
BAD, GOOD, STALE = 0, 192, 500
# The `uuid` of every payload that a gateway publishes, so that none takes estimates for readings.
ESTIMATES = b"softgauge"
COMPRESSED = b"SPBV1.0_COMPRESSED"  # the `uuid` of a payload whose `body` is another, compressed


class DataType(IntEnum):
    """The specification's numbers for the types that can hold a reading."""

    INT8 = 1
    INT16 = 2
    INT32 = 3
    INT64 = 4
    UINT8 = 5
    UINT16 = 6
    UINT32 = 7
    UINT64 = 8
    FLOAT = 9
    DOUBLE = 10
    BOOLEAN = 11
    STRING = 12
    TEXT = 14


_SIGNED_BITS: dict[int, int] = {
    DataType.INT8: 8,
    DataType.INT16: 16,
    DataType.INT32: 32,
    DataType.INT64: 64,
}
_UNSIGNED_BITS: dict[int, int] = {
    DataType.UINT8: 8,
    DataType.UINT16: 16,
    DataType.UINT32: 32,
    DataType.UINT64: 64,
}

# Each field is a number, a type and a name. `[]` marks a repeated one, and the names that end in
# `_value` are alternatives. Text is declared as bytes, since senders may get its encoding wrong.
_MESSAGES = {
    "Payload": "1 uint64 timestamp, 2 Metric[] metrics, 3 uint64 seq, 4 bytes uuid, 5 bytes body",
    "Metric": "1 bytes name, 2 uint64 alias, 3 uint64 timestamp, 4 uint32 datatype, "
    "5 bool is_historical, 7 bool is_null, 9 Properties properties, 10 uint32 int_value, "
    "11 uint64 long_value, 12 float float_value, 13 double double_value, 14 bool boolean_value, "
    "15 bytes string_value, 18 Template template_value",
    "Properties": "1 bytes[] keys, 2 Property[] values",
    "Property": "1 uint32 type, 2 bool is_null, 3 uint32 int_value, 4 uint64 long_value, "
    "6 double double_value, 8 bytes string_value",
    "Template": "2 Metric[] metrics, 5 bool is_definition",
}


@cache
def payload_class() -> Any:
    """The message class. Raises `InputError` if protobuf is not installed."""
    try:
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    except ImportError:
        raise InputError(
            'Sparkplug B needs protobuf. In Softgauge\'s folder, run: pip install ".[sparkplug]"'
        ) from None
    codes: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug.proto", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        if "_value" in fields:
            message.oneof_decl.add(name="value")
        for number, declared, name in map(str.split, fields.split(",")):
            kind = declared.removesuffix("[]")
            label = codes.LABEL_OPTIONAL if kind == declared else codes.LABEL_REPEATED
            field = message.field.add(name=name, number=int(number), label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = codes.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(codes, f"TYPE_{kind.upper()}")
            if name.endswith("_value"):
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


def decode(data: bytes, limit: int) -> Any:
    """The payload, or raises `Rejected`. A compressed one may expand to `limit` bytes."""
    parse = payload_class().FromString
    from google.protobuf.message import DecodeError

    try:
        payload = parse(data)
        if payload.uuid == COMPRESSED:
            inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)  # takes a zlib or a gzip header
            payload = parse(inflater.decompress(payload.body, limit))
            if not inflater.eof:
                raise Rejected("malformed", "it is cut short, or expands beyond limits.payload")
    except (DecodeError, zlib.error, RecursionError):
        raise Rejected("malformed", "not a Sparkplug B payload") from None
    return payload


def value_of(metric: Any, datatype: int) -> float | bool | str | None:
    """None if the metric is null, is not of good quality, or holds no value of its type."""
    if not is_sound(metric):
        return None
    field = metric.WhichOneof("value")
    if field == "double_value" and datatype in (DataType.DOUBLE, DataType.FLOAT):
        return metric.double_value
    if field == "float_value" and datatype in (DataType.DOUBLE, DataType.FLOAT):
        return float(str(np.float32(metric.float_value)))  # 21.3, and not 21.299999237060547
    if field in ("int_value", "long_value"):  # senders differ in which one holds a UInt32
        raw = getattr(metric, field)
        if bits := _UNSIGNED_BITS.get(datatype):
            return float(raw) if raw < 1 << bits else None
        if bits := _SIGNED_BITS.get(datatype):
            return _signed(raw, bits, 32 if field == "int_value" else 64)
    if field == "boolean_value" and datatype == DataType.BOOLEAN:
        return metric.boolean_value
    if field == "string_value" and datatype in (DataType.STRING, DataType.TEXT):
        return metric.string_value.decode(errors="replace")
    return None


def _signed(raw: int, bits: int, field_bits: int) -> float | None:
    """A two's complement integer. Some senders extend its sign to the field's width.

    >>> _signed(0xFB, 8, 32), _signed(0xFFFFFFFB, 8, 32), _signed(5, 8, 32), _signed(300, 8, 32)
    (-5.0, -5.0, 5.0, None)
    """
    width = min(bits, field_bits) if raw < 1 << bits else field_bits
    number = raw - (1 << width) if raw >> (width - 1) else raw
    return float(number) if -(1 << (bits - 1)) <= number < 1 << (bits - 1) else None


def is_sound(metric: Any) -> bool:
    """Whether it is not null, and of good quality. It is good if it has no property `Quality`."""
    if metric.is_null:
        return False
    if not metric.HasField("properties") or QUALITY not in metric.properties.keys:
        return True
    keys, properties = list(metric.properties.keys), metric.properties
    if len(keys) != len(properties.values):
        return False
    quality = properties.values[keys.index(QUALITY)]
    return GOOD in (quality.int_value, quality.long_value) and not quality.is_null
