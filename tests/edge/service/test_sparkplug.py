"""The real gateway against npm's `sparkplug-client`, in both directions."""

import csv
import time
from dataclasses import replace

import pytest

from edge.events import iso_time
from testbed.daemon import Daemon
from testbed.mosquitto import wait_for
from testbed.sparkplug_peer import SparkplugPeer, needs_sparkplug_peer

pytestmark = needs_sparkplug_peer

STATUS, STATS = "softgauge/shed/status", "softgauge/shed/stats"
READINGS = "softgauge/shed/pump/readings"
INPUTS, OUTPUTS = [{"sparkplug": "plant"}], {"sparkplug": "gauges"}
REBIRTH = {"name": "Node Control/Rebirth", "type": "Boolean", "value": True}


@pytest.fixture
def node(broker):
    with SparkplugPeer(broker) as running:
        yield running


def payload(row, names, birth=False):
    """The row's values of `names`. Data goes by alias alone."""
    when = round(1000 * row["time"])
    metrics = [
        {"alias": alias, "type": "Double", "value": row[name], "timestamp": when}
        | ({"name": name} if birth else {})
        for alias, name in enumerate(row)
        if name in names and name != "time"
    ]
    return {"timestamp": when, "metrics": metrics}


def be_born(node, row):
    node.call("publishNodeBirth", payload(row, ()))
    node.call("publishDeviceBirth", "pump", payload(row, row, birth=True))


def latest(peer, condition):
    return wait_for(lambda: (heard := peer.heard(READINGS)) and condition(heard[-1]) and heard[-1])


def by_name(event):
    return {each["name"]: each for each in event["metrics"]}


def test_changes_by_alias_give_the_frames_that_whole_json_rows_give(
    tmp_path, broker, peer, node, bundle_path, rows
):
    inputs = [*INPUTS, {"topic": "plant/{asset}", "time": "time"}]
    with Daemon(tmp_path, broker, bundle_path, inputs=inputs):
        peer.wait(STATUS)
        be_born(node, row := rows[0])
        peer.publish("plant/twin", row)
        for number, new in enumerate(rows[1:300]):  # `seq` wraps around
            changed = ["time", *list(new)[1 + number % 3 :: 2]]
            row = row | {name: new[name] for name in changed}
            node.call("publishDeviceData", "pump", payload(row, changed), {"compress": number == 9})
            peer.publish("plant/twin", row)
        frames, twins = peer.wait(READINGS, 300), peer.wait("softgauge/shed/twin/readings", 300)
    for frame, twin in zip(frames, twins, strict=True):
        assert (frame["time"], frame["qualities"]) == (twin["time"], twin["qualities"])
        assert frame["values"] == pytest.approx(twin["values"], rel=1e-5)  # batches round apart
    assert not node.heard("ncmd")


def test_unchanged_values_stay_fresh_through_a_reload_until_the_node_dies(
    tmp_path, broker, peer, node, quick_bundle_path, rows
):
    with Daemon(tmp_path, broker, quick_bundle_path, inputs=INPUTS) as daemon:
        peer.wait(STATUS)
        be_born(node, rows[0] | {"time": time.time()})
        name = list(rows[0])[1]
        frame = peer.wait(READINGS, 6)[5]
        assert frame["values"][name] == rows[0][name] and not frame["substituted"]
        daemon.reload(sensors={name: {"offset": 0.125}})
        latest(peer, lambda frame: frame["values"][name] == rows[0][name] + 0.125)
        assert not node.heard("ncmd")
        node.kill()
        latest(peer, lambda frame: set(frame["values"].values()) == {None})


def test_a_start_in_mid_session_and_a_gap_bring_a_request_for_a_rebirth(
    tmp_path, broker, peer, node, bundle_path, rows
):
    be_born(node, rows[0])
    with Daemon(tmp_path, broker, bundle_path, inputs=INPUTS):
        peer.wait(STATUS)
        node.call("publishDeviceData", "pump", payload(rows[1], rows[1]))
        (command,) = node.wait("ncmd")
        assert "seq" not in command and command["timestamp"]
        assert [each.items() >= REBIRTH.items() for each in command["metrics"]] == [True]
        be_born(node, rows[2])
        assert peer.wait(READINGS)[0]["time"] == iso_time(rows[2]["time"])

        peer.publish("spBv1.0/plant/DDATA/other/fan", b"\xff\xff")
        node.call("skipNumber")
        node.call("publishDeviceData", "pump", payload(rows[3], rows[3]))
        latest(peer, lambda frame: frame["quality"] == "unknown")
        drops = {"sparkplug_unborn": 1, "sparkplug_gap": 1, "malformed": 1}
        wait_for(lambda: peer.wait(STATS)[-1]["drops"] == drops, "the drops")
        node.wait("ncmd", 2)
    assert not node.heard("dcmd")


