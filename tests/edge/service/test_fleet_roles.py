"""A gateway whose assets have different equipment: see `tests.pumps`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import softgauge
from edge.config.settings import Limits
from edge.config.starter import starter_config
from edge.engine.records import UNAVAILABLE
from edge.events import iso_time
from edge.fleet import Role
from edge.mqtt.sparkplug.payload import decode
from edge.mqtt.sparkplug.sampling import Sampler
from edge.mqtt.stats import Stats
from edge.mqtt.values import Rejected
from edge.service.check import LiveSample, _report
from edge.service.echoes import EchoDetector, EchoFilter
from edge.service.mutes import Mutes
from edge.service.operator_commands import OperatorCommands
from edge.service.pipeline import Pipeline
from edge.service.tuning import EchoSettings
from testbed.daemon import Daemon
from testbed.mosquitto import Peer, wait_for
from testbed.sparkplug import START, HostRig, Node, metric
from tests import pumps
from trainer.replay import replay

STATUS, INPUTS = "softgauge/shed/status", [{"topic": "plant/{asset}", "time": "time"}]
EVERY_OUTPUT = {"home_assistant": True, "per_sensor": True, "influx": True, "sparkplug": "gauges"}


@pytest.fixture(scope="module")
def fleet():
    return pumps.training().bundle


def saved(bundle, folder):
    folder.mkdir()
    for name, content in bundle.files().items():
        (folder / name).write_bytes(content)
    return folder


def messages(history):
    """The asset and the JSON payload of each row."""
    for asset, time, row in zip(history.assets, history.times, history.readings, strict=True):
        read = {n: float(v) for n, v in zip(history.names, row, strict=True) if np.isfinite(v)}
        yield history.asset_names[asset], {"time": float(time), **read}


def own_names(bundle, asset):
    return [sensor.name for sensor in bundle.sensors_of(bundle.profile(asset))]


def send_round(pipeline, asset, time, sink=None, **others):
    """Each physical sensor's mean in a message of its own, or its value in `others`."""
    bundle, pipeline.now = pipeline.bundle, time
    pipeline.expire()
    for sensor in bundle.physical_of(bundle.profile(asset)):
        if (value := others.get(sensor.name, sensor.mean + time / 1e5)) is not None:
            (sink or pipeline).add(asset, None, [pumps.column(bundle, sensor.name)], [value])


def test_the_daemon_gives_what_replay_does_for_each_assets_own_sensors(
    tmp_path, broker, peer, fleet
):
    history = pumps.unplugged(pumps.later(0, 2, 3, 9), fleet)
    step = np.tile(np.arange(pumps.LATER), 4)
    history.readings[(step > 300) & (step < 400), history.names.index("flow")] = np.nan
    expected = replay(fleet, history)
    with Daemon(tmp_path, broker, saved(fleet, tmp_path / "fleet"), inputs=INPUTS):
        peer.wait(STATUS)
        for asset, payload in messages(history):
            peer.publish(f"plant/{asset}", {"basin_level": 1e3} | payload)
        peer.wait("softgauge/shed/+/readings", len(step))
        peer.wait("softgauge/shed/+/events", len(expected.events))
    faults = {(e.asset, e.sensors) for e in expected.events if e.kind == "sensor_fault"}
    # Flow is physical in pump-3, and so in a newcomer too.
    assert faults == {(history.asset_names.index(a), ("flow",)) for a in ("pump-3", "pump-9")}
    named = {s for event in peer.heard("softgauge/shed/pump-2/events") for s in event["sensors"]}
    assert named.isdisjoint(pumps.LACKING)
    for number, asset in enumerate(history.asset_names):
        live, rows = peer.heard(f"softgauge/shed/{asset}/readings"), history.rows_of(number)
        events = [event.payload(asset)["id"] for event in expected.events if event.asset == number]
        assert [each["id"] for each in peer.heard(f"softgauge/shed/{asset}/events")] == events
        names = own_names(fleet, asset)
        columns = [pumps.column(fleet, name) for name in names]
        assert [each["time"] for each in live] == list(map(iso_time, history.times[rows]))
        assert all(list(each["values"]) == names for each in live)
        assert all({*each["qualities"], *each["substituted"]} <= {*names} for each in live)
        words = ["good", "degraded", "extrapolating", "unknown"]
        assert [words.index(each["quality"]) for each in live] == expected.quality[rows].tolist()
        for key in ("values", "bands"):
            table = np.array([[each[key].get(name) for name in names] for each in live], float)
            np.testing.assert_allclose(table, getattr(expected, key)[rows][:, columns], rtol=2e-3)
    assert {*pumps.LACKING}.isdisjoint(own_names(fleet, "pump-2"))


