import json
from itertools import permutations

import pytest
from paho.mqtt.client import topic_matches_sub

from edge.sensor import Sensor
from testbed.recipes import RECIPES, RouterRig

SENSORS = [Sensor("air"), Sensor("flow"), Sensor("door", kind="state")]
FLAT = "inputs: [{topic: 'plant/{asset}'}, {topic: 'plant/{asset}/{sensor}'}]\n"


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda each: each.exchanges[0][0].decode())
def test_each_recipe_in_the_manual_gives_the_readings_it_shows(tmp_path, recipe):
    rig = RouterRig(tmp_path, recipe.config)
    for topic, payload, expected in recipe.exchanges:
        assert any(topic_matches_sub(each, topic.decode()) for each in rig.router.filters)
        assert rig.send(topic, payload) == sorted(expected)


def test_only_live_readings_on_known_topics_are_routine(tmp_path):
    feed, reading = RouterRig(tmp_path, FLAT, SENSORS).router.feed, ("plant/a/air", b"1", False)
    assert [feed([reading]), feed([reading])] == [False, True]
    assert not feed([("plant/a/air", b"1", True), reading])
    assert not feed([("plant/a/air", b"{", False), reading])


def test_one_bad_value_costs_only_itself_and_only_a_state_takes_words(tmp_path):
    rig = RouterRig(tmp_path, FLAT, SENSORS)
    payload = b'{"air": true, "flow": 3, "door": true, "battery": "low"}'
    assert rig.send(b"plant/a", payload) == ["a door 1", "a flow 3"]
    assert rig.stats.drops == {"not_a_number": 1}


def test_nan_is_a_missing_reading_but_ends_a_steady_sensors_hold(tmp_path):
    rig = RouterRig(tmp_path, FLAT, [Sensor("air"), Sensor("level", awaited=False)])
    payload = b'{"air": NaN, "level": null}'
    assert rig.send(b"plant/a", payload) == ["a air nan", "a level unavailable"]
    assert rig.stats.drops == {"missing": 1}


def test_a_range_holds_on_every_route_and_every_time(tmp_path):
    rig = RouterRig(tmp_path, FLAT + "sensors: {air: {scale: 0.1, max: 60}}", SENSORS)
    for _ in range(2):
        assert rig.send(b"plant/a/air", b"210.0") == ["a air 21"]
        assert rig.send(b"plant/a/air", b"9990.0") == ["a air unavailable"]
        assert rig.send(b"plant/a", b'{"air": 9990.0}') == ["a air unavailable"]


def test_tags_in_any_order_come_as_one_set_of_readings(tmp_path):
    config = "inputs: [{topic: t, each: '[id={sensor}]', value: v, time: t}]"
    tags = [{"id": sensor.name, "v": 1, "t": 1772612102} for sensor in SENSORS]
    rig, calls = RouterRig(tmp_path, config, SENSORS), []
    rig.add = lambda _asset, _stamp, columns, *_: calls.append(sorted(columns))
    for order in permutations(tags):
        rig.send(b"t", json.dumps(order).encode())
    assert calls == [[0, 1, 2]] * 6


def test_no_gateways_output_is_ever_taken_as_a_measurement(tmp_path):
    rig = RouterRig(tmp_path, "inputs: [{topic: '+/+/{asset}/values/{sensor}'}]", SENSORS)
    assert rig.send(b"softgauge/other/a/values/air", b"1") == []
    assert rig.send(b"site/x/a/values/air", b"1") == ["a air 1"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{topic: 'p/{asset}'}", lambda name: (b"p/" + name, b'{"air": 1}')),
        ("{topic: p, each: '{asset}'}", lambda name: (b"p", b'{"%s": {"air": 1}}' % name)),
    ],
)
def test_shares_serve_every_asset_exactly_once(tmp_path, source, message):
    served = []
    for part in (1, 2, 3):
        rig = RouterRig(tmp_path, f"share: {part}/3\ninputs: [{source}]", SENSORS)
        served.append([line for n in range(300) for line in rig.send(*message(b"pump%d" % n))])
    assert sorted(line for each in served for line in each) == sorted(
        f"pump{n} air 1" for n in range(300)
    )
    assert min(map(len, served)) > 75


def test_a_list_of_assets_shuts_out_the_rest(tmp_path):
    rig = RouterRig(tmp_path, FLAT + "assets: [pump*, fan]", SENSORS)
    heard = [rig.send(b"plant/%s/air" % name, b"1") for name in (b"pump7", b"fan", b"fan2")]
    assert heard == [["pump7 air 1"], ["fan air 1"], []]


def test_a_sensors_name_may_span_levels_of_a_topic(tmp_path):
    rig = RouterRig(tmp_path, FLAT, [Sensor("flow [m3/h]"), Sensor("a/#"), Sensor("{asset}/b")])
    assert rig.router.filters == ["plant/+", "plant/+/+", "plant/+/flow [m3/h]"]
    assert rig.send(b"plant/a/flow [m3/h]", b"1.5") == ["a flow [m3/h] 1.5"]


def test_a_payload_may_lack_its_time_until_its_asset_has_given_one(tmp_path, caplog):
    rig = RouterRig(tmp_path, "inputs: [{topic: 'plant/{asset}', time: t}]", SENSORS)
    assert rig.send(b"plant/a", b'{"air": 1}') == ["a air 1"]
    assert "runs on arrival time" in caplog.text
    rig.send(b"plant/a", b'{"air": 1, "t": 1772612102}')
    assert rig.send(b"plant/a", b'{"air": 1}') == ["dropped: time"]
    assert rig.send(b"plant/b", b'{"air": 1}') == ["b air 1"]
