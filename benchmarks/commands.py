"""Every command, history format and output, on a small input and on ten times the usual (Linux).

python -m benchmarks.commands [start] [formats] [train] [replay] [python] [operate] [gateway]
    --only TEXT    just the rows whose label holds this text

A command is timed as a process, from start to exit. The usual input is a week of rows a minute
apart, with some 30 sensors, or 100 assets. No setting was chosen on this seed or these sizes.
"""

import argparse
import compileall
import gzip
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

import numpy as np
import polars as pl

from benchmarks import gateway_formats
from benchmarks.gateway_formats import running_gateway
from edge.rolling_files import RollingFiles, Rows
from firmware_sim.plant import simulate
from firmware_sim.recording import Recording
from testbed.daemon import ROOT
from testbed.machines import machine
from testbed.mosquitto import wait_for
from testbed.operator import status_once

SEED, SENSORS = 41, 31
BUNDLE_ROWS, LIVE_ROWS = 3000, 200  # that a gateway's bundle learns from, and that follow them
STAMP = "%Y-%m-%dT%H:%M:%SZ"
PROGRAMS = {
    "softgauge": "trainer.cli",
    "softgauge-edge": "edge.cli",
    "softgauge-sim": "firmware_sim.cli",
}
PYTHON_CALL = """
import sys, {library}, softgauge
frame = {library}.read_csv(sys.argv[1])
softgauge.{call}
"""


