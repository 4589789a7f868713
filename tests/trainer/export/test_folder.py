import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from edge.bundle import load_bundle
from edge.errors import InputError
from testbed.file_faults import after_kills
from trainer.export.folder import check_target, write_bundle


def test_a_folder_that_is_not_a_bundle_is_left_alone(plant_training, tmp_path):
    (tmp_path / "model.tflite").write_text("mine")
    with pytest.raises(InputError, match="not a bundle"):
        write_bundle(plant_training, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_training_again_keeps_the_users_files_in_a_bundle(plant_training, tmp_path):
    mine = ("notes.txt", "gateway.yaml", "carried-out.txt")
    write_bundle(plant_training, tmp_path)
    for name in (*mine, "carried-1.npz"):
        (tmp_path / name).write_text("mine")
    write_bundle(plant_training, tmp_path)
    assert [(tmp_path / name).read_text() for name in mine] == ["mine"] * 3
    assert not (tmp_path / "carried-1.npz").exists()
    assert load_bundle(tmp_path).fingerprint == plant_training.bundle.fingerprint


@pytest.mark.parametrize("existing", [False, True])
def test_an_interrupt_between_two_files_leaves_the_folder_as_it_was(
    plant_training, tmp_path, monkeypatch, existing
):
    if existing:
        write_bundle(plant_training, tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    monitor = replace(plant_training.bundle.monitor, score_limits=[1.0, 2.0, 3.0])
    other = replace(plant_training, bundle=replace(plant_training.bundle, monitor=monitor))
    move = Path.replace

    def interrupted(source, target):
        if Path(target).name in ("sensor_map.yaml", "model.npz.softgauge-old"):
            raise KeyboardInterrupt
        return move(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_bundle(other, tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_what_a_killed_run_left_does_not_block_the_next(plant_training, tmp_path):
    training = SimpleNamespace(bundle=plant_training.bundle, render=str, work_list=bytes)
    (folder := tmp_path / "bundle").mkdir()
    for copy in after_kills(folder, lambda: write_bundle(training, folder), tmp_path / "killed"):
        write_bundle(training, copy)
        assert load_bundle(copy).fingerprint == plant_training.bundle.fingerprint
        assert {path.name for path in copy.iterdir()} == {path.name for path in folder.iterdir()}


def test_a_link_is_followed_and_a_broken_one_is_refused(plant_training, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "disk")
    with pytest.raises(InputError, match="disk, which does not exist"):
        check_target(tmp_path / "link" / "bundle")
    (tmp_path / "disk").mkdir()
    write_bundle(plant_training, tmp_path / "link")
    assert load_bundle(tmp_path / "disk").fingerprint == plant_training.bundle.fingerprint


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_an_unwritable_place_is_refused_before_training(tmp_path):
    (tmp_path / "locked").mkdir(0o500)
    with pytest.raises(InputError, match="may not write"):
        check_target(tmp_path / "locked" / "bundle")
