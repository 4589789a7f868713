"""`softgauge-edge run`. Its loop waits, reads messages, steps the engine once, and publishes."""

import gc
import os
import time
from math import exp
from pathlib import Path

from edge.bundle import Bundle
from edge.config.setup import load_setup
from edge.errors import InputError
from edge.mqtt.stats import log
from edge.service.control import ControlSocket, Report
from edge.service.gateway import Gateway
from edge.service.loop_calls import LoopCalls
from edge.service.metrics import MetricsServer
from edge.service.supervisor import Supervisor
from edge.service.tuning import DEFAULT_SETTINGS, ServiceSettings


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
        self._stepped_at = self._stats_at = self._now()
        self._rate = 0.0  # frames in about the last second
        self._batch_delay = 0.0
        self._status = ""

    def run(self) -> None:
        gateway, client = self._gateway, self._gateway.client
        with Supervisor(client.waker) as supervisor:
            _log_ready(gateway.pipeline.bundle)
            if not gateway.config.state_folder:
                log.info('"state" is not set, so a restart forgets what has been learnt')
            self._control.start(self._calls, self._report)
            while not supervisor.stop_asked:
                self._run_once()
                self._calls.run_waiting()
                supervisor.feed_watchdog(gateway.pipeline.now)
                if supervisor.reload_asked:
                    supervisor.reload_asked = False
                    self._reload()
                if self._status != (status := client.problem or client.warning or "running"):
                    self._status = status
                    supervisor.notify(f"STATUS={status}")
            supervisor.notify("STOPPING=1")
            self._control.close()
            self._metrics.close()
            gateway.close()

    def _now(self) -> float:
        return time.monotonic() + self._epoch

    def _advance_clock(self, waited: float = 0.0) -> float:
        """Bring the pipeline's arrival time up to now, and return it.

        `waited` is how many of the seconds since the last call were spent waiting on the socket.
        If the rest is long, the loop has stalled, and open frames get that much more time.
        """
        pipeline, now = self._gateway.pipeline, self._now()
        busy = now - pipeline.now - waited
        if busy > self._settings.stall_time and busy > pipeline.bundle.period / 4:
            pipeline.framer.postpone(now - pipeline.now)
        pipeline.now = now
        return now

    def _run_once(self) -> None:
        gateway, settings = self._gateway, self._settings
        client, framer = gateway.client, gateway.pipeline.framer
        waited = 0.0
        # The framer is true while it has closed frames for the engine.
        if not framer or gateway.congested:
            if (pause := self._stepped_at + self._batch_delay - self._now()) > 0:
                time.sleep(pause)
            began = self._now()
            timeout = max(0.0, min(1.0, gateway.deadline - began, self._stats_at - began))
            client.wait(timeout, gateway.sparkplug.client)
            waited = min(timeout, self._now() - began)
        self._advance_clock(waited)
        gateway.pipeline.set_wall_clock(time.time())
        for messages in client.receive(settings.read_time):
            self._advance_clock()
            gateway.router.feed(messages)
        now = self._advance_clock()
        gateway.pipeline.expire()
        if framer and not gateway.congested:
            frames, since = gateway.step(), max(now - self._stepped_at, 1e-6)
            self._rate = self._rate * exp(-since) + frames
            # Taking the lower rate drops the batching delay as soon as a burst is over.
            delay = settings.batch_delay_per_rate * min(self._rate, frames / since)
            self._batch_delay = min(delay, settings.longest_batch_delay)
            self._stepped_at = now
        gateway.maintain()
        if now >= self._stats_at:
            self._stats_at = now + gateway.config.stats_every
            if not gateway.congested:
                gateway.publish_stats()
            gateway.stats.log_new_drops(framer.drops)
        client.maintain()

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
        self._stats_at = self._now()
        log.info("reloaded %s, with bundle %s", self._file, self._gateway.pipeline.bundle.label)
        return None


def _log_ready(bundle: Bundle) -> None:
    counts = len(bundle.physical), len(bundle.virtual)
    log.info("ready: %d physical, %d virtual, with bundle %s", *counts, bundle.label)
    if bundle.fleet:
        log.info("each of the bundle's %d assets has its own roles", len(bundle.fleet.names))
