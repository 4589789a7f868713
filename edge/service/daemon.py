"""`softgauge-edge run`. Its loop waits, reads messages, steps the engine once, and publishes.

After a wait the processor's caches are cold, so a lone frame costs in proportion to the code that
it touches. Hence most passes that bring only readings leave out all other work, the maintenance.
"""

import ctypes
import gc
import os
import sys
import time
from math import inf
from pathlib import Path

from edge.bundle import Bundle
from edge.config.setup import load_setup
from edge.errors import InputError
from edge.mqtt.stats import log
from edge.service.control import ControlSocket, Report
from edge.service.gateway import Gateway
from edge.service.loop_calls import LoopCalls
from edge.service.metrics import MetricsServer
from edge.service.pacing import Pacing
from edge.service.supervisor import Supervisor
from edge.service.tuning import DEFAULT_SETTINGS, ServiceSettings

# Keep-alive, the watchdog and the saving of files have no deadline, but are seen to this often.
# It is over a second, so that a plant which reports every second causes no other wake-up.
LONGEST_WAIT = 1.25


class Daemon:
    """Runs the gateway that `file` configures until a signal stops it. SIGHUP reloads it."""

    def __init__(self, file: Path, settings: ServiceSettings = DEFAULT_SETTINGS) -> None:
        gc.freeze()  # keeps library objects out of full collections, which delay frames
        self._file = file
        self._settings = settings
        # Arrival time starts at the wall clock, so that downtime counts, and is then monotonic.
        self._epoch = time.time() - time.monotonic()
        self._control = ControlSocket(file)
        self._gateway = Gateway(*load_setup(file), self._now(), settings)
        self._calls = LoopCalls(self._gateway.client.waker)
        self._metrics = MetricsServer(self._gateway, self._calls)
        self._pacing = Pacing(settings, self._now())
        self._stats_at = self._trim_at = self._now()
        self._maintain_at = self._routine_until = -inf  # the latter if readings come meanwhile
        self._status = ""

    def run(self) -> None:
        gateway, client = self._gateway, self._gateway.client
        with Supervisor(client.waker) as supervisor:
            _log_ready(gateway.pipeline.bundle)
            if not gateway.config.state_folder:
                log.info('"state" is not set, so a restart forgets what has been learnt')
            self._control.start(self._calls, self._report)
            while not supervisor.stop_asked:
                self._wait()
                routine = self._read_and_step()
                if routine and gateway.pipeline.now < self._routine_until:
                    self._maintain_at = self._routine_until
                else:
                    self._maintain(supervisor)
            supervisor.notify("STOPPING=1")
            self._control.close()
            self._metrics.close()
            gateway.close()

    def _now(self) -> float:
        return time.monotonic() + self._epoch

    def _advance_clock(self, longest_wait: float = 0.0) -> float:
        """Bring the pipeline's arrival time up to now, and return it.

        Up to `longest_wait` of the seconds since the last call were spent waiting on the socket.
        If the rest is long, the loop has stalled, and open frames get that much more time.
        """
        pipeline, now = self._gateway.pipeline, time.monotonic() + self._epoch
        busy = now - pipeline.now - longest_wait
        if busy > self._settings.stall_time and busy > pipeline.bundle.period / 4:
            pipeline.framer.postpone(now - pipeline.now)
        pipeline.now = now
        return now

    def _wait(self) -> None:
        """Sleep until a message comes or something is due, unless frames can be processed."""
        gateway, waited = self._gateway, 0.0
        pipeline = gateway.pipeline
        # The framer is true while it has closed frames for the engine.
        if not pipeline.framer or gateway.congested:
            began = self._now()
            if (pause := self._pacing.pause_until - began) > 0:
                time.sleep(pause)
                began = self._now()
            timeout = max(0.0, min(self._maintain_at, pipeline.deadline) - began)
            gateway.client.wait(timeout, gateway.sparkplug.client)
            waited = min(timeout, self._now() - began)
        self._advance_clock(waited)
        pipeline.set_wall_clock(time.time())

    def _read_and_step(self) -> bool:
        """Returns whether this only turned readings into frames and results, as it usually does."""
        gateway, routine = self._gateway, None
        client, pipeline = gateway.client, gateway.pipeline
        for messages in client.receive(self._settings.read_time):
            self._advance_clock()
            routine = gateway.router.feed(messages) and routine is not False
        now = self._advance_clock()
        if now >= pipeline.deadline:
            pipeline.expire()
            routine = False
        pacing, period = self._pacing, pipeline.bundle.period
        if pacing.may_step(now, client.behind) and pipeline.framer and not gateway.congested:
            frames = gateway.step()
            pacing.stepped(frames, now, self._now(), period)
        if client.behind and pacing.flooded(now, period):
            client.discard_unread()
        client.flush()
        return bool(routine) and gateway.settled

    def _maintain(self, supervisor: Supervisor) -> None:
        """Everything but readings and their results."""
        gateway, client = self._gateway, self._gateway.client
        self._calls.run_waiting()
        if supervisor.reload_asked:
            supervisor.reload_asked = False
            self._reload()
        now = gateway.pipeline.now
        gateway.maintain()
        if now >= self._stats_at:
            self._stats_at = now + gateway.config.stats_every
            if not gateway.congested:
                gateway.publish_stats()
            gateway.stats.log_new_drops(gateway.pipeline.framer.drops)
        client.maintain()
        if now >= self._trim_at:
            self._trim_at = now + self._settings.trim_interval
            _return_freed_memory()
        supervisor.feed_watchdog(now)
        if self._status != (status := client.problem or client.warning or "running"):
            self._status = status
            supervisor.notify(f"STATUS={status}")
        self._maintain_at = min(now + LONGEST_WAIT, gateway.deadline, self._stats_at)
        self._routine_until = min(self._maintain_at, now + self._settings.maintain_within)

    def _report(self, reload: bool) -> Report:
        refusal = self._reload() if reload else None
        bundle = self._gateway.pipeline.bundle
        return Report(os.getpid(), bundle.label, bundle.loaded_from, refusal)

    def _reload(self) -> str | None:
        """Returns the cause if the reload is refused."""
        try:
            config, bundle = load_setup(self._file)
            with self._metrics.reconfiguring(config):
                self._gateway.reconfigure(config, bundle)
        except (InputError, OSError) as error:
            self._gateway.stats.counts["reloads_refused"] += 1
            label = self._gateway.pipeline.bundle.label
            log.error(
                "not reloaded, so the old configuration and bundle %s go on: %s", label, error
            )
            return str(error)
        gc.collect()  # the old pipeline's parts refer to each other, and hold its bundle
        self._gateway.stats.counts["reloads"] += 1
        self._stats_at = self._trim_at = self._now()
        log.info("reloaded %s, with bundle %s", self._file, self._gateway.pipeline.bundle.label)
        return None


def _return_freed_memory() -> None:
    """glibc keeps what a burst of frames or a reload has freed, unless it is told otherwise."""
    if trim := sys.platform == "linux" and getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _log_ready(bundle: Bundle) -> None:
    counts = len(bundle.physical), len(bundle.virtual)
    log.info("ready: %d physical, %d virtual, with bundle %s", *counts, bundle.label)
    if bundle.fleet:
        log.info("each of the bundle's %d assets has its own roles", len(bundle.fleet.names))
