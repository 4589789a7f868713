"""The public detection sets, read and trained as their protocols say.

Every table passes through the product's own reader, trainer and engine.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import softgauge
from edge.bundle import Bundle
from edge.engine.records import Results
from edge.monitor.settings import MonitorSettings
from trainer.history.options import ReadOptions
from trainer.history.read import read_history
from trainer.history.table import History
from trainer.replay import replay
from trainer.train import Options, train

LABELLED = ("skab", "tep", "water_quality", "servers", "air_handler")
NOT_SENSORS = ("run", "part", "label", "changepoint", "fault", "remaining")
DEFAULTS = MonitorSettings()


@dataclass(eq=False)
class Case:
    """A history, and the labelled runs that follow it."""

    past: pl.DataFrame
    runs: list[pl.DataFrame]

    def __post_init__(self) -> None:
        self.history, self._tests = read(self.past), {}

    def bundle(self, settings: MonitorSettings = DEFAULTS) -> Bundle:
        return train(self.history, Options(physical="all", monitor=settings)).bundle

    def replays(self, settings: MonitorSettings = DEFAULTS) -> Iterator[Results]:
        """The results for each run, with exactly one row for each of its own."""
        bundle = self.bundle(settings)
        for index, run in enumerate(self.runs):
            if index not in self._tests:
                self._tests[index] = read(run, bundle)
            yield by_row(replay(bundle, self._tests[index]), run)


def read(table: pl.DataFrame, bundle: Bundle | None = None) -> History:
    readings = table.drop(NOT_SENSORS, strict=False)
    fleet = "asset" if "asset" in table.columns else None
    if not bundle:
        return softgauge.read_history(readings, timezone="UTC", asset_column=fleet)
    return read_history(readings, ReadOptions("UTC", asset_column=fleet).for_bundle(bundle))


def by_row(results: Results, table: pl.DataFrame) -> Results:
    """A row of the table that made no frame of its own has the results of the frame before."""
    if "time" not in table.columns:
        assert len(results.times) == len(table)
        return results
    times = table["time"].dt.epoch("ms").to_numpy() / 1000
    rows = (results.times.searchsorted(times, "right") - 1).clip(0)
    arrays = {k: v[rows] for k, v in vars(results).items() if isinstance(v, np.ndarray)}
    return replace(results, **arrays)


@cache
def cases(folder: Path, name: str) -> list[Case]:
    if name == "servers":
        return [_by_part(pl.read_parquet(f)) for f in sorted((folder / name).glob("*.parquet"))]
    table = pl.read_parquet(folder / f"{name}.parquet")
    if name == "skab":
        runs = table.filter(~pl.col("run").str.contains("free")).partition_by("run")
        return [Case(run[:400], [run[400:]]) for run in runs]
    if name == "tep":
        return [Case(table.filter(run="d00"), [table.filter(run=f"d{n:02}_te") for n in range(22)])]
    if name == "engines":
        early = pl.col("asset") <= "E060"
        healthy = table.filter(early & (pl.col("remaining") > 125))
        return [Case(healthy, table.filter(~early).partition_by("asset"))]
    return [_by_part(table)]


def _by_part(table: pl.DataFrame) -> Case:
    past = table.filter((pl.col("part") == "history") & (pl.col("label") == 0))
    return Case(past, [table.filter(part="test")])


def labels(folder: Path, name: str) -> list[np.ndarray]:
    return [run["label"].to_numpy() > 0 for case in cases(folder, name) for run in case.runs]
