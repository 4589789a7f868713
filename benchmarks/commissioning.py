"""Commissioning of assets that training has not seen: `python -m benchmarks.commissioning DATA`.

Each runs with all its sensors until its test is over. Its virtual sensors are then unplugged, and
their estimates compared with what they would have read.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import softgauge
from benchmarks.per_asset import READING, beijing
from benchmarks.protocol import geometric_mean, print_table
from edge.bundle import Bundle
from edge.engine.engine import Engine
from edge.engine.records import Frames, Quality
from edge.fleet import NEWCOMER
from testbed.machines import machine, machines
from trainer.dataset.threads import one_blas_thread

STEP = 500  # frames between looks at an asset's progress
ACCEPT_EVERY = 1500  # frames, for an operator who accepts what pauses it
YEAR = 8760  # of Beijing's hourly rows


class Case(NamedTuple):
    """A newcomer's readings, of which at least `later` rows are kept for after the unplugging."""

    bundle: Bundle
    table: pl.DataFrame
    later: int


class Outcome(NamedTuple):
    """What followed one tested sensor's unplugging. Errors are RMS, over its tolerance."""

    ready: bool
    before: float  # of the fleet's model
    after: float
    good: float  # the share of its estimates
    covered: float  # the share of its errors within the band


def pumps() -> Iterator[Case]:
    virtual = ("flow", "suction_pressure", "discharge_pressure", "motor_current")
    bundle = softgauge.train(machines(10, 8000, sensors=16), emulate=virtual, **READING).bundle
    for number in range(60, 80):
        yield Case(bundle, machine(number, 24_000, sensors=16)[8000:], 4000)


def stations(folder: Path) -> Iterator[Case]:
    """A third of the stations is left out in turn, and joins when two years have been learnt."""
    tables = beijing(folder).partition_by("asset")
    for fold in range(3):
        past = pl.concat(each[: 2 * YEAR] for at, each in enumerate(tables) if at % 3 != fold)
        bundle = softgauge.train(past, emulate=("PM10", "NO2"), **READING).bundle
        yield from (Case(bundle, each[2 * YEAR :], YEAR) for each in tables[fold::3])


def commission(case: Case, accepting: bool) -> list[Outcome]:
    """Nothing, if the test is not over in time."""
    bundle, virtual = case.bundle, case.bundle.virtual_of(NEWCOMER)
    names = [sensor.name for sensor in bundle.inputs]
    times = case.table["time"].dt.epoch("ms").to_numpy() / 1000
    truth, engine = case.table.select(names).to_numpy().astype(float), Engine(bundle)

    def frames(readings: np.ndarray, start: int, count: int) -> Frames:
        rows = slice(start, start + count)
        return Frames(np.zeros(count, np.intp), times[rows], times[rows], readings[rows])

    for end in range(STEP, len(times) - case.later + 1, STEP):
        engine.step(frames(truth, end - STEP, STEP))
        entries = engine.shadow(0)
        if any("tested_error" in entry for entry in entries.values()):
            break
        if accepting and end % ACCEPT_EVERY == 0 and any(e["paused"] for e in entries.values()):
            engine.accept(0)
    else:
        return []

    columns, unplugged = [names.index(sensor.name) for sensor in virtual], truth.copy()
    unplugged[:, columns] = np.nan
    later, true = frames(unplugged, end, case.later), truth[end : end + case.later]
    taught, untaught, outcomes = engine.step(later), Engine(bundle).step(later), []
    for sensor, column in zip(virtual, columns, strict=True):
        errors = np.array([each.values[:, column] - true[:, column] for each in (untaught, taught)])
        before, after = np.sqrt(np.nanmean(errors**2, axis=1)) / sensor.tolerance
        covered = (np.abs(errors[1]) <= taught.bands[:, column])[~np.isnan(errors[1])].mean()
        good = (taught.qualities[:, column] == Quality.GOOD).mean()
        ready = entries[sensor.name]["commissioning"] == "ready"
        outcomes.append(Outcome(ready, before, after, good, covered))
    return outcomes


def row(name: str, cases: list[Case], accepting: bool = False) -> list[str]:
    by_asset = [commission(case, accepting) for case in cases]
    tested = [outcome for outcomes in by_asset for outcome in outcomes]
    ready = [outcome for outcome in tested if outcome.ready]
    return [
        name,
        f"{sum(map(bool, by_asset))} of {len(cases)}",
        f"{geometric_mean([each.before for each in tested]):.2f}",
        f"{geometric_mean([each.after for each in tested]):.2f}",
        f"{len(ready)} of {len(tested)}",
        f"{sum(each.after <= 1 for each in ready)}",
        f"{max(each.after for each in ready):.2f}",
        f"{np.mean([each.good for each in ready]):.0%}",
        f"{np.mean([each.covered for each in ready]):.0%}",
    ]


@one_blas_thread()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    real, simulated = list(stations(parser.parse_args().folder)), list(pumps())
    header = ["Fleet", "Assets that finished", "Error before", "After", "Sensors ready"]
    header += ["Later within tolerance", "Worst", "Good", "In the band"]
    rows = [row("Simulated", simulated), row("Simulated, with `accept`", simulated, accepting=True)]
    print_table(header, [*rows, row("Beijing", real)])


if __name__ == "__main__":
    main()
