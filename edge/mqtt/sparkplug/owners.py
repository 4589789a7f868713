"""Remembers which edge node each asset belongs to, also across a restart.

Two nodes may have devices of one name. If the asset went to whichever spoke first after each start,
one machine's readings could be published under the other's name, and judged by its history.
Where several devices feed one asset, the same holds for each of its sensors.
"""

from math import inf
from pathlib import Path
from typing import NamedTuple

import orjson

from edge.files import BackgroundWriter, set_aside
from edge.mqtt.sparkplug.rebirths import NodeId
from edge.mqtt.stats import Stats, log

FORMAT = 2
SAVE_GAP = 10.0  # seconds between writes, so that a flood of new names cannot wear an SD card


class Owner(NamedTuple):
    """The device that first sent an asset or a sensor. `device` is None for the node itself."""

    group: str
    node: str
    device: str | None

    @property
    def node_id(self) -> NodeId:
        return self.group, self.node

    @property
    def label(self) -> str:
        """What stands for it in an alias DEVICE/METRIC."""
        return self.device or self.node


class Owners:
    """With no `file`, the owners last only as long as the process.

    `by_asset` holds those of whole assets, and `by_sensor` those of sensors, as ASSET/SENSOR.
    """

    def __init__(self, file: Path | None, stats: Stats) -> None:
        self._file = file
        self.by_asset, self.by_sensor = _load(file) if file else ({}, {})
        self._changed, self._saved_at = False, -inf
        self._writer = BackgroundWriter(
            lambda cause: stats.warn("owners", f"{file}: cannot save the assets' nodes: {cause}")
        )

    def assign(self, asset: str, owner: Owner) -> None:
        self.by_asset[asset], self._changed = owner, True

    def assign_sensor(self, key: str, owner: Owner) -> None:
        self._changed |= self.by_sensor.get(key) != owner
        self.by_sensor[key] = owner

    def save_if_due(self, now: float) -> None:
        if now >= self._saved_at + SAVE_GAP and not self._writer.busy and self._save():
            self._saved_at = now

    def close(self) -> None:
        """Save any unsaved change, and wait until it is on disk."""
        self._writer.wait()
        self._save()
        self._writer.wait()

    def _save(self) -> bool:
        """Returns whether a write has begun."""
        if not (self._file and (self._changed or self._writer.failed)):
            return False
        assets = {asset: owner._asdict() for asset, owner in self.by_asset.items()}
        sensors = {key: owner._asdict() for key, owner in self.by_sensor.items()}
        content = orjson.dumps(
            {"format": FORMAT, "assets": assets, "sensors": sensors}, option=orjson.OPT_INDENT_2
        )
        self._changed = False
        self._writer.start(self._file, lambda stream: stream.write(content))
        return True


def _load(file: Path) -> tuple[dict[str, Owner], dict[str, Owner]]:
    """The owners of assets, and those of sensors."""
    try:
        content = orjson.loads(file.read_bytes())
        assets = {asset: Owner(**fields) for asset, fields in content["assets"].items()}
        sensors = {key: Owner(**fields) for key, fields in content.get("sensors", {}).items()}
        owners = [*assets.values(), *sensors.values()]
        names = (name for each in owners for name in (*each.node_id, each.device or ""))
        if content["format"] == FORMAT and all(type(name) is str for name in names):
            return assets, sensors
    except (FileNotFoundError, NotADirectoryError):
        return {}, {}
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        pass
    log.warning("%s: set aside, since it cannot be read", file)
    set_aside(file)
    return {}, {}