def test_after_a_crash_an_asset_does_not_pass_to_another_nodes_device_of_its_name(
    tmp_path, broker, peer, node, bundle_path, rows
):
    with Daemon(tmp_path, broker, bundle_path, inputs=INPUTS, state="state") as daemon:
        peer.wait(STATUS)
        be_born(node, rows[0])
        peer.wait(READINGS)
        wait_for((tmp_path / "state/shed.sparkplug.json").exists)
        daemon.kill()
        peer.wait(STATUS, 2)
        daemon.start()
        peer.wait(STATUS, 3)
        with SparkplugPeer(broker, node="yard") as other:
            be_born(other, rows[1])
            daemon.says("the asset pump belongs to plant/hall")
        be_born(node, rows[2])
        assert peer.wait(READINGS, 2)[1]["time"] == iso_time(rows[2]["time"])


def test_a_shadow_run_counts_a_virtual_sensors_data_and_not_its_value_in_a_birth(
    tmp_path, broker, peer, node, bundle, bundle_path, rows
):
    name = bundle.virtual[0].name
    rows = [row | {name: bundle.virtual[0].mean + n / 1000} for n, row in enumerate(rows[:40])]
    with Daemon(tmp_path, broker, bundle_path, inputs=INPUTS):
        peer.wait(STATUS)
        be_born(node, rows[0])
        for row in rows[1:]:
            node.call("publishDeviceData", "pump", payload(row, row))
        frames = peer.wait(READINGS, 40)
        assert name in frames[0]["bands"] and frames[0]["values"][name] != rows[0][name]
        wait_for(lambda: peer.wait(STATS)[-1]["shadow"].get("pump", {}).get(name), "the error")


@pytest.mark.parametrize("trained", [True, False])
def test_record_takes_a_virtual_sensor_from_data_and_not_from_a_birth(
    tmp_path, broker, node, bundle, bundle_path, trained
):
    virtual, inputs = bundle.virtual[0].name, [{"sparkplug": "plant/hall"}]
    physical = bundle.physical[0].name
    born = {"time": time.time(), physical: 1.0, virtual: 2.0}
    path = bundle_path if trained else tmp_path / "not yet"
    with Daemon(tmp_path, broker, path, command=("record",), inputs=inputs) as recorder:
        node.wait("ncmd")
        be_born(node, born)
        data = {"time": born["time"] + 0.01, physical: None, virtual: 3.0}
        node.call("publishDeviceData", "pump", payload(data, data))
        recorder.says("null, or of bad quality")
        assert recorder.stop() == 0
    (file,) = (tmp_path / "recording").iterdir()
    recorded = [row[2:] for row in csv.reader(file.read_text().splitlines())]
    assert [physical, "1.0"] in recorded and [virtual, "3.0"] in recorded
    assert ([virtual, "2.0"] in recorded) != trained


