"""The monitor on labelled anomalies, engine wear and ordinary data.

python -m benchmarks.detection DATA_DIR [labelled] [wear] [ordinary] [incidents] [choice]

Each SKAB run trains on its first 400 rows, Tennessee Eastman on its run `d00`, and the other sets
on the normal rows of their history. A row is alarmed at severity `medium` or above, and none is
adjusted afterwards. F1 pools a set's runs, except that the servers' is the mean of four.

`incidents` replaces 2% of each history's rows with labelled faults. `choice` tries twelve
combinations of three settings, and judges each set under the one that is best on the other four.
"""

import sys
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score

from benchmarks.monitored import DEFAULTS, LABELLED, NOT_SENSORS, Case, cases, labels
from benchmarks.protocol import complete_rows, print_table
from benchmarks.rivals.detectors import DETECTORS, detect
from edge.events import Severity
from edge.monitor.settings import MonitorSettings

TEP_ONSET = 160
ORDINARY = (
    "appliances",
    "beijing_air",
    "gas_turbine",
    "air_quality",
    "occupancy",
    "pump",
    "chiller",
)
# The settings that bear most on detection, and the values to choose among.
CHOICES = {"bias_span": (256, 512, 1024), "clear_below": (0.8, 0.9), "tail_freedom": (10, 30)}


def figures(name: str, found: list[tuple], truth: list[np.ndarray]) -> tuple[float, float, float]:
    """F1, the share of normal rows alarmed, and average precision, from each run's findings."""

    def f1(alarmed: np.ndarray, faulty: np.ndarray) -> float:
        return 2 * (alarmed & faulty).sum() / (alarmed.sum() + faulty.sum())

    scores, alarms = zip(*found, strict=True)
    alarmed, faulty = np.concatenate(alarms), np.concatenate(truth)
    pooled = np.mean([*map(f1, alarms, truth)]) if name == "servers" else f1(alarmed, faulty)
    precisions = [
        average_precision_score(y, s) for y, s in zip(truth, scores, strict=True) if y.any()
    ]
    return float(pooled), float(alarmed[~faulty].mean()), float(np.mean(precisions))


def softgauge(folder: Path, name: str, settings: MonitorSettings) -> tuple[float, float, float]:
    replays = (results for case in cases(folder, name) for results in case.replays(settings))
    found = [(results.score, results.severity > Severity.LOW) for results in replays]
    return figures(name, found, labels(folder, name))


def peer(folder: Path, name: str, transform) -> tuple[float, float, float]:
    def filled(table: pl.DataFrame) -> np.ndarray:
        numbers = table.drop("time", *NOT_SENSORS, strict=False).cast(pl.Float64).fill_nan(None)
        return numbers.fill_null(strategy="forward").fill_null(strategy="backward").to_numpy()

    found = [
        each
        for case in cases(folder, name)
        for each in detect(transform, filled(case.past), [*map(filled, case.runs)])
    ]
    return figures(name, found, labels(folder, name))


def row(label: str, by_set: list[tuple[float, float, float]]) -> list[str]:
    f1, _, precision = np.mean(by_set, axis=0)
    cells = [f"{f1:.2f} ({false:.0%}), {precision:.2f}" for f1, false, precision in by_set]
    return [label, *cells, f"{f1:.3f}, {precision:.3f}"]


def labelled(folder: Path) -> None:
    ours = {"Softgauge": DEFAULTS, "The same, without MCStream": replace(DEFAULTS, modes=0)}
    rows = [row(k, [softgauge(folder, name, v) for name in LABELLED]) for k, v in ours.items()]
    rows += [row(k, [peer(folder, name, v) for name in LABELLED]) for k, v in DETECTORS.items()]
    print_table(["F1 (false alarms), average precision", *LABELLED, "Mean"], rows)
    normal, *faulty = cases(folder, "tep")[0].replays()
    detected = np.mean([(each.severity[TEP_ONSET:] > Severity.LOW).mean() for each in faulty])
    episodes = [sum(event.state == "start" for event in each.events) for each in faulty]
    false = (normal.severity > Severity.LOW).mean()
    print(f"Tennessee Eastman: {detected:.1%} at {false:.1%} false alarms; episodes {episodes}\n")


def choice(folder: Path) -> None:
    """Each set is judged under the settings that do best on the other four."""
    grid = [dict(zip(CHOICES, values, strict=True)) for values in product(*CHOICES.values())]
    table = np.array(
        [[softgauge(folder, n, replace(DEFAULTS, **each)) for n in LABELLED] for each in grid]
    )
    merit = table[:, :, 0] + table[:, :, 2]
    best = (merit.sum(axis=1, keepdims=True) - merit).argmax(axis=0)
    rows = [row(", ".join(map(str, each.values())), table[i]) for i, each in enumerate(grid)]
    rows.append(row("Chosen without the set", table[best, range(len(LABELLED))]))
    print_table([", ".join(CHOICES), *LABELLED, "Mean"], rows)


def wear(folder: Path) -> None:
    (case,), leads = cases(folder, "engines"), []
    for run, results in zip(case.runs, case.replays(), strict=True):
        leads += run["remaining"].to_numpy()[results.severity > 0][:1].tolist()
    warned = [lead for lead in leads if lead <= 125]
    print(
        f"Engines: {len(warned)} of {len(case.runs)} warned, a median {np.median(warned):g} ",
        end="",
    )
    print(f"cycles ahead; {len(leads) - len(warned)} early\n")


def ordinary(folder: Path) -> None:
    rows = []
    for name in ORDINARY:
        table = complete_rows(folder, name)
        (results,) = Case(table[: (split := len(table) * 4 // 5)], [table[split:]]).replays()
        kinds = Counter(event.kind for event in results.events if event.state == "start")
        shares = (f"{(results.severity > level).mean():.1%}" for level in (Severity.LOW, 0))
        rows.append([name, *shares, kinds["anomaly"], kinds["drift"], kinds["sensor_fault"]])
    print_table(["Set", "An alarm", "Any episode", "Anomalies", "Drifts", "Sensor faults"], rows)


def incidents(folder: Path) -> None:
    """Four stretches of the labelled faults, 2% of the rows in all, are put into each history."""
    rows = []
    for name in LABELLED:
        found, rng = [], np.random.default_rng(0)
        for case in cases(folder, name):
            past, faults = case.past, pl.concat(case.runs).filter(pl.col("label") > 0)
            sensors = past.drop("time", *NOT_SENSORS, strict=False).columns
            values, length = (
                past.select(sensors).cast(pl.Float64).to_numpy().copy(),
                len(past) // 200,
            )
            for start in rng.integers(len(past) - length, size=4):
                source = rng.integers(len(faults) - length)
                values[start : start + length] = faults.select(sensors)[source : source + length]
            spoilt = Case(past.with_columns(pl.DataFrame(values, sensors)), case.runs)
            found += [(each.score, each.severity > Severity.LOW) for each in spoilt.replays()]
        rows.append(figures(name, found, labels(folder, name)))
    print_table(["History", *LABELLED, "Mean"], [row("with unmarked incidents", rows)])


if __name__ == "__main__":
    parts = {each.__name__: each for each in (labelled, wear, ordinary, incidents, choice)}
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
