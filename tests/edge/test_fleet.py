from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import yaml

import softgauge
from edge.bundle import FLEET, SENSOR_MAP, load_bundle
from edge.config.settings import Limits
from edge.engine.records import Frames, Quality
from edge.errors import InputError
from edge.fleet import Role
from edge.monitor.normals import narrowed, widened
from edge.service.pipeline import Pipeline
from tests import pumps
from tests.watching import Watched, plant, sensors_of, usual_model
from trainer.replay import engine_for, join, replay


@pytest.fixture(scope="module")
def bundle():
    return pumps.training().bundle


@pytest.fixture
def folder(tmp_path):
    pumps.training().save(tmp_path)
    return tmp_path


def edit(folder, change):
    sensor_map = yaml.safe_load((folder / SENSOR_MAP).read_text())
    change(sensor_map)
    (folder / SENSOR_MAP).write_text(yaml.safe_dump(sensor_map, sort_keys=False))


def test_a_saved_fleet_loads_as_it_was(bundle, folder):
    loaded = load_bundle(folder)
    assert loaded.files() == bundle.files()
    assert loaded.fingerprint == bundle.fingerprint


def test_the_sensor_map_lists_each_assets_own_sensors(bundle, folder):
    sensor_map = yaml.safe_load((folder / SENSOR_MAP).read_text())
    assets = sensor_map["assets"]
    assert tuple(assets) == pumps.NAMES
    assert "flow" in assets["pump-0"]["virtual"]
    assert "flow" in assets["pump-3"]["physical"]
    assert "flow" in sensor_map["physical"]
    assert "suction_pressure" in sensor_map["virtual"]
    assert {*pumps.LACKING}.isdisjoint(
        [*assets["pump-2"]["physical"], *assets["pump-2"]["virtual"]]
    )
    for sensor in bundle.virtual_of(bundle.profile("pump-1")):
        own = {"error": sensor.error, "tolerance": sensor.tolerance}
        assert assets["pump-1"]["virtual"][sensor.name] == own


def test_an_edited_tolerance_holds_for_that_asset_alone(bundle, folder):
    edit(folder, lambda m: m["assets"]["pump-1"]["virtual"]["flow"].update(tolerance=99))
    edited = load_bundle(folder)
    tolerances = [edited.virtual_of(edited.profile(name))[0].tolerance for name in pumps.NAMES[:2]]
    assert tolerances == [bundle.virtual_of(1)[0].tolerance, 99]
    assert edited.fingerprint == bundle.fingerprint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["assets"].pop("pump-1"), "assets: are not those"),
        (lambda m: m["assets"]["pump-1"]["virtual"].pop("flow"), "pump-1: its sensors' roles"),
        (lambda m: m["assets"]["pump-1"]["virtual"]["flow"].update(eror=1), 'mean "error"'),
        (lambda m: m["assets"]["pump-1"]["virtual"]["flow"].update(error="x"), "plain number"),
    ],
)
def test_an_edit_that_training_must_make_is_refused(folder, change, message):
    edit(folder, change)
    with pytest.raises(InputError, match=message):
        load_bundle(folder)


def test_damaged_profiles_are_refused(folder):
    (folder / FLEET).write_bytes((folder / FLEET).read_bytes()[:-1])
    with pytest.raises(InputError, match=r"fleet\.npz: its checksum is wrong"):
        load_bundle(folder)


def test_an_asset_never_publishes_or_misses_a_sensor_that_it_lacks(bundle):
    history = pumps.unplugged(pumps.past(2), bundle)
    results, lacking = replay(bundle, history), [pumps.column(bundle, n) for n in pumps.LACKING]
    assert (results.roles[:, lacking] == Role.ABSENT).all()
    assert np.isnan(results.values[:, lacking]).all()
    assert not results.substituted.any()
    assert not results.events
    assert (results.quality == Quality.GOOD).mean() > 0.8

    history.readings[:, lacking] = 1e3
    np.testing.assert_array_equal(replay(bundle, history).values, results.values)


def test_one_sensor_is_estimated_in_one_asset_and_watched_in_another(bundle):
    history, flow = pumps.history(pumps.past(0, 3), bundle), pumps.column(bundle, "flow")
    history.readings[history.times > history.times[100], flow] = np.nan
    results = replay(bundle, history)
    faults = [(e.asset, e.kind, e.sensors) for e in results.events]
    assert faults == [(1, "sensor_fault", ("flow",))]
    assert (results.qualities[results.assets == 0, flow] == Quality.GOOD).mean() > 0.9
    assert not np.isnan(results.bands[200, flow])


