"""The retained `state` topics, from which a new subscriber learns how things stand.

An asset's state is sent when its quality or episodes change, and otherwise at most once a minute.
The gateway also listens to these topics, to clear those of assets that it no longer has.
"""

from collections.abc import Callable, Collection
from heapq import nsmallest
from itertools import compress
from math import inf
from time import time

import orjson

from edge.config.settings import Config
from edge.engine.records import Quality, Results
from edge.events import Severity, condition_of, iso_time
from edge.mqtt.outputs.readings import QUALITY_NAMES
from edge.mqtt.session import Session
from edge.service.journal import Payload, condition
from edge.service.mutes import Mutes
from edge.service.pipeline import Pipeline
from edge.service.tuning import ServiceSettings
from edge.service.unplugging import verdicts

TIME, SCORE, DRIFT_SCORE, QUALITY, SEVERITY = range(5)
MAX_STALE = 20_000  # topics that wait to be cleared; twice the most assets that a gateway can have

Outcome = tuple[float, float, float, int, int]  # of a frame, in the order of the names above


class RetainedStates:
    """Keeps the outcome of each asset's last frame. One object serves across reloads.

    `starts_of` gives the start events of an asset's open episodes, and `facts` a part of the
    gateway's own state.
    """

    def __init__(
        self,
        starts_of: Callable[[str], Collection[Payload]],
        facts: Callable[[], dict[str, object]],
        mutes: Mutes,
        settings: ServiceSettings,
    ) -> None:
        self._starts_of, self._mutes, self._settings = starts_of, mutes, settings
        self._facts = facts
        self.deadline = -inf  # the arrival time by which `maintain` should be called again
        # These are by the asset's row.
        self._last: dict[int, Outcome] = {}
        self._sent: dict[int, tuple[Outcome, float]] = {}  # and when, unless it must be sent again
        self._changed: set[int] = set()  # since `maintain`
        self._due: dict[int, float] = {}  # when each state that differs is to be sent
        self._rows = 0  # how many rows were in use at `maintain`
        self._unheard = _unknown(time())  # the outcome of an asset that has had no frame
        self._stale: set[str] = set()  # assets whose topic is to be cleared
        self._own: dict[str, object] = {}  # what varies of the gateway's own state, as published
        self._own_at = -inf  # when it may be sent again
        self._resent_at = -inf
        self._session: Session | None = None

    def configure(self, config: Config, pipeline: Pipeline) -> None:
        """Call it first, and at each reload."""
        self._config, self._pipeline = config, pipeline
        self.filters = [f"{config.prefix}/+/state"]
        self._unserved = {name for name in pipeline.assets.index if not config.serves(name)}
        self._stale |= self._unserved
        self._send_all_again()

    def receive(self, topic: str, data: bytes | None, retained: bool) -> bool:
        """Takes a message on one of `filters`, and returns whether it was one."""
        prefix = f"{self._config.prefix}/"
        if not (topic.startswith(prefix) and topic.endswith("/state") and topic.count("/") == 3):
            return False
        if retained and len(self._stale) < MAX_STALE:
            self._stale.add(topic.split("/")[2])
            self.deadline = -inf
        return True

    def answer_ping(self, _: bytes) -> None:
        """Sends the gateway's own state, as a sign of life. Without retention, sends them all."""
        now = self._pipeline.now
        self._own, self._own_at, self.deadline = {}, -inf, -inf
        if not self._config.retain and now > self._resent_at + self._settings.state_gap:
            self._resent_at = now
            self._send_all_again()

    def record(self, results: Results) -> None:
        """Call `maintain` soon afterwards."""
        rows = results.assets.tolist()
        outcomes = zip(
            results.times.tolist(),
            results.score.tolist(),
            results.drift_score.tolist(),
            results.quality.tolist(),
            results.severity.tolist(),
            strict=True,
        )
        self._last.update(zip(rows, outcomes, strict=True))
        self._changed.update(rows)

    def record_silence(self, row: int, when: float) -> None:
        self._last[row] = _unknown(when)
        self._changed.add(row)

    def last(self, row: int) -> Outcome:
        """The outcome of the asset's last frame."""
        return self._last.get(row, self._unheard)

    def changed(self, asset: str) -> None:
        """Call it when an asset's episodes, doubts or mute have changed."""
        if (row := self._pipeline.assets.index.get(asset)) is not None:
            self._send_again(row)

    def forget(self, row: int, asset: str) -> None:
        self._last[row] = _unknown(time())
        self._stale.add(asset)
        self._send_again(row)

    def maintain(self, session: Session | None) -> None:
        """Sends a few of the states that are due, so that many at once delay no frame for long."""
        if session is not self._session:
            self._session = session
            self._send_all_again()
        now, names, settings = self._pipeline.now, self._pipeline.assets.names, self._settings
        if not session or session.congested:
            self.deadline = now + settings.state_gap
            return
        self._changed.update(range(self._rows, len(names)))
        self._rows = len(names)
        while self._changed:
            self._schedule(self._changed.pop())
        if now >= self.deadline:
            self._publish_due(session, now)
        own = {"assets": self._served_count(), **self._facts()}
        if own != self._own and now < self._own_at:
            self.deadline = min(self.deadline, self._own_at)
        elif own != self._own:
            self._own, self._own_at = own, now + settings.own_state_every
            self._publish_own(session)

    def _publish_due(self, session: Session, now: float) -> None:
        names = self._pipeline.assets.names
        while self._stale:
            if not self.serves(asset := self._stale.pop()):
                session.publish(self._topic(asset), b"", retain=True)
        due = [(at, row) for row, at in self._due.items() if at <= now]
        for _, row in nsmallest(self._settings.state_batch, due):
            del self._due[row]
            if self.serves(names[row]):
                self._sent[row] = self.last(row), now
                content = orjson.dumps(self._state(row, names[row]))
                session.publish(self._topic(names[row]), content, retain=True)
        self.deadline = min(self._due.values(), default=inf)

    def _served_count(self) -> int:
        index = self._pipeline.assets.index
        return len(index) - len(index.keys() & self._unserved)

    def _schedule(self, row: int) -> None:
        last, due = self.last(row), -inf
        if row in self._sent:
            (sent, at), settings = self._sent[row], self._settings
            if last == sent:
                self._due.pop(row, None)
                return
            only_scores = last[QUALITY:] == sent[QUALITY:]
            due = at + (settings.state_every if only_scores else settings.state_gap)
        self._due[row] = due
        if due < self.deadline:
            self.deadline = due

    def _publish_own(self, session: Session) -> None:
        bundle, config = self._pipeline.bundle, self._config
        own = {
            "time": iso_time(int(time())),
            "bundle": bundle.fingerprint[:12],
            "bundle_date": bundle.date,
            **self._own,
            "commands": config.commands,
            "units": {sensor.name: sensor.unit for sensor in bundle.sensors},
        }
        session.publish(f"{config.prefix}/state", orjson.dumps(own), retain=True)

    def episodes(self, row: int, asset: str) -> list[Payload]:
        """The start events of the asset's open episodes, each with its present severity."""
        if not (starts := list(self._starts_of(asset))):
            return []
        if asset in self._mutes:
            return starts
        of_engine = self._pipeline.engine.open_episodes(row).items()
        present = {condition_of(*key): Severity(now).name.lower() for key, now in of_engine if now}
        return [
            each | {"severity": present.get(condition(each), each["severity"])} for each in starts
        ]

    def _state(self, row: int, asset: str) -> dict[str, object]:
        bundle, engine = self._pipeline.bundle, self._pipeline.engine
        when, score, drift_score, quality, _ = self.last(row)
        until, shadow, doubts = self._mutes.until(asset), engine.shadow(row), engine.doubts(row)
        unplug = {}
        if shadow:
            profile, estimated = bundle.profile(asset), (each.name for each in bundle.estimated)
            doubted = set(compress(estimated, engine.lasting_doubts(row)))
            doubted.update(name for start in self._starts_of(asset) for name in start["sensors"])
            sensors, virtual = bundle.sensors_of(profile), bundle.virtual_of(profile)
            names = {sensor.name for sensor in virtual}
            unplug = verdicts(sensors, names, shadow, doubted, self._settings.unplug)
        return {
            "time": iso_time(when),
            "quality": QUALITY_NAMES[quality],
            "score": round(score, 3),
            "drift_score": round(drift_score, 3),
            "bundle": bundle.fingerprint[:12],
            "bundle_date": bundle.date,
            "episodes": self.episodes(row, asset),
            "doubts": doubts,
            "muted_until": None if until is None else iso_time(int(until)),
            "shadow": shadow,
            "unplug": unplug,
        }

    def _send_again(self, row: int) -> None:
        self._sent.pop(row, None)
        self._changed.add(row)
        self.deadline = -inf

    def _send_all_again(self) -> None:
        self._sent, self._rows = {}, 0
        self._own, self._own_at, self.deadline = {}, -inf, -inf

    def serves(self, asset: str) -> bool:
        return asset in self._pipeline.assets.index and asset not in self._unserved

    def _topic(self, asset: str) -> str:
        return f"{self._config.prefix}/{asset}/state"


def _unknown(when: float) -> Outcome:
    return when, 0.0, 0.0, Quality.UNKNOWN, 0
