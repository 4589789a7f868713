"""Loads the sources of a history as `RawTable`s. A file's format is told by its content."""

import gzip
import io
import os
import re
import reprlib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import TypeAlias

from charset_normalizer import from_bytes

from edge.errors import InputError
from trainer.history.files.dataframes import DataFrame, is_dataframe, read_dataframe, read_parquet
from trainer.history.files.delimited import read_delimited
from trainer.history.files.jsonlines import is_json, read_json
from trainer.history.files.messages import (
    is_message_log,
    read_message_lines,
    with_payloads_decoded,
)
from trainer.history.files.rolling import read_rolling, rolling_records
from trainer.history.files.workbook import read_workbook
from trainer.history.options import ReadOptions
from trainer.history.parsing.names import words
from trainer.history.raw_table import RawTable
from trainer.history.table import MAX_BYTES, Note, check_limit

SUFFIXES = words("csv tsv txt dat log lvm xlsx xlsm xlsb xls ods parquet pq jsonl ndjson json")
_SUFFIX = re.compile(rf"\.({'|'.join(SUFFIXES)})(\.gz)?$", re.IGNORECASE)

# Detection is limited to these: a table has too few letters to tell all code pages apart, and "°C"
# would be read as Chinese.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
_DETECTION_BYTES = 1 << 20

Source: TypeAlias = "str | os.PathLike[str] | DataFrame"
NamedSource: TypeAlias = "tuple[str, Path | DataFrame]"
_ACCEPTED = "a path, a pandas or Polars DataFrame, a Polars LazyFrame, or a list of those"


def find_files(paths: Sequence[Path], besides: Path | None = None) -> list[Path]:
    """The given files and those in the given folders (except `besides`), each once."""
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        within = (
            file for file in _files_in(path) if not besides or file.resolve() != besides.resolve()
        )
        found = sorted(within, key=_natural_sort_key) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: holds no file that ends in {', '.join(SUFFIXES)} or gz")
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def bare_name(file: Path) -> str:
    """A file's name without the ending of its format, such as ".csv.gz"."""
    return _SUFFIX.sub("", file.name)


def named_sources(source: object) -> list[NamedSource]:
    """Check what the caller passed as the history, and give each part a name for messages."""
    several = isinstance(source, Sequence | Iterator) and not isinstance(
        source, str | bytes | io.IOBase
    )
    items = list(source) if several else [source]  # type: ignore[call-overload]
    if not items:
        raise InputError(f"source: is empty; give {_ACCEPTED}")
    named: list[NamedSource] = []
    for position, item in enumerate(items):
        if is_dataframe(item):
            named.append((f"DataFrame {position + 1}" if len(items) > 1 else "DataFrame", item))
        elif isinstance(item, str | os.PathLike) and item != "":
            named.append((os.fspath(item), Path(item)))
        else:
            argument = f"source[{position}]" if several else "source"
            shown = " ".join(reprlib.repr(item).split())
            raise InputError(
                f"{argument}: {shown} ({type(item).__name__}) is not a history; give {_ACCEPTED}"
            )
    return named


def summarise_names(sources: list[NamedSource]) -> str:
    """The first few names, to start a message about the whole history."""
    return ", ".join(name for name, _ in sources[:3]) + " and more" * (len(sources) > 3)


def load_tables(
    sources: list[NamedSource], options: ReadOptions, notes: list[Note]
) -> list[RawTable]:
    """The tables of every file and data frame that has rows, in the order given."""
    paths = [item for _, item in sources if isinstance(item, Path)]
    unique: dict[Path | str, NamedSource] = {}
    for name, item in sources:
        if isinstance(item, Path):
            files = find_files([item], besides=options.sheet)
            unique |= {file.resolve(): (str(file), file) for file in files}
        else:
            unique[name] = name, item
    size = sum(item.stat().st_size for _, item in unique.values() if isinstance(item, Path))
    check_limit(", ".join(map(str, paths)), size, MAX_BYTES, "bytes")

    records = rolling_records([item for _, item in unique.values() if isinstance(item, Path)])
    for start, files in records.items():
        for file in files:
            del unique[file.resolve()]
        unique[f"{start}-*"] = f"{start}-*", start

    tables = []
    for name, item in unique.values():
        if isinstance(item, Path) and item in records:
            found, in_folder = read_rolling(records[item], name, notes), False
            label = item.absolute().parts[1:]
        elif isinstance(item, Path):
            found = load_file(item, options, notes)
            label = (*item.absolute().parts[1:-1], bare_name(item))
            in_folder = item not in paths
        else:
            found, label, in_folder = [read_dataframe(item, name)], (name,), False
        found = [with_payloads_decoded(table, notes) for table in found]
        found = [table for table in found if len(table.lines)]
        if not found and len(unique) == 1:
            causes = "".join(f"; {note.problem}" for note in notes if "own" in note.problem)
            raise InputError(f"{name}: has no rows of readings{causes}")
        if not found:
            notes.append(Note(name, "has no rows of readings", "left out"))
        tables += [
            replace(table, label=label + table.label, incidental=table.incidental or in_folder)
            for table in found
        ]
    return tables


def load_file(
    path: Path, options: ReadOptions, notes: list[Note], key_column: str | None = None
) -> list[RawTable]:
    """The tables in one file. With `key_column`, the header is the row with that name in it, and
    all cells stay text.
    """
    data = _bytes_of(path)
    if data[:4] == b"PAR1":
        return [read_parquet(path if isinstance(data, mmap) else data, path)]
    if data[:4] in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):  # zip (xlsx, ods) or OLE (xls)
        return list(read_workbook(data[:], path, options, notes, key_column))
    data = _as_utf8(data, str(path), options.encoding, notes)
    if is_json(data[:4096]):
        return [read_json(data[:], path, notes)]
    if not key_column and is_message_log(data[:65536]):
        return [read_message_lines(data[:], str(path))]
    return list(read_delimited(data, path, options, notes, key_column))


def _bytes_of(path: Path) -> bytes | mmap:
    """The content of a file: unpacked if gzipped, and otherwise memory-mapped if possible."""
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


def _files_in(folder: Path) -> Iterator[Path]:
    for file in folder.rglob("*"):
        parts = file.relative_to(folder).parts
        hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in parts)
        if _SUFFIX.search(file.name) and file.is_file() and not hidden:
            yield file


def _natural_sort_key(path: Path) -> str:
    """Puts part2 before part10, which matters where rows have no time."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _as_utf8(
    data: bytes | mmap, origin: str, encoding: str | None, notes: list[Note]
) -> bytes | mmap:
    """The text as UTF-8. It is the same object if it already is, so a large file is not copied."""
    if encoding is None:
        # Cut the sample before an ASCII digit or punctuation mark, so that no character is split.
        between_characters = (at for at in range(_DETECTION_BYTES, len(data), 4) if data[at] < 64)
        head = data[: next(between_characters, None)]
        match = from_bytes(head, cp_isolation=_ENCODINGS, threshold=1).best()
        if match is None:
            raise InputError(
                f"{origin}: not text in a usual encoding; unpack it if it is an archive, "
                "or name its encoding with --encoding"
            )
        encoding = match.encoding
        if encoding == "utf_8":
            return data
        if encoding == "cp1252":
            advice = "read as cp1252; if names look wrong, give --encoding"
            notes.append(Note(origin, "is not UTF-8", advice))
    try:
        return str(data, encoding).encode()
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise InputError(
            f"{origin}: line {line}: not {encoding} text; name its encoding with --encoding"
        ) from None
