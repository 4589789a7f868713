"""The retained state, and what `status` makes of it, behind a real broker."""

import socket
from dataclasses import replace

import pytest

from edge.config.setup import load_setup
from edge.events import iso_time
from edge.service.gateway import Gateway
from edge.service.tuning import DEFAULT_SETTINGS
from testbed.daemon import Daemon
from testbed.mosquitto import Broker, Peer, needs_mosquitto, wait_for
from testbed.operator import edge, status, status_once

STATUS, STATE = "softgauge/shed/status", "softgauge/shed/pump/state"
READINGS = "softgauge/shed/pump/readings"


def send(peer, rows, asset="pump", **changes):
    for row in rows:
        peer.publish(f"plant/{asset}", row | changes)


def latest(peer, condition, topic=STATE):
    return wait_for(
        lambda: (heard := peer.heard(topic)) and heard[-1] and condition(heard[-1]) and heard[-1]
    )


def test_a_new_subscriber_learns_of_an_episode_that_is_open(
    tmp_path, broker, peer, bundle_path, bundle, rows
):
    failed = bundle.physical[0].name
    with Daemon(tmp_path, broker, bundle_path):
        peer.wait(STATUS)
        send(peer, rows[:100])
        send(peer, rows[100:110], **{failed: "unavailable"})
        [start] = peer.wait("softgauge/shed/pump/events")
        latest(peer, lambda state: state["episodes"])
        with Peer(broker) as newcomer:
            [state] = newcomer.wait(STATE)
        assert state["episodes"] == [start] and state["quality"] == "degraded"
        assert (state["bundle"], state["bundle_date"]) == (bundle.fingerprint[:12], bundle.date)
        send(peer, rows[110:140])
        latest(peer, lambda state: not state["episodes"])


def test_an_alarm_that_has_sunk_to_a_notice_shows_as_one(
    tmp_path, broker, peer, bundle_path, bundle, rows
):
    with Daemon(tmp_path, broker, bundle_path):
        peer.wait(STATUS)
        send(peer, rows[:1200], **{bundle.physical[0].name: "unavailable"})
        start = peer.wait("softgauge/shed/pump/events")[0]
        assert start["severity"] == "medium"
        latest(peer, lambda state: start | {"severity": "low"} in state["episodes"])


def test_frames_that_change_only_scores_send_a_state_once_a_minute(
    tmp_path, broker, bundle_path, rows
):
    config, bundle = load_setup(Daemon(tmp_path, broker, bundle_path).file)
    gateway, sent = Gateway(config, bundle, 0.0, DEFAULT_SETTINGS), []

    class Session:
        congested = False

        def publish(self, topic, payload, retain):
            sent.extend([gateway.pipeline.now] * (topic == STATE))

    session, columns = Session(), list(range(len(bundle.physical)))
    for second, row in enumerate(rows[:200]):
        time, *values = row.values()
        gateway.pipeline.now = float(second)
        gateway.pipeline.add("pump", time, columns, values)
        if gateway.pipeline.framer:
            results = gateway.pipeline.step()
            gateway.states.record(replace(results, quality=results.quality * 0 + (second >= 150)))
        gateway.states.maintain(session)
    gateway.client.close()
    assert len(sent) == 4 and sent[-1] == pytest.approx(150, abs=1)
    assert sent[2] - sent[1] == pytest.approx(60, abs=1)


def test_the_state_of_an_offline_gateway_is_not_shown_as_present(
    tmp_path, broker, peer, bundle_path, rows
):
    with Daemon(tmp_path, broker, bundle_path, state="state") as daemon:
        peer.wait(STATUS)
        send(peer, rows[:300])
        latest(peer, lambda state: state["quality"] == "good")
        assert "pump  fine: quality good" in edge(daemon.file, "status").stdout
        peer.wait(READINGS, 300)
        daemon.stop()
        pump = status(daemon.file)["shed"]["assets"]["pump"]
        assert (pump["present"], pump["quality"]) == (False, "unknown") and "episodes" not in pump
        text = edge(daemon.file, "status").stdout
        assert "shed: OFFLINE" in text and "good" not in text

        daemon.start()
        latest(peer, lambda state: state["quality"] == "unknown")
        assert status(daemon.file)["shed"]["assets"]["pump"]["attention"] == "no data"


