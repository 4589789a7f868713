"""The emulation protocol: complete rows, the first four fifths to learn from, the rest to test."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from edge.bundle import Bundle
from edge.engine.records import Results
from trainer.history.options import ReadOptions
from trainer.history.read import read_history
from trainer.history.table import History
from trainer.replay import replay

SETS = ("pump", "appliances", "air_quality", "beijing_air", "occupancy", "gas_turbine")
WORST = 4.0  # the cap on one sensor's error


def complete_rows(folder: Path, name: str) -> pl.DataFrame:
    table = pl.read_parquet(folder / f"{name}.parquet").fill_nan(None)
    usable = [c.name for c in table if c.null_count() < len(table) / 5]
    return table.select(usable).drop_nulls()


@dataclass(frozen=True)
class Split:
    history: History
    test: History  # with the same sensors

    @classmethod
    def of(cls, table: pl.DataFrame, rows: int, scratch: Path) -> "Split":
        """Both parts pass through files and the product's own reader."""
        table[:rows].write_parquet(scratch / "history.parquet")
        table[rows:].write_parquet(scratch / "test.parquet")
        history = read_history([scratch / "history.parquet"], ReadOptions(timezone="UTC"))
        options = ReadOptions(timezone="UTC", period=history.period, sensors=history.sensors)
        return cls(history, read_history([scratch / "test.parquet"], options))

    def columns(self, sensors) -> list[int]:
        return [self.test.names.index(sensor.name) for sensor in sensors]

    def truth(self, bundle: Bundle) -> np.ndarray:
        readings = self.test.readings[:, self.columns(bundle.virtual)]
        return np.where(np.isfinite(readings), readings, np.nan)

    def replay(self, bundle: Bundle, spot_every: int = 0) -> Results:
        """The test rows with only the physical sensors, and perhaps a spot reading now and then."""
        hidden = np.ones(len(self.test.times), bool)
        if spot_every:
            hidden[::spot_every] = False
        readings = self.test.readings.copy()
        readings[np.ix_(hidden, self.columns(bundle.virtual))] = np.nan
        return replay(bundle, replace(self.test, readings=readings))

    def error(self, columns, estimates: np.ndarray, rows=slice(None)) -> float:
        """Mean over sensors of MSE / variance. An unknown estimate counts as the history's mean."""
        past, truth = (
            np.ma.masked_invalid(h.readings[:, columns]) for h in (self.history, self.test)
        )
        estimates = np.where(np.isnan(estimates), past.mean(axis=0), estimates)
        variance = np.ma.vstack((past, truth)).var(axis=0)
        return float(
            np.minimum(((truth - estimates)[rows] ** 2).mean(axis=0) / variance, WORST).mean()
        )


def geometric_mean(values) -> float:
    return float(np.exp(np.log(values).mean()))


def rival_error(split: Split, rival, count: int, seed: int) -> float:
    mean, deviation = (f(split.history.readings, axis=0) for f in (np.nanmean, np.nanstd))
    past, later = (
        np.nan_to_num((h.readings - mean) / deviation, posinf=0) for h in vars(split).values()
    )
    kept, estimates = rival(past, count, later, seed)
    virtual = np.setdiff1d(np.arange(len(mean)), kept)
    return split.error(virtual, (estimates * deviation + mean)[:, virtual])


def print_table(header, rows) -> None:
    def cell(value) -> str:
        return f"{value:.3f}" if isinstance(value, float) else str(value)

    lines = [header, ["---"] * len(header), *rows]
    print(*(f"| {' | '.join(map(cell, line))} |" for line in lines), "", sep="\n", flush=True)
