"""Keeps the journal's open episodes in step with the engine's, after a start or a reload.

The engine forgets an episode with a new bundle, a lost or outdated state file, or a retired asset.
It is then ended, so that no consumer's alarm stays on. An outdated state file may also hold an
episode whose end has been announced. If its cause is back, the engine sees no new start, so one is
made here.
"""

from collections.abc import Callable, Iterable
from math import inf

from edge.events import Event, Severity, Subject, condition_of
from edge.service.journal import AssetEvent, Journal, Payload, condition, subject

FORGOTTEN = "Closed because the gateway has started afresh; it will be raised again if it lasts."
RESUMED = "An earlier {kind} of {sensors} is back, or still there, since the gateway restarted."
SETTLING_FRAMES = 8  # twice the off-delay of a sensor fault, within which one that is over ends


class EpisodeReconciler:
    """`episodes_of(asset)` gives the engine's open episodes."""

    def __init__(self, journal: Journal, episodes_of: Callable[[str], dict[Subject, int]]) -> None:
        self._journal, self._episodes_of = journal, episodes_of
        self._forgotten: dict[str, list[Payload]] = {}  # their start events, by asset
        self._deadline = inf
        self._unannounced: dict[str, int] = {}  # by asset, the frames until they are announced

    @property
    def pending(self) -> bool:
        """Whether any difference is left, so that frames must be shown to this object."""
        return bool(self._forgotten or self._unannounced)

    def compare(self, assets: Iterable[str], deadline: float) -> None:
        """Find the differences, among these `assets` and those in the journal.

        Forgotten episodes end at their asset's next frame, which gives the time on its own clock,
        or else at the arrival time `deadline`.
        """
        self._forgotten, self._deadline = {}, deadline
        self._unannounced = dict.fromkeys(filter(self._missed, assets), SETTLING_FRAMES)
        for asset, starts in self._journal.open.items():
            known = {condition_of(*episode) for episode in self._episodes_of(asset)}
            for start in starts.values():
                if condition(start) in known:
                    known.remove(condition(start))
                else:
                    self._forgotten.setdefault(asset, []).append(start)

    def before_frames(self, frames: Iterable[tuple[str, float]]) -> None:
        """Call with the asset and time of each frame, before their events go to the journal."""
        if self._forgotten:
            for asset, time in frames:
                self._end(asset, self._forgotten.pop(asset, ()), time)

    def after_frames(self, assets: Iterable[str], times: Iterable[float]) -> list[AssetEvent]:
        """Call once the frames' events are in the journal. Returns the starts that it lacks."""
        due = {}
        for asset, time in zip(assets, times, strict=True) if self._unannounced else ():
            if asset in self._unannounced:
                self._unannounced[asset] -= 1
                if self._unannounced[asset] <= 0:
                    due[asset] = time
        starts = []
        for asset, time in due.items():
            del self._unannounced[asset]
            for (kind, sensors, clock), severity in self._missed(asset).items():
                names = ", ".join(sensors) or "the asset"
                message = RESUMED.format(kind=kind.replace("_", " "), sensors=names)
                event = Event(
                    0, time, kind, "start", sensors, message, Severity(severity), clock=clock
                )
                starts.append((asset, event.payload(asset)))
        return starts

    def end_overdue(self, now: float, time: float) -> None:
        """Once the deadline has passed, end the forgotten episodes of silent assets at `time`."""
        if now >= self._deadline:
            self.before_frames([(asset, time) for asset in self._forgotten])

    def retire(self, asset: str, time: float) -> None:
        """End every open episode of an asset that is no longer served."""
        self._forgotten.pop(asset, None)
        self._unannounced.pop(asset, None)
        self._end(asset, self._journal.starts_of(asset), time)

    def _end(self, asset: str, starts: Iterable[Payload], time: float) -> None:
        ends = [
            Event(0, time, kind, "end", sensors, FORGOTTEN, clock=clock)
            for kind, sensors, clock in map(subject, starts)
        ]
        self._journal.add((asset, end.payload(asset)) for end in ends)

    def _missed(self, asset: str) -> dict[Subject, int]:
        """The engine's episodes that the journal lacks."""
        told = set(map(condition, self._journal.starts_of(asset)))
        episodes = self._episodes_of(asset).items()
        return {key: now for key, now in episodes if now and condition_of(*key) not in told}
