"""Payloads that are JSON, a bare number, or plain text."""

import re
from typing import Any

import orjson

from edge.mqtt.values import Rejected

# JSON has no such numbers, but Python and Arduino write them.
_NOT_FINITE = re.compile(rb"(?<=[:,\[]) ?-?(?:nan|inf|infinity)(?=\s*[,}\]])", re.IGNORECASE)
# Firmware written in C may send the NUL that ends its string.
_PADDING = b" \t\n\r\v\f\0"


def parse(payload: bytes) -> Any:
    """The payload as JSON, or else as plain text.

    >>> parse(b"6.15e1"), parse(b"unavailable"), parse(b'{"a": NaN}')
    (61.5, 'unavailable', {'a': None})
    """
    try:
        return orjson.loads(payload)
    except orjson.JSONDecodeError:
        text = payload.strip(_PADDING)
    if not text:
        raise Rejected("empty", "the payload is empty")
    structured = text.startswith((b"{", b"["))
    try:
        return orjson.loads(_NOT_FINITE.sub(b"null", text) if structured else text)
    except orjson.JSONDecodeError as error:
        if not structured:
            return text.decode(errors="replace")
        raise Rejected("malformed", f"not JSON: {error}") from None
