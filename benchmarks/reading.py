"""Reading a history, against Polars' bare read of the same file.

python -m benchmarks.reading speed [MEGABYTES]   time and memory, on generated files (Linux)
python -m benchmarks.reading replay              `softgauge replay`, from start to exit
python -m benchmarks.reading DATA_DIR            what is read from each file of DATA_DIR/exports

The exports are files as their owners saved them, read with no option but the time zone. They are
from UCI 360 (De Vito et al.), UCI 864 (Singh et al.), and these GitHub repositories: mlt/csdf,
Carditis/Varmelager, RyanLab/microclimloggers, kristoffer-tungland/homeassistant-appliance-monitor,
MatteBelle/Light-Tracking-for-Plants, Enterprise-Neurosystem/edge-synthetic-data-generator and
VitorDaSilvaUdL/ai_rce.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from edge.bundle import load_bundle
from edge.events import iso_time
from firmware_sim.plant import simulate
from trainer.history.read import ReadOptions, read_history
from trainer.history.summary import duration

SENSORS = 99
WEEK = 10_080  # rows
FORMS = ("wide", "wide, decimal commas", "long", "long, staggered")
START = np.datetime64("2024-01-01", "ms")


def wide(rows: int) -> pl.DataFrame:
    """A minute apart, with one cell in a thousand empty."""
    random = np.random.default_rng(0)
    columns = {"time": START + np.arange(rows) * 60_000}
    for sensor in range(SENSORS):
        values = random.normal(50, 10, rows).round(4)
        values[random.integers(rows, size=rows // 1000)] = np.nan
        columns[f"sensor_{sensor}"] = values
    return pl.DataFrame(columns, nan_to_null=True)


def write(form: str, megabytes: int, path: Path) -> None:
    stamp = "%Y-%m-%dT%H:%M:%SZ"
    if form.startswith("wide"):
        table = wide(megabytes * 10**6 // (8 * SENSORS + 10))
        european = "commas" in form
        separator = ";" if european else ","
        table.write_csv(path, separator=separator, decimal_comma=european, datetime_format=stamp)
        return
    table = wide(megabytes * 10**6 // (39 * SENSORS)).unpivot(index="time", variable_name="sensor")
    if "staggered" in form:
        lag = pl.col("sensor").str.slice(7).cast(pl.Int64) % 40
        table = table.with_columns(pl.col("time") + pl.duration(seconds=lag))
    table.sort("time").write_csv(path, datetime_format=stamp)


def read(how: str, path: Path, european: bool) -> object:
    if how == "softgauge":
        return read_history([path], ReadOptions(timezone="Europe/Rome"))
    separator = ";" if european else ","
    return pl.read_csv(path, separator=separator, decimal_comma=european)


def measure(how: str, path: Path, european: bool) -> list[float]:
    """Wall seconds, CPU seconds and peak MiB, in a process of its own."""
    command = [sys.executable, "-m", "benchmarks.reading", "once", how, str(path), str(european)]
    return [float(figure) for figure in subprocess.check_output(command).split()]


def once(how: str, path: str, european: str) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    read(how, Path(path), european == "True")
    # getrusage would report the peak of the parent, which wrote the file.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    print(time.perf_counter() - wall, time.process_time() - cpu, peak)


def speed(megabytes: int) -> None:
    print("| CSV file | MB | Polars, s | Softgauge, s | Ratio | Ratio of CPU time | Peak MiB |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "history.csv"
        for form in FORMS:
            write(form, megabytes, path)
            bare, ours = (
                np.min([measure(how, path, "commas" in form) for _ in range(2)], axis=0)
                for how in ("polars", "softgauge")
            )
            print(
                f"| {form} | {path.stat().st_size / 1e6:.0f} | {bare[0]:.2f} | {ours[0]:.2f} "
                f"| {ours[0] / bare[0]:.1f} | {ours[1] / bare[1]:.1f} "
                f"| {ours[2]:.0f} against {bare[2]:.0f} |",
                flush=True,
            )


def replay(rows: int = 100_000, sensors: int = 50, physical: int = 12) -> None:
    def softgauge(*arguments: object) -> float:
        start = time.perf_counter()
        command = [sys.executable, "-m", "trainer.cli", *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start

    print("| Columns given | Rows | Seconds | Rows a second |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path, bundle = Path(folder) / "readings.csv", Path(folder) / "bundle"
        recording = simulate(WEEK + rows, sensors=sensors)
        recording.rows(0, WEEK).write_csv(path)
        softgauge("train", path, "-o", bundle, "--physical", physical)
        recording.rows(WEEK, WEEK + rows).write_csv(path)
        table = pl.read_csv(path)
        kept = [sensor.name for sensor in load_bundle(bundle).physical]
        for label, given in (("physical", table["time", *kept]), ("all", table)):
            given.write_csv(path)
            seconds = softgauge("replay", bundle, path, "-o", Path(folder) / "out.csv")
            print(f"| {label} | {rows:,} | {seconds:.1f} | {rows / seconds:,.0f} |", flush=True)


def exports(folder: Path) -> None:
    print("| File | Sensors | Frames | Period | First frame | Notes on what is left out |")
    print("|---|---|---|---|---|---|")
    for path in sorted(folder.iterdir()):
        history = read_history([path], ReadOptions(timezone="UTC"))
        left_out = sum(note.action.startswith("left out") for note in history.notes)
        print(
            f"| {path.name} | {len(history.sensors)} | {len(history.times):,} "
            f"| {duration(history.period)} | {iso_time(history.times[0])} | {left_out} |"
        )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["once", *arguments]:
            once(*arguments)
        case ["speed", *size]:
            speed(int(size[0]) if size else 500)
        case ["replay"]:
            replay()
        case [folder]:
            exports(Path(folder) / "exports")
        case _:
            sys.exit(__doc__)
