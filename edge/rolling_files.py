"""The files of the rolling record, which the gateway writes and the trainer reads.

    rolling-GATEWAY-000042-2027-01-02.csv.gz

Each is gzipped CSV with a row for each frame. A cell is empty if its sensor did not report, and
`unavailable` if it reported no value. A row with a 1 under `LATE` is no frame, but one reading
that arrived late. Files are ordered by their numbers, since their dates may be wrong.

Every write appends whole gzip members (RFC 1952), and nothing is ever rewritten. So a power cut or
a full disk can spoil only the last member of a file, and the next write then starts a new file.
"""

import csv
import gzip
import io
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

from edge.events import iso_time
from edge.spreadsheets import guard

LATE = "softgauge.late"
FIRST_COLUMNS = ("time", "asset", LATE)
FILE_NAME = re.compile(r"rolling-(?P<gateway>.+)-(?P<number>\d{6,})-\d{4}-\d\d-\d\d\.csv\.gz")

FEWEST_FILES = 16  # in a full record, so that deleting the oldest takes only a small part of it
RESERVE = 20 * 10**6  # bytes of the disk that are left for the event journal and the state
_GZIP = 16 + zlib.MAX_WBITS
_BLOCK = 1 << 14  # bytes that are unpacked at a time
_STANDS_FOR_INFINITY = 1.2345678901234567e308  # JSON writes infinity as null, as it does NaN


class Rows(NamedTuple):
    """T rows of N sensors."""

    names: list[str]  # [N]
    times: np.ndarray  # [T]
    assets: list[str]  # [T]
    late: np.ndarray  # [T]
    readings: np.ndarray  # [T, N] a number, NaN or infinity, as in `Frames`


class RollingFiles:
    """One gateway's files in `folder`, which together stay within `limit` bytes."""

    def __init__(self, folder: Path, gateway: str, limit: int) -> None:
        self.folder, self._gateway, self._limit = folder, gateway, limit
        self._file: Path | None = None  # the one that may be appended to

    def append(self, rows: Rows, now: float) -> None:
        """Writes the rows, which have the same names each time, in the place of the oldest files.

        `now` dates a new file. Raises `OSError` if the disk fails.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        numbers = self._own_files()
        sizes = {file: file.stat().st_size for file in sorted(numbers, key=numbers.__getitem__)}
        number, ending = max(numbers.values(), default=0), f"-{iso_time(now)[:10]}.csv.gz"
        used, largest = sum(sizes.values()), self._limit // FEWEST_FILES
        # On a disk that is nearly full, the record goes on rolling at the size that it has.
        limit = min(self._limit, used + max(0, shutil.disk_usage(self.folder).free - RESERVE))
        header = gzip.compress(_csv_line([*FIRST_COLUMNS, *rows.names]) + b"\n")
        for block in _blocks(_lines(rows), largest):
            member = gzip.compress(block, 6)
            file, self._file = self._file, None
            if not (
                file in sizes and file.name.endswith(ending) and sizes[file] + len(member) < largest
            ):
                number, member = number + 1, header + member
                file = self.folder / f"rolling-{self._gateway}-{number:06}{ending}"
            if len(member) + sizes.get(file, 0) > limit:
                raise OSError(0, "no room, on the disk or within record.megabytes")
            while used + len(member) > limit:
                oldest = next(iter(sizes))
                oldest.unlink(missing_ok=True)
                used -= sizes.pop(oldest)
            with file.open("ab") as stream:
                stream.write(member)
                stream.flush()
                os.fsync(stream.fileno())
            used, sizes[file] = used + len(member), sizes.get(file, 0) + len(member)
            self._file = file

    def _own_files(self) -> dict[Path, int]:
        """The number of each."""
        matches = ((file, FILE_NAME.fullmatch(file.name)) for file in self.folder.iterdir())
        return {
            file: int(match["number"])
            for file, match in matches
            if match and match["gateway"] == self._gateway and file.is_file()
        }


def whole_members(packed: bytes) -> Iterator[tuple[bytes, int]]:
    """The text of each gzip member and the position of its end, up to the first that is damaged."""
    position = 0
    while position < len(packed):
        member, parts = zlib.decompressobj(_GZIP), []
        while not member.eof:
            if not (block := packed[position : position + _BLOCK]):
                return
            try:
                parts.append(member.decompress(block))
            except zlib.error:
                return
            position += len(block) - len(member.unused_data)
        yield b"".join(parts), position


def _lines(rows: Rows) -> Iterator[bytes]:
    assets = {asset: _csv_line([asset]) for asset in set(rows.assets)}
    numbers = np.where(np.isinf(rows.readings), _STANDS_FOR_INFINITY, rows.readings)
    text = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[2:-2]
    text = text.replace(b"null", b"").replace(orjson.dumps(_STANDS_FOR_INFINITY), b"unavailable")
    for when, asset, late, cells in zip(
        rows.times.tolist(), rows.assets, rows.late.tolist(), text.split(b"],["), strict=True
    ):
        yield b"%s,%s,%s,%s\n" % (iso_time(when).encode(), assets[asset], b"1" * late, cells)


def _csv_line(texts: list[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(map(guard, texts))
    return line.getvalue().encode()


def _blocks(lines: Iterable[bytes], size: int) -> Iterator[bytes]:
    """The lines, joined into blocks of about `size` bytes."""
    block = bytearray()
    for line in lines:
        if block and len(block) + len(line) > size:
            yield bytes(block)
            block.clear()
        block += line
    yield bytes(block)
