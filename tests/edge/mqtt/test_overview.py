import orjson
from hypothesis import given
from hypothesis import strategies as st

from edge.mqtt import overview
from edge.mqtt.overview import Attention, Overview

TIME = "2027-01-02T10:00:00Z"
START = {"episode": "e", "time": TIME, "kind": "drift", "severity": "low", "sensors": ["flow"]}
START |= {"message": "m", "details": [{"sensor": "flow", "value": 1, "expected": None, "unit": ""}]}
STATE = {"time": TIME, "quality": "good", "score": 0.1, "drift_score": 0.2, "bundle": "b"}
STATE |= {"bundle_date": None, "episodes": [], "doubts": [], "muted_until": None}
STATE |= {"shadow": {"flow": {"readings": 3, "error": 0.1}}, "unplug": {}}

JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2)
    ),
    max_leaves=4,
)


def overview_of(**assets):
    found = Overview()
    found.take("softgauge/shed/status", b"online")
    for name, changes in assets.items():
        found.take(f"softgauge/shed/{name}/state", orjson.dumps(STATE | changes))
    return found


def test_assets_are_ranked_by_what_needs_attention():
    found = overview_of(
        fine={},
        muted={"muted_until": TIME, "quality": "unknown"},
        notice={"episodes": [START]},
        drifting={"episodes": [START], "drift_score": 3.0},
        doubt={"quality": "extrapolating"},
        silent={"quality": "unknown"},
        alarm={"episodes": [START, START | {"severity": "high"}]},
    )
    found.take("softgauge/barn/away/state", orjson.dumps(STATE))
    order = "alarm away silent doubt drifting notice muted fine"
    assert [asset.name for asset in found.ranked()] == order.split()
    assert found.ranked()[0].episodes[0].severity == "high"
    found.take("softgauge/shed/status", b"offline")
    assert {asset.attention for asset in found.ranked()} == {Attention.OFFLINE}


def test_clearing_its_topics_removes_a_gateway():
    found = overview_of(pump={})
    found.take("softgauge/shed/pump/state", b"")
    assert not found.ranked()
    found.take("softgauge/shed/status", b"")
    assert not found.gateways()


def test_memory_is_bounded_and_known_assets_are_still_updated(monkeypatch):
    monkeypatch.setattr(overview, "MAX_BYTES", 10 * len(orjson.dumps(STATE)) + 50)
    found = overview_of(**{f"pump{number}": {} for number in range(50)})
    assert len(found.ranked()) == 10
    assert found.take("softgauge/shed/pump3/state", orjson.dumps(STATE | {"quality": "degraded"}))


@given(st.sampled_from([*STATE, *START]), JSON, st.booleans())
def test_a_state_with_any_field_wrong_is_ignored_or_can_be_ranked(key, value, in_episode):
    changes = {"episodes": [START | {key: value}]} if in_episode else {key: value}
    found = overview_of(sound={}, odd=changes)
    for topic in ("state", "status", "odd/state"):
        found.take(f"softgauge/shed/{topic}", orjson.dumps(value))
    assert "sound" in [asset.name for asset in found.ranked()]
    assert all(isinstance(asset.summary, str) for asset in found.ranked())


def test_an_episode_goes_on_ageing_while_its_asset_is_silent():
    live, silent = (
        overview_of(pump={"episodes": [START], "quality": quality}).ranked()[0]
        for quality in ("good", "unknown")
    )
    later = live.time + 500
    assert (live.age_of(live.episodes[0], later), silent.age_of(live.episodes[0], later)) == (
        0,
        500,
    )