def test_every_output_follows_an_assets_sensors_through_reloads(tmp_path, broker, fleet):
    swapped = replace(fleet.fleet, names=("pump-2", "pump-1", "pump-0", "pump-3"))
    plain = softgauge.train(pumps.past(0).drop("asset"), timezone="UTC").bundle
    bundles = [fleet, replace(fleet, fleet=swapped), plain, fleet]
    folders = [saved(bundle, tmp_path / str(number)) for number, bundle in enumerate(bundles)]
    rows = [payload for _, payload in messages(pumps.history(pumps.later(0), fleet))]
    daemon = Daemon(tmp_path, broker, folders[0], inputs=INPUTS, outputs=EVERY_OUTPUT)
    with Peer(broker, ("#",)) as peer, daemon:
        peer.wait(STATUS)
        wait_for(lambda: any("/NBIRTH/" in message.topic for message in peer.messages))

        def born():
            births = [m.payload for m in peer.messages[:] if m.topic.endswith("DBIRTH/shed/pump-2")]
            metrics = decode(births[-1], 10**6).metrics if births else ()
            return {each.name.decode() for each in metrics if b"/" not in each.name}

        def announced():
            devices = peer.heard("homeassistant/device/+/config")
            entities = devices[-1]["components"].values() if devices else ()
            return {e["default_entity_id"].split()[-1] for e in entities if "state_class" in e}

        def state():
            states = peer.heard("softgauge/shed/pump-2/home_assistant")
            return {*states[-1]["values"]} if states else set()

        for number, (bundle, folder) in enumerate(zip(bundles, folders, strict=True)):
            if number:
                daemon.reload(bundle=str(folder))
                daemon.says("reloaded", number)
            start, names = len(peer.messages), {*own_names(bundle, "pump-2")}
            assert (names >= {*pumps.LACKING}) == (number in (1, 2))
            for row in rows[5 * number : 5 * number + 5]:
                peer.publish("plant/pump-2", row)
            lines = peer.wait("softgauge/shed/pump-2/influx", 5 * number + 5)[-1].splitlines()
            assert {line.split()[0].partition("sensor=")[2] for line in lines[:-1]} == names
            topics = [m.topic for m in peer.messages[start:] if "/pump-2/values/" in m.topic]
            assert {topic.rpartition("/")[2] for topic in topics} == names
            wait_for(lambda names=names: born() == announced() == state() == names)
    assert "Traceback" not in daemon.log


def test_a_silent_asset_is_unknown_in_its_own_sensors_only(tmp_path, broker, peer, fleet):
    physical = tuple(replace(each, interval=0.1, stale_after=0.25) for each in fleet.physical)
    quick = saved(replace(fleet, period=0.1, physical=physical), tmp_path / "quick")
    with Daemon(tmp_path, broker, quick, inputs=[{"topic": "plant/{asset}"}]):
        peer.wait(STATUS)
        for asset in ("pump-2", "pump-3"):
            own = fleet.physical_of(fleet.profile(asset))
            peer.publish(f"plant/{asset}", {sensor.name: sensor.mean for sensor in own})
            silence = peer.wait(f"softgauge/shed/{asset}/readings", 2)[1]
            assert silence["quality"] == "unknown"
            assert list(silence["values"]) == list(silence["qualities"]) == own_names(fleet, asset)
            assert silence["substituted"] == [sensor.name for sensor in own]


def test_a_frame_waits_for_the_assets_own_physical_sensors_and_no_others(fleet):
    pipeline = Pipeline(fleet, Limits(), 0.0)
    for count, asset in enumerate(("pump-0", "pump-2", "new"), 1):
        send_round(pipeline, asset, 0.0)
        assert len(pipeline.framer) == count
    send_round(pipeline, "pump-3", 0.0, flow=None)
    assert len(pipeline.framer) == 3
    pipeline.add("pump-3", None, [pumps.column(fleet, "flow")], [150.0])
    assert len(pipeline.framer) == 4


def test_only_an_assets_own_physical_sensors_open_a_frame(fleet):
    pipeline = Pipeline(fleet, Limits(), 0.0)
    pipeline.add("pump-0", None, [pumps.column(fleet, "flow")], [150.0])
    pipeline.add("pump-2", None, [pumps.column(fleet, "basin_level")], [1.0])
    pipeline.set_availability("pump-2", [pumps.column(fleet, "basin_level")], [UNAVAILABLE])
    pipeline.framer.flush()
    assert not pipeline.framer
    assert pipeline.framer.drops == {"absent": 1}


