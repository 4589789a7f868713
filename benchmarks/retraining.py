"""Retraining with no dates, against all the rows and against windows picked by hand.

python -m benchmarks.retraining [DATA_DIR]

Without DATA_DIR, it runs eleven simulated changes and faults, and times a year of minutes. Each
bundle is judged on the rows after its history, with its virtual sensors unplugged. A cell has the
RMS error in standard deviations, and the share of rows with an episode open. The windows are all
the rows and their last half, quarter, eighth and sixteenth; the best is chosen afterwards.
"""

import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

import softgauge
from benchmarks.protocol import complete_rows, geometric_mean, print_table
from edge.bundle import Bundle
from firmware_sim.incidents import Incident, Sensors, build_asset
from firmware_sim.plant import simulate
from trainer.dataset.tuning import RetrainingSettings
from trainer.history.options import ReadOptions
from trainer.history.read import read_history
from trainer.history.table import History
from trainer.replay import replay
from trainer.retraining.old_replay import only_rows
from trainer.train import Options, train

SETS = ("chiller", "gas_turbine", "appliances", "air_quality", "water_quality")
ENDS = (0.55, 0.7, 0.85)  # of the new history, as shares of a set; the old one ends at OLD
OLD, LATER = 0.25, 0.15
HAND_PICKED = (1 / 2, 1 / 4, 1 / 8, 1 / 16)  # the latest shares of the new history
WEEK, SEEDS = 10_080, (5, 6)
# No old monitor or model is ever kept, so that these are the results of the rows alone.
ALWAYS_NEW = RetrainingSettings(
    max_changes=0, max_error_ratio=1e9, alarm_margin=1, max_limit_ratio=1e9, leave_out_faults=False
)


@dataclass(frozen=True)
class Case:
    name: str
    old: Bundle
    history: History  # to retrain on
    later: History  # to judge on, without faults


def rows(history: History, start: float, stop: float) -> History:
    return only_rows(history, np.isin(np.arange(len(history.times)), range(int(start), int(stop))))


def read_for(table: pl.DataFrame, bundle: Bundle) -> History:
    return read_history(table, ReadOptions(timezone="UTC").for_bundle(bundle))


def simulated(seed: int) -> Iterator[Case]:
    """A week for the old bundle, four to retrain on, and one to judge on."""
    plant = simulate(6 * WEEK, seed)
    table = pl.DataFrame(plant.values, plant.names).with_columns(time=plant.times)
    old = softgauge.train(table[:WEEK], physical=12, timezone="UTC").bundle
    healthy = read_for(table, old)
    spreads = np.array([sensor.deviation for sensor in old.sensors])
    sensors = Sensors(tuple(healthy.names), len(old.physical), spreads, 0 * spreads)

    def case(name: str, *incidents: Incident, added: np.ndarray | float = 0.0) -> Case:
        recording = replace(plant, values=healthy.readings + added)
        asset = build_asset(name, recording, sensors, incidents, seed)
        sensed, true = (replace(healthy, readings=v) for v in (asset.sensed, asset.truth.values))
        return Case(name, old, rows(sensed, WEEK, 5 * WEEK), rows(true, 5 * WEEK, 6 * WEEK))

    def change(start: float, length: float) -> np.ndarray:
        direction = np.random.default_rng(seed).normal(0, 0.7, len(spreads)) * spreads
        return np.outer(np.clip((np.arange(6 * WEEK) - start * WEEK) / length, 0, 1), direction)

    faults = [Incident("anomaly", int(week * WEEK), 600, size=2) for week in (1.5, 3, 4.6)]
    faults += [Incident(kind, week * WEEK, 3000) for kind, week in (("stuck", 2), ("bias", 4))]
    # The weather cools, and each sensor follows it as it did in the first week.
    weather = plant.values[:WEEK, 0] - plant.values[:WEEK, 0].mean()
    slopes = weather @ healthy.readings[:WEEK] / (weather @ weather)
    yield case("no change")
    yield case("step", added=change(3.5, 1))
    yield case("late step", added=change(4.7, 1))
    yield case("drift that stops", added=change(2, 2 * WEEK))
    yield case("growing drift", added=change(2, 4 * WEEK))
    yield case("season", added=np.outer(np.linspace(0, -12, 6 * WEEK), slopes))
    yield case("passing faults", *faults)
    yield case("biased sensor", Incident("bias", 3 * WEEK, size=2))
    yield case("stuck sensor", Incident("stuck", 3 * WEEK))
    yield case("ramping sensor", Incident("ramp", 3 * WEEK, 2 * WEEK))
    yield case("step and faults", *faults, added=change(3.5, 1))


