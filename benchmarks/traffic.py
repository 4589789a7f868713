"""Load for the speed and soak benchmarks: cheap to send, and its answers cheap to count.

It goes only to a broker that the benchmark has started on loopback, and every run has an end.
"""

import select
import socket
import time
from collections import defaultdict, deque
from collections.abc import Sequence

import orjson
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edge.service.wire import Wire
from firmware_sim.recording import Recording

IN_FLIGHT = 1000  # unanswered frames: keeps a gateway busy, and is too few for it to shed any
PATIENCE = 60.0
STAGGER = 97  # rows between one asset's part of the recording and the next one's
STARTS = 2000


class Traffic:
    """Assets take turns to send a frame: a stamped JSON object or, if `bare`, a number a topic."""

    def __init__(self, port: int, plant: Recording, sensors: Sequence[str], bare: Sequence[bool]):
        self.sent = self.messages = self.answered = self.good = 0
        self.latest = b""
        self.latencies: list[float] = []
        self._times = plant.times
        self._values = plant.values[:, [plant.names.index(sensor) for sensor in sensors]]
        self._sensors = sensors
        self._bare = bare
        self._topics = [
            [f"plant/{asset}/{sensor}".encode() for sensor in sensors] for asset in range(len(bare))
        ]
        self._sent_at: dict[bytes, deque[float]] = defaultdict(deque)
        self._client = _subscriber(port)
        self._wire = Wire(self._client.socket(), 1 << 20)

    def __enter__(self) -> "Traffic":
        return self

    def __exit__(self, *_: object) -> None:
        self._client.socket().close()

    @property
    def capacity(self) -> int:
        return (len(self._times) - STARTS) * len(self._bare)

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
            self._sent_at[b"%d" % self.send()].append(time.monotonic())
            self.serve(0)
            while (wait := start + turn / rate - time.monotonic()) > 0:
                self.serve(wait)
        self._await(self.sent)

    def send(self) -> int:
        turn, asset = divmod(self.sent, len(self._bare))
        row = turn + asset * STAGGER % STARTS
        values = self._values[row].tolist()
        if self._bare[asset]:
            for topic, value in zip(self._topics[asset], values, strict=True):
                self._wire.publish(topic, b"%r" % value)
            self.messages += len(values)
        else:
            body = dict(zip(self._sensors, values, strict=True), time=self._times.item(row))
            self._wire.publish(b"plant/%d" % asset, orjson.dumps(body))
            self.messages += 1
        self.sent += 1
        return asset

    def serve(self, seconds: float) -> None:
        wire = self._wire
        wire.flush()
        select.select([wire], [wire] if wire.unsent else [], [], seconds)
        while (messages := wire.receive()) is not None:
            now = time.monotonic()
            for topic, payload, _ in messages:
                self.latest = payload
                self.good += b'"good"' in payload[:80]
                if self._sent_at and (waiting := self._sent_at[topic.split(b"/")[2]]):
                    self.latencies.append(now - waiting.popleft())
            self.answered += len(messages)

    def _await(self, answers: int) -> None:
        deadline = time.monotonic() + PATIENCE
        self.serve(0)
        while self.answered < answers:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.answered:,} of {self.sent:,} frames were answered")
            self.serve(1)


def _subscriber(port: int) -> Client:
    client, granted = Client(CallbackAPIVersion.VERSION2), []
    client.on_subscribe = lambda *_: granted.append(True)
    client.on_socket_open = lambda _client, _data, link: link.setsockopt(
        socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
    )
    client.connect("127.0.0.1", port, keepalive=3600)
    client.subscribe("softgauge/+/+/readings")
    while not granted:
        if client.loop():
            raise ConnectionError("the broker did not grant the subscription")
    return client
