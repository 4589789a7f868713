"""The gateway's loop: drain the socket, step the engine once, publish, and sleep."""

import logging
import signal
import time
from zoneinfo import ZoneInfo

import orjson

from edge.bundle import Bundle
from edge.config.settings import Config
from edge.engine.engine import Engine
from edge.engine.framer import Framer
from edge.payloads.decoder import Decoder
from edge.payloads.readings import describe
from edge.payloads.topics import ROOT
from edge.payloads.values import Rejected
from edge.service.assets import Assets
from edge.service.connection import Connection
from edge.service.intake import Intake
from edge.service.outbox import Outbox
from edge.service.session import Login
from edge.service.tally import Tally, log

BATCH = 500  # frames in one step of the engine
DRAIN = 0.05  # seconds of reading before the engine has its turn
UNSENT = 1 << 20  # bytes that may wait for the broker before frames wait instead


class Daemon:
    def __init__(self, config: Config, bundle: Bundle) -> None:
        self._config = config
        self._prefix = f"{ROOT}/{config.name}"
        self._names = [sensor.name for sensor in bundle.sensors]
        self._tally = tally = Tally()
        self._assets = Assets(config.limits.assets)
        self._engine = Engine(bundle, config.limits.assets)
        self._framer = Framer(
            bundle.sensors, len(bundle.physical), bundle.period, config.limits.backlog
        )
        decoder = Decoder(config, bundle.sensors, ZoneInfo(bundle.timezone), tally.drop)
        self._intake = Intake(decoder, tally)
        self._outbox = Outbox(tally)
        login = Login(config.broker, f"softgauge-{config.name}", f"{self._prefix}/status")
        self._connection = Connection(login, decoder.filters, config.limits.payload, tally)
        self._stats_at = 0.0
        self._stopping = False

    def run(self) -> None:
        signal.set_wakeup_fd(self._connection.bell.fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        log.info("ready")
        while not self._stopping:
            self._turn()
        self._stats_at = 0.0
        self._publish_stats(time.monotonic())
        signal.set_wakeup_fd(-1)
        self._connection.close()

    def _turn(self) -> None:
        connection, framer = self._connection, self._framer
        now = time.monotonic()
        due = now if framer and not self._congested() else min(framer.deadline, self._stats_at)
        connection.wait(min(1.0, due - now))
        framer.wall_ahead = time.time() - time.monotonic()
        for messages in connection.receive(DRAIN):
            now = time.monotonic()
            self._tally.counts["messages"] += len(messages)
            for name, stamp, columns, values in self._intake.readings(messages):
                try:
                    asset = self._assets.index.get(name)
                    asset = self._assets.admit(name) if asset is None else asset
                    framer.add(asset, columns, values, now, stamp)
                except Rejected as rejection:
                    self._tally.drop(*rejection.args)
        now = time.monotonic()
        framer.expire(now)
        if framer and not self._congested():
            self._step()
        self._outbox.deliver(connection.session, self._prefix)
        self._publish_stats(now)
        connection.tend()

    def _congested(self) -> bool:
        session = self._connection.session
        return session is not None and len(session.wire.unsent) > UNSENT

    def _step(self) -> None:
        results = self._engine.step(self._framer.take(BATCH))
        names = self._assets.names
        self._tally.counts.update(frames=len(results.times), events=len(results.events))
        for event in results.events:
            self._outbox.add(names[event.asset], event.payload(names[event.asset]))
            self._tally.warn(event.kind, f"{names[event.asset]}: {event.message}", logging.INFO)
        if not (session := self._connection.session):
            self._tally.drop("offline", "readings do not wait for the broker", len(results.times))
            return
        readings = describe(results, self._names)
        for asset, reading in zip(results.assets.tolist(), readings, strict=True):
            topic = f"{self._prefix}/{names[asset]}/readings"
            session.wire.publish(topic.encode(), orjson.dumps(reading))

    def _publish_stats(self, now: float) -> None:
        if now < self._stats_at:
            return
        self._stats_at = now + self._config.stats_every
        if session := self._connection.session:
            stats = {
                **self._tally.counts,
                "assets": len(self._assets.index),
                "waiting": len(self._framer),
                "drops": self._tally.drops + self._framer.drops,
            }
            session.wire.publish(f"{self._prefix}/stats".encode(), orjson.dumps(stats))
