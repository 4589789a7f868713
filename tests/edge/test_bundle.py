import re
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


def test_a_bundle_is_named_by_the_last_day_of_its_history_and_its_fingerprint(bundle_path):
    bundle = load_bundle(bundle_path)
    assert bundle.label == f"2026-03-04 {bundle.fingerprint[:12]}"
    untimed = replace(bundle, training={})
    assert (untimed.date, untimed.label) == (None, f"undated {bundle.fingerprint[:12]}")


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


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"min": 9, "max": 1}, ".min: 9 is not below max 1"),
        ({"max": float("nan")}, '.max: "nan" is not a plain number'),
        ({"stale_after": "10 min"}, '.stale_after: "10 min" is not a plain number'),
        ({"stale_after": -1}, ".stale_after: -1 is not from 0"),
        ({"stale_after": 1e12}, ".stale_after: 1e+12 is not from 0"),
        ({"stale_afer": 5}, '.stale_afer: unknown key; did you mean "stale_after"?'),
        ({"awaited": "never"}, '.awaited: "never" is not true or false'),
        ({"kind": "lever"}, '.kind: "lever" is not one of level'),
    ],
)
def test_an_impossible_edit_is_refused_by_its_key(copy, change, message):
    name = load_bundle(copy).virtual[0].name
    edit(copy, lambda sensor_map: sensor_map["virtual"][name].update(change))
    with pytest.raises(InputError, match=re.escape(f"sensor_map.yaml: {name}{message}")):
        load_bundle(copy)


def test_an_emptied_bound_is_no_bound(copy):
    edit(copy, lambda m: next(iter(m["virtual"].values())).update(min=None))
    assert load_bundle(copy).virtual[0].min is None


def test_an_angle_may_start_elsewhere_but_its_full_circle_cannot_change(plant_training, copy):
    first, *others = plant_training.bundle.virtual
    angle = replace(first, kind="angle", min=0.0, max=360.0)
    for name, content in replace(plant_training.bundle, virtual=(angle, *others)).files().items():
        (copy / name).write_bytes(content)
    edit(copy, lambda m: m["virtual"][angle.name].update(min=-180, max=180))
    assert load_bundle(copy).virtual[0].min == -180
    edit(copy, lambda m: m["virtual"][angle.name].update(min=0))
    with pytest.raises(InputError, match="full circles"):
        load_bundle(copy)


def test_a_runtime_that_miscomputes_the_model_is_refused(plant_training):
    (estimator,) = plant_training.bundle.estimators
    wrong = replace(estimator, test_outputs=estimator.test_outputs + 0.5)
    with pytest.raises(InputError, match="wrong answers"):
        Engine(replace(plant_training.bundle, estimators=(wrong,)))