def test_after_a_reload_a_frame_waits_for_the_sensors_of_the_new_roles(fleet):
    old = Pipeline(fleet, Limits(), 0.0)
    send_round(old, "pump-0", 0.0)
    old.step()
    swapped = replace(fleet.fleet, names=("pump-3", "pump-1", "pump-2", "pump-0"))
    new = Pipeline(replace(fleet, fleet=swapped), Limits(), 0.0)
    new.inherit(old)
    send_round(new, "pump-0", fleet.period, flow=None)
    assert not new.framer
    new.add("pump-0", None, [pumps.column(fleet, "flow")], [150.0])
    assert new.step().values[0, pumps.column(fleet, "flow")] == 150


def test_the_notice_of_a_wrong_clock_names_the_assets_own_physical_sensors(fleet):
    pipeline, own = Pipeline(fleet, Limits(), START), fleet.physical_of(fleet.profile("pump-2"))
    pipeline.set_wall_clock(START)
    columns, means = [pumps.column(fleet, s.name) for s in own], [s.mean for s in own]
    for frame in range(10):
        pipeline.now = START + frame * fleet.period
        pipeline.add("pump-2", pipeline.now - 7200, columns, means)
    notices = [event for event in pipeline.step().events if "gateway's clock" in event.message]
    assert [event.sensors for event in notices] == [tuple(sensor.name for sensor in own)]


def test_a_late_value_checks_the_estimate_only_where_the_sensor_is_virtual(fleet):
    pipeline, flow = Pipeline(fleet, Limits(), 0.0), pumps.column(fleet, "flow")
    history = pumps.unplugged(pumps.later(0, 3), fleet)
    for asset, payload in messages(history):
        time = payload.pop("time")
        columns = [pumps.column(fleet, name) for name in payload]
        pipeline.add(asset, time, columns, list(payload.values()))
    while pipeline.framer:
        pipeline.step()
    sampled = pumps.later(0)["flow"][-20]
    for asset in ("pump-0", "pump-3"):
        pipeline.add(asset, float(history.times[-20]), [flow], [sampled])
    assert pipeline.engine.shadow(0)["flow"]["readings"] == 1
    assert not pipeline.engine.shadow(1)
    assert pipeline.framer.drops == {"late": 1}


def test_an_echo_is_dropped_where_the_sensor_is_virtual_and_a_repeat_kept_where_not(fleet):
    flow = pumps.column(fleet, "flow")
    for asset, echoes in (("pump-0", 9), ("pump-3", 0)):
        pipeline, stats = Pipeline(fleet, Limits(), 0.0), Stats()
        sink, value = EchoFilter(pipeline, EchoDetector(EchoSettings()), {}, stats), None
        for frame in range(10):
            send_round(pipeline, asset, frame * fleet.period, sink, flow=value or 150.123456)
            sink.published(results := pipeline.step(), [asset])
            value = float(results.values[-1, flow])
            if frame and fleet.roles(fleet.profile(asset))[flow] == Role.VIRTUAL:
                sink.add(asset, None, [flow], [value])
        assert stats.drops["echo"] == echoes


def test_sparkplug_holds_a_value_only_where_its_sensor_is_physical(tmp_path, fleet):
    pipeline, node = Pipeline(fleet, Limits(), START), Node()
    pipeline.set_wall_clock(START)
    rig = HostRig(
        tmp_path,
        "inputs: [{sparkplug: plant}]",
        fleet.inputs,
        lambda rig: Sampler(pipeline, fleet, lambda: pipeline.now, rig.stats),
    )
    rig.send(node.message("NBIRTH", None, (), START))
    for asset in ("pump-0", "pump-2", "pump-3"):
        metrics = [metric(s.name, s.mean, timestamp=round(1000 * START)) for s in fleet.sensors]
        rig.send(node.message("DBIRTH", asset, metrics, START))
    for second in range(round(4 * fleet.period)):
        pipeline.now = rig.now = START + second
        pipeline.expire()
        rig.follower.expire()
    frames = pipeline.framer.take()
    for asset, row in pipeline.assets.index.items():
        held = np.isfinite(frames.readings[frames.assets == row][2:, : len(fleet.sensors)])
        assert len(held)
        assert (held == (fleet.roles(fleet.profile(asset)) == Role.PHYSICAL)).all()