@pytest.mark.parametrize("how", ["restart", "reload", "make room"])
def test_the_state_of_a_forgotten_asset_is_cleared(
    tmp_path, broker, peer, quick_bundle_path, rows, how
):
    inputs, limits = [{"topic": "plant/{asset}"}], {"assets": 1}
    with Daemon(tmp_path, broker, quick_bundle_path, inputs=inputs, limits=limits) as daemon:
        peer.wait(STATUS)
        send(peer, rows[:1])
        peer.wait(STATE)
        if how == "restart":
            daemon.kill()
            daemon.start()
        elif how == "reload":
            daemon.reload(assets=["fan"], limits={"assets": 2})

        def cleared():
            send(peer, rows[:1], "fan")
            return peer.heard(STATE)[-1] == ""

        wait_for(cleared)
        send(peer, rows[1:2], "fan")  # the reading that made room was itself dropped
        wait_for(lambda: peer.heard("softgauge/shed/fan/state"), "the fan's state", timeout=30)
        status_once(daemon.file, lambda found: list(found["shed"]["assets"]) == ["fan"], "the fan")


def test_a_broker_that_has_forgotten_everything_is_told_again(
    tmp_path, broker, peer, bundle_path, rows
):
    with Daemon(tmp_path, broker, bundle_path) as daemon:
        peer.wait(STATUS)
        send(peer, rows[:5])
        peer.wait(STATE)
        broker.kill()
        broker.start()
        found = status_once(daemon.file, lambda found: found["shed"]["assets"], "the state")
        assert found["shed"]["online"] and list(found["shed"]["assets"]) == ["pump"]


def test_status_puts_the_worst_first_with_ages_drops_and_shadow_results(
    tmp_path, broker, peer, bundle_path, bundle, plant_history, rows
):
    failed, virtual = bundle.physical[0].name, bundle.virtual[0].name
    truth = plant_history.readings[:, plant_history.names.index(virtual)].tolist()
    with (
        Daemon(tmp_path, broker, bundle_path, name="attic", assets=["a*"]) as attic,
        Daemon(tmp_path, broker, bundle_path, assets=["pump", "fan"]),
    ):
        peer.wait("softgauge/+/status", 2)
        peer.publish("plant/pump", "{")
        send(peer, rows[:300], "air")
        send(
            peer,
            [row | {virtual: value} for row, value in zip(rows[:300], truth, strict=False)],
            "fan",
        )
        send(peer, rows[:300], **{failed: "unavailable"})
        peer.wait("softgauge/+/+/readings", 900)
        attic.reload()
        found = status_once(
            attic.file,
            lambda found: (
                found["shed"]["drops"]
                and found["shed"]["assets"]["fan"]["shadow"]
                and found["shed"]["assets"]["pump"]["episodes"]
            ),
            "all that was sent",
        )
        text = edge(attic.file, "status").stdout
    assert list(found) == ["shed", "attic"] and list(found["shed"]["assets"]) == ["pump", "fan"]
    pump = found["shed"]["assets"]["pump"]
    assert pump["attention"] == "alarm" and pump["episodes"][0]["sensors"] == [failed]
    assert pump["episodes"][0]["time"] <= iso_time(rows[5]["time"])
    assert text.startswith(f"shed: online; bundle {bundle.label}; dropped 1 ")
    assert "medium sensor fault for " in text and f"shadow {virtual}: error " in text


