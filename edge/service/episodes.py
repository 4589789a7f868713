"""Ends for the episodes that the engine has forgotten, so that no consumer's alarm rings for ever.

The engine forgets with a new bundle, with a lost or outdated state file, and with a retired asset.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from edge.engine.records import Results
from edge.events import Event
from edge.service.outbox import Entry, Outbox

FORGOTTEN = "Closed because the gateway has started afresh; it will be raised again if it lasts."


class Episodes:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._in_doubt = set(outbox.open)

    def kinds(self, name: str) -> list[str]:
        """Of the asset's open episodes."""
        return sorted({start["kind"] for start in self._outbox.open.get(name, {}).values()})

    def doubt(self) -> None:
        """Check each open episode against its asset's next frame."""
        self._in_doubt = set(self._outbox.open)

    def settle(self, results: Results, names: Sequence[str]) -> None:
        if not self._in_doubt:
            return
        flags = {"anomaly": results.anomaly, "drift": results.drift, "sensor_fault": results.fault}
        for asset, row in zip(*np.unique(results.assets, return_index=True), strict=True):
            name, time = names[asset], float(results.times[row])
            if name not in self._in_doubt:
                continue
            events = (each for each in results.events if (each.asset, each.time) == (asset, time))
            ending = {event.kind for event in events if event.state == "end"}
            known = ending | {kind for kind, flag in flags.items() if flag[row]}
            starts = self._outbox.open.get(name, {}).values()
            # One flag stands for all faults, so of several the engine may know only some.
            if "sensor_fault" not in known or sum(s["kind"] == "sensor_fault" for s in starts) < 2:
                self._in_doubt.remove(name)
            self._outbox.add([*_ends(name, (s for s in starts if s["kind"] not in known), time)])

    def retire(self, name: str, time: float) -> None:
        self._outbox.add([*_ends(name, self._outbox.open.get(name, {}).values(), time)])


def _ends(name: str, starts: Iterable[dict[str, Any]], time: float) -> Iterator[Entry]:
    for start in starts:
        event = Event(0, time, start["kind"], "end", tuple(start["sensors"]), FORGOTTEN)
        yield name, event.payload(name)
