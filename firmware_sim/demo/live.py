"""`softgauge-sim demo --dashboard`: a few simulated pumps, their gateway and its dashboard."""

import os
import re
import sys
import tempfile
import time
import webbrowser
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from edge.errors import InputError
from firmware_sim.commands.sources import sensors_of
from firmware_sim.demo.broker import embedded_broker
from firmware_sim.demo.processes import START_SECONDS, child_process, gateway_process
from firmware_sim.demo.run import PLANT_TRAINING_ROWS, split_simulated_plant
from firmware_sim.device import Device, Firmware
from firmware_sim.incidents import Incident, Sensors, build_asset
from firmware_sim.network import Message, Network
from firmware_sim.plant import simulate
from firmware_sim.terminal import plain_console
from trainer.export.folder import write_bundle
from trainer.train import Options, train

ROWS = 28_800  # eight hours at one a second; then the pumps fall silent
QUICK_ROWS = 600  # played at once, so that the charts have something to show
QUICK_SECONDS = 0.02  # for each of those rows
CYCLE_ROWS = 2880  # the incidents recur with this period
INCIDENTS = {
    "pump-1": (),
    "pump-2": (Incident("bias", 480, frames=1200),),
    "pump-3": (Incident("drift", 100, frames=1600, size=4.0),),
    "pump-4": (Incident("anomaly", 400, frames=40, size=2.0),),
    "pump-5": (),
    "pump-6": (),
}
SHADOW_RUN = "pump-6"  # its virtual sensors are still plugged in
# It starts earlier, and plays this many rows for each quick row, so that its run has lasted a week.
SHADOW_ROWS = 18
HEAD_START = (SHADOW_ROWS - 1) * QUICK_ROWS


def run_live_demo(physical: int | None) -> int:
    """Run until Ctrl-C. Returns the exit status."""
    # Imported only to name a missing library now, and not after the training.
    import trainer.dashboard.server  # noqa: F401

    progress = plain_console(stderr=True)
    with (
        tempfile.TemporaryDirectory(prefix="softgauge-demo-") as name,
        embedded_broker() as address,
        Network(address) as network,
    ):
        folder = Path(name)
        training = train(
            split_simulated_plant(folder)[0], Options(physical=physical), progress.print
        )
        write_bundle(training, folder / "bundle")
        devices = _devices(network, sensors_of(training.bundle))
        statuses: list[Message] = []
        network.listen("sim-status", ["softgauge/+/status"], statuses.append)
        arguments = ["dashboard", "-c", str(folder / "gateway.yaml"), "--port", "0"]
        with (
            gateway_process(folder, address, commands=["accept", "mute", "verify"]),
            child_process("trainer.cli", arguments, folder / "dashboard.log"),
        ):
            url = _await_start(network, statuses, folder)
            with suppress(KeyboardInterrupt):
                _open(url)
                _play(network, devices)
    return 0


def _devices(network: Network, sensors: Sensors) -> list[Device]:
    """One device for each pump. Their recordings follow the history, and end together."""
    devices = []
    for seed, (name, incidents) in enumerate(INCIDENTS.items()):
        first = PLANT_TRAINING_ROWS + (0 if name == SHADOW_RUN else HEAD_START)
        plant = simulate(PLANT_TRAINING_ROWS + HEAD_START + ROWS, seed).rows(first)
        recurring = [
            replace(incident, start=start)
            for incident in incidents
            for start in range(incident.start, ROWS, CYCLE_ROWS)
        ]
        asset = build_asset(name, plant.only(sensors.names), sensors, recurring, seed)
        wired = len(sensors.names) if name == SHADOW_RUN else sensors.physical_count
        devices.append(Device(network, asset, replace(sensors, physical_count=wired), Firmware()))
    return devices


def _await_start(network: Network, statuses: list[Message], folder: Path) -> str:
    """Wait for the gateway and the dashboard. Returns the dashboard's address."""

    def log(program: str) -> str:
        return (folder / f"{program}.log").read_text(encoding="utf-8", errors="replace")

    def addresses() -> list[str]:
        return re.findall(r"(http://\S+)\n", log("dashboard"))

    if not network.wait_for(lambda: statuses and addresses(), START_SECONDS):
        raise InputError(f"The demo did not start. Its logs:\n{log('gateway')}{log('dashboard')}")
    return addresses()[0]


def _open(url: str) -> None:
    print(f"The dashboard is at {url}", flush=True)
    print("Ten hours of the plant pass at once, and then a minute each second. Ctrl-C ends it.")
    # Without a desktop, Python would start a text browser in this terminal.
    desktop = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if desktop and sys.stdout.isatty():
        webbrowser.open(url)


def _play(network: Network, devices: list[Device]) -> None:
    for row in count():
        network.serve(time.monotonic() + (QUICK_SECONDS if row < QUICK_ROWS else 1))
        for device in devices if row < ROWS else ():
            for own_row in _rows_of(device, row):
                device.play_frame(own_row)


def _rows_of(device: Device, row: int) -> range:
    """The rows of its own recording that a device plays in the demo's `row`."""
    if device.asset.name != SHADOW_RUN:
        return range(row, row + 1)
    if row < QUICK_ROWS:
        return range(row * SHADOW_ROWS, (row + 1) * SHADOW_ROWS)
    return range(HEAD_START + row, HEAD_START + row + 1)
