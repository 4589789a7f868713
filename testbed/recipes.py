"""The recipes of docs/devices.md, and a router to try them on."""

import re
from datetime import UTC
from math import isinf
from pathlib import Path
from typing import NamedTuple

from edge.config.settings import load_config
from edge.events import iso_time
from edge.mqtt.lookup import SensorLookup
from edge.mqtt.router import Router
from edge.mqtt.stats import Stats


class Recipe(NamedTuple):
    """A configuration from the manual, and the example messages under it."""

    config: str
    exchanges: list[tuple[bytes, bytes, list[str]]]  # a topic, a payload, and what comes of them


def _exchanges(text):
    for message, outcomes in re.findall(r"(.+)\n((?:=> .+\n)+)", text):
        topic, _, payload = message.encode().partition(b" ")
        yield topic, payload, [line[3:] for line in outcomes.splitlines()]


_MANUAL = (Path(__file__).parents[1] / "docs/devices.md").read_text(encoding="utf-8")
_PAGE, _ = _MANUAL.split("\n## Sparkplug B\n")  # its binary payloads cannot be shown as text
RECIPES = [
    Recipe(config, list(_exchanges(text)))
    for config, text in re.findall(r"```yaml\n(.*?)```\s*```text\n(.*?)```", _PAGE, re.DOTALL)
]
assert len(RECIPES) == _PAGE.count("```yaml")


class RouterRig:
    """A router for the configuration `text`. `send` returns readings as the recipes show them."""

    def __init__(self, folder, text, sensors=()):
        (folder / "gateway.yaml").write_text(text, encoding="utf-8")
        config = load_config(folder / "gateway.yaml")
        self.lookup = SensorLookup(sensors, config.sensors, grows=not sensors)
        self.stats = Stats()
        self.router = Router(config, self.lookup, UTC, self, self.stats, {})
        self.held = {}
        self._timed = set()
        self._lines = []

    def send(self, topic, payload, retained=False):
        self._lines = []
        self.stats.drops.clear()
        self.router.feed([(topic.decode(errors="replace"), payload, retained)])
        return sorted(self._lines or [f"dropped: {cause}" for cause in self.stats.drops])

    def add(self, asset, timestamp, columns, values, sender=None):
        if timestamp is not None:
            self._timed.add(asset)
        for column, value in zip(columns, values, strict=True):
            number = "unavailable" if isinf(value) else f"{value:.5g}"
            when = "" if timestamp is None else f" {iso_time(timestamp)}"
            self._lines.append(f"{asset} {self.lookup.names[column]} {number}{when}")

    def timed(self, asset):
        return asset in self._timed

    def set_availability(self, asset, columns, values):
        self.held.update(zip(columns, values, strict=True))
        if any(map(isinf, values)):
            self.add(asset, None, columns, values)
