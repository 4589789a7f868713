"""The output `ASSET/influx`: each frame in InfluxDB's line protocol.

    softgauge,asset=pump,gateway=shed,sensor=flow quality="good",value=12.07,band=0.41 TIME
    softgauge_frame,asset=pump,gateway=shed quality="good",severity="none",score=0.4,... TIME

Names are tag values, so none can clash with a reserved key such as `time`. Quality is a field and
not a tag, so that a sensor stays one series.
"""

import re
from collections.abc import Iterable
from datetime import datetime
from math import isfinite, nan
from typing import Any
from urllib.parse import quote

from edge.config.settings import Config
from edge.config.topics import ROOT
from edge.mqtt.session import Session

# The protocol has no way to write a control character. Its parsers disagree on a backslash that
# comes last, or before a character that can be escaped.
_UNWRITABLE = re.compile(r"[\x00-\x1f]|\\(?=[\\,= ]|\Z)")


class InfluxOutput:
    """Publishes one message for each frame: a line for each sensor, and one for the frame."""

    def __init__(self, config: Config, names: Iterable[str]) -> None:
        self._prefix = config.prefix
        self._gateway = _as_tag_value(config.name)
        self._tags = {name: _as_tag_value(name) for name in names}

    def publish(self, session: Session, asset: str, frame: dict[str, Any]) -> None:
        tags = f"asset={_as_tag_value(asset)},gateway={self._gateway}"
        nanoseconds = round(datetime.fromisoformat(frame["time"]).timestamp() * 1000) * 10**6
        lines = []
        for name, value in frame["values"].items():
            quality = frame["qualities"].get(name, "good")
            numbers = _numbers(value=value, band=frame["bands"].get(name, nan))
            lines.append(f'{ROOT},{tags},sensor={self._tags[name]} quality="{quality}"{numbers}')
        words = f'quality="{frame["quality"]}",severity="{frame["severity"] or "none"}"'
        numbers = _numbers(score=frame["score"], drift_score=frame["drift_score"])
        lines.append(f"{ROOT}_frame,{tags} {words}{numbers}")
        text = "".join(f"{line} {nanoseconds}\n" for line in lines)
        session.publish(f"{self._prefix}/{asset}/influx", text.encode())


def _numbers(**fields: float) -> str:
    """The protocol has no null, so an unknown number is left out."""
    return "".join(f",{key}={number!r}" for key, number in fields.items() if isfinite(number))


def _as_tag_value(name: str) -> str:
    r"""
    >>> print(_as_tag_value("Flow, in=2\\"))
    Flow\,\ in\=2%5C
    """
    return re.sub("[,= ]", r"\\\g<0>", _UNWRITABLE.sub(lambda found: quote(found[0]), name))