def test_record_asks_for_a_birth_and_reads_every_type(tmp_path, broker, node):
    values = {
        "Int8": -128,
        "Int16": -300,
        "Int32": -70_000,
        "Int64": -(2**40),
        "UInt8": 255,
        "UInt16": 65_535,
        "UInt32": 2**32 - 1,
        "UInt64": 2**52,
        "Float": 21.3,
        "Double": -0.1,
        "Boolean": True,
    }
    metrics = [{"name": kind, "type": kind, "value": value} for kind, value in values.items()]
    member = {"name": "Amps", "type": "Float", "value": 3.5}
    motor = {"isDefinition": False, "templateRef": "motor", "metrics": [member]}
    metrics.append({"name": "Motor", "type": "Template", "value": motor})
    bad = {"Quality": {"type": "Int32", "value": 500}}
    now = round(1000 * time.time())
    changes = [
        {"name": "Int8", "type": "Int8", "value": None},
        {"name": "Float", "type": "Float", "value": 5, "properties": bad},
        {"name": "Double", "type": "Double", "value": 7, "isHistorical": True, "timestamp": 10**12},
    ]
    inputs = [{"sparkplug": "plant/hall"}]
    with Daemon(tmp_path, broker, None, command=("record",), inputs=inputs) as recorder:
        node.wait("ncmd")
        node.call("publishNodeBirth", {"timestamp": now, "metrics": [REBIRTH | {"value": False}]})
        node.call("publishDeviceBirth", "pump", {"timestamp": now, "metrics": metrics})
        node.call("publishDeviceData", "pump", {"timestamp": now + 1, "metrics": changes})
        recorder.says("null, or of bad quality")
        assert recorder.stop() == 0
    (file,) = (tmp_path / "recording").iterdir()
    born, changed = iso_time(now / 1000), iso_time((now + 1) / 1000)
    assert sorted(csv.reader(file.read_text().splitlines()[1:])) == sorted(
        [
            *([born, "pump", kind, str(float(value))] for kind, value in values.items()),
            [born, "pump", "Motor/Amps", "3.5"],
            [changed, "pump", "Int8", "unavailable"],
            [changed, "pump", "Float", "unavailable"],
            ["2001-09-09T01:46:40Z", "pump", "Double", "7.0"],
        ]
    )


def test_check_reports_what_it_hears_and_never_asks_for_a_birth(
    tmp_path, broker, node, bundle_path, rows
):
    inputs, command = [{"sparkplug": "plant/hall"}, *INPUTS], ("check", "--listen", "2")
    with (
        SparkplugPeer(broker, node="yard") as unborn,
        Daemon(tmp_path, broker, bundle_path, command=command, inputs=inputs) as check,
    ):
        while check.process.poll() is None:
            be_born(node, rows[0])
            unborn.call("publishDeviceData", "fan", payload(rows[0], rows[0]))
            time.sleep(0.1)
    assert check.process.returncode == 0
    assert "Heard 10 of 10 physical sensors.\nAssets: pump\n" in check.log
    assert "without a birth from plant/yard." in check.log
    assert not node.heard("ncmd") and not unborn.heard("ncmd")


def test_the_gateway_is_an_edge_node_whose_metrics_equal_its_readings(
    tmp_path, broker, peer, node, bundle, rows
):
    virtual = (replace(bundle.virtual[0], unit="m³/h"), *bundle.virtual[1:])
    for name, content in replace(bundle, virtual=virtual).files().items():
        (tmp_path / name).write_bytes(content)
    inputs = [{"topic": "plant/{asset}", "time": "time"}, {"sparkplug": "gauges"}]
    with Daemon(tmp_path, broker, tmp_path, inputs=inputs, outputs=OUTPUTS) as daemon:
        peer.wait(STATUS)
        (birth,) = node.wait("NBIRTH")
        assert birth["topic"] == "spBv1.0/gauges/NBIRTH/shed"
        assert by_name(birth)[REBIRTH["name"]]["value"] is False
        for row in rows[:300]:
            peer.publish("plant/pump", row)
        frames, data = peer.wait(READINGS, 300), node.wait("DDATA", 299)
        (device,) = node.heard("DBIRTH")
        assert [each["seq"] for each in (birth, device, *data)] == [n % 256 for n in range(301)]

        metrics = {}
        for frame, event in zip(frames, (device, *data), strict=True):
            metrics |= by_name(event)
            assert {iso_time(m["timestamp"] / 1000) for m in event["metrics"]} == {frame["time"]}
            for name, value in frame["values"].items():
                properties = {key: p["value"] for key, p in metrics[name]["properties"].items()}
                quality = frame["qualities"].get(name, "good")
                assert (metrics[name]["value"], properties["qualityName"]) == (value, quality)
                assert (properties["Quality"] == 192) == (quality == "good")
                assert properties["band"] == frame["bands"].get(name)
            assert metrics["Softgauge/Alarms/anomaly"]["value"] == ("anomaly" in frame["alarms"])
        assert by_name(device)[virtual[0].name]["properties"]["engUnit"]["value"] == "m³/h"

        node.call("command", "spBv1.0/gauges/NCMD/shed", {"timestamp": 1, "metrics": [REBIRTH]})
        again, rebirth = node.wait("DBIRTH", 2)[1], node.heard("NBIRTH")[1]
        assert (rebirth["seq"], again["seq"]) == (0, 1)
        assert [m["value"] for m in again["metrics"]] == [m["value"] for m in metrics.values()]
        stats = peer.wait(STATS, len(peer.heard(STATS)) + 2)[-1]
        assert (stats["frames"], stats["drops"]) == (300, {})  # its own node is no input

        daemon.kill()
        (death,) = node.wait("NDEATH")
        assert "seq" not in death
        assert {by_name(each)["bdSeq"]["value"] for each in (birth, rebirth, death)} == {0}
        assert peer.wait(STATUS, 2)[-1] == "offline"


