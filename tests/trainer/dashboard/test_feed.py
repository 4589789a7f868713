from itertools import count

import pytest

from edge.config.settings import load_config
from testbed.mosquitto import Peer, wait_for
from tests.dashboards import NOON, asset_state, event, frame, gateway_state
from trainer.dashboard.feed import AssetId, Feed
from trainer.dashboard.settings import DashboardSettings

SETTINGS = DashboardSettings(
    followed_assets=3, viewed_assets=2, recent_episodes=5, refresh_seconds=0.02
)


@pytest.fixture
def feed(config_file):
    with Feed(load_config(config_file), SETTINGS) as listening:
        wait_for(lambda: listening.snapshot().connected)
        yield listening


def announce(peer, feed, **states):
    peer.publish("softgauge/shed/status", "online", retain=True)
    peer.publish("softgauge/shed/state", gateway_state(len(states)), retain=True)
    for name, state in states.items():
        peer.publish(f"softgauge/shed/{name}/state", state, retain=True)
    wait_for(lambda: len(feed.snapshot().assets) == len(states))


def watch(peer, feed, name):
    """Sends frames until the asset has a chart of one of them, and returns its times."""
    times = count(NOON + 1000)

    def charted():
        peer.publish(f"softgauge/shed/{name}/readings", frame(next(times)))
        trends = feed.view(AssetId("shed", name))
        return trends and trends.times[-1] >= NOON + 1000 and trends

    return wait_for(charted).times


def test_readings_are_kept_only_of_the_assets_viewed_lately_and_the_worst(peer, feed):
    announce(peer, feed, **{name: asset_state() for name in "abcde"}, sick=asset_state(event()))
    for name in "cde":
        watch(peer, feed, name)
    for name in ("sick", *"abcde"):
        peer.publish(f"softgauge/shed/{name}/readings", frame(NOON))
    watch(peer, feed, "e")
    wait_for(lambda: feed.view(AssetId("shed", "e")).times[0] == NOON)

    assert feed.view(AssetId("shed", "d")).times.tolist() == [NOON]
    assert feed.view(AssetId("shed", "sick")).times.tolist() == [NOON]
    assert [feed.view(AssetId("shed", name)) for name in "abc"] == [None] * 3


def test_the_latest_ended_episodes_are_remembered_with_what_was_measured(peer, feed):
    for payload in (b"{", b"[]", event(severity="dire"), event("unheard", state="end")):
        peer.publish("softgauge/shed/pump/events", payload)
    for number in range(20):
        peer.publish("softgauge/shed/pump/events", event(f"e{number}"))
        for _ in range(2):
            end = event(f"e{number}", NOON + number, state="end", details=[])
            peer.publish("softgauge/shed/pump/events", end)
    wait_for(lambda: any(each.start.episode == "e19" for each in feed.snapshot().ended))
    ended = feed.snapshot().ended
    assert [each.end_time - NOON for each in ended] == [19, 18, 17, 16, 15]
    assert (ended[0].start.time, ended[0].start.details[0].value) == (NOON, 18.4)


def test_an_episode_that_began_before_the_dashboard_is_listed_when_it_ends(peer, feed):
    announce(peer, feed, pump=asset_state(event(time=NOON - 9000)))

    def ended():
        peer.publish("softgauge/shed/pump/events", event(state="end"))
        return feed.snapshot().ended

    assert wait_for(ended)[0].start.time == NOON - 9000


def test_states_are_forgotten_with_the_broker_and_charts_go_on_after_it(broker, peer, feed):
    announce(peer, feed, pump=asset_state(), removed=asset_state())
    wait_for(
        lambda: (
            peer.publish("softgauge/shed/pump/readings", frame()),
            feed.view(AssetId("shed", "pump")),
        )[1]
    )
    broker.kill()
    wait_for(lambda: not feed.snapshot().connected)
    assert broker.url in feed.snapshot().problem

    broker.start()
    with Peer(broker) as again:
        announce(again, feed, pump=asset_state())
        assert watch(again, feed, "pump")[0] == NOON
