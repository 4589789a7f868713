"""A broker, real gateways and a simulated fleet, with the checks that every trial must pass."""

import signal
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import numpy as np
import orjson

from edge.bundle import load_bundle
from edge.engine.engine import Engine
from edge.engine.records import Frames
from firmware_sim.commands.sources import sensors_of, simulated
from firmware_sim.dialects import DIALECTS
from firmware_sim.fleet import Fleet
from firmware_sim.network import Address, Network
from testbed.daemon import Daemon
from testbed.mosquitto import Broker

INPUTS = [dialect.input for dialect in DIALECTS.values()]
TIMEOUT = 60
# With no limit on its queues the broker drops nothing, so every loss is the gateway's to count.
BROKER = "allow_anonymous true\nmax_queued_messages 0"


class Site(ExitStack):
    """Runs them all inside `with`. `gateways` holds the settings of each gateway.

    The fleet's last asset, `bystander`, has no incidents, so it shows whether assets are isolated.
    """

    def __init__(self, folder, bundle_path, scenario, gateways=({},)):
        super().__init__()
        self.bundle = load_bundle(bundle_path)
        self.broker = Broker(folder, BROKER)
        self.daemons = []
        for number, settings in enumerate(gateways):
            own = {"name": f"gateway{number}", "state": f"state{number}", "inputs": INPUTS}
            own["stats_every"] = 0.1
            self.daemons.append(Daemon(folder, self.broker, bundle_path, **own | settings))
        self.daemon = self.daemons[0]
        self.network = Network(Address("127.0.0.1", self.broker.port))
        recordings = simulated(self.bundle, scenario)
        self.fleet = Fleet(self.network, scenario, sensors_of(self.bundle), recordings)
        self.scorecard = self.fleet.scorecard
        self.bystander = self.fleet.assets[-1]
        self._bystander_readings = self.collect(f"softgauge/+/{self.bystander.name}/readings")
        self._rows = self.fleet.play()

    def __enter__(self):
        try:
            for part in (self.broker, self.network, *self.daemons):
                self.enter_context(part)
            self.wait_until_up()
        except BaseException:
            self.close()
            raise
        return self

    def collect(self, topic):
        """A list that fills with the objects published there."""
        heard = []
        name = f"collect{len(self.network.links)}"
        self.network.listen(name, [topic], lambda each: heard.append(orjson.loads(each.payload)))
        return heard

    def wait(self, condition, what):
        assert self.network.wait_for(condition, TIMEOUT), f"gave up waiting for {what}"

    def wait_until_up(self):
        self.wait(lambda: self.network.connected, "the devices to connect")
        self.stats()

    def stats(self):
        """The first gateway's next stats, once no gateway has a frame waiting."""
        latest = self.scorecard.stats
        for _ in range(2):  # the first may have been on its way already
            latest.clear()
            self.wait(
                lambda: [each["waiting"] for each in latest.values()] == [0] * len(self.daemons),
                "the gateways' stats",
            )
        return defaultdict(int, latest["gateway0"] | latest["gateway0"]["drops"])

    def play(self, frames):
        for _ in zip(range(frames), self._rows, strict=False):
            pass

    @contextmanager
    def gateway_stopped(self):
        self.daemon.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.daemon.process.send_signal(signal.SIGCONT)

    def check(self):
        """Plays to the end, and returns the facts worth reporting."""
        scorecard, last = self.scorecard, len(self.bystander.sensed) - 1
        self.play(last + 2)
        self.wait(
            lambda: scorecard.latest.get(self.bystander.name, [0])[0] == last, "the last frame"
        )
        self.stats()
        assert not scorecard.unreadable, "a message was not JSON, or held NaN"
        assert not scorecard.wrong[None], f"wrong but good: {scorecard.first_wrong}"
        assert all(len(gateways) == 1 for gateways in scorecard.served_by.values())
        assert len(scorecard.served_by) == len(self.fleet.assets)
        assert all(daemon.process.poll() is None for daemon in self.daemons)
        assert not any("Traceback" in daemon.log for daemon in self.daemons)
        return {
            "frames sent": scorecard.expected,
            "unanswered": scorecard.lost,
            "held too long": scorecard.outdated,
            "events": len(scorecard.alarms),
            "false events": len(scorecard.false_alarms()),
        }

    def check_events(self):
        """Every event that the gateway has raised since it started has come."""
        raised = self.stats()["events"]
        assert raised
        self.wait(lambda: len(self.scorecard.alarms) == raised, f"all {raised} events")

    def check_bystander(self):
        """Its readings are those of an engine that serves no other asset and is never disturbed."""
        truth, physical = self.bystander.truth, len(self.bundle.physical)
        readings = truth.values.copy()
        readings[:, physical:] = np.nan
        frames = Frames(np.zeros(len(readings), np.intp), truth.times, truth.times, readings)
        alone = Engine(self.bundle).step(frames)
        self.wait(
            lambda: len(self._bystander_readings) >= len(readings), "the bystander's readings"
        )
        published = [
            [each["values"][name] for name in truth.names] for each in self._bystander_readings
        ]
        np.testing.assert_allclose(np.array(published, float), alone.values, rtol=1e-4, atol=1e-4)
