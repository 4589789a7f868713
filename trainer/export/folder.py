"""Putting a bundle on disk without ever damaging what is there."""

import shutil
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from edge.bundle import SENSOR_MAP
from edge.config.starter import starter_config
from edge.errors import InputError
from trainer.outcome import Training
from trainer.report.page import render

REPORT = "report.html"
STARTER = "gateway.yaml"
# What training writes afresh. Anything else in a bundle's folder is the user's.
OURS = (SENSOR_MAP, REPORT, "model.tflite", "model.npz", "monitor.npz", "carried-*")


def check_target(folder: Path) -> None:
    """A bundle may be written where there is nothing, an empty folder, or another bundle."""
    if folder.is_dir():
        if any(folder.iterdir()) and not _is_bundle(folder):
            raise InputError(
                f"{folder}: holds files and is not a bundle; name a new or empty folder"
            )
    elif blocker := next((p for p in (folder, *folder.parents) if p.is_file()), None):
        raise InputError(f"{blocker}: is a file; a bundle is a folder")


def write_bundle(training: Training, folder: Path | str) -> None:
    """Every file is written in full beside its place before the first one is replaced."""
    folder = Path(folder)
    check_target(folder)
    files = {REPORT: render(training).encode(), **training.bundle.files()}
    if not (folder / STARTER).exists():
        files[STARTER] = starter_config(training.bundle).encode()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".writing-", dir=folder))
        try:
            for name, content in files.items():
                (staging / name).write_bytes(content)
            for name in files:
                (staging / name).replace(folder / name)
        finally:
            shutil.rmtree(staging)
        for path in folder.iterdir():
            if path.name not in files and any(fnmatch(path.name, glob) for glob in OURS):
                path.unlink()
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}") from None


def _is_bundle(folder: Path) -> bool:
    sensor_map = folder / SENSOR_MAP
    return sensor_map.is_file() and b"checksums" in sensor_map.read_bytes()
