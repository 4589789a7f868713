"""What format 2 left on users' disks still opens, and still means the same. See `make.py`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from edge.bundle import load_bundle
from edge.config.settings import Limits
from edge.mcstream import MCStream
from edge.mqtt.sparkplug.owners import Owner, Owners
from edge.mqtt.stats import Stats
from edge.service.pipeline import Pipeline
from testbed.daemon import Daemon
from testbed.mosquitto import Broker, Peer
from testbed.operator import edge
from tests.formats.make import feed, open_gateway, outcome, play
from trainer.history.options import ReadOptions
from trainer.history.read import read_history

FOLDER = Path(__file__).parent / "2"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
PHYSICAL = ["ambient_temp", "mains_voltage", "pump_speed", "valve_position"]
VIRTUAL = {"ambient_humidity", "basin_level", "flow", "suction_pressure"}


@pytest.fixture
def folder(tmp_path):
    """A copy, since a gateway changes its files."""
    return shutil.copytree(FOLDER, tmp_path / "copy")


@pytest.fixture
def gateway(folder):
    """The gateway, started again when the next frame is due."""
    gateway = open_gateway(folder, EXPECTED["frames"]["pump-0"][0][0])
    yield gateway
    gateway.close()


@pytest.fixture
def peer(folder, tmp_path):
    """A subscriber to the same gateway as a process, which is sent no readings."""
    settings = yaml.safe_load((folder / "gateway.yaml").read_text())
    del settings["broker"]
    with Broker(tmp_path) as broker, Peer(broker) as peer, Daemon(folder, broker, **settings):
        peer.wait("softgauge/shed/status")
        yield peer


def assert_same(found, expected):
    assert (found["events"], found["quality"]) == (expected["events"], expected["quality"])
    # The model's 32-bit arithmetic differs a little between processors and runtimes.
    np.testing.assert_allclose(found["values"], expected["values"], rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(found["bands"], expected["bands"], rtol=0.02, atol=1e-4)
    np.testing.assert_allclose(found["score"], expected["score"], rtol=0.02, atol=0.01)


def state_of(peer, asset):
    return peer.wait(f"softgauge/shed/{asset}/state")[0]


@pytest.mark.parametrize("name", EXPECTED["bundles"])
def test_a_bundle_gives_the_readings_that_it_gave_when_it_was_written(name):
    bundle, expected = load_bundle(FOLDER / name), EXPECTED["bundles"][name]
    assert (bundle.period, bundle.timezone) == (300, "UTC")
    assert bundle.fingerprint == expected["fingerprint"]
    assert [sensor.name for sensor in bundle.physical] == PHYSICAL
    assert {sensor.name for sensor in bundle.virtual} == VIRTUAL
    results = play(Pipeline(bundle, Limits(), 0), expected["frames"], expected["asset"])
    assert_same(outcome(results), expected)


def test_rollback_returns_to_the_bundle_that_activate_kept(folder):
    first, second = (EXPECTED["bundles"][name]["fingerprint"] for name in ("bundle", "activated"))
    file = folder / "gateway.yaml"
    file.write_text(file.read_text().replace("bundle: fleet", "bundle: activated"))
    ran = edge(file, "rollback")
    assert ran.returncode == 0, ran.stderr
    assert load_bundle(folder / "activated").fingerprint == first != second


def test_each_asset_goes_on_as_it_did_when_the_state_was_written(gateway):
    found = feed(gateway, EXPECTED["frames"])
    assert found["pump-0"]["events"] == [["sensor_fault", "end", "mains_voltage"]]
    for asset, expected in EXPECTED["resumed"].items():
        assert_same(found[asset], expected)


def test_a_late_laboratory_value_is_compared_with_an_estimate_from_before_the_stop(gateway):
    pipeline, frames = gateway.pipeline, EXPECTED["frames"]["pump-3"]
    feed(gateway, {"pump-3": frames})
    row, names = pipeline.assets.index["pump-3"], [each.name for each in pipeline.bundle.inputs]
    before = pipeline.engine.shadow(row)["flow"]["readings"]
    column = names.index("flow")
    pipeline.add("pump-3", frames[0][0] - 3600, [column], [frames[0][1 + column]])
    assert pipeline.engine.shadow(row)["flow"]["readings"] == before + 1


def test_an_undelivered_event_is_delivered_and_its_episode_is_still_open(peer):
    (start,) = peer.wait("softgauge/shed/pump-0/events")
    assert (start["kind"], start["state"]) == ("sensor_fault", "start")
    assert (start["sensors"], start["time"]) == (["mains_voltage"], "2026-03-12T14:20:00Z")
    assert state_of(peer, "pump-0")["episodes"] == [start]


def test_shadow_counts_and_commissioning_are_shown_as_they_stood(peer):
    known, learning, done = (state_of(peer, f"pump-{n}")["shadow"] for n in (0, 3, 4))
    assert known.keys() == learning.keys() == done.keys() == VIRTUAL
    assert learning["flow"]["readings"] == 60
    assert learning["flow"]["commissioning"] == "learning" and learning["flow"]["progress"] > 0
    assert done["flow"]["commissioning"] == "ready"


@pytest.mark.parametrize("state_is_lost", [False, True])
def test_a_doubt_and_a_finished_commissioning_need_only_the_doubts_file(folder, state_is_lost):
    if state_is_lost:
        (folder / "state/shed.state.npz").unlink()
    gateway = open_gateway(folder, EXPECTED["frames"]["pump-0"][0][0])
    engine, rows = gateway.pipeline.engine, gateway.pipeline.assets.index
    gateway.close()
    assert [(d.sensor, d.cause) for d in engine.doubts(rows["pump-1"])] == [
        ("valve_position", "step")
    ]
    assert engine.shadow(rows["pump-4"])["flow"]["commissioning"] == "ready"


def test_an_event_that_a_mute_withheld_is_published_when_the_mute_ends(peer):
    # The mute has run out by itself, unless the samples have just been written.
    peer.publish("softgauge/shed/unmute", "pump-2")
    (start,) = peer.wait("softgauge/shed/pump-2/events")
    assert (start["sensors"], start["time"]) == (["mains_voltage"], "2026-03-12T14:20:00Z")


def test_home_assistant_is_told_of_a_former_asset_before_it_reports(peer):
    names = peer.wait("softgauge/shed/home_assistant")[0]
    assert names["assets"] == ["pump-0"] and set(names["sensors"]) == {*PHYSICAL, *VIRTUAL}


def test_sparkplug_assets_and_sensors_keep_their_edge_nodes(folder):
    owners = Owners(folder / "state/shed.sparkplug.json", Stats())
    assert owners.by_asset == {"pump-0": Owner("works", "north", "pump-0")}
    assert owners.by_sensor == {"pump-0/mains_voltage": Owner("works", "north", None)}


def test_the_recording_reads_back_whole():
    history = read_history([FOLDER / "recording"], ReadOptions())
    assert (sorted(history.names), len(history.times)) == (PHYSICAL, 75)
    columns = [history.names.index(name) for name in PHYSICAL]
    table = np.column_stack((history.times, history.readings[:, columns]))
    np.testing.assert_allclose(table[60:], EXPECTED["bundles"]["bundle"]["frames"], rtol=1e-12)
    assert np.isinf(table).sum() == 10


def test_the_rolling_record_holds_the_assets_that_were_not_muted():
    history = read_history([FOLDER / "rolling"], ReadOptions())
    assert list(history.asset_names) == ["pump-0", "pump-1", "pump-3", "pump-4"]
    assert (set(history.names), len(history.times)) == ({*PHYSICAL, *VIRTUAL}, 4 * 60)
    recorded = read_history([FOLDER / "recording"], ReadOptions())
    for name in PHYSICAL:
        rolled = history.readings[history.rows_of(0), history.names.index(name)]
        np.testing.assert_allclose(rolled, recorded.readings[:60, recorded.names.index(name)])


def test_the_stream_has_its_clusters_and_goes_on_as_it_did():
    stream, expected = MCStream.load(FOLDER / "stream.npz"), EXPECTED["stream"]
    assert stream.rows == 500
    centres = sorted(cluster.centre.tolist() for cluster in stream.macro_clusters())
    np.testing.assert_allclose(centres, [[0, 0], [10, 10]], atol=1)
    np.testing.assert_allclose(stream.learn_many(expected["rows"]), expected["scores"], rtol=1e-6)
