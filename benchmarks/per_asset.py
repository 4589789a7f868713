"""Training for each asset of a fleet: `python -m benchmarks.per_asset DATA [PART...]`.

The parts are errors, short, rooms, scale and cluster. With `--earlier`, the last fifth of each real
history is left unread, as it was while the method was developed.

An error is the RMS on an asset's last fifth, over that sensor's standard deviation in the asset.
In `short`, a quarter of the assets have only their latest 400 rows. `rooms` uses default options,
and unplugs the freed sensors from 15 December. `scale` times `train --asset-files` on 50,000 rows
of 24 sensors an asset, and `cluster` checks that a local Dask cluster gives the same bundle.
"""

import argparse
import contextlib
import fnmatch
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import psutil

import softgauge
from benchmarks.protocol import geometric_mean, print_table
from edge.bundle import Bundle
from edge.engine.records import Quality
from testbed.machines import machine, machines
from trainer.history.options import ReadOptions
from trainer.history.read import read_history
from trainer.replay import replay
from trainer.train import Options, train_plant

READING = {"asset_column": "asset", "timezone": "UTC"}
SHORT_ROWS = 400
# The sensors that are estimated in every method, so that all methods have the same task.
PUMP_VIRTUAL = ["flow", "*_pressure*", "motor_*", "*bearing_temp", "fan_power", "return_temp"]

ROOM_VIRTUAL = ["air_temperature", "indoor_relative_humidity", "indoor_co2"]


def beijing(folder: Path) -> pl.DataFrame:
    wide = pl.read_parquet(folder / "beijing_air.parquet")
    stations = sorted({name.split("_")[0] for name in wide.columns if name != "time"})
    return pl.concat(
        wide.select(
            "time", pl.col(f"^{station}_.*$").name.map(lambda name: name.split("_", 1)[1])
        ).with_columns(asset=pl.lit(station))
        for station in stations
    )


def rooms_table(folder: Path) -> pl.DataFrame:
    return pl.read_parquet(folder / "rooms.parquet")


