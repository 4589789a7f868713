"""Train on earlier rows, then play the later ones through a broker to the real gateway."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from firmware_sim.broker import embedded_broker
from firmware_sim.demo import material
from firmware_sim.demo.daemon import gateway
from firmware_sim.demo.screen import Screen, plain_console
from firmware_sim.device import Device
from firmware_sim.incidents import Asset, Incident, build_asset
from firmware_sim.network import Network
from firmware_sim.scorecard import FILTERS, Scorecard
from trainer.export.folder import write_bundle
from trainer.train import Options, train

REFRESH_SECONDS = 0.2
PATIENCE_SECONDS = 30.0
INJECTIONS = {
    "anomaly": "plant: injecting an anomaly, a surge in {sensors}",
    "drift": "plant: injecting a drift to an operating point that training never saw",
}
NEXT_STEPS = """
What to try next:
  softgauge-sim demo YOUR_HISTORY.csv         the same on your own data
  softgauge-sim history -o plant.csv          or a week of this plant to practise on
  softgauge train plant.csv -o bundle         which sensors can go, and how wrong each will be
  softgauge replay bundle plant.csv -o out.csv"""


def run_demo(history_path: Path | None, physical: int | None, seconds: float) -> int:
    console = plain_console()
    progress = plain_console(stderr=True)
    with tempfile.TemporaryDirectory(prefix="softgauge-demo-") as name:
        folder = Path(name)
        history, live = (
            material.recorded(history_path) if history_path else material.simulated(folder)
        )
        training = train(history, Options(physical=physical), progress.print)
        write_bundle(training, folder / "bundle")
        kept = [sensor.name for sensor in training.bundle.physical]
        virtual = [sensor.name for sensor in training.bundle.virtual]
        console.print(f"{len(kept)} sensors stay physical: {', '.join(kept)}")
        console.print(
            f"{len(virtual)} become virtual. Playing the next {len(live.times):,} rows over MQTT; "
            "the gateway hears only the physical sensors."
        )
        asset = build_asset("station", live, [] if history_path else _script(kept, len(live.times)))
        scorecard = Scorecard([asset], virtual)
        screen = Screen(console, asset, scorecard)
        if not _stream(folder, asset, kept, scorecard, screen, seconds):
            log = (folder / "gateway.log").read_text(encoding="utf-8", errors="replace")
            progress.print(f"The gateway did not answer. Its log:\n{log}")
            return 1
    console.print(screen.view())
    console.print(f"{scorecard.frames:,} frames came back from the gateway.")
    for incident in asset.incidents:
        alarm = scorecard.first_alarm(asset, incident)
        outcome = f"caught at frame {alarm.row}" if alarm else "missed"
        console.print(f"The {incident.kind} injected at frame {incident.start} was {outcome}.")
    console.print(NEXT_STEPS)
    return 0


def _script(physical: Sequence[str], rows: int) -> list[Incident]:
    return [
        Incident("anomaly", int(0.25 * rows), int(0.28 * rows), tuple(physical[::3]), size=2.0),
        Incident("drift", int(0.55 * rows), rows),
    ]


def _stream(
    folder: Path,
    asset: Asset,
    physical: Sequence[str],
    scorecard: Scorecard,
    screen: Screen,
    seconds: float,
) -> bool:
    """False if the gateway failed."""
    inputs = [{"topic": "plant/{asset}", "time": "time"}]
    settings = {"name": "demo", "bundle": "bundle", "state": "state", "inputs": inputs}
    with (
        embedded_broker() as address,
        Network(address) as network,
        gateway(folder, settings | {"broker": address.url}) as daemon,
        screen,
    ):
        network.listen("demo-screen", FILTERS, scorecard.receive)
        device = Device(network, "demo-device", asset, physical)
        network.wait_for(lambda: scorecard.online or daemon.poll() is not None, PATIENCE_SECONDS)
        if not scorecard.online:
            return False
        sent = 0
        start = refreshed = time.monotonic()
        for row in range(len(asset.sensed)):
            for incident in asset.incidents:
                if incident.start == row:
                    text = INJECTIONS[incident.kind].format(sensors=", ".join(incident.sensors))
                    screen.say(row, text, "bold cyan")
            sent += device.report(row)
            network.serve(start + seconds * (row + 1) / len(asset.sensed))
            if time.monotonic() - refreshed > REFRESH_SECONDS:
                screen.refresh()
                refreshed = time.monotonic()
        heard = -1
        while heard < scorecard.frames < sent:
            heard = scorecard.frames
            network.wait_for(lambda: scorecard.frames >= sent, 3)
        screen.show_alarms()
        return scorecard.frames > 0 and daemon.poll() is None
