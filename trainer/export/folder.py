"""Writes a bundle, the folder of trained models that a gateway loads, without risk to old files."""

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Protocol

from edge.bundle import SENSOR_MAP, Bundle
from edge.config.starter import starter_config
from edge.errors import InputError

REPORT = "report.html"
WORK_LIST = "worklist.csv"
STARTER = "gateway.yaml"
STAGING = ".writing-"  # prefix of the temporary folder in which files are written first
# Models kept from earlier trainings, and a fleet's profiles. They are the only files that are
# deleted when a new bundle lacks them; any other file may be the user's.
CARRIED = re.compile(r"carried-\d+\.(tflite|npz)|fleet\.npz")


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
    """Writes the bundle, report and work list. An error or interrupt changes nothing."""
    folder = Path(folder)
    check_target(folder)
    files = {REPORT: training.render().encode(), WORK_LIST: training.work_list()}
    files |= training.bundle.files()
    if not os.path.lexists(folder / STARTER):
        files[STARTER] = starter_config(training.bundle).encode()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=STAGING, dir=folder) as staging:
            _replace_together(files, folder, Path(staging))
        for path in folder.iterdir():
            if path.name not in files and CARRIED.fullmatch(path.name):
                path.unlink()
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}") from None


def _replace_together(files: dict[str, bytes], folder: Path, staging: Path) -> None:
    backups = {name: staging / f"{name}.old" for name in files if (folder / name).exists()}
    for name, backup in backups.items():
        shutil.copy2(folder / name, backup)
    for name, content in files.items():
        with (staging / name).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    try:
        for name in files:
            (staging / name).replace(folder / name)
    except BaseException:
        for name in (name for name in files if not (staging / name).exists()):
            if name in backups:
                backups[name].replace(folder / name)
            else:
                (folder / name).unlink()
        raise


def _is_empty(folder: Path) -> bool:
    """Temporary folders left by a killed run do not count."""
    return all(path.name.startswith(STAGING) for path in folder.iterdir())


def _is_bundle(folder: Path) -> bool:
    sensor_map = folder / SENSOR_MAP
    return sensor_map.is_file() and b"checksums" in sensor_map.read_bytes()
