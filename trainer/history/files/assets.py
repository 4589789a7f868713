"""Finds the files of each asset (one machine of a fleet), for `--asset-files`."""

import re
from pathlib import Path

from edge.errors import InputError
from trainer.history.files.load import NamedSource, bare_name, find_files
from trainer.history.parsing.names import clean_name

# An asset's name is one level of an MQTT topic, which cannot hold these.
_NOT_IN_TOPIC = re.compile(r"[+#/\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def find_asset_files(sources: list[NamedSource], sheet: Path | None) -> dict[str, Path]:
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