@needs_mosquitto
def test_status_shows_more_assets_than_fit_in_the_brokers_queue(tmp_path, bundle_path, rows):
    with (
        Broker(tmp_path, "allow_anonymous true\nmax_queued_messages 1000") as broker,
        Peer(broker, ["softgauge/shed/#"]) as peer,
        Daemon(tmp_path, broker, bundle_path) as daemon,
    ):
        peer.wait(STATUS)
        send(peer, rows[:1])
        state, own = (
            peer.wait(STATE)[0] | {"padding": " " * 3000},
            peer.wait("softgauge/shed/state")[0],
        )
        for gateway in ("softgauge/a", "softgauge/b", "softgauge/c"):
            topics = {f"{number}/state": state for number in range(1000)}
            for topic, payload in (
                topics | {"status": "online", "state": own | {"assets": 1000}}
            ).items():
                peer.publish(f"{gateway}/{topic}", payload, retain=True)
        peer.publish("done", "", qos=1).wait_for_publish()
        found = status_once(daemon.file, lambda found: len(found["c"]["assets"]) == 1000, "c")
        assert [len(found[name]["assets"]) for name in "ab"] == [1000, 1000]


def test_status_keeps_control_characters_out_of_the_terminal(tmp_path, broker, peer):
    state = {"assets": 0, "bundle": "\x1b[2J", "bundle_date": None, "drops": {}, "commands": []}
    peer.publish("softgauge/x/state", state | {"units": {}}, retain=True, qos=1).wait_for_publish()
    text = edge(Daemon(tmp_path, broker, None).file, "status").stdout
    assert "\x1b" not in text and r"\x1b[2J" in text


def test_status_gives_up_on_a_broker_that_is_absent_or_silent(tmp_path, broker):
    file = Daemon(tmp_path, broker, None).file
    assert "No gateway is known" in edge(file, "status").stdout
    broker.kill()
    absent = edge(file, "status")
    with socket.create_server(("127.0.0.1", broker.port)):
        silent = edge(file, "status")
    assert (absent.returncode, silent.returncode) == (1, 1)
    assert "refused" in absent.stderr and "does not answer" in silent.stderr


def test_an_online_that_the_broker_kept_through_a_power_cut_is_not_believed(
    tmp_path, broker, peer, bundle_path, rows
):
    with Daemon(tmp_path, broker, bundle_path) as daemon:
        peer.wait(STATUS)
        send(peer, rows[:1])
        peer.wait(STATE)
        daemon.stop()
    peer.wait(STATUS, 2)
    peer.publish(STATUS, "online", retain=True, qos=1).wait_for_publish()
    shed = status(daemon.file)["shed"]
    assert not shed["online"] and not shed["assets"]["pump"]["present"]


def test_status_sees_a_gateway_that_retains_nothing(tmp_path, broker, peer, bundle_path, rows):
    peer.publish(STATUS, "offline", retain=True, qos=1).wait_for_publish()  # from before
    with Daemon(tmp_path, broker, bundle_path, retain=False, commands=["mute"]) as daemon:
        peer.wait(STATUS, 2)
        send(peer, rows[:1])
        peer.wait(STATE)
        assert edge(daemon.file, "mute", "pump").returncode == 0
        assert status(daemon.file)["shed"]["assets"]["pump"]["attention"] == "muted"


def test_a_device_is_not_ready_while_true_readings_show_its_estimate_wrong(
    tmp_path, broker, peer, bundle, plant_history, rows
):
    sensor = min(bundle.virtual, key=lambda each: each.error / each.tolerance)
    truth = plant_history.readings[:, plant_history.names.index(sensor.name)].tolist()
    (folder := tmp_path / "slow").mkdir()
    for name, content in replace(bundle, period=600.0).files().items():
        (folder / name).write_bytes(content)

    def verdict_after(start, stop, offset):
        for at in range(start, stop):
            wrong = offset * sensor.tolerance * min((at - start) / 50, 1)
            changes = {"time": rows[0]["time"] + 600 * at, sensor.name: truth[at] + wrong}
            peer.publish("plant/pump", rows[at] | changes)
        last = peer.wait(READINGS, stop)[-1]["time"]
        daemon.reload()  # sends the state at once
        return latest(peer, lambda state: state["time"] == last)["unplug"][sensor.name]["verdict"]

    steady = {each.name: {"stale_after": 2000} for each in bundle.sensors}
    with Daemon(tmp_path, broker, folder, sensors=steady) as daemon:
        peer.wait(STATUS)
        assert verdict_after(0, 3500, 0) == "ready"
        assert verdict_after(3500, 3850, 2.6) == "wait"