def test_only_an_assets_own_physical_sensors_can_be_verified(fleet):
    pipeline, done = Pipeline(fleet, Limits(), 0.0), []
    commands = OperatorCommands(pipeline, Mutes(None, Stats(), 0.0), done.append, done.append)
    verify = partial(commands.run, "verify")
    for asset in pumps.NAMES:
        pipeline.assets.admit(asset, 0.0)
    verify(b'{"asset": "pump-3", "sensor": "flow"}')
    for asset, sensor in (("pump-0", "flow"), ("pump-2", "basin_level")):
        with pytest.raises(Rejected, match=f"not a physical sensor of {asset}"):
            verify(f'{{"asset": "{asset}", "sensor": "{sensor}"}}'.encode())
    assert done == ["pump-3"]


def test_check_misses_only_the_sensors_that_an_asset_should_send(fleet):
    sample = LiveSample()
    for asset in ("pump-0", "pump-2", "pump-3", "new"):
        for sensor in fleet.physical_of(fleet.profile(asset)):
            if (asset, sensor.name) != ("pump-3", "pump_speed"):
                sample.add(asset, None, [pumps.column(fleet, sensor.name)], [sensor.mean])
    sample.add("pump-2", None, [pumps.column(fleet, "basin_level")], [1.0])
    report = list(_report(fleet, sample, [sensor.name for sensor in fleet.inputs], set()))
    lines = {line.split()[0]: line for line in report}
    assert [line for line in report if "not heard" in line] == [lines["pump_speed"]]
    assert lines["pump_speed"].endswith("not heard from pump-3")
    assert "virtual in " in lines["flow"] and "pump-3" not in lines["flow"]
    assert "no such sensor for pump-2" in lines["basin_level"]
    assert lines["New"].endswith(": new")


def test_the_starter_configuration_says_that_topics_must_name_the_assets(fleet):
    assert 'such as "pump-0"' in starter_config(fleet)


def test_commissioning_outlasts_a_restart_a_reload_and_another_bundle(
    tmp_path, broker, peer, fleet
):
    # Two days, the shortest phase, are then fewer than the 1,000 frames that a phase also needs.
    physical = tuple(replace(each, interval=180, stale_after=450) for each in fleet.physical)
    slow = replace(fleet, period=180.0, physical=physical)
    renamed = replace(slow, fleet=replace(slow.fleet, names=("a", "b", "c", "d")))
    history = pumps.history(pumps.pump(pumps.NEWCOMER), fleet)
    history = replace(history, times=history.times[0] + 180.0 * np.arange(len(history.times)))
    sensor = fleet.virtual_of(0)[0]
    history.readings[2400:, history.names.index(sensor.name)] = np.nan
    rows, expected = [payload for _, payload in messages(history)], replay(slow, history)
    topic, column = "softgauge/shed/new/readings", pumps.column(fleet, sensor.name)

    def send(start, end):
        for row in rows[start:end]:
            peer.publish("plant/new", row)
        return peer.wait(topic, end)[start:]

    def shadow():
        count = len(peer.heard("softgauge/shed/stats"))
        return peer.wait("softgauge/shed/stats", count + 2)[-1]["shadow"]["new"][sensor.name]

    folder = saved(slow, tmp_path / "slow")
    with Daemon(tmp_path, broker, folder, inputs=INPUTS, state="state") as daemon:
        peer.wait(STATUS)
        send(0, 700)
        assert shadow()["commissioning"] == "learning"
        assert daemon.stop() == 0
        daemon.start()
        wait_for(lambda: peer.heard(STATUS).count("online") == 2)
        send(700, 1500)
        daemon.reload()
        daemon.says("reloaded")
        live = send(1500, 2600)[-200:]
        daemon.says(f"new: {sensor.name} is ready to unplug")
        ready = shadow()
        assert ready["commissioning"] == "ready"
        values = [each["values"][sensor.name] for each in live]
        np.testing.assert_allclose(values, expected.values[2400:2600, column], rtol=1e-3)

        assert daemon.stop() == 0
        daemon.configure(bundle=str(saved(renamed, tmp_path / "renamed")))
        daemon.start()
        wait_for(lambda: peer.heard(STATUS).count("online") == 3)
        estimates = [each["values"][sensor.name] for each in send(2600, 3000)[-100:]]
        assert shadow()["tested_error"] == ready["tested_error"]
        np.testing.assert_allclose(
            estimates, expected.values[-100:, column], atol=sensor.tolerance / 4
        )
    assert daemon.log.count("commissioning has begun") == 1
