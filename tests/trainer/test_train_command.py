import subprocess
import sys

import pytest
import yaml

from edge.bundle import load_bundle
from edge.errors import InputError
from firmware_sim.plant import simulate
from trainer.export.folder import write_bundle


def softgauge(*arguments):
    command = [sys.executable, "-m", "trainer.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def history(tmp_path):
    simulate(600).write_csv(tmp_path / "history.csv")
    return tmp_path / "history.csv"


def test_training_writes_a_bundle_and_a_table_and_one_seed_gives_one_bundle(history, tmp_path):
    runs = [softgauge("train", history, "-o", tmp_path / n, "--physical", 9) for n in "ab"]
    assert [run.returncode for run in runs] == [0, 0]
    assert "can go" in runs[0].stdout
    assert "Preparing 600 rows" in runs[0].stderr
    sensor_map = yaml.safe_load((tmp_path / "a" / "sensor_map.yaml").read_text())
    assert (sensor_map["format"], sensor_map["period"], len(sensor_map["physical"])) == (1, 60, 9)
    assert load_bundle(tmp_path / "a").files() == load_bundle(tmp_path / "b").files()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "missing.csv"),
        (["--physical", "few"], '--physical "few"'),
        (["--keep", "floe"], 'did you mean "flow"'),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(history, tmp_path, arguments, message):
    run = softgauge("train", history, "-o", tmp_path / "bundle", *arguments)
    assert run.returncode == 2
    assert message in run.stderr.splitlines()[-1]
    assert "Traceback" not in run.stderr
    assert not (tmp_path / "bundle").exists()


def test_a_folder_that_is_not_a_bundle_is_left_alone(plant_training, tmp_path):
    (tmp_path / "model.tflite").write_text("mine")
    with pytest.raises(InputError, match="not a bundle"):
        write_bundle(plant_training, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_training_again_keeps_the_users_files_in_a_bundle(plant_training, tmp_path):
    write_bundle(plant_training, tmp_path)
    for name in ("notes.txt", "gateway.yaml"):
        (tmp_path / name).write_text("mine")
    write_bundle(plant_training, tmp_path)
    assert [(tmp_path / name).read_text() for name in ("notes.txt", "gateway.yaml")] == ["mine"] * 2
    assert load_bundle(tmp_path).fingerprint == plant_training.bundle.fingerprint
