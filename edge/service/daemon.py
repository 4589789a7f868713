"""The gateway's loop: sleep, drain the socket, step the engine once, and publish."""

import gc
import time
from math import exp
from pathlib import Path

from edge.config.setup import load_setup
from edge.errors import InputError
from edge.service.gateway import Gateway
from edge.service.supervisor import Supervisor
from edge.service.tally import log

DRAIN = 0.05  # seconds of reading before the engine has its turn
NOTHING_HEARD = 60.0  # seconds after which an empty subscription is worth a word

# A step costs much the same for one frame as for dozens, so under load frames are left to gather:
# 3 ms between steps at 1,000 frames a second, and next to nothing at a few.
GATHER_PER_RATE = 3e-6
LONGEST_GATHER = 0.01


class Daemon:
    def __init__(self, file: Path) -> None:
        gc.freeze()  # or each full collection walks the libraries too, and delays a frame
        self._file = file
        # Arrival time starts as the date, so that downtime counts, and then ignores its jumps.
        self._epoch = time.time() - time.monotonic()
        self._gateway = Gateway(*load_setup(file), self._now())
        self._started = self._stepped = self._stats_at = self._now()
        self._rate = 0.0  # frames in about the last second
        self._status = ""

    def run(self) -> None:
        gateway = self._gateway
        with Supervisor(gateway.connection.bell) as supervisor:
            bundle = gateway.pipeline.bundle
            log.info("ready: %d physical, %d virtual", len(bundle.physical), len(bundle.virtual))
            if not gateway.config.state_folder:
                log.info('"state" is not set, so a restart forgets what has been learnt')
            while not supervisor.stop_asked:
                self._turn()
                supervisor.feed_watchdog(gateway.pipeline.now)
                if supervisor.reload_asked:
                    supervisor.reload_asked = False
                    self._reload()
                if self._status != (status := gateway.connection.problem or "running"):
                    self._status = status
                    supervisor.notify(f"STATUS={status}")
            supervisor.notify("STOPPING=1")
            gateway.close()

    def _now(self) -> float:
        return time.monotonic() + self._epoch

    def _turn(self) -> None:
        gateway = self._gateway
        connection, pipeline, framer = gateway.connection, gateway.pipeline, gateway.pipeline.framer
        if not framer or gateway.congested:
            gather = min(GATHER_PER_RATE * self._rate, LONGEST_GATHER)
            if (pause := self._stepped + gather - self._now()) > 0:
                time.sleep(pause)
            connection.wait(min(1.0, min(framer.deadline, self._stats_at) - self._now()))
        framer.wall_ahead = time.time() - self._now()
        for messages in connection.receive(DRAIN):
            pipeline.now = self._now()
            gateway.intake.feed(messages)
        now = pipeline.now = self._now()
        framer.expire(now)
        if framer and not gateway.congested:
            self._rate = self._rate * exp(self._stepped - now) + gateway.step()
            self._stepped = now
        gateway.tend()
        if now >= self._stats_at:
            self._stats_at = now + gateway.config.stats_every
            self._report(now)
        connection.tend()

    def _report(self, now: float) -> None:
        gateway = self._gateway
        tally = gateway.tally
        if not gateway.congested:
            gateway.publish_stats()
        tally.mention(gateway.pipeline.framer.drops)
        waited = gateway.connection.session and now > self._started + NOTHING_HEARD
        if waited and not tally.counts["messages"]:
            tally.warn("nothing", "subscribed, nothing received; check the topics and access rules")

    def _reload(self) -> None:
        try:
            self._gateway.reconfigure(*load_setup(self._file))
        except InputError as error:
            self._gateway.tally.counts["reloads_refused"] += 1
            log.error("not reloaded, so the old configuration and bundle go on: %s", error)
        else:
            self._gateway.tally.counts["reloads"] += 1
            self._stats_at = self._now()
            log.info("reloaded %s", self._file)
