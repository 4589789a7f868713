"""The gateway beside a plain script, a Node-RED flow and paho's floor, all behind Mosquitto.

    python -m benchmarks.gateway_speed [agreement|json|bare|steady]... [--work FOLDER]

Speed is frames answered per second of CPU time of the contender's own process, on every thread.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.footprint import cpu_seconds, mebibytes
from benchmarks.rivals.contest import FLOOR, GATEWAY, NODE_RED, SCRIPT, Contest
from benchmarks.traffic import Traffic

CONTENDERS = (GATEWAY, SCRIPT, NODE_RED, FLOOR)
WARM_UP = 1.5  # seconds: every asset is heard, and Node's compiler has done its work
SECONDS = 2.5
STEADY_RATES = (100, 1000)
STEADY_SECONDS = 5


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
            Traffic(broker.port, contest.plant, contest.physical, [False]) as traffic,
        ):
            traffic.flat_out(5000)
        values = json.loads(traffic.latest)["values"]
        estimates[name] = np.array([values[s.name] / s.deviation for s in contest.bundle.virtual])
        if name != GATEWAY:
            row(name, f"{np.abs(estimates[name] - estimates[GATEWAY]).max():.4f}")


def flat_out(contest: Contest, bare: bool) -> None:
    heading("Assets", *CONTENDERS, "Against the better rival", "Resident MiB, in that order")
    for assets in (1, 100, 1000):
        speeds, sizes = {}, []
        for name in CONTENDERS:
            with (
                contest.running(name) as (broker, contender),
                Traffic(broker.port, contest.plant, contest.physical, [bare] * assets) as traffic,
            ):
                traffic.flat_out(traffic.capacity // 4, WARM_UP)
                frames, spent = traffic.answered, cpu_seconds(contender)
                traffic.flat_out(traffic.capacity, SECONDS)
                speeds[name] = (traffic.answered - frames) / (cpu_seconds(contender) - spent)
                sizes.append(f"{mebibytes(contender, 'VmRSS'):.0f}")
            contest.answer = contest.answer or traffic.latest.decode()
        lead = speeds[GATEWAY] / max(speeds[SCRIPT], speeds[NODE_RED])
        figures = (f"{speed:,.0f}" for speed in speeds.values())
        row(f"{assets:,}", *figures, f"{lead:.2f}x", ", ".join(sizes))


def steady(contest: Contest) -> None:
    heading("Contender", "Frames a second", "CPU a frame, us", "Median latency, ms", "p99, ms")
    for name in CONTENDERS:
        with (
            contest.running(name) as (broker, contender),
            Traffic(broker.port, contest.plant, contest.physical, [False] * 100) as traffic,
        ):
            traffic.flat_out(traffic.capacity, WARM_UP)
            for rate in STEADY_RATES:
                traffic.latencies.clear()
                spent = cpu_seconds(contender)
                traffic.steady(rate, STEADY_SECONDS)
                cost = (cpu_seconds(contender) - spent) / len(traffic.latencies)
                median, tail = 1e3 * np.percentile(traffic.latencies, [50, 99])
                row(name, f"{rate:,}", f"{1e6 * cost:.0f}", f"{median:.2f}", f"{tail:.2f}")
        contest.answer = contest.answer or traffic.latest.decode()


PARTS = {
    "agreement": agreement,
    "json": lambda contest: flat_out(contest, bare=False),
    "bare": lambda contest: flat_out(contest, bare=True),
    "steady": steady,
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
