"""Which assets `softgauge-edge record` records, when it hears more than `limits.assets`."""

from collections import OrderedDict
from dataclasses import dataclass

from edge.mqtt.values import Rejected
from edge.service.tuning import ServiceSettings

REFUSED_ASSETS = 10_000  # the refused names that are remembered, which bounds the memory


@dataclass(slots=True)
class _Asset:
    """An asset's activity, in monotonic time. A frame ends when a sensor reports again."""

    first_heard: float
    last_heard: float = 0.0
    frames: int = 0
    columns: int = 0  # a bit for each sensor that has reported in the present frame
    timed: bool = False  # whether its payloads have carried a time

    def hear(self, columns: list[int], now: float) -> None:
        bits = sum({1 << column for column in columns})
        if self.columns & bits:
            self.frames, self.columns = self.frames + 1, 0
        self.columns, self.last_heard = self.columns | bits, now


class Admission:
    """Chooses the `capacity` assets that are recorded, by the gateway's rule.

    An asset that is reporting keeps its place. One that fell silent after a few frames, or long
    ago, gives it up. With no bundle the period is unknown, so an asset counts as silent once a
    newcomer has sent a whole frame, and begun the next, since it was last heard.
    """

    def __init__(self, capacity: int, settings: ServiceSettings) -> None:
        self.assets: dict[str, _Asset] = {}
        self._capacity = capacity
        self._settings = settings
        self._refused: OrderedDict[str, _Asset] = OrderedDict()

    def hear(self, name: str, columns: list[int], now: float) -> str | None:
        """Note a message. Returns the asset that it replaces, if any, or raises `Rejected`."""
        if asset := self.assets.get(name):
            asset.hear(columns, now)
            return None
        asset = self._refused.pop(name, None) or _Asset(now)
        asset.hear(columns, now)
        replaced = None
        if len(self.assets) == self._capacity:
            if asset.frames and not (replaced := self._silent_since(asset.first_heard, now)):
                asset = _Asset(now)  # the next comparison covers its next frame
                asset.hear(columns, now)
            if not replaced:
                self._refused[name] = asset
                if len(self._refused) > REFUSED_ASSETS:
                    self._refused.popitem(last=False)
                raise Rejected("asset_limit", f'no room for {name!r}; see "limits" and "assets"')
            del self.assets[replaced]
        self.assets[name] = asset
        return replaced

    def _silent_since(self, since: float, now: float) -> str | None:
        for name, asset in self.assets.items():
            established = asset.frames >= self._settings.established_frames
            if asset.last_heard < (now - self._settings.retire_after if established else since):
                return name
        return None
