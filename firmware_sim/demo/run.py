"""Train on earlier rows, then play the later ones through a broker to the real gateway."""

import tempfile
import time
from pathlib import Path

from firmware_sim.broker import embedded_broker
from firmware_sim.commands.sources import sensors_of
from firmware_sim.demo import material
from firmware_sim.demo.daemon import gateway
from firmware_sim.demo.screen import Screen
from firmware_sim.dialects import DIALECTS
from firmware_sim.fleet import Fleet
from firmware_sim.incidents import Incident
from firmware_sim.network import Network
from firmware_sim.scenario import Scenario
from firmware_sim.summary import plain_console
from trainer.export.folder import write_bundle
from trainer.train import Options, train

REFRESH_SECONDS = 0.2
PATIENCE_SECONDS = 30.0
INCIDENTS = (Incident("anomaly", 360, frames=40, size=2.0), Incident("drift", 800))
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
    console, progress = plain_console(), plain_console(stderr=True)
    with tempfile.TemporaryDirectory(prefix="softgauge-demo-") as name:
        folder = Path(name)
        history, live = (
            material.recorded(history_path) if history_path else material.simulated(folder)
        )
        training = train(history, Options(physical=physical), progress.print)
        write_bundle(training, folder / "bundle")
        sensors, rows = sensors_of(training.bundle), len(live.times)
        kept = ", ".join(sensors.names[: sensors.physical])
        console.print(f"{sensors.physical} sensors stay physical: {kept}")
        console.print(
            f"{len(sensors.virtual)} become virtual. Playing the next {rows:,} rows over MQTT; "
            "the gateway hears only the physical sensors."
        )
        incidents = () if history_path else INCIDENTS
        scenario = Scenario(1, rows, speed=rows * live.period / seconds, incidents=incidents)
        with embedded_broker() as address, Network(address) as network:
            fleet = Fleet(network, scenario, sensors, [live.only(sensors.names)])
            screen = Screen(console, fleet.scorecard)
            answered = _stream(folder, fleet, screen)
        if not answered:
            log = (folder / "gateway.log").read_text(encoding="utf-8", errors="replace")
            progress.print(f"The gateway did not answer. Its log:\n{log}")
            return 1
    console.print(screen.view())
    console.print(f"{fleet.scorecard.frames:,} frames came back from the gateway.")
    for incident in fleet.assets[0].incidents:
        alarm = fleet.scorecard.first_alarm(fleet.assets[0], incident)
        outcome = f"caught at frame {alarm.row}" if alarm else "missed"
        console.print(f"The {incident.kind} injected at frame {incident.start} was {outcome}.")
    console.print(NEXT_STEPS)
    return 0


def _stream(folder: Path, fleet: Fleet, screen: Screen) -> bool:
    """False if the gateway failed."""
    network, scorecard = fleet.network, fleet.scorecard
    settings = {"name": "demo", "broker": network.address.url, "bundle": "bundle", "state": "state"}
    with gateway(folder, settings | {"inputs": [DIALECTS["json"].input]}) as daemon, screen:
        network.wait_for(lambda: scorecard.online or daemon.poll() is not None, PATIENCE_SECONDS)
        if not scorecard.online:
            return False
        refreshed = time.monotonic()
        for row in fleet.play():
            for incident in fleet.assets[0].incidents:
                if incident.start == row:
                    text = INJECTIONS[incident.kind].format(sensors=", ".join(incident.sensors))
                    screen.say(row, text, "bold cyan")
            if time.monotonic() - refreshed > REFRESH_SECONDS:
                screen.refresh()
                refreshed = time.monotonic()
        fleet.collect()
        screen.show_alarms()
        return scorecard.frames > 0 and daemon.poll() is None