def test_a_misnumbered_death_of_one_node_makes_only_its_device_bad_in_the_output(
    tmp_path, broker, peer, node, bundle_path, rows
):
    name = list(rows[0])[1]
    with (
        SparkplugPeer(broker, node="yard") as other,
        Daemon(tmp_path, broker, bundle_path, inputs=INPUTS, outputs=OUTPUTS),
    ):
        peer.wait(STATUS)
        be_born(node, rows[0])
        node.wait("DBIRTH")
        other.call("publishNodeBirth", payload(rows[0], ()))
        other.call("publishDeviceBirth", "fan, east", payload(rows[0], rows[0], birth=True))
        assert node.wait("DBIRTH", 2)[1]["topic"] == "spBv1.0/gauges/DBIRTH/shed/fan, east"
        death = {"metrics": [{"name": "bdSeq", "type": "Int64", "value": 7}]}
        node.call("command", "spBv1.0/plant/NDEATH/hall", death)
        node.wait("ncmd")
        (data,) = node.wait("DDATA")
        assert data["topic"].endswith("/pump") and data["seq"] == 3
        assert by_name(data)[name]["properties"]["Quality"]["value"] == 0


def test_a_reload_gives_new_births_only_if_the_metrics_change(
    tmp_path, broker, peer, node, bundle_path, other_bundle_path, rows
):
    with Daemon(tmp_path, broker, bundle_path, outputs=OUTPUTS) as daemon:
        peer.wait(STATUS)
        peer.publish("plant/pump", rows[0])
        node.wait("DBIRTH")
        daemon.reload(stats_every=1)
        daemon.says("reloaded")
        peer.publish("plant/pump", rows[1])
        node.wait("DDATA")
        assert len(node.heard("NBIRTH")) == 1

        daemon.reload(bundle=str(other_bundle_path))
        node.wait("NBIRTH", 2)
        peer.publish("plant/pump", rows[2])
        assert 'odd {{ "name" }} kg/h' in by_name(node.wait("DBIRTH", 2)[1])

        daemon.reload(client_id="another")
        assert by_name(node.wait("NBIRTH", 3)[2])["bdSeq"]["value"] == 1
        assert daemon.stop() == 0
        assert [by_name(each)["bdSeq"]["value"] for each in node.wait("NDEATH", 2)] == [0, 1]


def test_after_a_broker_restart_nothing_old_is_shown_and_both_sides_resume(
    tmp_path, broker, peer, node, bundle_path, rows
):
    with Daemon(tmp_path, broker, bundle_path, inputs=INPUTS, outputs=OUTPUTS) as daemon:
        peer.wait(STATUS)
        be_born(node, rows[0])
        node.wait("DBIRTH")
        broker.kill()
        broker.start()
        daemon.says("connected to", 2)
        node.wait("ready", 2)

        def reborn():
            node.call("command", "spBv1.0/gauges/NCMD/shed", {"metrics": [REBIRTH]})
            return len(node.heard("NBIRTH")) > 1

        wait_for(reborn, "a new birth")
        assert by_name(node.heard("NBIRTH")[-1])["bdSeq"]["value"] >= 1
        assert len(node.heard("DBIRTH")) == 1
        wait_for(lambda: be_born(node, rows[1]) or len(node.heard("DBIRTH")) > 1, "the device")
        name = list(rows[1])[1]
        assert by_name(node.heard("DBIRTH")[1])[name]["value"] == rows[1][name]
