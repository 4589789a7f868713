"""`softgauge-edge activate` and `rollback`: change a gateway's bundle, and undo that if it fails.

Both check the new bundle, keep a copy of the active one, replace the files in the folder that the
configuration names (see `edge.bundle_folder`), ask the running gateway to reload, and watch it for
a while. The folder is locked throughout. Whenever they are killed, it holds a whole bundle.
"""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from edge.bundle import load_bundle
from edge.bundle_folder import (
    REPORT,
    SENSOR_MAP,
    WORK_LIST,
    checksum,
    locked,
    read_files,
    replace_files,
)
from edge.config.broker import credentials_withheld
from edge.config.setup import bundle_folder_of, load_setup
from edge.errors import InputError
from edge.files import make_folder, sync_folder
from edge.service import control
from edge.service.check import time_model

# Exit statuses. With 2, that of every `InputError`, nothing has been changed.
DONE, WENT_BACK, COULD_NOT_GO_BACK = 0, 1, 3
PREVIOUS = ".previous"  # hidden, so that `bundle/*` still names only files
WITHDRAWN = "withdrawn"

Files = dict[str, bytes]


@dataclass(frozen=True)
class RolloutSettings:
    """How a change of bundle is confirmed, and how many can be undone. Times are in seconds."""

    watch: float
    """The gateway must go on running for this long after it has taken the bundle."""
    require_running: bool = False
    """Whether it is an error if no gateway runs. Otherwise the bundle waits for its next start."""
    other_sensors: bool = False
    """Whether a bundle may share none of its physical sensors with the active one."""
    answer_time: float = 60.0
    """A gateway that is silent for this long has hung. systemd's watchdog allows it half that."""
    poll_interval: float = 0.25
    """How often the gateway is asked while it is watched."""
    kept: int = 3
    """Earlier bundles that stay on the disk."""


@dataclass(frozen=True)
class _Candidate:
    """A bundle that has passed the checks."""

    label: str
    files: Files
    physical: frozenset[str]  # the names of those sensors


class _RejectedError(Exception):
    """The gateway did not take a bundle, or did not survive it. The message says which."""


def activate(source: Path, file: Path, settings: RolloutSettings) -> int:
    """Makes `source` the bundle of the gateway that `file` configures. Returns the exit status."""
    candidate = _checked(source, file)
    with _deployment(file, settings) as deployment:
        if not settings.other_sensors:
            deployment.check_same_plant(candidate)
        return deployment.activate(candidate)


def rollback(file: Path, settings: RolloutSettings, only_from: Path | None = None) -> int:
    """Returns to the bundle before the active one. Returns the exit status.

    Given `only_from`, it does nothing unless that bundle is the active one.
    """
    withdrawn = load_bundle(only_from).loaded_from if only_from else None
    with _deployment(file, settings) as deployment:
        if withdrawn not in (None, checksum(deployment.active.get(SENSOR_MAP, b""))):
            print(f"Unchanged: {only_from} is not the active bundle.")
            return DONE
        return deployment.rollback()


