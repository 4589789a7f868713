"""Finds the files of a history, and tells their forms by their content."""

import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from mmap import ACCESS_READ, mmap
from pathlib import Path

from edge.errors import InputError
from trainer.history.files.delimited import read_delimited
from trainer.history.files.jsonlines import is_json, read_json
from trainer.history.files.parquet import read_parquet
from trainer.history.files.raw import RawTable
from trainer.history.files.text import as_utf8
from trainer.history.files.workbook import read_workbook
from trainer.history.limits import MAX_BYTES, check_limit
from trainer.history.names import words
from trainer.history.options import ReadOptions
from trainer.history.table import Note

SUFFIXES = words("csv tsv txt dat log xlsx xlsm xlsb xls ods parquet pq jsonl ndjson json")
_SUFFIX = re.compile(rf"\.({'|'.join(SUFFIXES)})(\.gz)?$", re.IGNORECASE)


def find_files(paths: Sequence[Path], besides: Path | None = None) -> list[Path]:
    """The files given and those within the folders given, each once, `besides` the sheet."""
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        within = (
            file for file in _within(path) if not besides or file.resolve() != besides.resolve()
        )
        found = sorted(within, key=_natural) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: holds no file that ends in {', '.join(SUFFIXES)} or gz")
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def load_tables(paths: Sequence[Path], options: ReadOptions, notes: list[Note]) -> list[RawTable]:
    files = find_files(paths, besides=options.sheet)
    size = sum(file.stat().st_size for file in files)
    check_limit(", ".join(map(str, paths)), size, MAX_BYTES, "bytes")
    tables = []
    for file in files:
        found = [table for table in load_file(file, options, notes) if len(table.lines)]
        if not found and len(files) == 1:
            raise InputError(f"{file}: has no rows of readings")
        if not found:
            notes.append(Note(str(file), "has no rows of readings", "left out"))
        for table in found:
            label = table.label or _SUFFIX.sub("", file.name)
            incidental = table.incidental or file not in paths
            tables.append(replace(table, label=label, incidental=incidental))
    return tables


def load_file(
    path: Path, options: ReadOptions, notes: list[Note], key_column: str | None = None
) -> list[RawTable]:
    """With `key_column`, the header is the row that has that name, and cells stay text."""
    data = _bytes_of(path)
    if data[:4] == b"PAR1":
        return [read_parquet(path if isinstance(data, mmap) else data, path)]
    if data[:4] in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return list(read_workbook(data[:], path, notes, key_column))
    data = as_utf8(data, str(path), options.encoding, notes)
    if is_json(data[:4096]):
        return [read_json(data[:], path, notes)]
    return list(read_delimited(data, path, notes, key_column, options.decimal))


def _bytes_of(path: Path) -> bytes | mmap:
    try:
        with path.open("rb") as file:
            if file.peek(2)[:2] == b"\x1f\x8b":
                data = gzip.GzipFile(fileobj=file).read(MAX_BYTES + 1)
            elif path.is_file() and path.stat().st_size:
                return mmap(file.fileno(), 0, access=ACCESS_READ)
            else:
                data = file.read(MAX_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: a damaged gzip file ({error}); copy it again") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    check_limit(str(path), len(data), MAX_BYTES, "bytes or more once unpacked")
    return data


def _within(folder: Path) -> Iterator[Path]:
    for file in folder.rglob("*"):
        parts = file.relative_to(folder).parts
        hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in parts)
        if _SUFFIX.search(file.name) and file.is_file() and not hidden:
            yield file


def _natural(path: Path) -> str:
    """Puts part2 before part10, which matters where rows have no time."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