def real(folder: Path, name: str) -> Iterator[Case]:
    table = complete_rows(folder, name).drop("label", "part", strict=False)
    count, reading = len(table), {"timezone": "UTC"}
    old = softgauge.train(table[: int(OLD * count)], physical=table.width // 2, **reading).bundle
    history = read_for(table, old)
    count = len(history.times)
    for end in ENDS:
        later = rows(history, end * count, (end + LATER) * count)
        yield Case(name, old, rows(history, OLD * count, end * count), later)


def judged(bundle: Bundle, case: Case) -> tuple[float, float]:
    """On the later rows: the estimates' error over the sensors' deviations, and the alarm share."""
    columns = [case.later.names.index(sensor.name) for sensor in bundle.virtual]
    readings = case.later.readings.copy()
    readings[:, columns] = np.nan
    results = replay(bundle, replace(case.later, readings=readings))
    errors = np.ma.masked_invalid(case.later.readings[:, columns] - results.estimates)
    deviations = {sensor.name: sensor.deviation for sensor in case.old.virtual}
    scaled = np.sqrt((errors**2).mean(axis=0)) / [deviations[s.name] for s in bundle.virtual]
    return geometric_mean(scaled.clip(0.01)), float(np.mean(results.severity > 0))


def measure(case: Case) -> np.ndarray:
    """[5, 2] for the old bundle, all rows, the best and the worst window, and no dates."""
    count = len(case.history.times)
    by_hand = Options(previous=case.old, retraining=ALWAYS_NEW)
    windows = [rows(case.history, (1 - share) * count, count) for share in (1, *HAND_PICKED)]
    picked = np.array([judged(train(window, by_hand).bundle, case) for window in windows])
    automatic = judged(train(case.history, Options(previous=case.old)).bundle, case)
    old = judged(case.old, case)
    return np.array([old, picked[0], picked.min(axis=0), picked.max(axis=0), automatic])


def year() -> None:
    """The time for a year of minutes with a step, a drift and a failed sensor."""
    plant = simulate(53 * WEEK)
    table = pl.DataFrame(plant.values, plant.names).with_columns(time=plant.times)
    old = softgauge.train(table[:WEEK], physical=12, timezone="UTC").bundle
    history = read_for(table[WEEK:], old)
    spreads = np.array([sensor.deviation for sensor in old.sensors])
    moves = np.random.default_rng(0).normal(0, 0.7, (2, len(spreads))) * spreads
    weeks = np.arange(52 * WEEK)[:, None] / WEEK
    history.readings[:] += (weeks > 20) * moves[0] + np.clip(weeks / 8 - 4.5, 0, 1) * moves[1]
    history.readings[10 * WEEK : 12 * WEEK, 0] = history.readings[10 * WEEK, 0]
    start = time.perf_counter(), time.process_time()
    train(history, Options(previous=old))
    wall, used = time.perf_counter() - start[0], time.process_time() - start[1]
    print(f"A year of minutes: {wall:.0f} s, and {used:.0f} s of processor time")


def main() -> None:
    groups = (
        [] if sys.argv[1:] else [list(cases) for cases in zip(*map(simulated, SEEDS), strict=True)]
    )
    groups += [list(real(Path(folder), name)) for folder in sys.argv[1:2] for name in SETS]
    table = []
    for cases in groups:
        errors, alarms = np.array([measure(case) for case in cases]).T
        cells = zip(map(geometric_mean, errors), alarms.mean(axis=1), strict=True)
        table.append([cases[0].name, *(f"{error:.3f}, {share:.0%}" for error, share in cells)])
    print_table(["", "Old bundle", "All rows", "Best window", "Worst window", "No dates"], table)
    if len(sys.argv) < 2:
        year()


if __name__ == "__main__":
    main()
