"""The recipes of docs/devices.md, and an intake to try them on."""

import re
from datetime import UTC
from math import isinf
from pathlib import Path
from typing import NamedTuple

from edge.config.settings import load_config
from edge.events import iso_time
from edge.mqtt.vocabulary import Vocabulary
from edge.service.intake import Intake
from edge.service.tally import Tally


class Recipe(NamedTuple):
    config: str
    exchanges: list[tuple[bytes, bytes, list[str]]]  # a topic, a payload, and what comes of them


def _exchanges(text):
    for message, outcomes in re.findall(r"(.+)\n((?:=> .+\n)+)", text):
        topic, _, payload = message.encode().partition(b" ")
        yield topic, payload, [line[3:] for line in outcomes.splitlines()]


_PAGE = (Path(__file__).parents[1] / "docs/devices.md").read_text(encoding="utf-8")
RECIPES = [
    Recipe(config, list(_exchanges(text)))
    for config, text in re.findall(r"```yaml\n(.*?)```\s*```text\n(.*?)```", _PAGE, re.DOTALL)
]
assert len(RECIPES) == _PAGE.count("```yaml")


class Bench:
    """An intake for the configuration `text`, which words its readings as the recipes do."""

    def __init__(self, folder, text, sensors=()):
        (folder / "gateway.yaml").write_text(text, encoding="utf-8")
        config = load_config(folder / "gateway.yaml")
        self.vocabulary = Vocabulary(sensors, config.sensors, grows=not sensors)
        self.tally = Tally()
        self.intake = Intake(config, self.vocabulary, UTC, self, self.tally, {})
        self.vouched = {}
        self._timed = set()
        self._lines = []

    def send(self, topic, payload, retained=False):
        self._lines = []
        self.tally.drops.clear()
        self.intake.feed([(topic, payload, retained)])
        return sorted(self._lines or [f"dropped: {cause}" for cause in self.tally.drops])

    def add(self, asset, stamp, columns, values):
        if stamp is not None:
            self._timed.add(asset)
        for column, value in zip(columns, values, strict=True):
            number = "unavailable" if isinf(value) else f"{value:.5g}"
            when = "" if stamp is None else f" {iso_time(stamp)}"
            self._lines.append(f"{asset} {self.vocabulary.names[column]} {number}{when}")

    def timed(self, asset):
        return asset in self._timed

    def vouch(self, asset, columns, values):
        self.vouched.update(zip(columns, values, strict=True))
        if any(map(isinf, values)):
            self.add(asset, None, columns, values)
