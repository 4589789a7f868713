"""Assets that an operator has muted for maintenance. ISA-18.2 calls this shelving.

The engine goes on judging a muted asset, so its qualities stay true, but the start of an episode is
withheld. If the episode ends during the mute, nobody hears of it. If it outlasts the mute, its
start is published then. Episodes that were open before the mute stay open, and end as usual.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from time import time
from typing import get_args

import orjson

from edge.engine.records import Results
from edge.events import Condition, EventKind, Severity
from edge.files import BackgroundWriter, set_aside
from edge.mqtt.stats import Stats, log
from edge.service.journal import AssetEvent, Payload, condition

FORMAT = 2
LONGEST = 7 * 86_400.0  # seconds, so that a forgotten mute cannot hide alarms for long


@dataclass
class _Mute:
    deadline: float  # in arrival time, which does not jump with the wall clock
    until: float  # the same by the wall clock, as it stood then
    withheld: dict[Condition, Payload] = field(default_factory=dict)  # start events


class Mutes:
    """`asset in mutes` tells whether it is muted. With no `file`, a restart ends every mute."""

    def __init__(self, file: Path | None, stats: Stats, now: float) -> None:
        self._file = file
        self._mutes: dict[str, _Mute] = {}
        self._changed = False
        self._writer = BackgroundWriter(
            lambda cause: stats.warn("mutes", f"{file}: cannot save the mutes: {cause}")
        )
        if file:
            self._load(file, now)
        self._update_deadline()

    def __contains__(self, asset: object) -> bool:
        return asset in self._mutes

    def __len__(self) -> int:
        return len(self._mutes)

    def until(self, asset: str) -> float | None:
        """When the asset's mute ends, by the wall clock; None if it has none."""
        return self._mutes[asset].until if asset in self._mutes else None

    def mute(self, asset: str, seconds: float, now: float) -> None:
        """Begins a mute, or sets how long one goes on."""
        withheld = self._mutes[asset].withheld if asset in self._mutes else {}
        self._mutes[asset], self._changed = _Mute(now + seconds, time() + seconds, withheld), True
        self._update_deadline()

    def over(self, now: float) -> list[str]:
        """The assets whose mute has run out, which the caller is to `end`."""
        if now < self.deadline:
            return []
        return [asset for asset, mute in self._mutes.items() if now >= mute.deadline]

    def end(self, asset: str, still_open: Collection[Condition] = ()) -> list[AssetEvent]:
        """Ends a mute, and returns the withheld starts of the episodes that are `still_open`."""
        if not (mute := self._mutes.pop(asset, None)):
            return []
        self._changed = True
        self._update_deadline()
        return [(asset, start) for key, start in mute.withheld.items() if key in still_open]

    def passed(self, events: Iterable[AssetEvent]) -> list[AssetEvent]:
        """The events that are not withheld."""
        passed = []
        for asset, event in events:
            mute, key = self._mutes.get(asset), condition(event)
            if mute and event["state"] == "start":
                mute.withheld.setdefault(key, event)
                self._changed = True
            elif mute and mute.withheld.pop(key, None):
                self._changed = True
            else:
                passed.append((asset, event))
        return passed

    def masked(
        self,
        results: Results,
        assets: Sequence[str],
        starts_of: Callable[[str], Collection[Payload]],
    ) -> Results:
        """The results, in which muted `assets` show only the episodes that have been announced."""
        if not (muted := self._mutes and [row for row, each in enumerate(assets) if each in self]):
            return results
        severity = results.severity.copy()
        flags = results.anomaly.copy(), results.drift.copy(), results.fault.copy()
        for row in muted:
            starts = starts_of(assets[row])
            announced = max((Severity[each["severity"].upper()] for each in starts), default=0)
            severity[row] = min(severity[row], announced)
            for kind, flag in zip(get_args(EventKind), flags, strict=True):
                flag[row] &= any(start["kind"] == kind for start in starts)
        return replace(results, severity=severity, anomaly=flags[0], drift=flags[1], fault=flags[2])

    def save_if_due(self) -> None:
        if self._file and self._changed and not self._writer.busy:
            assets = {
                asset: {"until": mute.until, "withheld": list(mute.withheld.values())}
                for asset, mute in self._mutes.items()
            }
            self._changed, content = False, orjson.dumps({"format": FORMAT, "assets": assets})
            self._writer.start(self._file, lambda stream: stream.write(content))

    def close(self) -> None:
        """Saves any change, and waits until it is on disk."""
        self._writer.wait()
        self._changed |= self._writer.failed
        self.save_if_due()
        self._writer.wait()

    def _update_deadline(self) -> None:
        self.deadline = min((mute.deadline for mute in self._mutes.values()), default=inf)

    def _load(self, file: Path, now: float) -> None:
        try:
            content = orjson.loads(file.read_bytes())
            if content["format"] != FORMAT:
                raise ValueError
            for asset, saved in content["assets"].items():
                left = min(saved["until"] - time(), LONGEST)  # a Pi's clock may start in the past
                starts = {condition(start): start for start in saved["withheld"]}
                self._mutes[asset] = _Mute(now + left, saved["until"], starts)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError, TypeError, LookupError, AttributeError):
            log.warning("%s: set aside, since it cannot be read", file)
            set_aside(file)
