import errno
import os
import shutil
import threading
from contextlib import suppress
from dataclasses import replace
from itertools import count

import pytest

from edge import bundle_folder
from edge.bundle import load_bundle
from edge.bundle_folder import locked, read_files, replace_files
from edge.errors import InputError
from testbed.file_faults import after_kills, after_power_cuts, failing

MINE = {"notes.txt": b"mine", "gateway.yaml": b"mine too"}


@pytest.fixture(scope="module")
def old(plant_training):
    extras = {"worklist.csv": b"old", "carried-3.npz": b"only in the old one"}
    return plant_training.bundle.files() | extras


@pytest.fixture(scope="module")
def new(plant_training):
    bundle = plant_training.bundle
    (estimator,) = bundle.estimators
    estimator = replace(estimator, test_outputs=estimator.test_outputs + 1e-6)
    monitor = replace(bundle.monitor, score_limits=[1.0, 2.0, 3.0])
    files = replace(bundle, monitor=monitor, estimators=(estimator,)).files()
    return files | {"worklist.csv": b"new", "report.html": b"only in the new one"}


def put(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def content(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def whole(folder, *choices):
    """The one of `choices` that `folder` holds, with no file of another under a plain name."""
    files = read_files(folder)
    assert files in choices
    assert files.items() >= load_bundle(folder).files().items()
    assert content(folder).get("worklist.csv") in (None, files["worklist.csv"])
    assert content(folder).items() >= MINE.items()
    return files


def test_a_power_cut_at_any_moment_leaves_a_whole_bundle(tmp_path, old, new):
    folder = put(tmp_path / "bundle", old | MINE)
    outcomes = after_power_cuts(folder, lambda: replace_files(folder, new))
    assert content(folder) == new | MINE
    found = [whole(put(tmp_path / str(n), files), old, new) for n, files in enumerate(outcomes)]
    assert found.count(old) > 20 and found.count(new) > 20


def test_a_second_kill_while_mending_the_first_leaves_a_whole_bundle_too(tmp_path, old, new):
    folder = put(tmp_path / "bundle", old | MINE)
    killed = after_kills(folder, lambda: replace_files(folder, new), tmp_path / "first")
    for number, copy in enumerate(killed):
        copies = tmp_path / f"second-{number}"
        for again in after_kills(copy, lambda copy=copy: replace_files(copy, old), copies):
            assert read_files(again) in (old, new)
        assert content(copy) == old | MINE
        shutil.rmtree(copies)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=repr)
def test_an_error_at_any_operation_leaves_the_old_or_the_new_files_and_no_other(
    tmp_path, old, new, error
):
    for number in count():
        folder = put(tmp_path / str(number), old | MINE)
        with failing(number, error) as tried, suppress(type(error)):
            replace_files(folder, new)
        assert content(folder) in (old | MINE, new | MINE)
        if len(tried) <= number:
            break
    assert number > 20


def test_a_bundle_copied_by_hand_over_an_interrupted_one_is_the_one_that_counts(tmp_path, old, new):
    folder = put(tmp_path / "bundle", old | MINE)
    for copy in after_kills(folder, lambda: replace_files(folder, new), tmp_path / "killed"):
        assert old.items() >= load_bundle(put(copy, old)).files().items()
        with pytest.raises(TypeError):
            replace_files(copy, new | {"monitor.npz": None})
        assert content(copy).items() >= old.items()


@pytest.mark.parametrize("name", ["monitor.npz", "model.tflite", "model.npz"])
def test_a_reader_that_is_overtaken_by_a_writer_reads_the_new_bundle(
    tmp_path, old, new, name, monkeypatch
):
    folder, waiting = put(tmp_path / "bundle", old), [new]

    def overtaken(path, expected):
        if path.name == name and waiting:
            replace_files(folder, waiting.pop())
        return bundle_folder.open_checked(path, expected)

    monkeypatch.setattr("edge.bundle.open_checked", overtaken)
    assert new.items() >= load_bundle(folder).files().items()


def test_readers_get_a_whole_bundle_while_two_writers_take_turns(tmp_path, old, new):
    folder, written = put(tmp_path / "bundle", old), []

    def write(files):
        for _ in range(40):
            with locked(folder):
                replace_files(folder, files)
            written.append(files)

    writers = [threading.Thread(target=write, args=[files]) for files in (old, new)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        loaded = load_bundle(folder).files().items()
        assert loaded <= old.items() or loaded <= new.items()
    assert len(written) == 80 and content(folder) in (old, new)


def test_a_damaged_file_is_still_refused(tmp_path, old):
    with pytest.raises(InputError, match=r"model\.npz: its checksum is wrong"):
        load_bundle(put(tmp_path / "bundle", old | {"model.npz": b""}))


def test_new_files_keep_the_old_ones_owner_and_permissions_whatever_the_umask(tmp_path, old, new):
    folder = put(tmp_path / "bundle", old)
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(folder / "sensor_map.yaml", *owner)
    (folder / "sensor_map.yaml").chmod(0o640)
    umask = os.umask(0o077)
    try:
        replace_files(folder, new)
    finally:
        os.umask(umask)
    found = {(s.st_uid, s.st_gid, s.st_mode & 0o777) for s in map(os.stat, folder.iterdir())}
    assert found == {(*owner, 0o640)}
