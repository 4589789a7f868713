import signal
import socket
from dataclasses import replace
from uuid import uuid4

import numpy as np

from edge.events import iso_time
from testbed.daemon import ROOT, Daemon
from testbed.mosquitto import Peer, wait_for
from trainer.replay import replay

STATUS, STATS = "softgauge/shed/status", "softgauge/shed/stats"
READINGS = "softgauge/shed/+/readings"


def table(readings, key, names):
    return np.array([[each[key].get(name) for name in names] for each in readings], float)


def test_the_daemon_and_replay_give_the_same_values_and_events(
    tmp_path, broker, peer, bundle, bundle_path, plant_history
):
    readings = plant_history.readings[:600].copy()
    first, second = (plant_history.names.index(sensor.name) for sensor in bundle.physical[:2])
    for sensor in bundle.virtual:
        readings[np.arange(600) % 30 > 0, plant_history.names.index(sensor.name)] = np.nan
    readings[100:200, first] = np.nan
    readings[300:400, second] += 12 * bundle.physical[1].deviation
    times = plant_history.times[:600]
    history = replace(plant_history, readings=readings, times=times, assets=np.zeros(600, int))
    expected = replay(bundle, history)
    assert expected.events

    inputs = [{"topic": "plant/{asset}", "time": "time"}]
    with Daemon(tmp_path, broker, bundle_path, inputs=inputs):
        peer.wait(STATUS)
        for time, row in zip(times, readings, strict=True):
            with_nan = dict(zip(history.names, row, strict=True))
            heard = {name: value for name, value in with_nan.items() if np.isfinite(value)}
            peer.publish("plant/north", {"time": iso_time(time), **heard})
            peer.publish("plant/south", {"time": time, **with_nan})
        peer.wait(READINGS, 1200)
        peer.wait("softgauge/shed/+/events", 2 * len(expected.events))

    names = [sensor.name for sensor in bundle.sensors]
    for asset in ("north", "south"):
        live = peer.heard(f"softgauge/shed/{asset}/readings")
        assert [each["time"] for each in live] == [iso_time(time) for time in times]
        np.testing.assert_allclose(table(live, "values", names), expected.values, rtol=1e-6)
        np.testing.assert_allclose(table(live, "bands", names), expected.bands, rtol=1e-5)
        events, episodes = [event.payload(asset) for event in expected.events], {}
        for event in events:  # an end has the episode of its start
            condition = (event["kind"], *event["sensors"])
            event["episode"] = episodes.pop(condition, None) or episodes.setdefault(
                condition, event["episode"]
            )
        assert peer.heard(f"softgauge/shed/{asset}/events") == events
    assert live[150]["substituted"] == [bundle.physical[0].name]
    assert live[150]["qualities"][bundle.physical[0].name] != "good"


def test_bare_numbers_make_frames_while_bad_messages_are_counted(
    tmp_path, broker, peer, bundle, bundle_path, rows
):
    name = bundle.physical[0].name
    peer.publish(f"plant/old/{name}", "19.0", retain=True, qos=1).wait_for_publish()
    with Daemon(tmp_path, broker, bundle_path, limits={"payload": 1000}) as daemon:
        peer.wait(STATUS)
        for row in rows[:20]:
            for junk in ("True", "2026-03-04", "1_0", "", "9" * 100_000):
                peer.publish(f"plant/pump/{name}", junk)
            peer.publish("plant/pump", "{broken")
            peer.publish("plant/pump/stranger", "1")
            for sensor in bundle.physical:
                peer.publish(f"plant/pump/{sensor.name}", row[sensor.name])
        live = peer.wait(READINGS, 20)
        assert daemon.stop() == 0
    assert [each["values"][name] for each in live] == [row[name] for row in rows[:20]]
    assert set(live[-1]["bands"]) == {sensor.name for sensor in bundle.virtual}
    assert peer.wait(STATUS, 2) == ["online", "offline"]
    stats = peer.heard(STATS)[-1]
    assert (stats["frames"], stats["assets"]) == (20, 1)
    assert stats["drops"] == {
        "retained": 1,
        "not_a_number": 60,
        "empty": 20,
        "too_large": 20,
        "malformed": 20,
        "unmapped": 20,
    }
    assert daemon.log.count("(not_a_number)") == 1


def test_it_starts_without_a_broker_and_resumes_after_one_restarts(
    tmp_path, broker, bundle_path, rows
):
    broker.kill()
    with Daemon(tmp_path, broker, bundle_path) as daemon:
        daemon.says("refused")
        for row in rows[:2]:
            with broker, Peer(broker) as peer:
                assert peer.wait(STATUS) == ["online"]
                peer.publish("plant/pump", row)
                assert peer.wait(READINGS)[0]["time"] == iso_time(row["time"])


