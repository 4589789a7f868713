from dataclasses import replace

import pytest

from edge.bundle import load_bundle
from edge.config.settings import load_config
from edge.config.setup import load_setup
from edge.config.starter import starter_config
from edge.errors import InputError
from testbed.recipes import RouterRig


def test_the_starter_works_as_written_and_the_user_can_set_a_sensors_timing(tmp_path, bundle_path):
    bundle = load_bundle(bundle_path)
    settings = f"sensors: {{{bundle.physical[0].name}: {{stale_after: 7, steady: yes}}}}"
    file = tmp_path / "gateway.yaml"
    file.write_text(starter_config(bundle, str(bundle_path)) + settings)
    first, *rest = load_setup(file)[1].physical
    assert (first.stale_after, first.awaited, tuple(rest)) == (7, False, bundle.physical[1:])


def test_the_starter_of_a_home_assistant_history_hears_its_statestream(tmp_path, bundle_path):
    bundle = load_bundle(bundle_path)
    kept = replace(bundle.physical[0], name="sensor.hall_temperature")
    freed = replace(bundle.virtual[0], name="sensor.007")
    starter = starter_config(replace(bundle, physical=(kept,), virtual=(freed,)))
    send = RouterRig(tmp_path, starter, (kept, freed)).send
    heard = send(b"homeassistant/sensor/hall_temperature/state", b"19.5")
    assert heard == ["main sensor.hall_temperature 19.5"]
    assert send(b"homeassistant/sensor/007/state", b"4") == ["main sensor.007 4"]
    assert send(b"homeassistant/number/hall_temperature/state", b"21") == []


def test_a_sensor_learnt_from_hourly_statistics_may_rest_when_live(tmp_path, bundle_path):
    bundle = load_bundle(bundle_path)
    hourly = replace(bundle.physical[0], name="sensor.hall", interval=3600, stale_after=9000)
    quick = replace(bundle.physical[1], name="sensor.power", interval=10)
    starter = starter_config(replace(bundle, physical=(hourly, quick), virtual=()))
    (tmp_path / "gateway.yaml").write_text(starter)
    hall, power = load_config(tmp_path / "gateway.yaml").sensors.values()
    assert (hall.steady, hall.stale_after, power.steady) == (True, 43200, None)


def test_a_sensors_name_cannot_write_settings_into_the_starter(tmp_path, bundle_path):
    bundle = load_bundle(bundle_path)
    odd = replace(bundle.physical[0], name="a\ncommands: true\u2028commands: true")
    (tmp_path / "gateway.yaml").write_text(starter_config(replace(bundle, physical=(odd,))))
    assert not load_config(tmp_path / "gateway.yaml").commands


def test_a_sensor_that_the_bundle_lacks_is_named_with_the_nearest(tmp_path, bundle_path):
    name = load_bundle(bundle_path).physical[0].name
    file = tmp_path / "gateway.yaml"
    file.write_text(f"bundle: {bundle_path}\ninputs: [{{topic: a, sensor: {name}x}}]")
    with pytest.raises(InputError, match=rf'inputs\[0\].* "{name}x"; did you mean "{name}"'):
        load_setup(file)


def test_a_bundle_that_cannot_be_looked_at_gets_a_message(tmp_path):
    (tmp_path / "gateway.yaml").write_text(f"bundle: {'x' * 300}\ninputs: [{{topic: a}}]")
    with pytest.raises(InputError, match="too long"):
        load_setup(tmp_path / "gateway.yaml")
