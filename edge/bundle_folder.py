"""The files of a bundle in their folder, and how they are replaced as one.

The folder itself is never swapped, since it may also hold the user's files, the gateway's
configuration or a shell's working directory. Instead, one rename of `sensor_map.yaml` commits a
replacement. That file holds the checksum of each model file, so it says which versions are valid.

1. Every new file is written as `NAME.softgauge-new`, the sensor map first.
2. Every old file but the sensor map is renamed to `NAME.softgauge-old`.
3. The new sensor map takes the old one's place.
4. The new files get their plain names, and the old ones are deleted.

Each step is synced to disk before the next. A reader takes whichever version of a file has the
checksum that it expects. So it finds the whole old bundle before step 3 and the whole new one
after, even if the writer has lost power. The next writer undoes or finishes what was left.
"""

import hashlib
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from edge.errors import InputError
from edge.files import sync_file, sync_folder

T = TypeVar("T")

SENSOR_MAP = "sensor_map.yaml"
REPORT = "report.html"
WORK_LIST = "worklist.csv"
NEW, OLD = ".softgauge-new", ".softgauge-old"
# The files that go with a sensor map. Any other may be the user's, and is never deleted.
COMPANIONS = re.compile(
    r"(model|carried-\d+)\.(tflite|npz)|(monitor|fleet)\.npz|report\.html|worklist\.csv"
)
READ_ATTEMPTS = 100  # each is repeated only if a writer changed the folder while it ran


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def open_checked(path: Path, expected: str) -> BinaryIO:
    """Opens the version of a bundle's file whose checksum is `expected`."""
    for version in _versions(path):
        with suppress(FileNotFoundError):
            stream = version.open("rb")
            if hashlib.file_digest(stream, "sha256").hexdigest() == expected:
                stream.seek(0)
                return stream
            stream.close()
    path.stat()  # so that a missing file is reported as missing
    raise InputError(f"{path}: its checksum is wrong; copy the bundle again")


def read_consistently(folder: Path, read: Callable[[], T]) -> T:
    """Returns `read()`, which is called again if it fails while the bundle is being replaced."""
    for _ in range(READ_ATTEMPTS - 1):
        before = _listing(folder)
        try:
            return read()
        except (InputError, OSError):
            if _listing(folder) == before:
                raise
    return read()


def read_files(folder: Path) -> dict[str, bytes]:
    """The sensor map and the files that go with it, by name. Nothing if there is no sensor map."""
    if not (folder / SENSOR_MAP).exists():
        return {}
    files = {SENSOR_MAP: (folder / SENSOR_MAP).read_bytes()}
    for name in sorted({_plain_name(path) for path in folder.iterdir()}):
        if COMPANIONS.fullmatch(name):
            source = _unsettled_version(folder / name) or folder / name
            with suppress(FileNotFoundError):
                files[name] = source.read_bytes()
    return files


@contextmanager
def locked(folder: Path, on_wait: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Excludes other writers, after calling `on_wait` if there is one. Readers need no lock.

    Windows and some network file systems cannot lock a folder, so there it excludes nobody.
    """
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def replace_files(folder: Path, files: Mapping[str, bytes], like: Path | None = None) -> None:
    """Puts `files` in place of the bundle in `folder`, which the caller has `locked`.

    They get the owner and permissions of `like`, by default the old sensor map, so that a gateway
    that could read the old bundle can read the new one.
    """
    _settle(folder)
    like = like or folder / SENSOR_MAP
    access = like.stat() if like.exists() else None
    try:
        _write(folder / (SENSOR_MAP + NEW), files[SENSOR_MAP], access)
        sync_folder(folder)
        for name in sorted(files.keys() - {SENSOR_MAP}):
            _write(folder / (name + NEW), files[name], access)
        for path in sorted(folder.iterdir()):
            if COMPANIONS.fullmatch(path.name):
                path.replace(folder / (path.name + OLD))
        sync_folder(folder)
        (folder / (SENSOR_MAP + NEW)).replace(folder / SENSOR_MAP)
    except BaseException:
        with suppress(OSError):
            _settle(folder)
        raise
    try:
        _settle(folder)
    except BaseException:
        _settle(folder)  # the new bundle is committed, so an interrupt must not leave it untidy
        raise


def _write(path: Path, content: bytes, access: os.stat_result | None) -> None:
    with path.open("xb") as stream:
        if access and sys.platform != "win32":
            # Only root may give a file away, and a FAT file system has no owners or permissions.
            for owner in (-1, access.st_uid):
                with suppress(OSError):
                    os.fchown(stream.fileno(), owner, access.st_gid)
            with suppress(OSError):
                os.fchmod(stream.fileno(), stat.S_IMODE(access.st_mode))
        stream.write(content)
        sync_file(stream)


def _settle(folder: Path) -> None:
    """Finishes a replacement that has been committed, or undoes one that has not."""
    marker = folder / (SENSOR_MAP + NEW)
    temporary = [path for path in sorted(folder.iterdir()) if path.name.endswith((NEW, OLD))]
    if not temporary:
        return
    sync_folder(folder)
    for name in sorted({_plain_name(path) for path in temporary} - {SENSOR_MAP}):
        if source := _unsettled_version(folder / name):
            source.replace(folder / name)
    sync_folder(folder)
    for path in temporary:
        if path != marker:
            path.unlink(missing_ok=True)
    sync_folder(folder)
    marker.unlink(missing_ok=True)  # last, since its absence says that the new files are valid
    sync_folder(folder)


def _unsettled_version(path: Path) -> Path | None:
    """The temporary file that should have the name `path`, if there is one."""
    sensor_map = path.with_name(SENSOR_MAP)
    committed = not path.with_name(SENSOR_MAP + NEW).exists()
    version = path.with_name(path.name + (NEW if committed else OLD))
    if not os.path.lexists(version):
        return None
    if not os.path.lexists(path):
        return version
    # A bundle has been copied in by hand since the interruption, so the sensor map decides.
    listed = sensor_map.read_bytes() if sensor_map.exists() else b""
    return version if checksum(version.read_bytes()).encode() in listed else None


def _versions(path: Path) -> tuple[Path, ...]:
    return path, path.with_name(path.name + OLD), path.with_name(path.name + NEW)


def _plain_name(path: Path) -> str:
    return path.name.removesuffix(NEW).removesuffix(OLD)


def _listing(folder: Path) -> list[tuple[str, int, int]]:
    """Changes whenever one of the bundle's files is written, renamed or deleted."""
    listing = []
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            if (name := _plain_name(path)) == SENSOR_MAP or COMPANIONS.fullmatch(name):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    listing.append((path.name, status.st_ino, status.st_ctime_ns))
    return listing
