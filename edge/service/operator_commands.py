"""The commands that an operator may publish to a gateway, each on a topic of its own.

The payload is an asset's name, or a JSON object with the key "asset" and the command's own keys.
"""

from collections.abc import Callable
from typing import Any

import orjson

from edge.errors import suggestion
from edge.mqtt.stats import log
from edge.mqtt.values import Rejected, brief
from edge.service.pipeline import Pipeline


class OperatorCommands:
    """Carries out commands on a pipeline, logs each, and then calls `on_change`."""

    def __init__(self, pipeline: Pipeline, on_change: Callable[[], None]) -> None:
        self._pipeline, self._on_change = pipeline, on_change

    def handlers(self) -> dict[str, Callable[[bytes], None]]:
        """By the command's name. Each raises `Rejected` for a payload that it cannot follow."""
        return {"accept": self._accept, "verify": self._verify}

    def _accept(self, payload: bytes) -> None:
        name, row, _ = self._read(payload)
        self._pipeline.engine.accept(row)
        self._done(f"{name}: its present mode is accepted as normal")

    def _verify(self, payload: bytes) -> None:
        name, row, given = self._read(payload, "sensor")
        sensors, columns = self._pipeline.bundle.sensors, sorted(self._pipeline.roles(row).physical)
        physical = [sensors[column].name for column in columns]
        sensor = given.get("sensor")
        if "sensor" in given and sensor not in physical:
            hint = suggestion(str(sensor)[:100], physical)
            raise Rejected("command", f"{brief(sensor)} is not a physical sensor of {name}{hint}")
        for column, each in zip(columns, physical, strict=True):
            if sensor in (None, each):
                self._pipeline.engine.verify(row, column)
        self._done(f"{name}: an operator has verified {sensor or 'every physical sensor'}")

    def _read(self, payload: bytes, *keys: str) -> tuple[str, int, dict[str, Any]]:
        """The asset's name and row, and all that was given. `keys` may be given besides."""
        assets, text = self._pipeline.assets.index, payload.decode(errors="replace").strip()
        given: dict[str, Any] = {"asset": text}
        if text.startswith("{") and text not in assets:
            try:
                given = orjson.loads(text)
            except orjson.JSONDecodeError:
                raise Rejected("command", f"{brief(text)} is not valid JSON") from None
        if unknown := given.keys() - {"asset", *keys}:
            known = ", ".join(("asset", *keys))
            raise Rejected("command", f"unknown key {brief(min(unknown))}; the keys are {known}")
        name = str(given.get("asset", ""))
        if name not in assets:
            raise Rejected("command", f"the payload must name an asset, and {brief(name)} is none")
        return name, assets[name], given

    def _done(self, line: str) -> None:
        self._on_change()
        log.info("%s", line)
