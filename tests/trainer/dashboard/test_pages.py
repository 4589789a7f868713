"""The pages as the server sends them. test_browser.py has what needs a browser."""

import re

import pytest

from edge.config.settings import load_config
from testbed.mosquitto import wait_for
from tests.dashboards import NOON, asset_state, event, frame, gateway_state
from trainer.dashboard.feed import Feed
from trainer.dashboard.pages import create_app
from trainer.dashboard.settings import DashboardSettings

PUMP = "?gateway=shed&name=pump"
DOUBT = {"sensor": "flow", "cause": "step", "offset": 1.5, "estimates": ["return"]}


@pytest.fixture
def client(config_file, peer):
    config, settings = load_config(config_file), DashboardSettings()
    peer.publish("softgauge/shed/status", "online", retain=True)
    with Feed(config, settings) as feed:
        wait_for(lambda: feed.snapshot().gateways)
        yield create_app(config, feed, settings).test_client()


def shown(client, address, text):
    """The page's words, once `text` is among them."""

    def words():
        found = " ".join(re.sub(r"<[^>]*>", " ", client.get(address).text).split())
        return text in found and found

    return wait_for(words, text)


def test_a_thousand_assets_come_worst_first_a_page_at_a_time(peer, client):
    special = {700: asset_state(event()), 900: asset_state(event(severity="high"))}
    special[800] = asset_state(quality="unknown")
    for n in range(1000):
        peer.publish(f"softgauge/shed/m{n:03}/state", special.get(n, asset_state()))

    def names(address):
        return re.findall(r"<bdi>(m\d+)</bdi>", client.get(address).text)

    assert "1 High alarm 1 Alarm 1 No data 997 Fine" in shown(client, "/", "997 Fine")
    assert names("/")[:4] == ["m900", "m700", "m800", "m000"]
    assert len({name for n in range(1, 21) for name in names(f"/?page={n}")}) == 1000
    assert names("/?page=999") == names("/?page=20") and names("/?page=x") == names("/")
    assert names("/?q=M70") == [f"m70{n}" for n in range(10)]
    assert names("/?state=no+data") == ["m800"]
    assert names("/alarms") == ["m900", "m700"]
    assert 'href="/?q=m1&amp;page=2"' in client.get("/?q=m1").text


def test_it_says_so_when_the_states_of_some_assets_have_not_come(peer, client):
    peer.publish("softgauge/shed/pump/state", asset_state())
    peer.publish("softgauge/shed/state", gateway_state(assets=3))
    assert "Assets not heard: 2" in shown(client, "/alarms", "not heard")


def test_an_alarm_says_what_was_measured_and_what_was_expected(peer, client):
    peer.publish("softgauge/shed/pump/state", asset_state(event()))
    assert "Measured Expected flow 18.4 l/s 12.07 l/s" in shown(client, "/alarms", "pump")


def test_a_shadow_run_gives_each_devices_verdict(peer, client):
    verdicts = {"meter": "ready", "probe": "keep", "gauge": "wait"}
    unplug = {d: {"verdict": v, "reason": "Why.", "sensors": [d]} for d, v in verdicts.items()}
    shadow = {"meter": {"error": 0.1, "tolerance": 0.4}, "probe": {"error": 3, "tolerance": None}}
    peer.publish("softgauge/shed/pump/state", asset_state(unplug=unplug, shadow=shadow))
    expected = "Keep probe Why. Ready to unplug meter Why. 25% Wait gauge Why."
    assert expected in shown(client, "/shadow", "pump")


def test_nothing_of_an_offline_gateway_is_shown_as_present(peer, client):
    unplug = {"meter": {"verdict": "ready", "reason": "Why.", "sensors": []}}
    peer.publish("softgauge/shed/state", gateway_state(2, ["accept", "mute", "verify"]))
    peer.publish("softgauge/shed/well/state", asset_state(unplug=unplug))
    peer.publish("softgauge/shed/pump/state", asset_state(event(), doubts=[DOUBT]))
    wait_for(
        lambda: (
            peer.publish("softgauge/shed/pump/readings", frame())
            and "12.5" in shown(client, f"/asset{PUMP}", "Alarm")
        )
    )
    peer.publish("softgauge/shed/status", "offline")

    for address in ("/", "/alarms", "/shadow", f"/asset{PUMP}"):
        words = shown(client, address, "Gateway offline shed")
        assert not re.search(r"good|12\.5|0\.20|Ready to|Alarms \(|Mute|Accept|Verify", words)
        assert not re.search(r'class="mark (medium|low|fine)', client.get(address).text)
    assert "Last known" in words


def test_a_value_is_not_shown_as_present_once_later_frames_were_missed(peer, client):
    peer.publish("softgauge/shed/pump/state", asset_state())
    wait_for(
        lambda: (
            peer.publish("softgauge/shed/pump/readings", frame(NOON))
            and "12.5" in shown(client, f"/asset{PUMP}", "quality good")
        )
    )
    later = asset_state(quality="unknown", time=frame(NOON + 600)["time"])
    peer.publish("softgauge/shed/pump/state", later)
    assert "12.5" not in shown(client, f"/asset{PUMP}", "quality unknown")


@pytest.mark.parametrize(
    ("commands", "buttons"),
    [
        ([], []),
        (["accept"], ["Accept as normal"]),
        (["mute", "verify"], ["Mute", "Verify all sensors", "Verify this sensor"]),
    ],
)
def test_there_are_buttons_only_for_the_commands_that_the_gateway_lists(
    peer, client, commands, buttons
):
    peer.publish("softgauge/shed/state", gateway_state(1, commands))
    peer.publish("softgauge/shed/pump/state", asset_state(event(), doubts=[DOUBT]))
    shown(client, f"/asset{PUMP}", "In doubt flow 1.5 (step) return")
    assert re.findall("<button>(.*?)<", client.get(f"/asset{PUMP}").text) == buttons


@pytest.mark.parametrize("origin", [None, "null", "http://localhost:1", "https://localhost"])
def test_a_command_from_any_other_origin_is_refused(client, origin):
    headers = {"Origin": origin} if origin else {}
    assert client.post(f"/accept{PUMP}", headers=headers).status_code == 403
    assert client.get(f"/accept{PUMP}", headers=headers).status_code == 405


@pytest.mark.parametrize("host", ["plant.example", "localhost.example", "127.0.0.1.example:80"])
def test_nothing_is_answered_under_another_host_name(client, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert client.get("/", headers=headers).status_code == 400
    assert client.post(f"/accept{PUMP}", headers=headers).status_code == 400


def test_an_unknown_asset_and_a_duration_that_is_no_number_are_errors(client):
    assert client.get(f"/asset{PUMP}").status_code == 404
    own = {"Origin": "http://localhost"}
    assert client.post(f"/mute{PUMP}", headers=own, data={"hours": "x"}).status_code == 400
