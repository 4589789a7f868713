"""A stream as a file: a NumPy archive of its settings and its state vector, with no pickle."""

from collections.abc import Callable, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from edge.errors import InputError
from edge.files import replacing

FORMAT = 1
Stream = TypeVar("Stream")


def write(path: Path, settings: Mapping[str, Any], state: np.ndarray) -> None:
    with replacing(path) as file:
        np.savez_compressed(file, mcstream_format=FORMAT, state=state, **settings)


def read(path: Path, build: Callable[[dict[str, Any], np.ndarray], Stream]) -> Stream:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    try:
        with np.load(BytesIO(content), allow_pickle=False) as archive:
            entries = dict(archive)
        found = entries.pop("mcstream_format").item()
        if found == FORMAT:
            state = entries.pop("state")
            return build({name: value.item() for name, value in entries.items()}, state)
    # NumPy, zipfile and zlib between them raise a dozen kinds of error on a damaged archive.
    except Exception as error:
        raise InputError(f"{path}: damaged, or not written by MCStream.save") from error
    raise InputError(f"{path}: saved in format {found}; this version reads format {FORMAT}")
