"""An item of `inputs` that names Sparkplug B edge nodes, in place of a topic."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from edge.config.document import flag, parsed, setting
from edge.config.topics import level

NAMESPACE = "spBv1.0"  # the first level of every Sparkplug B topic
_PLACEHOLDER = re.compile(r"\{(group|node|device)\}")


class Nodes(NamedTuple):
    """One edge node of a group, or all of them if `node` is None."""

    group: str
    node: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Nodes":
        levels = text.split("/")
        if len(levels) > 2 or levels[0] == NAMESPACE or re.search("[+#{}]", text):
            raise ValueError(f'"{text}" is not GROUP or GROUP/NODE, without wildcards')
        return cls(*map(level, levels))


def _asset_template(text: str) -> str:
    if re.search("[{}]", _PLACEHOLDER.sub("", text)):
        raise ValueError(f'"{text}": the placeholders are {{group}}, {{node}} and {{device}}')
    return level(text)


@dataclass(frozen=True)
class SparkplugInput:
    """The edge nodes whose metrics are sensors. docs/devices.md describes each key."""

    sparkplug: Nodes = setting(parsed(Nodes.parse))
    asset: str = setting(parsed(_asset_template), default="{device}")
    rebirth: bool = setting(flag, default=True)
    correct_lag: bool = setting(flag, default=False)

    @property
    def filter(self) -> str:
        """The subscription that brings the messages of the nodes and of their devices."""
        return f"{NAMESPACE}/{self.sparkplug.group}/+/{self.sparkplug.node or '+'}/#"

    @property
    def names_assets(self) -> bool:
        """Whether assets are named after nodes or devices, so that nodes must not share one."""
        return "{node}" in self.asset or "{device}" in self.asset

    def asset_of(self, node: str, device: str | None) -> str:
        """The asset of a device's metrics, or of the node's own if `device` is None.

        >>> source = SparkplugInput(Nodes("plant"), "{node}-{device}")
        >>> source.asset_of("hall", "pump"), source.asset_of("hall", None)
        ('hall-pump', 'hall')
        """
        if device is None and "{device}" in self.asset:
            return node
        return self.asset.format(group=self.sparkplug.group, node=node, device=device)
