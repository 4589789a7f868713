"""The fleet's trials at length, and a soak, against the real daemon behind Mosquitto.

python -m benchmarks.fleet [soak|TRIAL]...
"""

import sys
import traceback
from itertools import cycle, islice, starmap
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from benchmarks.footprint import mebibytes
from benchmarks.gateway_formats import (
    AsSparkplug,
    Encoder,
    as_bare_numbers,
    as_json,
    as_line_protocol,
    as_opc_ua,
)
from benchmarks.gateway_speed import heading, row
from benchmarks.rivals.contest import GATEWAY, Contest
from benchmarks.traffic import Traffic
from firmware_sim.incidents import FAULT_KINDS, PLANT_KINDS, Incident
from testbed.daemon import INPUTS
from testbed.mosquitto import Peer
from testbed.operator import ALLOWED, COMMANDS
from testbed.plant_bundle import train_on_a_week
from testbed.trials import TRIALS, Length

# A freeze outlasts the gateway's keep-alive, so that it gives the connection up.
LONG = Length(assets=30, rounds=5, kills=100, freeze=13, flood=200_000)
SOAK_MESSAGES = 10_000_000
SOAK_ASSETS = 100
SOAK_SAMPLES = 10


def under(prefix: str, encode: Encoder) -> Encoder:
    """A topic has one format, so each format gets topics of its own."""
    return lambda *frame: ((f"{prefix}/{topic}", payload) for topic, payload in encode(*frame))


def soak(folder: Path, messages: int = SOAK_MESSAGES) -> None:
    """The assets send every format, and each has an incident in 1,000 frames.

    Every few thousand frames, an operator sends a command about one of them.
    """
    contest = Contest(folder)
    kinds = [kind for kind in PLANT_KINDS + FAULT_KINDS if kind != "silent"]
    plant = contest.plant_with(
        [Incident(kinds[n % len(kinds)], 1000 * n, 300) for n in range(1, 40)]
    )
    points = {"influx": as_line_protocol, "opcua": as_opc_ua}
    formats = [as_json, as_bare_numbers, AsSparkplug(), *starmap(under, points.items())]
    encoders = list(islice(cycle(formats), SOAK_ASSETS))
    inputs = [*INPUTS, {"sparkplug": "plant"}]
    inputs += [{"topic": f"{name}/plant/{{asset}}", "format": name} for name in points]
    random = Random(0)
    heading("Messages", "Frames answered", "Events", "Commands", "Resident, MiB")
    with (
        contest.running(GATEWAY, inputs=inputs, commands=ALLOWED) as (broker, gateway),
        Traffic(broker.port, plant, contest.physical, encoders) as traffic,
        Peer(broker, ["softgauge/+/+/events"]) as peer,
        Peer(broker, ["softgauge/+/reply"]) as operator,
    ):
        for sample in range(1, SOAK_SAMPLES + 1):
            while traffic.messages < sample * messages // SOAK_SAMPLES:
                traffic.flat_out(5000)
                request = {"asset": str(random.randrange(SOAK_ASSETS)), "id": traffic.sent}
                operator.publish(f"softgauge/shed/{random.choice(COMMANDS)}", request)
            counts = traffic.messages, traffic.answered, len(peer.messages), len(operator.messages)
            row(*(f"{count:,}" for count in counts), f"{mebibytes(gateway, 'VmRSS'):.1f}")
        assert "Traceback" not in gateway.log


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
