"""Faults injected into real sets: is the sensor named alone, and how good is its stand-in?

python -m benchmarks.sensor_faults DATA_DIR [SEED]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.monitored import Case, read
from benchmarks.protocol import SETS, complete_rows
from edge.bundle import Bundle
from edge.engine.records import Results
from trainer.history.table import History
from trainer.replay import replay

FAULTS = ("bias", "noise", "ramp", "stuck", "silent")
TRIALS, LEAD_IN, LENGTH, RAMP = 20, 200, 300, 200
SIZE = 2.0  # deviations


def spoil(readings: np.ndarray, fault: str, size: float, rng: np.random.Generator) -> np.ndarray:
    size *= rng.choice([-1, 1])
    return {
        "bias": readings + size,
        "noise": readings + size * rng.standard_normal(LENGTH),
        "ramp": readings + size * np.minimum(np.arange(LENGTH) / RAMP, 1),
        "stuck": np.full(LENGTH, readings[0]),
        "silent": np.full(LENGTH, np.nan),
    }[fault]


def named(results: Results, since: float) -> dict[str, float]:
    """When each sensor was first reported faulty."""
    starts = [e for e in results.events if (e.kind, e.state) == ("sensor_fault", "start")]
    return {name: e.time for e in reversed(starts) if e.time >= since for name in e.sensors}


def trial(bundle: Bundle, clean: History, column: int, rng: np.random.Generator) -> list[tuple]:
    """For each fault: named alone, another blamed, delay, stand-in error, share within its band."""
    name, onset = clean.names[column], clean.times[LEAD_IN]
    place = [sensor.name for sensor in bundle.sensors].index(name)
    deviation, truth = bundle.sensors[place].deviation, clean.readings[LEAD_IN:, column]
    faulty_anyway, outcomes = named(replay(bundle, clean), onset), []
    for fault in FAULTS:
        readings = clean.readings.copy()
        readings[LEAD_IN:, column] = spoil(truth, fault, SIZE * deviation, rng)
        results = replay(bundle, replace(clean, readings=readings))
        starts = named(results, onset)
        blamed = bool(starts.keys() - faulty_anyway.keys() - {name})
        delay = np.searchsorted(clean.times, starts[name]) - LEAD_IN if name in starts else np.nan
        bands, misses = results.bands[LEAD_IN:, place], results.values[LEAD_IN:, place] - truth
        error = covered = np.nan
        if (estimated := np.isfinite(bands + misses)).any():
            error = np.sqrt(np.mean(misses[estimated] ** 2)) / deviation
            covered = np.mean(np.abs(misses[estimated]) <= bands[estimated])
        outcomes.append((name in starts and not blamed, blamed, delay, error, covered))
    return outcomes


def trials(folder: Path, name: str, rng: np.random.Generator) -> np.ndarray:
    table = complete_rows(folder, name)
    case = Case(table[: (split := len(table) * 4 // 5)], [])
    bundle = case.bundle()
    correlation = np.abs(np.ma.corrcoef(np.ma.masked_invalid(case.history.readings[::4]).T))
    redundant = np.flatnonzero((correlation > 0.9).sum(axis=0) > 1)
    test, outcomes = read(table[split:], bundle), []
    for column in np.resize(rng.permutation(redundant), TRIALS):
        start = rng.integers(len(test.times) - LEAD_IN - LENGTH)
        rows = slice(start, start + LEAD_IN + LENGTH)
        window = {key: getattr(test, key)[rows] for key in ("readings", "times", "assets")}
        outcomes.append(trial(bundle, replace(test, **window), column, rng))
    return np.array(outcomes, float)


def report(label: str, outcomes: np.ndarray) -> None:
    alone, blamed, _, error, covered = outcomes.transpose(2, 0, 1)
    error = error[np.isfinite(error)]
    shares = [*alone.mean(axis=0), alone.mean(), blamed.mean()]
    cells = [f"{share:.0%}" for share in shares] + [f"{np.median(error):.2f}"]
    cells += [f"{np.mean(error < 0.5):.0%}", f"{np.nanmean(covered):.0%}"]
    print("|", " | ".join([label, *cells]), "|", flush=True)


def main(folder: Path, seed: int) -> None:
    columns = ["Set", *FAULTS, "All", "Another blamed", "Median error", "Under 0.5", "In band"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    rng, everything = np.random.default_rng(seed), []
    for name in SETS:
        everything.append(trials(folder, name, rng))
        report(name, everything[-1])
    report("all", pooled := np.concatenate(everything))
    delays = zip(FAULTS, np.nanmedian(pooled[:, :, 2], axis=0), strict=True)
    print("\nMedian frames until named:", ", ".join(f"{f} {delay:.0f}" for f, delay in delays))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1)
