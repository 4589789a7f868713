"""Muting an asset for maintenance, and the other commands, from the command line."""

import json
import time

import pytest

from edge.mqtt.stats import Stats
from edge.service.mutes import LONGEST, Mutes
from testbed.daemon import Daemon
from testbed.mosquitto import wait_for
from testbed.operator import edge, status

STATUS, EVENTS = "softgauge/shed/status", "softgauge/shed/pump/events"
READINGS, REPLY = "softgauge/shed/pump/readings", "softgauge/shed/reply"


@pytest.fixture
def daemon(tmp_path, broker, peer, bundle_path):
    with Daemon(tmp_path, broker, bundle_path, commands=["mute", "verify"], state="state") as each:
        peer.wait(STATUS)
        yield each


@pytest.fixture
def play(peer, daemon, rows):
    """Sends the next rows, with these sensors out, and returns their readings."""
    sent = 0

    def play(count, *out):
        nonlocal sent
        for row in rows[sent : sent + count]:
            peer.publish("plant/pump", row | dict.fromkeys(out, "unavailable"))
        sent += count
        return peer.wait(READINGS, sent)[-count:]

    play(100)
    return play


def pump(daemon):
    return status(daemon.file)["shed"]["assets"]["pump"]


def test_a_muted_asset_raises_no_alarm_and_its_quality_stays_true(daemon, peer, play, bundle):
    assert "shed: pump: muted until" in edge(daemon.file, "mute", "pump", "--hours", 2).stdout
    assert pump(daemon)["attention"] == "muted"
    during = play(30, bundle.physical[0].name)
    assert all(each["quality"] != "good" and each["substituted"] for each in during)
    assert not any(each["alarms"] or each["severity"] for each in during)
    play(30)
    assert edge(daemon.file, "unmute", "pump").returncode == 0
    play(5)
    assert pump(daemon)["muted_until"] is None and not peer.heard(EVENTS)


@pytest.mark.parametrize("meanwhile", ["nothing", "restart", "reload"])
def test_a_fault_that_outlasts_the_mute_is_raised_once_it_ends(
    daemon, peer, play, bundle, meanwhile
):
    failed = bundle.physical[0].name
    edge(daemon.file, "mute", "pump")
    play(30, failed)
    if meanwhile == "restart":
        daemon.stop()
        daemon.start()
        peer.wait(STATUS, 3)
    elif meanwhile == "reload":
        daemon.reload()
        daemon.says("reloaded")
    assert not play(30, failed)[-1]["alarms"] and not peer.heard(EVENTS)
    edge(daemon.file, "mute", "pump", "--hours", 0.0001)  # it runs out by itself
    [start] = peer.wait(EVENTS)
    assert (start["state"], start["sensors"]) == ("start", [failed])
    assert play(1, failed)[0]["alarms"] == ["sensor_fault"]
    play(30)
    assert peer.wait(EVENTS, 2)[1]["episode"] == start["episode"]


def test_an_episode_from_before_the_mute_stays_open_and_ends_as_usual(daemon, peer, play, bundle):
    play(10, bundle.physical[0].name)
    edge(daemon.file, "mute", "pump")
    assert play(5, bundle.physical[0].name)[-1]["severity"] == "medium"
    play(30)
    assert [each["state"] for each in peer.wait(EVENTS, 2)] == ["start", "end"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (("mute", "pump", "--hours", 169), 2, "at most 168"),
        (("mute", "pump", "--hours", "nan"), 2, "must be a number"),
        (("mute", "pumb"), 2, 'did you mean "pump"?'),
        (("verify", "pump", "nothing"), 2, "not a physical sensor of pump"),
        (("accept", "pump"), 2, '"accept" is not among'),
        (("mute", "pump", "--gateway", "barn"), 1, '"barn" does not answer; is that its name?'),
    ],
)
def test_a_command_that_is_not_carried_out_says_why(daemon, play, arguments, code, message):
    ran = edge(daemon.file, *arguments)
    assert ran.returncode == code and message in ran.stderr
    assert pump(daemon)["muted_until"] is None


def test_a_command_finds_the_gateway_that_serves_the_asset(tmp_path, broker, daemon, play):
    file = Daemon(tmp_path, broker, None, name="workstation").file
    assert "shed: pump: an operator has verified every" in edge(file, "verify", "pump").stdout
    daemon.stop()
    assert '"shed" is offline' in edge(daemon.file, "verify", "pump").stderr