def split(table: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each asset's first four fifths, and its last."""
    later = (pl.int_range(pl.len()) >= 0.8 * pl.len()).over("asset")
    return table.filter(~later), table.filter(later)


def fleets(options: argparse.Namespace) -> Iterator[tuple[str, pl.DataFrame, list[str]]]:
    """Each fleet's name, table, and the sensors to estimate."""
    real = (
        ("Beijing", beijing(options.folder), ["PM2.5", "NO2"]),
        ("Rooms", rooms_table(options.folder), ROOM_VIRTUAL),
    )
    for name, table, virtual in real:
        yield name, split(table)[0] if options.earlier else table, virtual
    yield "Simulated", machines(8, 6000), PUMP_VIRTUAL


def trained(past: pl.DataFrame, virtual: list[str], **reading: str) -> Bundle:
    """A bundle that estimates these sensors from all the others."""
    history = softgauge.read_history(past, **reading)
    going = {name for glob in virtual for name in fnmatch.filter(history.names, glob)}
    return softgauge.train(history, emulate=going, keep={*history.names} - going).bundle


def pooled(past: pl.DataFrame, virtual: list[str]) -> Bundle:
    """One bundle that names no assets, trained on all of them."""
    history = softgauge.read_history(past, **READING)
    going = {name for glob in virtual for name in fnmatch.filter(history.names, glob)}
    return train_plant(history, Options(emulate=going, keep={*history.names} - going)).bundle


def later_errors(bundle: Bundle, later: pl.DataFrame) -> dict[str, float]:
    """One asset's RMS errors in each sensor's unit, with its virtual sensors unplugged."""
    virtual = bundle.virtual_of(bundle.profile(later["asset"][0]))
    names = [s.name for s in virtual if later[s.name].count()]
    history = read_history(later, ReadOptions(**READING).for_bundle(bundle))
    columns = [history.names.index(name) for name in names]
    truth = history.readings[:, columns]
    history.readings[:, columns] = np.nan
    squares = np.ma.masked_invalid(replay(bundle, history).values[:, columns] - truth) ** 2
    return dict(zip(names, np.sqrt(squares.mean(axis=0)).tolist(), strict=True))


def score(bundle: Bundle, later: pl.DataFrame, whole: pl.DataFrame) -> float:
    """The mean over one asset's virtual sensors of RMS error / that asset's standard deviation."""
    own = whole.filter(pl.col("asset") == later["asset"][0])
    return float(np.mean([e / own[name].std() for name, e in later_errors(bundle, later).items()]))


def errors(options: argparse.Namespace) -> None:
    rows = []
    for name, table, virtual in fleets(options):
        past, later = split(table)
        fleet, one = trained(past, virtual, **READING), pooled(past, virtual)
        scores = []
        for (asset,), test in later.partition_by("asset", as_dict=True).items():
            alone = trained(past.filter(asset=asset), virtual, **READING)
            scores.append([score(bundle, test, table) for bundle in (one, alone, fleet)])
        *others, ours = means = np.mean(scores, axis=0)
        wins = sum(row[2] <= min(row[:2]) for row in scores)
        rows.append([name, *means, f"{min(others) / ours:.2f}x", f"{wins} of {len(scores)}"])
    print_table(["Fleet", "Pooled", "A bundle each", "Fleet", "Lower by", "Best in"], rows)


def short(options: argparse.Namespace) -> None:
    """A quarter of the assets have only their latest `SHORT_ROWS` rows of history."""
    rows = []
    for name, table, virtual in fleets(options):
        past, later = split(table)
        new = past["asset"].unique(maintain_order=True)[::4].to_list()
        recent = (pl.int_range(pl.len()) >= pl.len() - SHORT_ROWS).over("asset")
        past = past.filter(recent | ~pl.col("asset").is_in(new))
        fleet, scores = trained(past, virtual, **READING), []
        for asset in new:
            alone = trained(past.filter(asset=asset), virtual, **READING)
            scores.append([score(b, later.filter(asset=asset), table) for b in (alone, fleet)])
        ratio = geometric_mean([alone / together for alone, together in scores])
        rows.append([name, len(new), *np.mean(scores, axis=0), f"{ratio:.2f}x"])
    print_table(["Fleet", "New assets", "Alone", "With the fleet", "Lower by"], rows)


def rooms(options: argparse.Namespace) -> None:
    """Default flags, trained before 15 December."""
    table = rooms_table(options.folder)
    before = pl.col("time") < datetime(2021, 12, 15)
    past, later = table.filter(before), table.filter(~before)
    if options.earlier:
        past, later = split(past)
    bundle, rows = softgauge.train(past, **READING).bundle, []
    for (asset,), test in later.partition_by("asset", as_dict=True).items():
        virtual = {sensor.name: sensor for sensor in bundle.virtual_of(bundle.profile(asset))}
        found = later_errors(bundle, test)
        held = sum(error <= 1.5 * virtual[name].tolerance for name, error in found.items())
        history = read_history(test.drop(virtual), ReadOptions(**READING).for_bundle(bundle))
        results = replay(bundle, history)
        lacking = [s.name for s in bundle.sensors if not table.filter(asset=asset)[s.name].count()]
        columns = [history.names.index(name) for name in lacking]
        invented = int(np.isfinite(results.values[:, columns]).any(axis=0).sum())
        faults = sum(not {*event.sensors}.isdisjoint(lacking) for event in results.events)
        good = f"{np.mean(results.quality == Quality.GOOD):.0%}"
        rows.append([asset, len(virtual), held, invented, faults, good])
    header = ["Room", "Freed", "Within 1.5 tolerances", "Invented", "Events of missing sensors"]
    print_table([*header, "Good frames"], rows)


def write_fleet(folder: Path, count: int) -> None:
    folder.mkdir()
    for number in range(count):
        machine(number, 50_000).write_parquet(folder / f"pump-{number:03}.parquet")


def measured(folder: Path, bundle: Path, *more: str, also: int | None = None) -> list[str]:
    """Runs `softgauge train`: its seconds, CPU seconds, and the peak memory of all its processes.

    The process `also`, and its children, are counted too.
    """
    command = [sys.executable, "-c", "from trainer.cli import main; main()", "train", str(folder)]
    command += ["--asset-files", "-o", str(bundle), *more]
    began, peak, cpu = time.monotonic(), 0, {}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as training:
        roots = [psutil.Process(pid) for pid in (training.pid, also) if pid]
        while training.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                tree = [each for root in roots for each in (root, *root.children(recursive=True))]
                peak = max(peak, sum(each.memory_info().rss for each in tree))
                cpu |= {each.pid: sum(each.cpu_times()[:2]) for each in tree}
            time.sleep(0.1)
    assert training.returncode == 0
    return [f"{time.monotonic() - began:.0f}", f"{sum(cpu.values()):.0f}", f"{peak / 2**30:.2f}"]


def scale(options: argparse.Namespace) -> None:
    rows = []
    for count in options.assets:
        with TemporaryDirectory() as scratch:
            write_fleet(folder := Path(scratch) / "fleet", count)
            rows.append([count, *measured(folder, Path(scratch) / "bundle")])
    print_table(["Assets", "Seconds", "CPU seconds", "Peak of all processes, GiB"], rows)


def cluster(options: argparse.Namespace) -> None:
    from distributed import LocalCluster

    with TemporaryDirectory() as scratch:
        write_fleet(folder := Path(scratch) / "fleet", options.assets[-1])
        local, spread = Path(scratch) / "local", Path(scratch) / "spread"
        rows = [["joblib", *measured(folder, local)]]
        with LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as dask:
            address = dask.scheduler_address
            rows.append(
                ["Dask", *measured(folder, spread, "--scheduler", address, also=os.getpid())]
            )
        same = softgauge.load(local).files() == softgauge.load(spread).files()
    print_table(["On", "Seconds", "CPU seconds", "Peak of all processes, GiB"], rows)
    print("The bundles are", "the same, byte for byte." if same else "different.")


def main() -> None:
    parts = {part.__name__: part for part in (errors, short, rooms, scale, cluster)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--earlier", action="store_true")
    parser.add_argument("--assets", type=int, nargs="+", default=[20, 200])
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
