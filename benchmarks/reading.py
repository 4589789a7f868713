"""Reading a history, against Polars' bare read of the same file.

python -m benchmarks.reading [MEGABYTES]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from trainer.history.read import ReadOptions, read_history

SENSORS = 99
REPEATS = 2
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


def main(forms: list[str], megabytes: int) -> None:
    print("| CSV file | MB | Polars, s | Softgauge, s | Ratio | Ratio of CPU time | Peak MiB |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "history.csv"
        for form in forms:
            write(form, megabytes, path)
            bare, ours = (
                np.min([measure(how, path, "commas" in form) for _ in range(REPEATS)], axis=0)
                for how in ("polars", "softgauge")
            )
            print(
                f"| {form} | {path.stat().st_size / 1e6:.0f} | {bare[0]:.2f} | {ours[0]:.2f} "
                f"| {ours[0] / bare[0]:.1f} | {ours[1] / bare[1]:.1f} "
                f"| {ours[2]:.0f} against {bare[2]:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["once"]:
        once(*sys.argv[2:])
    else:
        forms = ["wide", "wide, decimal commas", "long", "long, staggered"]
        main(forms, int(sys.argv[1]) if sys.argv[1:] else 500)
