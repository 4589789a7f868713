"""Writes a bundle, the folder of trained models that a gateway loads, without risk to old files."""

import os
from pathlib import Path
from typing import Protocol

from edge.bundle import Bundle
from edge.bundle_folder import NEW, REPORT, SENSOR_MAP, WORK_LIST, locked, replace_files
from edge.config.starter import starter_config
from edge.errors import InputError
from edge.files import make_folder

STARTER = "gateway.yaml"


class Exportable(Protocol):
    """A bundle with its report, such as `trainer.train.train` returns."""

    @property
    def bundle(self) -> Bundle: ...

    def render(self) -> str:
        """The content of `report.html`."""

    def work_list(self) -> bytes:
        """The content of `worklist.csv`."""


def check_target(folder: Path) -> None:
    """A bundle may be written where there is nothing, an empty folder, or another bundle."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.exists():
        raise InputError(f"{nearest}: is a link to {nearest.readlink()}, which does not exist")
    if not nearest.is_dir():
        raise InputError(f"{nearest}: is a file; a bundle is a folder")
    if not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
        raise InputError(f"{nearest}: you may not write there; name another folder")
    if nearest == folder and not _is_empty(folder) and not _is_bundle(folder):
        raise InputError(f"{folder}: holds files and is not a bundle; name a new or empty folder")


def write_bundle(training: Exportable, folder: Path | str) -> None:
    """Writes the bundle, report and work list.

    An error, an interrupt or a power cut leaves either the whole old bundle or the whole new one.
    """
    folder = Path(folder)
    check_target(folder)
    files = {REPORT: training.render().encode(), WORK_LIST: training.work_list()}
    files |= training.bundle.files()
    if not os.path.lexists(folder / STARTER):
        files[STARTER] = starter_config(training.bundle).encode()
    try:
        make_folder(folder)
        with locked(folder):
            replace_files(folder, files)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}") from None


def _is_empty(folder: Path) -> bool:
    """Temporary files left by a killed run do not count."""
    return all(path.name.endswith(NEW) for path in folder.iterdir())


def _is_bundle(folder: Path) -> bool:
    sensor_map = folder / SENSOR_MAP
    return sensor_map.is_file() and b"checksums" in sensor_map.read_bytes()