def test_results_do_not_depend_on_which_assets_share_a_batch(bundle):
    history = pumps.history(pumps.later(0, 1, 2, 3, 9), bundle)
    readings, step = history.readings, np.tile(np.arange(pumps.LATER), 5)
    readings[step % 40 > 0, len(bundle.physical) :] = np.nan
    readings[(step > 50) & (step < 90) & (history.assets < 2), 3] = np.nan
    readings[(step > 120) & (history.assets == 1), 4] += 25
    readings[(step > 200) & (step < 400) & (history.assets == 2), :4] *= 1.3
    readings[(step > 300) & (history.assets == 3), 3] = readings[300, 3]

    def run(batches):
        engine = engine_for(bundle, history)
        frames = (history.assets, history.times, history.times, readings)
        results = join([engine.step(Frames(*(a[rows] for a in frames))) for rows in batches])
        order = np.lexsort((results.times, results.assets))
        events = sorted((e.asset, e.time, e.kind, e.state, e.sensors) for e in results.events)
        return results, order, events

    alone, order, events = run(history.assets == asset for asset in range(5))
    assert len({(asset, kind) for asset, _, kind, *_ in events}) >= 4
    for size in (1, 37):
        mixed, mixed_order, mixed_events = run(step // size == n for n in range(499 // size + 1))
        assert mixed_events == events
        np.testing.assert_array_equal(mixed.qualities[mixed_order], alone.qualities[order])
        for name in ("values", "bands", "score", "drift_score"):
            ours, theirs = getattr(mixed, name)[mixed_order], getattr(alone, name)[order]
            np.testing.assert_allclose(ours, theirs, rtol=2e-3)


def test_a_member_is_measured_against_its_own_normal(bundle):
    alone = softgauge.train(
        pumps.past(0).drop(pumps.ESTIMATED), physical="all", **pumps.READING
    ).bundle
    ours, its_own = (replay(b, pumps.unplugged(pumps.later(0), b)) for b in (bundle, alone))
    np.testing.assert_allclose(ours.score, its_own.score, rtol=0.01)
    np.testing.assert_array_equal(ours.severity, its_own.severity)

    own = pumps.past(0)
    assert not replay(bundle, pumps.unplugged(own, bundle)).severity.any()
    as_another = own.with_columns(asset=pl.lit("pump-1"))
    assert replay(bundle, pumps.unplugged(as_another, bundle)).severity.any()


def test_sensors_that_a_monitor_does_not_watch_change_none_of_its_scores():
    model, values = usual_model(), plant(600, seed=1)
    values[300:400, 1] += 4
    count = values.shape[1]
    columns = list(range(1, count + 1))
    wide = widened(model, columns, count + 2)
    for name, array in narrowed(wide).arrays().items():
        np.testing.assert_array_equal(array, model.arrays()[name])
    sensors = sensors_of([f"s{number}" for number in range(count + 2)])
    seen, expected = Watched(wide, sensors)(np.pad(values, ((0, 0), (1, 1)))), Watched()(values)
    assert seen.story == expected.story != []
    np.testing.assert_allclose(seen.score[:300], expected.score[:300], rtol=1e-6)


def test_a_pipeline_finds_each_assets_profile_by_name_after_a_reload(bundle):
    old = Pipeline(bundle, Limits(), 0.0)
    for name in ("pump-3", "new", "pump-0"):
        old.assets.admit(name, 0.0)
    renamed = replace(bundle.fleet, names=("pump-0", "new", "pump-3", "other"))
    new = Pipeline(replace(bundle, fleet=renamed), Limits(), 0.0)
    new.inherit(old)
    assert [old.engine.memory.profile(row) for row in range(3)] == [4, 0, 1]
    assert [new.engine.memory.profile(row) for row in range(3)] == [3, 2, 1]


def test_a_doubt_about_an_estimate_passes_only_to_the_same_profile(bundle):
    history = pumps.history(pumps.later(0), bundle)
    history.readings[:, pumps.column(bundle, "motor_current")] += 30
    engine = engine_for(bundle, history)
    engine.step(Frames(history.assets, history.times, history.times, history.readings))
    assert engine.lasting_doubts(0).any()
    for name, doubted in (("pump-0", True), ("pump-1", False)):
        other = engine_for(bundle, replace(history, asset_names=(name,)))
        other.memory.adopt(engine.memory.lasting(1))
        assert other.lasting_doubts(0).any() == doubted
