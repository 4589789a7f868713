"""The true values of a set of sensors over time, simulated or read from a history."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Recording:
    """T rows of N sensors, which simulated devices play back."""

    names: tuple[str, ...]
    units: tuple[str, ...]
    times: np.ndarray  # [T] seconds since 1970
    period: float  # seconds between rows
    values: np.ndarray  # [T, N], NaN for a missing reading, infinity for one reported as invalid

    def rows(self, start: int, stop: int | None = None) -> "Recording":
        """The rows from `start` up to, but not including, `stop`."""
        return replace(self, times=self.times[start:stop], values=self.values[start:stop])

    def only(self, names: Sequence[str]) -> "Recording":
        """The named sensors, in that order."""
        columns = [self.names.index(name) for name in names]
        units = tuple(self.units[column] for column in columns)
        return replace(self, names=tuple(names), units=units, values=self.values.take(columns, 1))

    def write_csv(self, path: Path) -> None:
        """Write a wide table: `time` in ISO 8601, then a column per sensor."""
        whole_seconds = bool((self.times % 1 == 0).all())
        timestamps = np.datetime_as_string(
            self._datetimes(), unit="s" if whole_seconds else "ms", timezone="UTC"
        )
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["time", *self.names])
            for timestamp, row in zip(timestamps, self.values, strict=True):
                writer.writerow(
                    [timestamp, *(value if value == value else "" for value in row.tolist())]
                )

    def write_parquet(self, path: Path) -> None:
        """Write a wide table: `time` in UTC, then a column per sensor. Needs Polars."""
        import polars as pl

        timestamps = pl.Series("time", self._datetimes()).dt.replace_time_zone("UTC")
        table = pl.DataFrame(self.values, schema=list(self.names), orient="row")
        with path.open("wb") as file:
            table.insert_column(0, timestamps).write_parquet(file)

    def _datetimes(self) -> np.ndarray:
        return (self.times * 1000).round().astype("datetime64[ms]")
