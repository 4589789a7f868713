"""The parts of a running gateway, and what passes between them. The loop is in `daemon`."""

import logging
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from zoneinfo import ZoneInfo

import orjson

from edge.bundle import Bundle
from edge.config.settings import Config
from edge.errors import InputError
from edge.mqtt.values import Rejected, brief
from edge.mqtt.vocabulary import Vocabulary
from edge.service.connection import Connection
from edge.service.episodes import Episodes
from edge.service.intake import ROUTES, Intake
from edge.service.outbox import Outbox
from edge.service.pipeline import Pipeline
from edge.service.publisher import Publisher
from edge.service.session import Session
from edge.service.state import State
from edge.service.tally import Tally

UNSENT = 1 << 18  # bytes that may wait for the broker before frames wait instead
SHADOWS = 10  # assets whose errors go into one stats message; more take turns


class Gateway:
    def __init__(self, config: Config, bundle: Bundle, now: float) -> None:
        self.config = config
        self.tally = tally = Tally()
        self.pipeline = Pipeline(bundle, config.limits, now)
        self._connect_parts()
        self.connection = Connection(
            config.login(), self.intake.filters, config.limits.payload, tally
        )
        self._state = State(_kept(config, "state.npz"), tally)
        self._state.restore(self.pipeline)
        self._outbox = Outbox(_kept(config, "events.jsonl"), tally)
        self._episodes = Episodes(self._outbox)
        self._session: Session | None = None
        self._unannounced: list[str] = []  # assets that Home Assistant must hear of again
        self._shadow_turn = 0

    @property
    def congested(self) -> bool:
        session = self.connection.session
        return session is not None and len(session.wire.unsent) > UNSENT

    def step(self) -> int:
        """Work off one batch of waiting frames, and say how many it held."""
        results, names = self.pipeline.step(), self.pipeline.assets.names
        count = len(results.times)
        self.tally.counts["frames"] += count
        self._episodes.settle(results, names)
        if results.events:
            self._outbox.add((names[e.asset], e.payload(names[e.asset])) for e in results.events)
        for event in results.events:
            line = f"{names[event.asset]}: {event.message}"
            self.tally.warn(f"{event.kind} {event.state}", line, logging.INFO)
        self._state.changed(self.pipeline.now, notably=bool(results.events))
        if session := self.connection.session:
            self._publisher.publish(session.wire, results, names)
        else:
            self.tally.drop("offline", "readings do not wait for the broker", count)
        return count

    def tend(self) -> None:
        """All that is not a frame."""
        pipeline, session = self.pipeline, self.connection.session
        if session is not self._session:
            self._change_session(session)
        if session and not self.congested:
            for row, when in pipeline.framer.take_silent().items():
                name = pipeline.assets.names[row]
                self._publisher.publish_silence(
                    session.wire, name, when, self._episodes.kinds(name)
                )
                self.tally.counts["frames"] += 1
        while session and self._unannounced and not self.congested:
            self._publisher.announce(session.wire, self._unannounced.pop())
        if pipeline.assets.crowded and not pipeline.framer:
            for name in pipeline.make_room():
                self._episodes.retire(name, time.time())
                self._publisher.announced.discard(name)
        # Each gateway of a share also hears the topics of the others' assets.
        topics = len(pipeline.assets.index) * self.config.share[1] * len(pipeline.bundle.sensors)
        self.intake.route_limit = ROUTES + min(topics, 100_000)
        self._outbox.deliver(session, self.config.prefix, pipeline.now)
        self._state.tend(pipeline)

    def publish_stats(self) -> None:
        if not (session := self.connection.session):
            return
        pipeline, assets = self.pipeline, self.pipeline.assets.index
        first = self._shadow_turn % max(1, len(assets))
        turn = islice(cycle(assets.items()), first, first + min(SHADOWS, len(assets)))
        self._shadow_turn = first + SHADOWS
        stats = {
            **self.tally.counts,
            "assets": len(assets),
            "waiting": len(pipeline.framer),
            "events_waiting": len(self._outbox),
            "drops": self.tally.drops + pipeline.framer.drops,
            "bundle": pipeline.bundle.fingerprint[:12],
            "shadow": {
                name: errors for name, row in turn if (errors := pipeline.engine.shadow(row))
            },
        }
        session.wire.publish(f"{self.config.prefix}/stats".encode(), orjson.dumps(stats))

    def reconfigure(self, config: Config, bundle: Bundle) -> None:
        """Raises `InputError` with nothing changed, or else changes everything."""
        if (config.name, config.state_folder) != (self.config.name, self.config.state_folder):
            raise InputError('"name" and "state" change only with a restart')
        old, login = self.pipeline, config.login()
        new = Pipeline(bundle, config.limits, old.now)
        new.check_room(old)
        while old.framer:
            self.step()
        self.intake.devices.forget()
        new.inherit(old)
        announced = self._publisher.announced
        self.config, self.pipeline = config, new
        self._connect_parts(former=[sensor.name for sensor in old.bundle.virtual])
        self._unannounced = list(announced) if config.outputs.home_assistant else []
        self._episodes.doubt()
        self._state.changed(new.now, notably=bundle.fingerprint != old.bundle.fingerprint)
        self.connection.change(login, self.intake.filters, config.limits.payload)

    def close(self) -> None:
        while self.pipeline.framer and not self.congested:
            self.step()
        if self.pipeline.framer:
            self.tally.drop("shed", "the gateway is stopping", len(self.pipeline.framer))
        self._outbox.deliver(self.connection.session, self.config.prefix, self.pipeline.now)
        self.publish_stats()
        self.connection.close()
        self._outbox.collect()
        self._outbox.save()
        self._state.close(self.pipeline)

    def _connect_parts(self, former: list[str] | None = None) -> None:
        config, bundle = self.config, self.pipeline.bundle
        hooks: dict[str, Callable[[bytes], None]] = {f"{config.prefix}/status": self._hear_status}
        if config.commands:
            hooks[f"{config.prefix}/accept"] = self._accept
        if config.outputs.home_assistant:
            hooks[f"{config.outputs.discovery_prefix}/status"] = self._announce_again
        vocabulary = Vocabulary(bundle.sensors, config.sensors)
        zone = ZoneInfo(bundle.timezone)
        self.intake = Intake(config, vocabulary, zone, self.pipeline, self.tally, hooks)
        self._publisher = Publisher(config, bundle, self.pipeline.framer.silence, former or ())

    def _change_session(self, session: Session | None) -> None:
        if self._session:
            self.intake.devices.forget()
        self._session = session
        if session:
            self._announce_again(b"online")

    def _announce_again(self, payload: bytes) -> None:
        if payload == b"online":
            self._unannounced += self._publisher.announced
            self._publisher.announced = set()

    def _hear_status(self, payload: bytes) -> None:
        # A broker that was frozen may send the will of an earlier connection after our `online`.
        if payload == b"offline":
            self.connection.announce()

    def _accept(self, payload: bytes) -> None:
        name = payload.decode(errors="replace").strip()
        if name not in self.pipeline.assets.index:
            raise Rejected("command", f"the payload must name an asset, and {brief(name)} is none")
        self.pipeline.engine.accept(self.pipeline.assets.index[name])
        self._state.changed(self.pipeline.now, notably=True)
        self.tally.warn("accept", f"{name}: its present mode is accepted as normal", logging.INFO)


def _kept(config: Config, suffix: str) -> Path | None:
    """Gateways that share a folder have files of their own."""
    folder = config.state_folder
    return folder / f"{config.name}.{suffix}" if folder else None
