"""Builds the assets and devices of a scenario, and plays them frame by frame."""

import time
from collections.abc import Iterator, Sequence
from functools import partial

from firmware_sim.device import Device
from firmware_sim.incidents import Sensors, build_asset
from firmware_sim.network import Network
from firmware_sim.recording import Recording
from firmware_sim.scenario import Scenario
from firmware_sim.scorecard import DEFAULT_SCORING, TOPIC_FILTERS, Scorecard, ScoringSettings

QUIET_SECONDS = 3.0  # after this long without an answer, unanswered frames count as lost


class Fleet:
    """Simulated devices that publish to a gateway, and a scorecard of the gateway's answers.

    The assets take `recordings` in turn. These must have the same times, and `sensors` as columns.
    """

    def __init__(
        self,
        network: Network,
        scenario: Scenario,
        sensors: Sensors,
        recordings: Sequence[Recording],
        scoring: ScoringSettings = DEFAULT_SCORING,
    ) -> None:
        self.network = network
        self._times = recordings[0].times
        self._period = recordings[0].period
        self._speed = scenario.effective_speed(self._period)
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
        self.scorecard = Scorecard(self.assets, sensors, scoring)
        for index, asset in enumerate(self.assets):
            self.scorecard.zone_errors[asset.name] = 3600 * scenario.firmware_of(index).zone_error
        self.listener = network.listen("sim-scorecard", TOPIC_FILTERS, self.scorecard.receive)
        self.devices = [
            Device(
                network,
                asset,
                sensors,
                scenario.firmware_of(index),
                number,
                scenario.seed,
                [
                    each
                    for each in scenario.troubles
                    if (each.asset, each.device) == (index, number)
                ],
                partial(self.scorecard.latest_value, asset.name),
            )
            for index, asset in enumerate(self.assets)
            for number in range(scenario.firmware_of(index).devices)
        ]

    def play(self) -> Iterator[int]:
        """Play the frames at the scenario's speed, yielding each one's number just before it."""
        start = time.monotonic()
        if self._speed == 1:
            # A gateway gives readings without a timestamp the time of its own clock, so a
            # real-time run must start at the recording's first time.
            start += max(self._times[0] - time.time(), 0)
        seconds = self._period / self._speed
        for row in range(len(self._times)):
            yield row
            schedule = sorted((device.delay(), index) for index, device in enumerate(self.devices))
            for delay, index in schedule:
                device = self.devices[index]
                self.network.serve(start + (row + delay) * seconds)
                if device.play_frame(row, delay):
                    self.scorecard.expect(device.asset, row)

    def collect(self) -> None:
        """Wait until every frame is answered or the gateway stops answering."""
        # If a reading is missing, the gateway answers the frame only when its period is over.
        timeout = self._period / self._speed + QUIET_SECONDS
        scorecard, received = self.scorecard, -1
        while scorecard.frames > received and scorecard.lost:
            received = scorecard.frames
            self.network.wait_for(lambda: not scorecard.lost, timeout)
            timeout = QUIET_SECONDS
        # Events travel at QoS 1, and may arrive after the readings of their frame.
        self.network.serve(time.monotonic() + 0.3)
