"""The outputs `ASSET/values/SENSOR` and `ASSET/qualities/SENSOR`: a bare number, and a word."""

import re
from collections.abc import Iterable
from math import isfinite
from typing import Any
from urllib.parse import quote

import orjson

from edge.mqtt.session import Session


class PerSensorOutput:
    """Publishes each sensor's quality and then its value, which is `None` if it is unknown."""

    def __init__(self, prefix: str, names: Iterable[str]) -> None:
        self._prefix = prefix
        self._levels = {name: _as_topic_level(name) for name in names}

    def publish(self, session: Session, asset: str, frame: dict[str, Any]) -> None:
        for name, value in frame["values"].items():
            level, quality = self._levels[name], frame["qualities"].get(name, "good")
            session.publish(f"{self._prefix}/{asset}/qualities/{level}", quality.encode())
            text = orjson.dumps(value) if isfinite(value) else b"None"
            session.publish(f"{self._prefix}/{asset}/values/{level}", text)


def _as_topic_level(name: str) -> str:
    """
    >>> _as_topic_level("Flow kg/h #2")
    'Flow kg%2Fh %232'
    """
    escaped = re.sub("[%/+#]", lambda found: quote(found[0], safe=""), name)
    return "".join(letter if letter.isprintable() else quote(letter) for letter in escaped)
