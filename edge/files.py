"""Atomic file replacement: after a power cut, a file has either its old or its new content."""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import BinaryIO


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """A stream whose content replaces `file`, synced to disk, if the block ends without error."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f"{file.name}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            sync_file(stream)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(file.parent)


def sync_file(stream: BinaryIO) -> None:
    """Returns once the stream's content is on the disk."""
    stream.flush()
    _sync(stream.fileno())


def sync_folder(folder: Path) -> None:
    """Returns once the folder's names are on the disk. Windows has no way to ask for that."""
    if sys.platform == "win32":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _sync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # as from a network share, which cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Creates the folder and any missing parents, so that they outlast a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's own cache
        import fcntl

        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def set_aside(file: Path) -> None:
    """Rename an unusable file to `NAME.unused`, if the disk allows, so it can be examined."""
    with suppress(OSError):
        file.replace(file.with_name(f"{file.name}.unused"))


class BackgroundWriter:
    """Replaces files in a thread, since an SD card can take seconds to sync."""

    def __init__(self, on_error: Callable[[str | None], None]) -> None:
        self.failed = False  # whether the last write did
        self._on_error = on_error
        self._thread: Thread | None = None

    @property
    def busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, file: Path, write: Callable[[BinaryIO], object]) -> None:
        """Begins a write. The one before must be over."""
        self._thread = Thread(target=self._replace, args=[file, write])
        self._thread.start()

    def wait(self) -> None:
        if self._thread:
            self._thread.join()

    def _replace(self, file: Path, write: Callable[[BinaryIO], object]) -> None:
        try:
            with replacing(file) as stream:
                write(stream)
            self.failed = False
        except OSError as error:
            self.failed = True
            self._on_error(error.strerror)
