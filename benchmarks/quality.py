"""Whether bands foresee errors, and whether `good` can be believed.

python -m benchmarks.quality DATA_DIR [bands] [marks] [chiller] [--history SHARE]
"""

import argparse
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.protocol import SETS, Split, complete_rows, geometric_mean, print_table
from edge.engine.channels import Channels
from edge.engine.engine import Engine
from edge.engine.records import Frames, Quality
from edge.engine.targets import Targets
from trainer.replay import readings_of, with_sensors_of
from trainer.train import Options, train

BIASES = [(sign, frames) for sign in (1, -1) for frames in (1, 300)]


def interval_score(truth: np.ndarray, edges: np.ndarray) -> float:
    """The width, plus 20 times the distance by which the truth is outside. Lower is better."""
    low, high = edges.T
    return float(np.nanmean(high - low + 20 * ((low - truth).clip(0) + (truth - high).clip(0))))


def bands(splits: dict[str, Split]) -> None:
    from benchmarks.rivals.conformal import conformalised_quantiles, split_conformal

    rows = []
    for name, split in splits.items():
        training = train(split.history, Options(physical=round(len(split.history.sensors) / 4)))
        bundle, held_out = training.bundle, training.held_out
        results, kept = split.replay(bundle), split.columns(bundle.physical)
        past, later = (
            np.ma.masked_invalid(h.readings[:, kept]).filled(Channels(bundle.physical).mean)
            for h in (split.history, split.test)
        )
        by_sensor = []
        for v, (sensor, column) in enumerate(
            zip(bundle.virtual, split.columns(bundle.virtual), strict=True)
        ):
            truth, estimates = split.truth(bundle)[:, v], results.estimates[:, v]
            widths, errors = results.bands[:, len(kept) + v], np.abs(truth - estimates)
            known = np.isfinite(errors)
            worst = errors[known] > np.quantile(errors[known], 0.95)
            intervals = (
                estimates[:, None] + widths[:, None] * [-1, 1],
                split_conformal(
                    held_out.truth[:, v], held_out.estimates[:, v], np.nan_to_num(estimates)
                ),
                conformalised_quantiles(past, split.history.readings[:, column], later),
            )
            by_sensor.append(
                [
                    roc_auc_score(worst, widths[known]) if worst.any() else np.nan,
                    (errors <= widths)[known].mean(),
                    *(interval_score(truth[known], i[known]) / sensor.deviation for i in intervals),
                ]
            )
        rows.append([name, *np.nanmean(by_sensor, axis=0)])
    figures = np.array([row[1:] for row in rows])
    ratios = [f"{geometric_mean(column / figures[:, 2]):.2f}x" for column in figures.T[2:]]
    header = ["Set", "AUC", "Coverage", "Interval score", "Split conformal", "Quantile regression"]
    print_table(header, [*rows, ["Mean", *figures[:, :2].mean(axis=0), *ratios]])


def marks(splits: dict[str, Split]) -> None:
    rows, shares = [], []
    for name, split in splits.items():
        bundle = train(split.history, Options()).bundle
        if not bundle.virtual:
            continue
        results = split.replay(bundle)
        good = results.qualities[:, len(bundle.physical) :] == Quality.GOOD
        far = np.abs(split.truth(bundle) - results.estimates) > 2 * tolerances(bundle)
        moved, missed = under_bias(split, bundle, results.estimates)
        shares.append([good.mean(), (far & good).mean(), (far & ~good).mean(), moved, missed])
        rows.append([name, len(bundle.virtual), *mark_cells(*shares[-1])])
    header = ["Set", "Virtual", "Good", "Far off, of the good", "Of the others"]
    header += ["Moved by a bias", "And still good"]
    counts = [row[1] for row in rows]
    by_set = ["Mean of the sets", "", *mark_cells(*np.mean(shares, axis=0))]
    by_sensor = ["Of the sensors", sum(counts), *mark_cells(*np.average(shares, 0, counts))]
    print_table(header, [*rows, by_set, by_sensor])