def command(program: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", PROGRAMS[program], *map(str, arguments)]


def run(program: str, *arguments: object) -> str:
    """Runs a command, and returns its `timed` figures."""
    return timed(command(program, *arguments))


def timed(arguments: list[str]) -> str:
    """Seconds, and CPU seconds in brackets."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    ran = subprocess.run(arguments, capture_output=True, text=True)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if ran.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{ran.stdout}{ran.stderr}")
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{seconds:.2f} ({cpu:.2f})"


@dataclass
class Inputs:
    """The inputs of one size. Each is written to `folder` when it is first needed."""

    folder: Path
    rows: int  # of a history, which has `SENSORS` sensors
    machines: int  # among which a fleet's history divides those rows
    sensors: int  # of a gateway's bundle, a quarter of them physical
    assets: int  # of a gateway

    @cached_property
    def table(self) -> pl.DataFrame:
        return machine(SEED, self.rows, SENSORS)

    @cached_property
    def csv(self) -> Path:
        self.table.write_csv(path := self.folder / "history.csv", datetime_format=STAMP)
        return path

    @cached_property
    def later_csv(self) -> Path:
        later = machine(SEED, 2 * self.rows, SENSORS)[self.rows :]
        later.write_csv(path := self.folder / "later.csv", datetime_format=STAMP)
        return path

    @cached_property
    def bundle(self) -> Path:
        if not (path := self.folder / "bundle").exists():
            run("softgauge", "train", self.csv, "-o", path)
        return path

    @cached_property
    def fleet(self) -> Path:
        (folder := self.folder / "fleet").mkdir()
        for number in range(self.machines):
            table = machine(SEED + number, self.rows // self.machines, SENSORS)
            table.write_csv(folder / f"pump-{number}.csv", datetime_format=STAMP)
        return folder

    @cached_property
    def fleet_bundle(self) -> Path:
        if not (path := self.folder / "fleet-bundle").exists():
            run("softgauge", "train", self.fleet, "--asset-files", "-o", path)
        return path

    @cached_property
    def plant(self) -> Recording:
        return simulate(BUNDLE_ROWS + LIVE_ROWS, SEED, sensors=self.sensors)

    @cached_property
    def gateway_bundle(self) -> Path:
        return self.train_for_gateway("gateway-bundle", BUNDLE_ROWS)

    def train_for_gateway(self, name: str, rows: int) -> Path:
        self.plant.rows(0, rows).write_parquet(history := self.folder / "plant.parquet")
        path = self.folder / name
        run("softgauge", "train", history, "--physical", self.sensors // 4, "-o", path)
        return path


Cases = Iterator[tuple[str, Callable[[], str]]]  # a row's label, and what measures one of its cells


def start(inputs: Inputs) -> Cases:
    for program in PROGRAMS:
        yield f"`{program} --help`", partial(run, program, "--help")
    for suffix in ("csv", "parquet"):
        size = "--rows", inputs.rows, "--sensors", SENSORS, "--seed", SEED
        path = inputs.folder / f"simulated.{suffix}"
        simulation = partial(run, "softgauge-sim", "history", *size, "-o", path)
        yield f"`softgauge-sim history`, to .{suffix}", simulation


def write_long(table: pl.DataFrame, path: Path) -> None:
    long = table.unpivot(index="time", variable_name="sensor").sort("time")
    long.write_csv(path, datetime_format=STAMP)


def write_daily(table: pl.DataFrame, path: Path) -> None:
    path.mkdir()
    for (day,), rows in table.group_by(pl.col("time").dt.date()):
        rows.write_csv(path / f"{day}.csv", datetime_format=STAMP)


def write_european(table: pl.DataFrame, path: Path) -> None:
    table.write_csv(path, separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M")


def write_spaced(table: pl.DataFrame, path: Path) -> None:
    cells = table.with_columns(pl.col("time").dt.epoch("s")).cast(pl.String)
    lines = cells.select(pl.concat_str(pl.all().str.pad_start(12), separator=" "))
    path.write_text("\n".join([" ".join(table.columns), *lines.to_series()]))


def write_gzip(table: pl.DataFrame, path: Path) -> None:
    path.write_bytes(gzip.compress(table.write_csv(datetime_format=STAMP).encode(), 1))


def write_excel(table: pl.DataFrame, path: Path) -> None:
    table.with_columns(pl.col("time").dt.replace_time_zone(None)).write_excel(path)


def write_message_log(table: pl.DataFrame, path: Path) -> None:
    """As `mosquitto_sub -F "%U %t %p"` writes it."""
    payload = pl.struct(pl.exclude("time")).struct.json_encode()
    lines = table.select(pl.format("{} plant/pump {}", pl.col("time").dt.epoch("s"), payload))
    path.write_text("\n".join(lines.to_series()))


def write_rolling(table: pl.DataFrame, path: Path) -> None:
    times, readings = table["time"].dt.epoch("s").to_numpy().astype(float), table.drop("time")
    assets, late = ["pump"] * len(table), np.zeros(len(table), bool)
    rows = Rows(readings.columns, times, assets, late, readings.to_numpy(order="c"))
    RollingFiles(path, "shed", 500 * 10**6).append(rows, times[-1])


FORMATS = {
    "CSV, long": ("long.csv", write_long),
    "CSV, a file a day": ("days", write_daily),
    "CSV, decimal commas": ("european.csv", write_european),
    "CSV, gzipped": ("history.csv.gz", write_gzip),
    "text in aligned columns": ("history.txt", write_spaced),
    "Excel": ("history.xlsx", write_excel),
    "Parquet": ("history.parquet", pl.DataFrame.write_parquet),
    "JSON Lines": ("history.jsonl", pl.DataFrame.write_ndjson),
    "MQTT log": ("history.log", write_message_log),
    "rolling record": ("record", write_rolling),
}


def formats(inputs: Inputs) -> Cases:
    def inspect(name: str, write: Callable[[pl.DataFrame, Path], None]) -> str:
        write(inputs.table, inputs.folder / name)
        return run("softgauge", "inspect", inputs.folder / name)

    yield "`inspect`, CSV, wide", lambda: run("softgauge", "inspect", inputs.csv)
    for label, (name, write) in FORMATS.items():
        yield f"`inspect`, {label}", partial(inspect, name, write)
    of_fleet = partial(run, "softgauge", "inspect", "--asset-files")
    yield "`inspect --asset-files`", lambda: of_fleet(inputs.fleet)
    outputs = "-o", inputs.folder / "table.csv", "--sheet", inputs.folder / "sheet.csv"
    yield "`inspect -o --sheet`", lambda: run("softgauge", "inspect", inputs.csv, *outputs)


def train(inputs: Inputs) -> Cases:
    def into(name: str, history: Path, *flags: object) -> str:
        return run("softgauge", "train", history, *flags, "-o", inputs.folder / name)

    yield "`train`", lambda: into("bundle", inputs.csv)
    for choice in ("", " --method paper", " --regressor lbfr", " --regressor svr"):
        flags = f"--physical 8{choice}"
        yield f"`train {flags}`", lambda flags=flags: into("other", inputs.csv, *flags.split())
    yield "`train --from`", lambda: into("other", inputs.later_csv, "--from", inputs.bundle)
    yield "`train --asset-files`", lambda: into("fleet-bundle", inputs.fleet, "--asset-files")


def replay(inputs: Inputs) -> Cases:
    def of_plant(*flags: object) -> str:
        return run("softgauge", "replay", inputs.bundle, inputs.later_csv, *flags)

    def of_fleet(*flags: object) -> str:
        readings = inputs.fleet, "--asset-files"
        return run("softgauge", "replay", inputs.fleet_bundle, *readings, *flags)

    table, report = ("-o", inputs.folder / "out.csv"), ("--report", inputs.folder / "out.html")
    yield "`replay`", partial(of_plant, *table)
    yield "`replay --events`", partial(of_plant, *table, "--events", inputs.folder / "out.jsonl")
    yield "`replay --report`", partial(of_plant, *table, *report)
    yield "`replay --asset-files --report`", partial(of_fleet, *table, *report)


def python(inputs: Inputs) -> Cases:
    """A script that reads the CSV file with the library, and passes its frame to Softgauge."""

    def script(library: str, function: str) -> str:
        call = "train(frame)" if function == "train" else f"replay('{inputs.bundle}', frame)"
        code = PYTHON_CALL.format(library=library, call=call)
        return timed([sys.executable, "-c", code, str(inputs.csv)])

    for function in ("train", "replay"):
        for library in ("pandas", "polars"):
            yield f"`softgauge.{function}`, {library}", partial(script, library, function)


@contextmanager
def running_dashboard(config: Path) -> Iterator[str]:
    """Its address."""
    arguments = command("softgauge", "dashboard", "-c", config, "--port", 0)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def page_seconds(url: str) -> str:
    start = time.perf_counter()
    urlopen(url).read()
    return f"{time.perf_counter() - start:.3f}"


def operate(inputs: Inputs) -> Cases:
    """Beside a running gateway that has heard from all its assets."""
    active = shutil.copytree(inputs.gateway_bundle, inputs.folder / "active")
    other = inputs.train_for_gateway("next-bundle", BUNDLE_ROWS // 2)
    live = inputs.plant.rows(BUNDLE_ROWS)
    with running_gateway(active, live, inputs.assets, commands=["mute"]) as (daemon, play):
        for row in range(gateway_formats.WARM_UP_ROWS):
            play(row)
        status_once(daemon.file, lambda s: len(s["shed"]["assets"]) == inputs.assets, "all assets")
        with running_dashboard(daemon.file) as url:
            last = f"asset?gateway=shed&name={inputs.assets - 1}"
            wait_for(lambda: b"name=0" in urlopen(url).read(), "the dashboard's assets")
            for page in ("", "alarms", "shadow", last):
                yield f"dashboard, `/{page.split('?')[0]}`", partial(page_seconds, url + page)
        for name, *arguments in (
            ("check --listen 0",),
            ("status",),
            ("mute", 0),
            ("activate --watch 0", other),
            ("rollback --watch 0",),
        ):
            edge = partial(run, "softgauge-edge", *name.split(), *arguments, "-c", daemon.file)
            yield f"`softgauge-edge {name}`", edge


def gateway(inputs: Inputs) -> Cases:
    def microseconds(case: str) -> str:
        live = inputs.plant.rows(BUNDLE_ROWS)
        return f"{1e6 * gateway_formats.cpu_per_frame(inputs.gateway_bundle, live, case):,.0f}"

    for case in gateway_formats.cases():
        yield case, partial(microseconds, case)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    for package in ("edge", "trainer", "firmware_sim", "softgauge"):
        compileall.compile_dir(ROOT / package, quiet=1)  # as pip does when it installs them
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        small = Inputs(Path(first), rows=2000, machines=2, sensors=SENSORS, assets=10)
        large = Inputs(Path(second), rows=100_000, machines=20, sensors=10 * SENSORS, assets=1000)
        sizes = (
            f"{each.rows:,} rows of {SENSORS} sensors, or {each.assets:,} assets of {each.sensors}"
            for each in (small, large)
        )
        counts = (
            f"{each.sensors} sensors, {each.sensors // 4} physical" for each in (small, large)
        )
        tables = {
            ("Seconds (CPU seconds)", *sizes): (start, formats, train, replay, python, operate),
            ("Gateway: CPU a frame, us", *counts): (gateway,),
        }
        for header, parts in tables.items():
            chosen = [part for part in parts if part.__name__ in options.parts or not options.parts]
            if chosen:
                print("\n| {} | {} | {} |\n|---|---|---|".format(*header))
            for part in chosen:
                for (label, left), (_, right) in zip(part(small), part(large), strict=True):
                    if options.only in label:
                        print(f"| {label} | {left()} | {right()} |", flush=True)


if __name__ == "__main__":
    main()
