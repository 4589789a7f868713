"""CPU time for a frame, with Sparkplug B beside JSON: `python -m benchmarks.sparkplug`.

Set PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python for the protobuf that a 32-bit Pi gets.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.footprint import cpu_seconds, mebibytes
from edge.bundle import load_bundle
from firmware_sim.plant import simulate
from testbed.daemon import Daemon
from testbed.mosquitto import Broker, Peer, wait_for
from testbed.plant_bundle import WEEK, train_on_a_week
from testbed.sparkplug import Node, metric

ASSETS, ROWS, SENSORS = 100, 200, 50
ROWS_IN_FLIGHT = 10  # the first so many are not timed
CASES = {  # whether Sparkplug B comes in, and whether it goes out
    "JSON in, JSON out": (False, False),
    "Sparkplug B in, JSON out": (True, False),
    "JSON in, JSON and Sparkplug B out": (False, True),
}


def send(peer: Peer, node: Node | None, time: float, values: dict[str, float], first: bool) -> None:
    """One row for each asset, in which every value has changed."""
    metrics = [
        metric(name if first else None, value, alias=alias, timestamp=round(1000 * time))
        for alias, (name, value) in enumerate(values.items())
    ]
    if node and first:
        peer.publish(*node.message("NBIRTH", time=time)[:2])
    for asset in map(str, range(ASSETS)):
        if node:
            peer.publish(*node.message("DBIRTH" if first else "DDATA", asset, metrics, time)[:2])
        else:
            peer.publish(f"plant/{asset}", {"time": time, **values})


def measure(folder: Path, bundle: Path, sparkplug_in: bool, sparkplug_out: bool) -> str:
    plant = simulate(WEEK + ROWS, sensors=SENSORS).rows(WEEK)
    columns = {each.name: plant.names.index(each.name) for each in load_bundle(bundle).physical}
    settings: dict = {"inputs": [{"sparkplug": "plant"}]} if sparkplug_in else {}
    if sparkplug_out:
        settings["outputs"] = {"sparkplug": "gauges"}
    node, spent = Node() if sparkplug_in else None, 0.0
    with (
        Broker(folder) as broker,
        Peer(broker, ["softgauge/+/status", "softgauge/+/+/readings"]) as peer,
        Daemon(folder, broker, bundle, stats_every=5, **settings) as daemon,
    ):
        peer.wait("softgauge/+/status")
        for row in range(ROWS):
            values = {name: plant.values.item(row, column) for name, column in columns.items()}
            send(peer, node, plant.times.item(row), values, first=not row)
            if (sent := row + 1) % ROWS_IN_FLIGHT == 0:
                wait_for(lambda frames=sent * ASSETS: len(peer.messages) > frames)
                spent = spent or cpu_seconds(daemon)
        cost = (cpu_seconds(daemon) - spent) / ((ROWS - ROWS_IN_FLIGHT) * ASSETS)
        return f"{1e6 * cost:,.0f} | {mebibytes(daemon, 'VmRSS'):.0f}"


def main() -> None:
    print("| Formats | CPU a frame, us | Resident MiB |\n|---|---|---|")
    with TemporaryDirectory() as scratch:
        bundle = train_on_a_week(Path(scratch), SENSORS)
        for name, case in CASES.items():
            print(f"| {name} | {measure(Path(scratch), bundle, *case)} |", flush=True)


if __name__ == "__main__":
    main()
