import shutil
from dataclasses import replace

import pytest
import yaml

from edge.bundle import load_bundle
from edge.engine.engine import Engine
from edge.errors import InputError

FILES = ["sensor_map.yaml", "model.tflite", "model.npz", "monitor.npz"]


@pytest.fixture
def copy(bundle_path, tmp_path):
    return shutil.copytree(bundle_path, tmp_path / "bundle")


def edit(folder, change):
    path = folder / "sensor_map.yaml"
    sensor_map = yaml.safe_load(path.read_text())
    change(sensor_map)
    path.write_text(yaml.safe_dump(sensor_map, sort_keys=False))


def test_a_bundle_loads_as_it_was_written(plant_training, bundle_path):
    assert load_bundle(bundle_path).files() == plant_training.bundle.files()


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("share", [None, 0, 0.5, 0.99])
def test_a_missing_or_half_copied_file_is_refused_by_name(copy, name, share):
    content = (copy / name).read_bytes()
    (copy / name).unlink()
    if share is not None:
        (copy / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match=name):
        load_bundle(copy)


def test_a_later_format_asks_for_an_upgrade(copy):
    edit(copy, lambda sensor_map: sensor_map.update(format=99))
    with pytest.raises(InputError, match=r"format 99.*upgrade"):
        load_bundle(copy)


def test_reordered_sensors_are_refused(copy):
    edit(copy, lambda m: m.update(physical=dict(reversed(m["physical"].items()))))
    with pytest.raises(InputError, match="order"):
        load_bundle(copy)


def test_staleness_may_be_edited(copy):
    edit(copy, lambda m: next(iter(m["physical"].values())).update(stale_after=900))
    assert load_bundle(copy).physical[0].stale_after == 900


def test_a_runtime_that_miscomputes_the_model_is_refused(plant_training):
    (estimator,) = plant_training.bundle.estimators
    wrong = replace(estimator, test_outputs=estimator.test_outputs + 0.5)
    with pytest.raises(InputError, match="wrong answers"):
        Engine(replace(plant_training.bundle, estimators=(wrong,)))
