"""Remembers which edge node each asset belongs to, also across a restart.

Two nodes may have devices of one name. If the asset went to whichever spoke first after each start,
one machine's readings could be published under the other's name, and judged by its history.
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
    """The device that first sent an asset's readings. `device` is None for the node itself."""

    group: str
    node: str
    device: str | None

    @property
    def node_id(self) -> NodeId:
        return self.group, self.node


class Owners:
    """`by_asset` holds the owners. With no `file`, they last only as long as the process."""

    def __init__(self, file: Path | None, stats: Stats) -> None:
        self._file = file
        self.by_asset = _load(file) if file else {}
        self._changed, self._saved_at = False, -inf
        self._writer = BackgroundWriter(
            lambda cause: stats.warn("owners", f"{file}: cannot save the assets' nodes: {cause}")
        )

    def assign(self, asset: str, owner: Owner) -> None:
        self.by_asset[asset], self._changed = owner, True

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
        content = orjson.dumps({"format": FORMAT, "assets": assets}, option=orjson.OPT_INDENT_2)
        self._changed = False
        self._writer.start(self._file, lambda stream: stream.write(content))
        return True


def _load(file: Path) -> dict[str, Owner]:
    try:
        content = orjson.loads(file.read_bytes())
        owners = {asset: Owner(**fields) for asset, fields in content["assets"].items()}
        names = (name for each in owners.values() for name in (*each.node_id, each.device or ""))
        if content["format"] == FORMAT and all(type(name) is str for name in names):
            return owners
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        pass
    log.warning("%s: set aside, since it cannot be read", file)
    set_aside(file)
    return {}