def test_commands_true_allows_no_mute_and_a_retained_mute_is_ignored(daemon, peer, play):
    daemon.reload(commands=True)
    wait_for(lambda: peer.heard("softgauge/shed/state")[-1]["commands"] == ["accept"])
    peer.publish("softgauge/shed/mute", "pump", retain=True)
    play(1)
    daemon.reload(commands=["mute"])
    wait_for(lambda: peer.heard("softgauge/shed/state")[-1]["commands"] == ["mute"])
    peer.publish("softgauge/shed/unmute", {"asset": "pump", "id": 7})
    assert peer.wait(REPLY) == [{"id": 7, "ok": True, "message": "pump: was not muted"}]


def test_a_clock_that_starts_in_the_past_lengthens_no_mute_beyond_a_week(tmp_path):
    saved = {"pump": {"until": time.time() + 1e9, "withheld": []}}
    (tmp_path / "mutes.json").write_text(json.dumps({"format": 2, "assets": saved}))
    mutes = Mutes(tmp_path / "mutes.json", Stats(), 0.0)
    assert not mutes.over(LONGEST - 1) and mutes.over(LONGEST) == ["pump"]


@pytest.mark.parametrize("content", [b"", b"\0" * 40, b'{"format": 2, "assets": {"pump": 1}}'])
def test_a_damaged_file_is_set_aside(tmp_path, content):
    (tmp_path / "mutes.json").write_bytes(content)
    assert not Mutes(tmp_path / "mutes.json", Stats(), 0.0)
    assert (tmp_path / "mutes.json.unused").exists()


@pytest.mark.parametrize("muted", [False, True])
def test_a_fault_that_is_back_after_a_crash_is_announced(
    tmp_path, daemon, peer, play, bundle, muted
):
    failed, state = bundle.physical[0].name, tmp_path / "state" / "shed.state.npz"
    if muted:
        edge(daemon.file, "mute", "pump")
    play(20, failed)
    daemon.stop()
    with_the_fault = state.read_bytes()
    daemon.start()
    peer.wait(STATUS, 3)
    play(30)
    daemon.stop()
    state.write_bytes(with_the_fault)
    daemon.start()
    peer.wait(STATUS, 5)
    play(20, failed)
    edge(daemon.file, "unmute", "pump")
    play(30)
    events = peer.wait(EVENTS, 2 if muted else 4)
    assert [each["state"] for each in events] == ["start", "end"] * (1 if muted else 2)
    assert events[-1]["sensors"] == [failed]


def test_nothing_is_announced_of_a_muted_asset_that_is_no_longer_served(daemon, peer, play, bundle):
    edge(daemon.file, "mute", "pump")
    play(20, bundle.physical[0].name)
    daemon.reload(assets=["fan"])
    daemon.says("reloaded")
    peer.publish("softgauge/shed/unmute", "pump")
    daemon.says("its mute is over")
    daemon.stop()
    assert peer.wait(STATUS, 2) and not peer.heard(EVENTS)


def test_home_assistant_shows_an_alarm_as_soon_as_the_mute_ends(daemon, peer, play, bundle):
    daemon.reload(outputs={"home_assistant": True})
    edge(daemon.file, "mute", "pump")
    play(20, bundle.physical[0].name)
    edge(daemon.file, "unmute", "pump")
    wait_for(lambda: peer.wait("softgauge/shed/pump/home_assistant")[-1]["alarms"])


def test_a_command_never_goes_to_another_gateways_asset_of_that_name(
    tmp_path, broker, peer, daemon, play, bundle_path, rows
):
    with Daemon(tmp_path, broker, bundle_path, name="barn", commands=["mute"]) as barn:
        peer.wait("softgauge/barn/status")
        peer.publish("plant/pump", rows[100])
        peer.wait("softgauge/barn/pump/state")
        barn.stop()
        assert '"barn" is offline' in edge(barn.file, "mute", "pump").stderr
    workstation = Daemon(tmp_path, broker, None, name="workstation").file
    assert "choose one with --gateway" in edge(workstation, "mute", "pump").stderr
    assert pump(daemon)["muted_until"] is None


@pytest.mark.parametrize("key", ["asset", "sensor", "id"])
def test_a_deeply_nested_command_is_refused(daemon, peer, play, key):
    peer.publish("softgauge/shed/verify", f'{{"asset": "pump", "{key}": {"[" * 1010}{"]" * 1010}}}')
    daemon.says("must be a name or a number")
    assert play(1)
