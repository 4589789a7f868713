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

# A step costs much the same for one frame as for dozens, so under load frames are left to gather:
# 3 ms between steps at 1,000 frames a second, and next to nothing at a few.
GATHER_PER_RATE = 3e-6
LONGEST_GATHER = 0.01

# Away from the socket for this long, and a quarter of a period, the loop has stalled: on a slow
# card, a reload or a large batch. Arrival times then say nothing of when readings were sent.
STALL = 0.03


class Daemon:
    def __init__(self, file: Path) -> None:
        gc.freeze()  # or each full collection walks the libraries too, and delays a frame
        self._file = file
        # Arrival time starts as the date, so that downtime counts, and then ignores its jumps.
        self._epoch = time.time() - time.monotonic()
        self._gateway = Gateway(*load_setup(file), self._now())
        self._stepped = self._stats_at = self._now()
        self._rate = 0.0  # frames in about the last second
        self._gather = 0.0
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

    def _advance(self, listened: float = 0.0) -> float:
        """Bring arrival time up to now. The socket was watched for `listened` seconds of that."""
        pipeline, now = self._gateway.pipeline, self._now()
        away = now - pipeline.now - listened
        if away > STALL and away > pipeline.bundle.period / 4:
            pipeline.framer.postpone(now - pipeline.now)
        pipeline.now = now
        return now

    def _turn(self) -> None:
        gateway = self._gateway
        connection, framer = gateway.connection, gateway.pipeline.framer
        listened = 0.0
        if not framer or gateway.congested:
            if (pause := self._stepped + self._gather - self._now()) > 0:
                time.sleep(pause)
            began = self._now()
            timeout = max(0.0, min(1.0, framer.deadline - began, self._stats_at - began))
            connection.wait(timeout)
            listened = min(timeout, self._now() - began)
        framer.wall_ahead = time.time() - self._advance(listened)
        for messages in connection.receive(DRAIN):
            self._advance()
            gateway.intake.feed(messages)
        now = self._advance()
        framer.expire(now)
        if framer and not gateway.congested:
            frames, since = gateway.step(), max(now - self._stepped, 1e-6)
            self._rate = self._rate * exp(-since) + frames
            # The rate since the last step ends the gathering as soon as a burst is over.
            self._gather = min(GATHER_PER_RATE * min(self._rate, frames / since), LONGEST_GATHER)
            self._stepped = now
        gateway.tend()
        if now >= self._stats_at:
            self._stats_at = now + gateway.config.stats_every
            if not gateway.congested:
                gateway.publish_stats()
            gateway.tally.mention(framer.drops)
        connection.tend()

    def _reload(self) -> None:
        try:
            self._gateway.reconfigure(*load_setup(self._file))
        except (InputError, OSError) as error:
            self._gateway.tally.counts["reloads_refused"] += 1
            log.error("not reloaded, so the old configuration and bundle go on: %s", error)
        else:
            self._gateway.tally.counts["reloads"] += 1
            self._stats_at = self._now()
            log.info("reloaded %s", self._file)
