"""Tells anomaly from drift, frame by frame, for assets that are not plainly normal.

An anomaly is far from every mode, old or new. Drift is far from the history but near a new mode,
or creep, or virtual sensors out of tolerance. So a lasting fault passes from anomaly to drift,
and only the plant's return or an operator ends the alarm.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edge.batch import Batch, Memory
from edge.events import Event
from edge.monitor import messages
from edge.monitor.announcer import Announcer
from edge.monitor.creep import ASTRAY, UNACCEPTED, Creep
from edge.monitor.episode import CALM, advance
from edge.monitor.leaps import Leaps
from edge.monitor.modes import NewModes, Placement
from edge.monitor.motion import Movement
from edge.monitor.novelty import JOLT, Novelty, Sighting
from edge.monitor.records import Verdict

# Each asset's episodes. While it is AWAY from the history and the accepted, it learns new modes.
ANOMALY, AWAY, SETTLED = range(3)


@dataclass(frozen=True)
class Observations:
    """One batch, as the vectorised stages saw it."""

    times: np.ndarray  # [B]
    ticks: np.ndarray  # [B]
    movement: Movement
    sighting: Sighting
    creep: np.ndarray  # [B, 3] the flags of `Creep`
    strayed: np.ndarray  # [B, V]
    tainted: np.ndarray | None  # [B] a sensor fault was found, which explains what went before


class Alarms:
    def __init__(
        self,
        reference: Mapping[str, np.ndarray],
        names: Sequence[str],
        virtual_names: Sequence[str],
        novelty: Novelty,
        creep: Creep,
        memory: Memory,
    ) -> None:
        self._novelty, self._creep = novelty, creep
        self._modes = NewModes(reference, novelty, memory)
        self._leaps = Leaps(reference["greatest_step"], memory) if virtual_names else None
        self._anomaly = Announcer("anomaly", names, memory)
        self._drift = Announcer("drift", [*names, *virtual_names], memory)
        self._episodes = memory.allocate("monitor.episodes", 3, 2)
        self._busy = memory.allocate("monitor.busy", dtype=bool)
        self._accepting = memory.allocate("monitor.accepting", dtype=bool)
        self._excused = memory.allocate("monitor.accepted_strays", len(virtual_names), dtype=bool)

    def accept(self, asset: int) -> bool:
        """Whether there is an alarm to accept. It ends in the next frame, and at its time."""
        self._accepting[asset] = self._is_alarmed(asset)
        return bool(self._accepting[asset])

    def settle(self, batch: Batch, seen: Observations, verdict: Verdict) -> None:
        """Completes `verdict`, which comes with the scores against the history and no alarm."""
        stirring = (verdict.score > CALM) | seen.creep[:, UNACCEPTED]
        if seen.strayed.any():
            stirring |= seen.strayed.any(axis=1)
        if not (stirring | batch.read(self._busy)).any():
            return
        for row, (asset, stirs) in enumerate(zip(batch.assets.tolist(), stirring, strict=True)):
            if stirs or self._busy[asset]:
                self._follow(asset, row, seen, verdict)

    def _is_alarmed(self, asset: int) -> bool:
        return self._anomaly.is_open(asset) or self._drift.is_open(asset)

    def _follow(self, asset: int, row: int, seen: Observations, verdict: Verdict) -> None:
        if self._accepting[asset]:
            self._accept(asset, row, seen, verdict)
        if blamed := seen.tainted is not None and seen.tainted[row]:
            self._episodes[asset, ANOMALY] = 0
        drifted = self._drift.is_open(asset)
        # Astray before any anomaly: the plant came here slowly, which is the way of drift.
        drifting = drifted or (seen.creep[row, ASTRAY] and not self._episodes[asset, ANOMALY, 0])
        place = self._modes.place(asset, seen.sighting, row, drifting)
        displaced, episodes = place.from_accepted, self._episodes[asset]
        strange, was_away = drifted or displaced > CALM, episodes[AWAY, 0] > 0
        away = advance(episodes[AWAY], strange, not strange)
        if strange and seen.ticks[row]:
            self._modes.learn(asset, seen.sighting.points[row])
        elif was_away and not away:
            self._modes.forget(asset)

        home = displaced < CALM and not (place.in_new_mode or seen.creep[row, ASTRAY])
        settled = advance(episodes[SETTLED], place.in_new_mode, home)
        anomaly = advance(episodes[ANOMALY], place.score > 1, place.score < CALM)
        self._excused[asset] &= seen.strayed[row]
        strays, excused = map(np.count_nonzero, (seen.strayed[row], self._excused[asset]))
        drift = settled or seen.creep[row, UNACCEPTED] or strays > excused
        verdict.score[row], verdict.anomaly[row], verdict.drift[row] = place.score, anomaly, drift
        leapt = self._has_leapt(asset, row, seen, blamed)
        verdict.extrapolating[row] |= settled or leapt or place.from_history > 1
        self._busy[asset] = anomaly or drift or away or strays or leapt
        if drift != drifted:
            verdict.events.append(self._drift_event(asset, row, seen))
        if anomaly != self._anomaly.is_open(asset):
            ending = messages.anomaly_over(blamed, settled)
            verdict.events.append(self._anomaly_event(asset, seen.times[row], place, ending))

    def _has_leapt(self, asset: int, row: int, seen: Observations, blamed: bool) -> bool:
        if not self._leaps:
            return False
        if blamed:
            self._leaps.forget(asset)
        steps, doubt = seen.movement.steps[row], seen.sighting.doubt
        # The step to a stand-in, or back from one, is not the sensor's.
        steps = steps if doubt is None else steps * (doubt[row] == 0)
        return self._leaps.follow(asset, steps, self._is_alarmed(asset))

    def _accept(self, asset: int, row: int, seen: Observations, verdict: Verdict) -> None:
        self._modes.accept(asset, seen.sighting, row)
        self._excused[asset] = seen.strayed[row]
        self._episodes[asset] = self._accepting[asset] = 0
        for announcer in (self._anomaly, self._drift):
            if announcer.is_open(asset):
                verdict.events.append(announcer.end(asset, seen.times[row], messages.ACCEPTED))

    def _anomaly_event(self, asset: int, time: float, place: Placement, ending: str) -> Event:
        if self._anomaly.is_open(asset):
            return self._anomaly.end(asset, time, ending)
        view, parts = self._novelty.explain(place.offsets, place.energies)
        word = partial(messages.anomaly, jolted=view == JOLT)
        return self._anomaly.start(asset, time, parts, word)

    def _drift_event(self, asset: int, row: int, seen: Observations) -> Event:
        if self._drift.is_open(asset):
            return self._drift.end(asset, seen.times[row], messages.DRIFT_OVER)
        strayed = seen.strayed[row] & ~self._excused[asset]
        moved = self._creep.offsets(seen.movement.position[row : row + 1])[0]
        parts = np.concatenate((moved**2 * (not strayed.any()), strayed))
        word = partial(messages.drift, strayed=bool(strayed.any()))
        return self._drift.start(asset, seen.times[row], parts, word)
