"""The gateway beside a plain script, a Node-RED flow and paho's floor, all behind Mosquitto.

    python -m benchmarks.gateway_speed [agreement|json|bare|steady|memory]... [--work FOLDER]

Speed is frames answered per second of CPU time of the contender's own process, on every thread.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks.footprint import cpu_seconds, mebibytes
from benchmarks.gateway_formats import Encoder, as_bare_numbers, as_json
from benchmarks.rivals.contest import FLOOR, GATEWAY, NODE_RED, SCRIPT, Contest
from benchmarks.traffic import Traffic
from firmware_sim.incidents import Incident
from firmware_sim.recording import Recording

CONTENDERS = (GATEWAY, SCRIPT, NODE_RED, FLOOR)
WARM_UP = 1.5  # seconds: every asset is heard, and Node's compiler has done its work
SECONDS = 2.5
SETTLING = 1  # second at a steady rate, before it is measured
RELOADS = 200


class Load(NamedTuple):
    """A steady rate of frames a second, and for how long it is measured."""

    rate: int
    assets: int
    seconds: int


LOADS = Load(1, 1, 15), Load(100, 100, 6), Load(1000, 100, 4)


def heading(*cells: object) -> None:
    row(*cells)
    print("|---" * len(cells) + "|")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def agreement(contest: Contest) -> None:
    """The race is fair only if all compute the same estimates."""
    heading("Contender", "Largest difference from the gateway's estimates, in deviations")
    estimates = {}
    for name in (GATEWAY, SCRIPT, NODE_RED):
        with (
            contest.running(name) as (broker, _),
            Traffic(broker.port, contest.plant, contest.physical, [as_json]) as traffic,
        ):
            traffic.flat_out(5000)
        values = json.loads(traffic.latest)["values"]
        estimates[name] = np.array([values[s.name] / s.deviation for s in contest.bundle.virtual])
        if name != GATEWAY:
            row(name, f"{np.abs(estimates[name] - estimates[GATEWAY]).max():.4f}")


def flat_out(contest: Contest, encode: Encoder) -> None:
    ratios = "Against the better rival", "Share of the floor"
    heading("Assets", *CONTENDERS, *ratios, "Resident MiB, in that order")
    for assets in (1, 100, 1000):
        speeds, sizes = {}, []
        for name in CONTENDERS:
            with (
                contest.running(name) as (broker, contender),
                Traffic(broker.port, contest.plant, contest.physical, [encode] * assets) as traffic,
            ):
                traffic.flat_out(traffic.capacity // 4, WARM_UP)
                frames, spent = traffic.answered, cpu_seconds(contender)
                traffic.flat_out(traffic.capacity, SECONDS)
                speeds[name] = (traffic.answered - frames) / (cpu_seconds(contender) - spent)
                sizes.append(f"{mebibytes(contender, 'VmRSS'):.0f}")
            contest.answer = contest.answer or traffic.latest.decode()
        lead = speeds[GATEWAY] / max(speeds[SCRIPT], speeds[NODE_RED])
        figures = (f"{speed:,.0f}" for speed in speeds.values())
        share = speeds[GATEWAY] / speeds[FLOOR]
        row(f"{assets:,}", *figures, f"{lead:.2f}x", f"{share:.0%}", ", ".join(sizes))


class Cost(NamedTuple):
    """What a steady load cost a contender."""

    cpu: float  # microseconds a frame
    median: float  # latency in milliseconds
    p99: float
    in_episode: float  # the share of its answers that showed an open episode


def steady_cost(contest: Contest, name: str, plant: Recording, load: Load) -> Cost:
    with (
        contest.running(name) as (broker, contender),
        Traffic(broker.port, plant, contest.physical, [as_json] * load.assets) as traffic,
    ):
        traffic.flat_out(traffic.capacity // 2, WARM_UP)
        traffic.steady(100, SETTLING)  # the gateway records its paths from lone frames
        traffic.steady(load.rate, SETTLING)
        traffic.latencies.clear()
        spent, traffic.in_episode = cpu_seconds(contender), 0
        traffic.steady(load.rate, load.seconds)
        spent, frames = cpu_seconds(contender) - spent, len(traffic.latencies)
    contest.answer = contest.answer or traffic.latest.decode()
    median, tail = 1e3 * np.percentile(traffic.latencies, [50, 99])
    return Cost(1e6 * spent / frames, median, tail, traffic.in_episode / frames)


def steady(contest: Contest) -> None:
    """The rivals have no episodes, so only the gateway is also run on a plant with an anomaly."""
    runs = {name: (name, contest.plant) for name in CONTENDERS}
    runs[f"{GATEWAY}, in an anomaly"] = GATEWAY, contest.plant_with([Incident("anomaly", 0)])
    cells = "CPU a frame, us", "Median latency, ms", "p99, ms", "Frames in an episode"
    heading("Frames a second", "Assets", "Contender", *cells)
    for load in LOADS:
        for label, (name, plant) in runs.items():
            cost = steady_cost(contest, name, plant, load)
            share = f"{cost.in_episode:.0%}" if name == GATEWAY else ""
            figures = f"{cost.cpu:,.0f}", f"{cost.median:.2f}", f"{cost.p99:.2f}", share
            row(f"{load.rate:,}", load.assets, label, *figures)


def memory(contest: Contest) -> None:
    """One gateway with 100 assets. Most of the rest is the code of its libraries."""
    heading("After", "Resident, MiB", "Of that, data")
    with (
        contest.running(GATEWAY) as (broker, daemon),
        Traffic(broker.port, contest.plant, contest.physical, [as_json] * 100) as traffic,
    ):

        def report(stage: str) -> None:
            row(stage, *(f"{mebibytes(daemon, key):.1f}" for key in ("VmRSS", "RssAnon")))

        report("the start")
        traffic.steady(1000, 10)
        report("10,000 frames, at 1,000 a second")
        traffic.steady(100, 60)
        report("a minute more, at 100 a second")
        for count in range(1, RELOADS + 1):
            daemon.reload()
            daemon.says("reloaded", count)
            traffic.flat_out(10)
        report(f"{RELOADS} reloads, with frames between them")
        traffic.flat_out(50_000)
        report("50,000 frames flat out")


PARTS = {
    "agreement": agreement,
    "json": lambda contest: flat_out(contest, as_json),
    "bare": lambda contest: flat_out(contest, as_bare_numbers),
    "steady": steady,
    "memory": memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS))
    parser.add_argument("--work", type=Path, help="keeps the bundle and Node-RED between runs")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        contest = Contest((options.work or Path(scratch)).resolve())
        for part in options.parts or PARTS:
            print(f"\n{part}\n")
            PARTS[part](contest)


if __name__ == "__main__":
    main()
