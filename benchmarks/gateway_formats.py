"""The gateway's CPU time for a frame, in each input format and with each output.

Run it as `python -m benchmarks.commands gateway`. Every asset sends a frame at once, and sends the
next when all are answered. Set PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python for the protobuf that
a 32-bit Pi gets.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

import orjson

from benchmarks.footprint import cpu_seconds
from edge.bundle import load_bundle
from edge.events import iso_time
from firmware_sim.recording import Recording
from testbed.daemon import Daemon
from testbed.mosquitto import Broker, Peer, wait_for
from testbed.ports import free_port
from testbed.sparkplug import Node, metric

ASSETS = 50
WARM_UP_ROWS = 3
CPU_SECONDS = 1.0  # of the gateway, for each figure

Messages = Iterator[tuple[str, bytes]]
Encoder = Callable[[int, float, dict[str, float]], Messages]  # of an asset, a time and its values


def as_json(asset: int, time: float, values: dict[str, float]) -> Messages:
    yield f"plant/{asset}", orjson.dumps({"time": time, **values})


def as_bare_numbers(asset: int, time: float, values: dict[str, float]) -> Messages:
    for name, value in values.items():
        yield f"plant/{asset}/{name}", b"%r" % value


def as_line_protocol(asset: int, time: float, values: dict[str, float]) -> Messages:
    fields = ",".join(f"{name}={value}" for name, value in values.items())
    yield f"plant/{asset}", f"station,site=north {fields} {round(time) * 10**9}".encode()


def as_opc_ua(asset: int, time: float, values: dict[str, float]) -> Messages:
    stamp = iso_time(time)
    fields = {name: {"Value": value, "SourceTimestamp": stamp} for name, value in values.items()}
    message = {"DataSetWriterId": 1, "Timestamp": stamp, "Payload": fields}
    yield f"plant/{asset}", orjson.dumps({"PublisherId": "plc", "Messages": [message]})


class AsSparkplug:
    """An edge node with a device for each asset. After its birth, a metric goes by its alias."""

    def __init__(self) -> None:
        self._node, self._born = Node(), set[int]()

    def __call__(self, asset: int, time: float, values: dict[str, float]) -> Messages:
        if not self._born:
            yield self._node.message("NBIRTH", time=time)[:2]
        born = asset in self._born
        self._born.add(asset)
        metrics = [
            metric(None if born else name, value, alias=alias, timestamp=round(1000 * time))
            for alias, (name, value) in enumerate(values.items())
        ]
        yield self._node.message("DDATA" if born else "DBIRTH", str(asset), metrics, time)[:2]


def cases() -> dict[str, tuple[Encoder, dict]]:
    """For one run each: how the devices write, and what gateway.yaml says."""
    port = free_port()
    topic = {"topic": "plant/{asset}"}
    return {
        "JSON in, `readings` out": (as_json, {}),
        "bare numbers in": (as_bare_numbers, {}),
        "line protocol in": (as_line_protocol, {"inputs": [topic | {"format": "influx"}]}),
        "OPC UA in": (as_opc_ua, {"inputs": [topic | {"format": "opcua"}]}),
        "Sparkplug B in": (AsSparkplug(), {"inputs": [{"sparkplug": "plant"}]}),
        "also `per_sensor` out": (as_json, {"outputs": {"per_sensor": True}}),
        "also `home_assistant` out": (as_json, {"outputs": {"home_assistant": True}}),
        "also `influx` out": (as_json, {"outputs": {"influx": True}}),
        "also `sparkplug` out": (as_json, {"outputs": {"sparkplug": "gauges"}}),
        "also `metrics`, read once a period": (as_json, {"metrics": f"127.0.0.1:{port}"}),
        "also the rolling record": (as_json, {"record": {"rolling": True, "folder": "record"}}),
    }


@contextmanager
def running_gateway(
    bundle: Path, plant: Recording, assets: int, encode: Encoder = as_json, **settings: object
) -> Iterator[tuple[Daemon, Callable[[int], None]]]:
    """A gateway on its own broker, and a function that plays one row of `plant` for every asset."""
    physical = plant.only([sensor.name for sensor in load_bundle(bundle).physical])

    def play(peer: Peer, row: int) -> None:
        values = dict(zip(physical.names, physical.values[row].tolist(), strict=True))
        peer.messages.clear()
        for asset in range(assets):
            for topic, payload in encode(asset, plant.times.item(row), values):
                peer.publish(topic, payload)
        wait_for(lambda: len(peer.messages) >= assets, "a frame of each asset")

    with (
        TemporaryDirectory() as folder,
        Broker(Path(folder)) as broker,
        Peer(broker, ["softgauge/+/status", "softgauge/+/+/readings"]) as peer,
    ):
        daemon = Daemon(Path(folder), broker, bundle, stats_every=5, **settings).start()
        try:  # `with` would print the gateway's log among the rows of the table
            peer.wait("softgauge/+/status")
            yield daemon, partial(play, peer)
        finally:
            daemon.kill()


def cpu_per_frame(bundle: Path, plant: Recording, case: str) -> float:
    encode, settings = cases()[case]
    with running_gateway(bundle, plant, ASSETS, encode, **settings) as (daemon, play):
        for row in range(WARM_UP_ROWS):
            play(row)
        start = cpu_seconds(daemon)
        for row in range(WARM_UP_ROWS, len(plant.times)):
            play(row)
            if "metrics" in settings:
                urlopen(f"http://{settings['metrics']}/metrics").read()
            if (spent := cpu_seconds(daemon) - start) >= CPU_SECONDS:
                break
    return spent / ((row + 1 - WARM_UP_ROWS) * ASSETS)
