"""A bundle as the monitor's benchmarks train it."""

import tempfile
from pathlib import Path

import polars as pl

from benchmarks.protocol import Split
from edge.bundle import Bundle
from trainer.train import Options, train


def monitored(table: pl.DataFrame, rows: int, keep_all: bool = True) -> tuple[Bundle, Split]:
    """Trains on the first `rows` rows; the rest are the test."""
    with tempfile.TemporaryDirectory() as scratch:
        split = Split.of(table, rows, Path(scratch))
    return train(split.history, Options(physical="all" if keep_all else None)).bundle, split