def test_a_killed_gateway_is_announced_by_its_will(tmp_path, broker, peer, bundle_path):
    with Daemon(tmp_path, broker, bundle_path):
        peer.wait(STATUS)
    assert peer.wait(STATUS, 2) == ["online", "offline"]


def test_it_tells_systemd_that_it_is_ready_and_alive_even_with_no_broker(
    tmp_path, broker, bundle_path
):
    broker.kill()
    name, said = f"softgauge-test-{uuid4()}", []
    env = {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "1000"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(60)
        with Daemon(tmp_path, broker, bundle_path, env=env):
            while said.count("WATCHDOG=1") < 3 or not any("refused" in text for text in said):
                said.append(systemd.recv(999).decode())
    assert said[0] == "READY=1"


def test_a_stale_will_does_not_leave_it_marked_offline(tmp_path, broker, peer, bundle_path):
    with Daemon(tmp_path, broker, bundle_path):
        peer.wait(STATUS)
        peer.publish(STATUS, "offline", retain=True)
        assert peer.wait(STATUS, 3) == ["online", "offline", "online"]


def test_silence_is_called_unknown_once(tmp_path, broker, peer, quick_bundle_path, rows):
    with Daemon(tmp_path, broker, quick_bundle_path):
        peer.wait(STATUS)
        peer.publish("plant/pump", rows[0])
        peer.wait(READINGS, 2)
        peer.wait(STATS, len(peer.heard(STATS)) + 4)
    first, last = peer.heard(READINGS)
    assert (first["quality"] != "unknown", last["quality"]) == (True, "unknown")
    assert set(last["values"].values()) == {None}
    assert last.keys() == first.keys()


def test_stats_give_the_live_error_of_virtual_sensors_that_still_report(
    tmp_path, broker, peer, bundle, bundle_path, rows, plant_history
):
    name = bundle.virtual[0].name
    truth = plant_history.readings[:, plant_history.names.index(name)]
    with Daemon(tmp_path, broker, bundle_path):
        peer.wait(STATUS)
        for row, value in zip(rows[:50], truth, strict=False):
            peer.publish("plant/pump", {**row, name: value})
        stats = wait_for(lambda: [each for each in peer.heard(STATS) if each["frames"] == 50])
    shadow = stats[0]["shadow"]["pump"]
    assert list(shadow) == [name]
    assert 0 < shadow[name]["error"] < bundle.virtual[0].deviation


def test_it_stops_while_the_broker_is_frozen(tmp_path, broker, peer, bundle_path):
    with Daemon(tmp_path, broker, bundle_path) as daemon:
        peer.wait(STATUS)
        broker.freeze()
        status = daemon.stop()
        broker.thaw()
    assert status == 0


def test_a_sighup_while_it_is_starting_reloads_it(tmp_path, broker, peer, bundle_path):
    # Python runs this file at its start. It sends the signal at the gateway's first import.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "def hook(event, details):\n"
        "    if event == 'import' and details[0] == 'edge.errors':\n"
        f"        os.kill(os.getpid(), {signal.SIGHUP:d})\n"
        "sys.addaudithook(hook)\n"
    )
    with Daemon(tmp_path, broker, bundle_path, env={"PYTHONPATH": str(tmp_path)}) as daemon:
        daemon.says("reloaded")
        assert peer.wait(STATUS) == ["online"]


def test_a_gateway_that_cannot_read_fast_enough_gives_up_old_readings_and_counts_that(
    tmp_path, broker, peer, quick_bundle_path, rows
):
    (tmp_path / "sitecustomize.py").write_text(
        "import time\n"
        "from edge.mqtt.router import Router\n"
        "from edge.service import tuning\n"
        "tuning.DEFAULT_SETTINGS = tuning.ServiceSettings(longest_lag=0.2)\n"
        "feed = Router.feed\n"
        "Router.feed = lambda self, batch: time.sleep(len(batch) / 500) or feed(self, batch)\n"
    )
    untimed = {name: value for name, value in rows[0].items() if name != "time"}
    env = {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    with Daemon(tmp_path, broker, quick_bundle_path, env=env) as daemon:
        peer.wait(STATUS)
        for _ in range(3000):
            peer.publish("plant/old", untimed)
        daemon.says("faster than they can be read")

        def is_current():
            peer.publish("plant/new", untimed)
            return peer.heard("softgauge/shed/new/readings")

        wait_for(is_current, "the answer to a new reading")
        stats = peer.wait(STATS, len(peer.heard(STATS)) + 1)[-1]
    assert stats["drops"]["overload"] and stats["messages"] < 3000