class _Deployment:
    """One gateway's bundle folder, which is locked, and the gateway itself if it runs.

    Earlier bundles are in the subfolders `.previous/1`, `2` and so on, the newest last. A killed
    command can leave one that is incomplete or equal to the active bundle; those are passed over.
    """

    def __init__(self, file: Path, folder: Path, settings: RolloutSettings) -> None:
        self._file, self._folder, self._settings = file, folder, settings
        self._previous = folder / PREVIOUS
        self.active = read_files(folder)
        try:
            self._gateway = self._ask(control.REPORT)
        except _RejectedError as error:
            raise InputError(f"{file}: {error}; restart it, and try again") from None
        if settings.require_running and not self._gateway:
            raise InputError(f"{file}: no gateway is running with it, so none can try the bundle")

    def check_same_plant(self, candidate: _Candidate) -> None:
        """With wildcards in its inputs, a gateway would take another plant's bundle and go deaf."""
        known = load_bundle(self._folder).inputs if _loads(self._folder) else ()
        if known and candidate.physical.isdisjoint(sensor.name for sensor in known):
            raise InputError(
                f"{candidate.label} reads none of the active bundle's sensors. Is it another "
                "plant's? If the sensors have been renamed, add --other-sensors"
            )

    def activate(self, candidate: _Candidate) -> int:
        if _same(candidate.files, self.active):
            running = self._gateway.loaded_from if self._gateway else None
            if running in (None, checksum(candidate.files[SENSOR_MAP])):
                print(f"Unchanged: {candidate.label} is already active. {self._outcome()}")
                return DONE
            # The files were copied by hand, or by an activation that was killed before the reload.
            kept = map(read_files, self._earlier())
            fallback = next((f for f in kept if checksum(f[SENSOR_MAP]) == running), {})
            status = self._switch(candidate, fallback, "Activated")
        else:
            if self.active:
                number = max((int(path.name) for path in self._numbered()), default=0) + 1
                self._keep_active(str(number) if _loads(self._folder) else WITHDRAWN)
            status = self._switch(candidate, self.active, "Activated")
        self._prune()
        return status

    def rollback(self) -> int:
        if not (earlier := self._earlier()):
            raise InputError(f"{self._folder}: no earlier bundle is kept; activate one instead")
        candidate = _checked(earlier[0], self._file)
        if self.active:
            self._keep_active(WITHDRAWN)
        status = self._switch(candidate, self.active, "Rolled back to")
        self._prune()
        return status

    def _switch(self, candidate: _Candidate, fallback: Files, verb: str) -> int:
        """Puts `candidate` in place and confirms it; or else puts `fallback` in place."""
        try:
            if not _same(candidate.files, self.active):
                replace_files(self._folder, candidate.files)
            self._confirm(candidate)
        except (_RejectedError, InputError) as error:
            cause = str(error)
        except OSError as error:
            cause = f"{self._folder} cannot be written: {error.strerror}"
        except KeyboardInterrupt:
            cause = "the command was interrupted"
        else:
            print(f"{verb} {candidate.label}. {self._outcome()}")
            return DONE
        status, outcome = self._go_back(fallback)
        print(f"{candidate.label} failed: {cause}\n{outcome}", file=sys.stderr)
        return status

    def _confirm(self, candidate: _Candidate) -> None:
        """Raises `_RejectedError` unless the gateway takes the bundle and goes on, or none runs."""
        before, report = self._gateway, self._ask(control.RELOAD)
        if not report:
            if before:
                raise _RejectedError("the gateway stopped while it reloaded")
            return
        self._gateway = report
        if report.refusal:
            raise _RejectedError(f"the gateway refused it: {report.refusal}")
        if report.loaded_from != checksum(candidate.files[SENSOR_MAP]):
            raise _RejectedError(f"the gateway loaded another bundle, {report.label}")
        until = time.monotonic() + self._settings.watch
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(left, self._settings.poll_interval))
            later = self._ask(control.REPORT)
            if not later or later.process != report.process:
                raise _RejectedError("the gateway stopped after it had taken the bundle")

    def _go_back(self, fallback: Files) -> tuple[int, str]:
        """Returns the exit status, and what to tell the user."""
        if not fallback:
            return (
                COULD_NOT_GO_BACK,
                f"It stays in {self._folder}, which had no other to go back to.",
            )
        try:
            if read_files(self._folder) != fallback:
                replace_files(self._folder, fallback)
        except OSError as error:
            advice = "Mend that, and run `softgauge-edge rollback`."
            return COULD_NOT_GO_BACK, f"The old bundle is not back: {error.strerror}. {advice}"
        restored = f"{self._folder} holds the old bundle."
        try:
            report = self._ask(control.REPORT)
            if report and report.loaded_from != checksum(fallback[SENSOR_MAP]):
                report = self._ask(control.RELOAD)
        except _RejectedError:
            return COULD_NOT_GO_BACK, f"{restored} The gateway does not answer: restart it."
        if not report:
            return WENT_BACK, f"{restored} No gateway is running: start it, if systemd does not."
        if report.refusal:
            advice = f"The gateway refused that too, and runs {report.label}: {report.refusal}"
            return COULD_NOT_GO_BACK, f"{restored} {advice}"
        return WENT_BACK, f"{restored} The gateway runs {report.label}."

    def _ask(self, request: bytes) -> control.Report | None:
        seconds = self._settings.answer_time
        try:
            return control.ask(self._file, request, seconds)
        except TimeoutError:
            raise _RejectedError(f"the gateway has not answered for {seconds:g} s") from None

    def _outcome(self) -> str:
        if self._gateway:
            return "The gateway runs it."
        return f"No gateway is running with {self._file}; one that starts will use it."

    def _keep_active(self, name: str) -> None:
        copy = self._previous / name
        for folder in (self._previous, copy):
            make_folder(folder)
            # After a run with sudo, the bundle's owner can still change and delete these.
            with suppress(OSError):
                owner = self._folder.stat()
                os.chown(folder, owner.st_uid, owner.st_gid, follow_symlinks=False)
        replace_files(copy, self.active, like=self._folder / SENSOR_MAP)

    def _numbered(self) -> list[Path]:
        """Newest first."""
        paths = [path for path in self._previous.glob("*") if path.name.isdecimal()]
        return sorted(paths, key=lambda path: int(path.name), reverse=True)

    def _earlier(self) -> list[Path]:
        """The bundles that successive rollbacks would return to, in that order."""
        earlier, later = [], _sensor_map(self._folder)
        for path in self._numbered():
            if (sensor_map := _sensor_map(path)) not in (None, later):
                earlier.append(path)
                later = sensor_map
        return earlier

    def _prune(self) -> None:
        """Deletes the copies that no rollback will use. What fails is left for the next time."""
        with suppress(OSError):
            for path in set(self._numbered()) - set(self._earlier()[: self._settings.kept]):
                (path / SENSOR_MAP).unlink(missing_ok=True)  # first, to mark it as incomplete
                sync_folder(path)
                shutil.rmtree(path)


