"""Load for the speed and soak benchmarks: cheap to send, and its answers cheap to count.

It goes only to a broker that the benchmark has started on loopback, and every run has an end.
"""

import time
from collections import defaultdict, deque
from collections.abc import Sequence

from benchmarks.gateway_formats import Encoder
from edge.config.broker import Address, Login
from edge.mqtt.client import ClientSettings, Session
from firmware_sim.recording import Recording

IN_FLIGHT = 1000  # unanswered frames: keeps a gateway busy, and is too few for it to shed any
TIMEOUT = 60.0
STAGGER = 97  # rows between one asset's part of the recording and the next one's
STARTS = 2000


class Traffic:
    """Assets take turns to send a frame, each in the form that its encoder gives."""

    def __init__(
        self, port: int, plant: Recording, sensors: Sequence[str], encoders: Sequence[Encoder]
    ) -> None:
        self.sent = self.messages = self.answered = 0
        self.in_episode = 0  # answers that show an open one
        self.latest = b""
        self.latencies: list[float] = []
        self._times = plant.times
        self._values = plant.values[:, [plant.names.index(sensor) for sensor in sensors]]
        self._sensors = sensors
        self._encoders = encoders
        self._sent_at: dict[str, deque[float]] = defaultdict(deque)
        self._session = _subscribed_session(port)

    def __enter__(self) -> "Traffic":
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    @property
    def capacity(self) -> int:
        return (len(self._times) - STARTS) * len(self._encoders)

    def flat_out(self, frames: int, seconds: float = 3600) -> None:
        """As fast as they are answered, until either limit is reached."""
        last, until = min(self.sent + frames, self.capacity), time.monotonic() + seconds
        while self.sent < last and time.monotonic() < until:
            while self.sent < min(last, self.answered + IN_FLIGHT):
                self.send()
            self._await(self.sent - IN_FLIGHT // 2)
        self._await(self.sent)

    def steady(self, rate: float, seconds: float) -> None:
        """Evenly spaced frames, whether or not they are answered; each answer is timed."""
        start = time.monotonic()
        for turn in range(1, int(rate * seconds) + 1):
            self._sent_at[str(self.send())].append(time.monotonic())
            self.serve(0)
            while (wait := start + turn / rate - time.monotonic()) > 0:
                self.serve(wait)
        self._await(self.sent)

    def send(self) -> int:
        turn, asset = divmod(self.sent, len(self._encoders))
        row = turn + asset * STAGGER % STARTS
        values = dict(zip(self._sensors, self._values[row].tolist(), strict=True))
        for topic, payload in self._encoders[asset](asset, self._times.item(row), values):
            self._session.publish(topic, payload)
            self.messages += 1
        self.sent += 1
        return asset

    def serve(self, seconds: float) -> None:
        session = self._session
        session.flush()
        session.wait(seconds)
        while (messages := session.receive()) is not None:
            now = time.monotonic()
            for topic, payload, _ in messages:
                self.latest = payload
                self.in_episode += b'"severity":"' in payload[-30:]
                if self._sent_at and (waiting := self._sent_at[topic.split("/")[2]]):
                    self.latencies.append(now - waiting.popleft())
            self.answered += len(messages)

    def _await(self, answers: int) -> None:
        deadline = time.monotonic() + TIMEOUT
        self.serve(0)
        while self.answered < answers:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.answered:,} of {self.sent:,} frames were answered")
            self.serve(1)


def _subscribed_session(port: int) -> Session:
    login = Login(Address("127.0.0.1", port), "traffic")
    session = Session(login, ["softgauge/+/+/readings"], 1 << 20, ClientSettings(keepalive=3600))
    session.connect()
    deadline = time.monotonic() + TIMEOUT
    while not session.subscribed:
        if time.monotonic() > deadline:
            raise TimeoutError("the broker did not grant the subscription")
        session.flush()
        session.wait(1)
        session.receive()
    return session
