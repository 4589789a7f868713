"""What devices play: the true value of every sensor over time, simulated or recorded."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Recording:
    names: tuple[str, ...]
    units: tuple[str, ...]
    times: np.ndarray  # [T] seconds since 1970
    period: float
    values: np.ndarray  # [T, N], NaN for no reading, infinity where the sensor said it had none

    def rows(self, start: int, stop: int | None = None) -> "Recording":
        return replace(self, times=self.times[start:stop], values=self.values[start:stop])

    def only(self, names: Sequence[str]) -> "Recording":
        columns = [self.names.index(name) for name in names]
        units = tuple(self.units[column] for column in columns)
        return replace(self, names=tuple(names), units=units, values=self.values.take(columns, 1))

    def write_csv(self, path: Path) -> None:
        """A wide table: `time` in ISO 8601, then a column per sensor."""
        whole = bool((self.times % 1 == 0).all())
        stamps = np.datetime_as_string(
            self._instants(), unit="s" if whole else "ms", timezone="UTC"
        )
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["time", *self.names])
            for stamp, row in zip(stamps, self.values, strict=True):
                writer.writerow(
                    [stamp, *(value if value == value else "" for value in row.tolist())]
                )

    def write_parquet(self, path: Path) -> None:
        import polars as pl

        stamps = pl.Series("time", self._instants()).dt.replace_time_zone("UTC")
        table = pl.DataFrame(self.values, schema=list(self.names), orient="row")
        with path.open("wb") as file:
            table.insert_column(0, stamps).write_parquet(file)

    def _instants(self) -> np.ndarray:
        return (self.times * 1000).round().astype("datetime64[ms]")
