"""Reads a gateway's rolling record (see `edge.rolling_files`), all its files as one table.

They are not compared with one another as other files are. Their times can overlap without their
being different loggers: a laboratory value is written days after its time, and a clock can go back.
"""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from edge.engine.records import UNAVAILABLE
from edge.errors import InputError
from edge.rolling_files import FILE_NAME, FIRST_COLUMNS, LATE, whole_members
from edge.spreadsheets import unguard
from trainer.history.files.dataframes import read_dataframe
from trainer.history.raw_table import RawTable
from trainer.history.table import MAX_BYTES, Note, check_limit, counted

_GAP_STEPS = 10  # a pause of this many usual steps may be a clock that was set forward


def rolling_records(files: list[Path]) -> dict[Path, list[Path]]:
    """Each gateway's files among these, oldest first, by the common start of their paths."""
    records = defaultdict(list)
    for file in files:
        if match := FILE_NAME.fullmatch(file.name):
            start = file.with_name(f"rolling-{match['gateway']}")
            records[start].append((int(match["number"]), file))
    return {start: [file for _, file in sorted(found)] for start, found in records.items()}


def read_rolling(files: list[Path], origin: str, notes: list[Note]) -> list[RawTable]:
    """The table of one gateway's files, or none if they hold no whole row."""
    parts: list[tuple[bytes, bytearray]] = []  # a header, and the rows of the files that share it
    size = 0
    for file in files:
        try:
            packed = file.read_bytes()
        except OSError as error:
            raise InputError(f"{file}: cannot be read: {error.strerror}") from None
        members = list(whole_members(packed))
        if not members or members[-1][1] < len(packed):
            notes.append(Note(str(file), "breaks off, as after a power cut", "read up to there"))
        header, _, rows = b"".join(text for text, _ in members).partition(b"\n")
        check_limit(origin, size := size + len(rows), MAX_BYTES, "bytes or more once unpacked")
        if rows and (not parts or parts[-1][0] != header):
            parts.append((header, bytearray()))
        if rows:
            parts[-1][1].extend(rows)
    if not parts:
        return []
    try:
        table = pl.concat([_table(header, bytes(rows)) for header, rows in parts], how="diagonal")
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"{origin}: not as the gateway wrote it ({cause}); give an edited file another name"
        ) from None
    kept = np.ones(len(table), bool)
    frames = table.select(*FIRST_COLUMNS, row=pl.int_range(pl.len())).filter(pl.col(LATE).is_null())
    for own in frames.partition_by("asset"):
        kept[own["row"]] = _on_one_timeline(own["time"].dt.epoch("ms").to_numpy())
    if not kept.all():
        problem = f"a clock went back, and {counted((~kept).sum(), 'row')} fell among others"
        notes.append(Note(origin, problem, "left out"))
    return [read_dataframe(table.filter(kept).drop(LATE), origin)]


def _table(header: bytes, rows: bytes) -> pl.DataFrame:
    names = map(unguard, next(csv.reader([header.decode()])))
    cells = pl.read_csv(rows, has_header=False, schema=dict.fromkeys(names, pl.String))
    readings = pl.exclude(FIRST_COLUMNS).replace("unavailable", str(UNAVAILABLE)).cast(pl.Float64)
    times = pl.col("time").str.to_datetime("%Y-%m-%dT%H:%M:%S%.fZ", time_zone="UTC")
    return cells.with_columns(times, readings)


def _on_one_timeline(times: np.ndarray) -> np.ndarray:
    """Which of an asset's frames to keep. Where runs of frames overlap in time, the longest stays.

    >>> _on_one_timeline(np.array([10, 20, 30, 40, 25, 35, 45])).astype(int)
    array([1, 1, 1, 1, 0, 0, 1])
    """
    steps, kept = np.diff(times), np.ones(len(times), bool)
    if (steps >= 0).all():
        return kept
    breaks = (steps < 0) | (steps > _GAP_STEPS * np.median(np.abs(steps)))
    runs = sorted(np.split(np.arange(len(times)), np.flatnonzero(breaks) + 1), key=len)[::-1]
    starts, ends = (np.array([times[run[end]] for run in runs]) for end in (0, -1))
    for index, run in enumerate(runs):
        for longer in np.flatnonzero((starts <= ends[index]) & (ends >= starts[index])):
            if longer < index:
                kept[run] &= (times[run] < starts[longer]) | (times[run] > ends[longer])
    return kept