def mark_cells(good: float, far_good: float, far_other: float, *biased: float) -> list[str]:
    rates = far_good / max(good, 1e-9), far_other / max(1 - good, 1e-9)
    return [f"{share:.1%}" for share in (good, *rates, *biased)]


def tolerances(bundle) -> np.ndarray:
    return np.array([sensor.tolerance for sensor in bundle.virtual])


def under_bias(split: Split, bundle, sound: np.ndarray) -> np.ndarray:
    """The shares of estimates that a bias in the main input moves far, and that stay good."""
    reach = bundle.estimators[0].sensitivity / Targets.of(bundle.virtual).tolerance
    main = bundle.physical[np.square(reach).sum(axis=1).argmax()]
    age = np.arange(len(sound)) - len(sound) // 5
    shares = []
    for sign, frames in BIASES:
        readings = split.test.readings.copy()
        readings[:, split.columns([main])[0]] += sign * main.deviation * (age / frames).clip(0, 1)
        results = replace(split, test=replace(split.test, readings=readings)).replay(bundle)
        moved = np.abs(results.estimates - sound) > 2 * tolerances(bundle)
        good = results.qualities[:, len(bundle.physical) :] == Quality.GOOD
        shares.append([moved[age > 0].mean(), (moved & good)[age > 0].mean()])
    return np.mean(shares, axis=0)


def chiller(folder: Path, scratch: Path) -> None:
    """Trains before December. The plant then changes, while the virtual sensors are unplugged."""
    table = pl.read_parquet(folder / "chiller.parquet")
    split = Split.of(table, int((table["time"] < datetime(2019, 12, 1)).sum()), scratch)
    bundle = train(split.history, Options()).bundle
    unplugged = with_sensors_of(bundle, split.test)
    unplugged.readings[:, len(bundle.physical) :] = np.nan
    dates = datetime(2019, 12, 15, tzinfo=UTC), datetime(2020, 1, 15, tzinfo=UTC)
    start, end = unplugged.times.searchsorted([date.timestamp() for date in dates])

    def step(engine: Engine, running, rows: slice):
        times, readings = unplugged.times[rows], readings_of(running.inputs, unplugged, rows)
        return engine.step(Frames(unplugged.assets[rows], times, times, readings))

    def in_turn(*bundles):
        """The first bundle runs until 15 January, and the last one afterwards."""
        engine = Engine(bundles[0])
        step(engine, bundles[0], slice(end))
        for each in bundles[1:]:
            old, engine = engine, Engine(each)
            engine.memory.adopt(old.memory.lasting(1))
        return step(engine, bundles[-1], slice(end, None))

    window = {key: getattr(unplugged, key)[start:end] for key in ("readings", "times", "assets")}
    retrained = train(replace(unplugged, **window), Options(previous=bundle)).bundle
    other = train(split.history, Options(physical="all")).bundle
    runs = {
        "the first bundle throughout": in_turn(bundle),
        "retrained": in_turn(bundle, retrained),
        "another bundle, and back": in_turn(bundle, other, bundle),
    }
    rows = []
    for name, results in runs.items():
        good = results.qualities[:, len(bundle.physical) :] == Quality.GOOD
        far = np.abs(split.truth(bundle)[end:] - results.estimates) > 1.5 * tolerances(bundle)
        shares = (*good.mean(axis=0), *(good & far).mean(axis=0))
        rows.append([name, *(f"{share:.1%}" for share in shares)])
    header = [f"{s.name}: {what}" for what in ("good", "good but off") for s in bundle.virtual]
    print_table(["From 15 January", *header], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["bands", "marks", "chiller"])
    parser.add_argument("--history", type=float, default=0.8, help="the next fifth is the test")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        splits = {}
        for name in SETS:
            table = complete_rows(options.folder, name)
            used = table[: round((options.history + 0.2) * len(table))]
            splits[name] = Split.of(used, int(options.history * len(table)), Path(scratch))
        for part in (bands, marks):
            if part.__name__ in options.parts:
                part(splits)
        if "chiller" in options.parts:
            chiller(options.folder, Path(scratch))


if __name__ == "__main__":
    main()
