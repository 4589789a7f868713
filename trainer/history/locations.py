"""Finds where the readings of each asset (one machine of a fleet) are, without reading them."""

import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from edge.errors import InputError
from trainer.history.columns.extract import tag_text
from trainer.history.columns.roles import is_asset_name
from trainer.history.files.load import NamedSource, bare_name, find_files
from trainer.history.options import ReadOptions
from trainer.history.parsing.names import clean_name

# An asset's name is one level of an MQTT topic, which cannot hold these.
_NOT_IN_TOPIC = re.compile(r"[+#/\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# A smaller Parquet file is read whole, which is quicker and takes up to about 500 MB.
MAX_WHOLE_CELLS = 20 * 10**6


@dataclass(frozen=True)
class Location:
    """A file or folder, or some adjacent rows of a Parquet file."""

    path: Path  # absolute, since another process may read it
    rows: range | None = None

    def source(self) -> NamedSource:
        if self.rows is None:
            return str(self.path), self.path
        first, count = self.rows.start, len(self.rows)
        return f"{self.path} from row {first + 1:,}", _scan(self.path).slice(first, count)


def locate_assets(sources: list[NamedSource], options: ReadOptions) -> dict[str, Location]:
    """Each asset's location, in order of name. Empty if the sources have to be read together."""
    if options.asset_files:
        paths = _asset_files(sources, options.sheet)
        return {name: Location(path.absolute()) for name, path in paths.items()}
    path = sources[0][1]
    if len(sources) > 1 or not isinstance(path, Path) or not path.is_file():
        return {}
    try:
        rows = _parquet_rows(_scan(path), options)
    except (pl.exceptions.PolarsError, OSError):  # not Parquet; the usual reader says what it is
        return {}
    return {name: Location(path.absolute(), rows[name]) for name in sorted(rows)}


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def _parquet_rows(scan: pl.LazyFrame, options: ReadOptions) -> dict[str, range]:
    """Each asset's rows, if the file is large, has several assets and keeps their rows together."""
    schema = scan.collect_schema()
    unclaimed = (name for name in schema if name not in options.name_column)
    column = options.asset_column or next(filter(is_asset_name, unclaimed), None)
    if column is None or column not in schema or schema[column].is_float():
        return {}
    if scan.select(pl.len()).collect().item() * len(schema) <= MAX_WHOLE_CELLS:
        return {}
    row = pl.col("row")
    numbered = scan.select(asset=pl.nth(schema.names().index(column))).with_row_index("row")
    groups = numbered.group_by("asset").agg(first=row.min(), last=row.max(), count=pl.len())
    found = groups.collect(engine="streaming").rows()
    rows = {
        name: range(first, last + 1)
        for cell, first, last, count in found
        if (name := tag_text(cell)) and last + 1 - first == count
    }
    return rows if len(rows) == len(found) > 1 else {}


def _asset_files(sources: list[NamedSource], sheet: Path | None) -> dict[str, Path]:
    """Each asset's file or folder, in order of name.

    A folder that is given alone holds the assets. Where several paths are given, as by a shell's
    `exports/*`, each of them is an asset.
    """
    paths = []
    for origin, item in sources:
        if not isinstance(item, Path):
            raise InputError(f"asset_files: {origin} is not a file; give it an asset_column")
        paths.append(item)
    files = find_files(paths, besides=sheet)
    if len(paths) == 1 and paths[0].is_dir():
        paths = sorted({paths[0] / file.relative_to(paths[0]).parts[0] for file in files})
    found: dict[str, tuple[str, Path]] = {}
    for path in paths:
        if sheet and path.resolve() == sheet.resolve():
            continue
        name = _asset_name(path)
        _, first = found.setdefault(name.casefold(), (name, path))
        if first.resolve() != path.resolve():
            raise InputError(
                f'{first} and {path} would both be the asset "{name}"; if they are one machine, '
                "put them in one subfolder, and otherwise rename one"
            )
    return dict(sorted(found.values()))


def _asset_name(path: Path) -> str:
    # A partitioned Parquet data set has folders such as "asset=pump1".
    name = path.absolute().name.split("=", 1)[-1] if path.is_dir() else bare_name(path)
    name = clean_name(name)
    if not name or _NOT_IN_TOPIC.search(name):
        raise InputError(
            f"{path}: {name!r} cannot name an asset, since the name is part of an MQTT topic; "
            'rename it without "+", "#" and unprintable characters'
        )
    return name
