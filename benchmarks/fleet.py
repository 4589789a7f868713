"""The fleet's trials at length, and a soak, against the real daemon behind Mosquitto.

python -m benchmarks.fleet [soak|TRIAL]...
"""

import sys
import traceback
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.footprint import mebibytes
from benchmarks.gateway_speed import heading, row
from benchmarks.rivals.contest import GATEWAY, Contest
from benchmarks.traffic import Traffic
from firmware_sim.commands.sources import sensors_of
from firmware_sim.incidents import FAULT_KINDS, PLANT_KINDS, Incident, build_asset
from testbed.mosquitto import Peer
from testbed.plant_bundle import train_on_a_week
from testbed.trials import TRIALS, Length

# A freeze outlasts the gateway's keep-alive, so that it gives the connection up.
LONG = Length(assets=30, rounds=5, kills=100, freeze=13, flood=200_000)
SOAK_MESSAGES = 10_000_000
SOAK_ASSETS = 100
SOAK_SAMPLES = 10


def soak(folder: Path) -> None:
    """Half the assets send JSON and half bare numbers; each has an incident in 1,000 frames."""
    contest = Contest(folder)
    sensors = sensors_of(contest.bundle)
    kinds = [kind for kind in PLANT_KINDS + FAULT_KINDS if kind != "silent"]
    incidents = [Incident(kinds[n % len(kinds)], 1000 * n, 300) for n in range(1, 20)]
    asset = build_asset("", contest.plant.only(sensors.names), sensors, incidents)
    plant = replace(asset.truth, values=asset.sensed)
    bare = [number % 2 == 1 for number in range(SOAK_ASSETS)]
    heading("Messages", "Frames answered", "Events", "Resident, MiB")
    with (
        contest.running(GATEWAY) as (broker, gateway),
        Traffic(broker.port, plant, contest.physical, bare) as traffic,
        Peer(broker, ["softgauge/+/+/events"]) as peer,
    ):
        for sample in range(1, SOAK_SAMPLES + 1):
            while traffic.messages < sample * SOAK_MESSAGES // SOAK_SAMPLES:
                traffic.flat_out(5000)
            counts = (traffic.messages, traffic.answered, len(peer.messages))
            row(*(f"{count:,}" for count in counts), f"{mebibytes(gateway, 'VmRSS'):.1f}")


def main() -> int:
    chosen = sys.argv[1:] or [*(trial.__name__ for trial in TRIALS), "soak"]
    failures = 0
    with TemporaryDirectory() as scratch:
        bundle_path = train_on_a_week(Path(scratch))
        heading("Trial", "Result", "Facts")
        for trial in (each for each in TRIALS if each.__name__ in chosen):
            (folder := Path(scratch, trial.__name__)).mkdir()
            name = trial.__name__.replace("_", " ")
            try:
                facts = trial(folder, bundle_path, LONG)
                row(name, "passed", "; ".join(f"{key} {count:,}" for key, count in facts.items()))
            except AssertionError:
                failures += 1
                traceback.print_exc()
                row(name, "FAILED", "")
        if "soak" in chosen:
            print()
            soak(Path(scratch, "soak"))
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
