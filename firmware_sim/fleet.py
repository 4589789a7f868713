"""A scenario's assets and devices, played frame by frame."""

import time
from collections.abc import Iterator, Sequence

from firmware_sim.device import Device
from firmware_sim.incidents import Sensors, build_asset
from firmware_sim.network import Network
from firmware_sim.recording import Recording
from firmware_sim.scenario import Scenario
from firmware_sim.scorecard import FILTERS, Scorecard

QUIET_SECONDS = 3.0  # without an answer, after which the missing frames count as lost


class Fleet:
    """Assets take `recordings` in turn. All have the same times, and `sensors` as columns."""

    def __init__(
        self,
        network: Network,
        scenario: Scenario,
        sensors: Sensors,
        recordings: Sequence[Recording],
    ) -> None:
        self.network = network
        self._times = recordings[0].times
        self._period = recordings[0].period
        self._speed = scenario.pace(self._period)
        self.assets = [
            build_asset(
                f"sim-{number:03}",
                recordings[number % len(recordings)],
                sensors,
                [each for each in scenario.incidents if each.asset == number],
                scenario.seed + number,
            )
            for number in range(scenario.assets)
        ]
        self.scorecard = Scorecard(self.assets, sensors)
        self.listener = network.listen("sim-scorecard", FILTERS, self.scorecard.receive)
        self.devices = [
            Device(network, asset, sensors, scenario.firmware_of(index), number, scenario.seed)
            for index, asset in enumerate(self.assets)
            for number in range(scenario.firmware_of(index).devices)
        ]

    def play(self) -> Iterator[int]:
        """Yields each frame's number just before playing it."""
        start = time.monotonic()
        if self._speed == 1:
            # A gateway dates unstamped readings by its own clock, so these times must be true.
            start += max(self._times[0] - time.time(), 0)
        seconds = self._period / self._speed
        for row in range(len(self._times)):
            yield row
            turns = sorted((device.delay(), index) for index, device in enumerate(self.devices))
            for delay, index in turns:
                device = self.devices[index]
                self.network.serve(start + (row + delay) * seconds)
                if device.act(row, delay):
                    self.scorecard.expect(device.asset, row)

    def collect(self) -> None:
        """Wait for the last answers."""
        # A frame that lacks a reading closes only when its period is over.
        patience = self._period / self._speed + QUIET_SECONDS
        scorecard, heard = self.scorecard, -1
        while scorecard.frames > heard and scorecard.lost:
            heard = scorecard.frames
            self.network.wait_for(lambda: not scorecard.lost, patience)
            patience = QUIET_SECONDS
        # Events travel at QoS 1, and may trail the readings of their frame.
        self.network.serve(time.monotonic() + 0.3)
