"""`softgauge-sim demo`: train on earlier rows, then play later ones to a real gateway."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from firmware_sim.commands.sources import first_asset, sensors_of
from firmware_sim.demo.broker import embedded_broker
from firmware_sim.demo.processes import START_SECONDS, gateway_process
from firmware_sim.fleet import Fleet
from firmware_sim.incidents import Incident
from firmware_sim.network import Network
from firmware_sim.plant import simulate
from firmware_sim.recording import Recording
from firmware_sim.scenario import Scenario
from firmware_sim.terminal import DemoScreen, plain_console
from trainer.export.folder import write_bundle
from trainer.history.read import ReadOptions, read_history
from trainer.history.table import History
from trainer.train import Options, train

PLANT_TRAINING_ROWS = 7200  # five days
PLANT_LIVE_ROWS = 1440  # one day
TRAINING_SHARE = 0.8  # of a user's history
MAX_LIVE_ROWS = 5000  # the embedded broker easily carries this many in the default 30 seconds
REFRESH_SECONDS = 0.2
INCIDENTS = (Incident("anomaly", 360, frames=40, size=2.0), Incident("drift", 800, size=6.0))
INCIDENT_MESSAGES = {
    "anomaly": "plant: injecting an anomaly, a surge in {sensors}",
    "drift": "plant: injecting a drift to an operating point that training never saw",
}
NEXT_STEPS = """
What to try next:
  softgauge-sim demo --dashboard              several such plants, live in your browser
  softgauge-sim demo YOUR_HISTORY.csv         the same on your own data
  softgauge-sim history -o plant.csv          or a week of this plant to practise on
  softgauge train plant.csv -o bundle         which sensors can go, and how wrong each will be
  softgauge replay bundle plant.csv -o out.csv"""


def run_demo(history_path: Path | None, physical: int | None, seconds: float) -> int:
    """Run the demo on a history, or on the simulated plant if None. Returns the exit status."""
    console, progress = plain_console(), plain_console(stderr=True)
    with tempfile.TemporaryDirectory(prefix="softgauge-demo-") as name:
        folder = Path(name)
        history, live = (
            _split_history(history_path) if history_path else split_simulated_plant(folder)
        )
        training = train(history, Options(physical=physical), progress.print)
        write_bundle(training, folder / "bundle")
        sensors, rows = sensors_of(training.bundle), len(live.times)
        kept = ", ".join(sensors.physical)
        console.print(f"{sensors.physical_count} sensors stay physical: {kept}")
        console.print(
            f"{len(sensors.virtual)} become virtual. Playing the next {rows:,} rows over MQTT; "
            "the gateway hears only the physical sensors."
        )
        incidents = () if history_path else INCIDENTS
        scenario = Scenario(1, rows, speed=rows * live.period / seconds, incidents=incidents)
        with embedded_broker() as address, Network(address) as network:
            fleet = Fleet(network, scenario, sensors, [live.only(sensors.names)])
            screen = DemoScreen(console, fleet.scorecard)
            answered = _play_to_gateway(folder, fleet, screen)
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
    if incidents:
        console.print("The RMS errors leave out the frames of both incidents.")
    console.print(NEXT_STEPS)
    return 0


def _play_to_gateway(folder: Path, fleet: Fleet, screen: DemoScreen) -> bool:
    """Start the gateway and play the fleet to it. Returns False if the gateway failed."""
    network, scorecard = fleet.network, fleet.scorecard
    with gateway_process(folder, network.address) as daemon, screen:
        network.wait_for(lambda: scorecard.online or daemon.poll() is not None, START_SECONDS)
        if not scorecard.online:
            return False
        refreshed = time.monotonic()
        for row in fleet.play():
            for incident in fleet.assets[0].incidents:
                if incident.start == row:
                    text = INCIDENT_MESSAGES[incident.kind].format(
                        sensors=", ".join(incident.sensors)
                    )
                    screen.log(row, text, "bold cyan")
            if time.monotonic() - refreshed > REFRESH_SECONDS:
                screen.refresh()
                refreshed = time.monotonic()
        fleet.collect()
        screen.show_alarms()
        return scorecard.frames > 0 and daemon.poll() is None


def split_simulated_plant(folder: Path) -> tuple[History, Recording]:
    """A history of the simulated plant to train on, and the following rows to play."""
    plant = simulate(PLANT_TRAINING_ROWS + PLANT_LIVE_ROWS)
    plant.rows(0, PLANT_TRAINING_ROWS).write_csv(folder / "plant.csv")
    history = read_history([folder / "plant.csv"], ReadOptions(timezone="UTC"))
    units = dict(zip(plant.names, plant.units, strict=True))
    sensors = tuple(replace(sensor, unit=units[sensor.name]) for sensor in history.sensors)
    return replace(history, sensors=sensors), plant.rows(PLANT_TRAINING_ROWS)


def _split_history(path: Path) -> tuple[History, Recording]:
    """The earlier rows of a history to train on, and its first asset's later rows to play."""
    history = read_history([path])
    whole = first_asset(history)
    cut = int(TRAINING_SHARE * len(whole.times))
    earlier = history.times < history.times[history.assets == 0][cut]
    training = replace(
        history,
        readings=history.readings[earlier],
        times=history.times[earlier],
        assets=history.assets[earlier],
    )
    return training, whole.rows(cut, cut + MAX_LIVE_ROWS)