@contextmanager
def _deployment(file: Path, settings: RolloutSettings) -> Iterator[_Deployment]:
    if sys.platform != "linux":
        raise InputError("this command needs Linux; elsewhere, copy the bundle and send SIGHUP")
    with credentials_withheld():
        folder = bundle_folder_of(file)
    umask = os.umask(0o022)  # the gateway's own user must be able to read a first bundle
    try:
        make_folder(folder)
        waiting = f"Waiting for another command that is changing {folder}."
        with locked(folder, lambda: print(waiting, file=sys.stderr)):
            yield _Deployment(file, folder, settings)
    except OSError as error:
        advice = "; use sudo" if isinstance(error, PermissionError) else ""
        raise InputError(f"{error.filename or folder}: {error.strerror}{advice}") from None
    finally:
        os.umask(umask)


def _checked(source: Path, file: Path) -> _Candidate:
    """Raises `InputError` unless the bundle fits the configuration, and its models run here."""
    with credentials_withheld():
        _, bundle = load_setup(file, source)
    time_model(bundle)
    try:
        files = read_files(source)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    sensor_maps = files.get(SENSOR_MAP), _sensor_map(source)
    if any(checksum(each or b"") != bundle.loaded_from for each in sensor_maps):
        raise InputError(f"{source}: changed while it was checked; try again")
    return _Candidate(bundle.label, files, frozenset(each.name for each in bundle.physical))


def _loads(folder: Path) -> bool:
    try:
        load_bundle(folder)
    except InputError:
        return False
    return True


def _sensor_map(folder: Path) -> bytes | None:
    path = folder / SENSOR_MAP
    return path.read_bytes() if path.exists() else None


def _same(one: Files, other: Files) -> bool:
    """Whether a gateway could not tell the two bundles apart."""
    names = (one.keys() | other.keys()) - {REPORT, WORK_LIST}
    return all(one.get(name) == other.get(name) for name in names)
