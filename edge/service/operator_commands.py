"""The commands that an operator may publish to a gateway, each on a topic of its own.

The payload is an asset's name, or a JSON object with the key "asset" and the command's own keys.
If it has an "id", the gateway replies under that id.
"""

from collections.abc import Callable
from typing import Any

import orjson

from edge.errors import suggestion
from edge.events import iso_time
from edge.mqtt.stats import log
from edge.mqtt.values import Rejected, brief
from edge.service.mutes import LONGEST, Mutes
from edge.service.pipeline import Pipeline

DEFAULT_HOURS = 8  # of a mute: one shift


class OperatorCommands:
    """Carries out commands on a pipeline and logs each. It then calls `on_change(asset)`."""

    def __init__(
        self,
        pipeline: Pipeline,
        mutes: Mutes,
        on_change: Callable[[str], None],
        reply: Callable[[bytes], None],
    ) -> None:
        self._pipeline, self._mutes = pipeline, mutes
        self._on_change, self._reply = on_change, reply
        # Each command's method, and the keys that it takes besides "asset" and "id".
        self._commands: dict[str, tuple[Callable[..., str], tuple[str, ...]]] = {
            "accept": (self._accept, ()),
            "mute": (self._mute, ("hours",)),
            "unmute": (self._unmute, ()),
            "verify": (self._verify, ("sensor",)),
        }

    def run(self, command: str, payload: bytes) -> None:
        """Raises `Rejected` for a payload that it cannot follow."""
        (method, keys), given = self._commands[command], self._parsed(payload)
        request, name = given.pop("id", None), str(given.pop("asset", ""))
        try:
            if unknown := given.keys() - set(keys):
                known = ", ".join(("asset", "id", *keys))
                raise _refusal(f"unknown key {brief(min(unknown))}; the keys are {known}")
            if name not in self._pipeline.assets.index:
                hint = suggestion(name[:100], self._pipeline.assets.index)
                raise _refusal(f"the payload must name an asset, and {brief(name)} is none{hint}")
            line = f"{name}: {method(name, **given)}"
        except Rejected as refusal:
            self._answer(request, False, refusal.args[1])
            raise
        log.info("%s", line)
        self._on_change(name)
        self._answer(request, True, line)

    def _accept(self, name: str) -> str:
        self._pipeline.engine.accept(self._pipeline.assets.index[name])
        return "its present mode is accepted as normal"

    def _mute(self, name: str, hours: Any = DEFAULT_HOURS) -> str:
        if type(hours) not in (int, float) or not 0 < hours * 3600 <= LONGEST:
            raise _refusal(f'"hours" must be a number over 0, and at most {LONGEST / 3600:g}')
        self._mutes.mute(name, hours * 3600, self._pipeline.now)
        return f"muted until {iso_time(int(self._mutes.until(name) or 0))}"

    def _unmute(self, name: str) -> str:
        if name not in self._mutes:
            return "was not muted"
        self._mutes.mute(name, 0, self._pipeline.now)
        return "an operator has unmuted it"

    def _verify(self, name: str, **given: Any) -> str:
        row = self._pipeline.assets.index[name]
        sensors, columns = self._pipeline.bundle.sensors, sorted(self._pipeline.roles(row).physical)
        physical = [sensors[column].name for column in columns]
        sensor = given.get("sensor")
        if "sensor" in given and sensor not in physical:
            hint = suggestion(str(sensor)[:100], physical)
            raise _refusal(f"{brief(sensor)} is not a physical sensor of {name}{hint}")
        for column, each in zip(columns, physical, strict=True):
            if sensor in (None, each):
                self._pipeline.engine.verify(row, column)
        return f"an operator has verified {sensor or 'every physical sensor'}"

    def _parsed(self, payload: bytes) -> dict[str, Any]:
        text = payload.decode(errors="replace").strip()
        if not text.startswith("{") or text in self._pipeline.assets.index:
            return {"asset": text}
        try:
            given = orjson.loads(text)
        except orjson.JSONDecodeError:
            raise _refusal(f"{brief(text)} is not valid JSON") from None
        if any(isinstance(value, list | dict) for value in given.values()):
            raise _refusal("each value must be a name or a number")
        return given

    def _answer(self, request: object, ok: bool, message: str) -> None:
        if isinstance(request, str | int):
            self._reply(orjson.dumps({"id": request, "ok": ok, "message": message}))


def _refusal(message: str) -> Rejected:
    return Rejected("command", message)
