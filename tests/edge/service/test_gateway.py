from edge.bundle import load_bundle
from edge.events import iso_time
from testbed.daemon import INPUTS, Daemon
from testbed.mosquitto import wait_for

STATUS, STATS = "softgauge/shed/status", "softgauge/shed/stats"
READINGS = "softgauge/shed/pump/readings"


def test_reloads_lose_no_frame_and_a_bad_one_changes_nothing(
    tmp_path, broker, peer, bundle_path, other_bundle_path, rows
):
    changes = [
        ({"inputs": [*INPUTS, {"topic": "annex/{asset}", "time": "time"}]}, "reloaded /", 1),
        ({"bundle": str(tmp_path)}, "not a bundle", 1),
        ({"bundle": str(other_bundle_path)}, "reloaded /", 2),
    ]
    with Daemon(tmp_path, broker, bundle_path) as daemon:
        peer.wait(STATUS)
        for turn, (settings, text, times) in enumerate(changes):
            *whole, split = rows[50 * turn : 50 * turn + 50]
            pairs = list(split.items())
            for row in [*whole, dict(pairs[:4])]:
                peer.publish("plant/pump", row)
            peer.wait(READINGS, 50 * turn + 49)
            daemon.reload(**settings)
            daemon.says(text, times)
            peer.publish("plant/pump", dict(pairs[:1] + pairs[4:]))
        peer.publish("annex/pump", rows[150])
        live = peer.wait(READINGS, 151)
        assert peer.heard(STATUS) == ["online"]
    assert [each["time"] for each in live] == [iso_time(row["time"]) for row in rows[:151]]
    assert not any(each["substituted"] for each in live)
    odd = load_bundle(other_bundle_path).virtual[0].name
    assert odd not in live[99]["values"] and odd in live[150]["values"]


def test_a_reload_moves_to_another_broker_login(tmp_path, broker, peer, bundle_path, rows):
    with Daemon(tmp_path, broker, bundle_path) as daemon:
        peer.wait(STATUS)
        daemon.reload(client_id="another")
        assert peer.wait(STATUS, 3) == ["online", "offline", "online"]
        peer.publish("plant/pump", rows[0])
        peer.wait(READINGS)


def test_a_new_mode_can_be_accepted_only_where_commands_are_on(
    tmp_path, broker, peer, bundle_path, rows
):
    with Daemon(tmp_path, broker, bundle_path) as daemon:
        peer.wait(STATUS)
        peer.publish("plant/pump", rows[0])
        peer.publish("softgauge/shed/accept", "pump", retain=True)
        peer.publish("plant/pump", rows[1])
        peer.wait(READINGS, 2)
        daemon.reload(commands=True)
        wait_for(lambda: any(each["reloads"] for each in peer.heard(STATS)))
        peer.publish("softgauge/shed/accept", "nobody")
        daemon.says("must name an asset")
        assert "accepted" not in daemon.log
        peer.publish("softgauge/shed/accept", "pump")
        daemon.says("pump: its present mode is accepted")


def test_per_sensor_topics_show_each_value_and_its_quality(
    tmp_path, broker, peer, other_bundle_path, rows
):
    with Daemon(tmp_path, broker, other_bundle_path, outputs={"per_sensor": True}):
        peer.wait(STATUS)
        peer.publish("plant/pump", rows[0] | {list(rows[0])[1]: "unavailable"})
        reading = peer.wait(READINGS)[0]
        bare = peer.wait("softgauge/shed/pump/values/+", len(reading["values"]))
    assert [None if text == "None" else float(text) for text in bare] == [
        *reading["values"].values()
    ]
    qualities = [reading["qualities"].get(name, "good") for name in reading["values"]]
    assert peer.heard("softgauge/shed/pump/qualities/+") == qualities and len(set(qualities)) > 1


def test_an_availability_topic_keeps_a_steady_asset_alive_and_ends_it(
    tmp_path, broker, peer, bundle, quick_bundle_path, rows
):
    inputs = [{"topic": "plant/{asset}", "availability": "plant/{asset}/LWT"}]
    sensors = {sensor.name: {"steady": True} for sensor in bundle.physical}
    peer.publish("plant/pump/LWT", "Online", retain=True, qos=1).wait_for_publish()
    with Daemon(tmp_path, broker, quick_bundle_path, inputs=inputs, sensors=sensors):
        peer.wait(STATUS)
        peer.publish("plant/pump", rows[0])
        assert not any(each["substituted"] for each in peer.wait(READINGS, 6))
        peer.publish("plant/pump/LWT", "Offline")
        wait_for(lambda: peer.heard(READINGS)[-1]["quality"] == "unknown")
