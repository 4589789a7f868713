import sys
import tracemalloc
import zlib
from math import inf

import pytest

from edge.config.settings import load_config
from edge.errors import InputError
from edge.mqtt.sparkplug import host, payload
from edge.mqtt.sparkplug.payload import COMPRESSED, ESTIMATES, DataType, payload_class
from edge.sensor import Sensor
from testbed.sparkplug import START, HostRig, Node, metric

SENSORS = [Sensor("a"), Sensor("b")]
BOTH = [metric("a", 1.0, alias=0), metric("b", 2.0, alias=1)]
ENDED = {"a": inf, "b": inf}


@pytest.fixture
def rig(tmp_path):
    return HostRig(tmp_path, "inputs: [{sparkplug: plant}]", SENSORS)


@pytest.fixture
def node(rig):
    """A node whose device `pump` has been born."""
    node = Node()
    assert rig.send(*node.births("pump", BOTH)) == {"pump": {"a": 1, "b": 2}}
    return node


def quality(code):
    return {"keys": [b"Quality"], "values": [{"type": DataType.INT32, "int_value": code}]}


@pytest.mark.parametrize(
    ("datatype", "fields", "expected"),
    [
        (DataType.INT8, {"int_value": 0xFB}, -5),
        (DataType.INT16, {"int_value": 0xFFFB}, -5),
        (DataType.INT16, {"int_value": 0xFFFFFFFB}, -5),
        (DataType.INT32, {"long_value": 2**64 - 5}, -5),
        (DataType.INT64, {"long_value": 2**64 - 5}, -5),
        (DataType.UINT32, {"int_value": 2**32 - 5}, 2**32 - 5),
        (DataType.UINT64, {"long_value": 2**63}, 2**63),
        (DataType.STRING, {"string_value": b"12.50"}, 12.5),
        (DataType.DOUBLE, {"double_value": 3, "properties": quality(192)}, 3),
        (DataType.DOUBLE, {"double_value": 3, "properties": quality(0)}, inf),
        (DataType.DOUBLE, {"double_value": 3, "is_null": True}, inf),
        (DataType.DOUBLE, {"double_value": float("nan")}, inf),
        (DataType.DOUBLE, {"int_value": 3}, inf),
        (DataType.DOUBLE, {}, inf),
        (DataType.INT8, {"int_value": 300}, inf),
        (DataType.UINT16, {"int_value": 0xFFFFFFFB}, inf),
        (DataType.STRING, {"string_value": b"1N.50"}, inf),
        (13, {"long_value": 10**12}, inf),  # a date
    ],
)
def test_data_is_read_by_the_type_in_the_birth_or_ends_the_value(rig, datatype, fields, expected):
    node = Node()
    rig.send(*node.births("pump", [metric("a", alias=7, datatype=datatype, is_null=True)]))
    data = node.message("DDATA", "pump", [metric(alias=7, **fields)])
    assert rig.send(data) == {"pump": {"a": expected}}


def test_a_historical_value_is_never_the_present_one(rig, node):
    old = metric("a", 9.0, is_historical=True)
    assert rig.send(node.message("DDATA", "pump", [old])) == {}
    assert rig.send(node.message("DBIRTH", "pump", [old, BOTH[1]])) == {"pump": {"a": inf, "b": 2}}
    assert rig.stats.drops == {"historical": 2}


def test_a_template_that_turns_bad_ends_all_its_members(tmp_path):
    rig, node = HostRig(tmp_path, "inputs: [{sparkplug: plant}]", [Sensor("m/a")]), Node()
    motor = metric("m", alias=3, datatype=19, template_value={"metrics": [metric("a", 1.0)]})
    assert rig.send(*node.births("pump", [motor])) == {"pump": {"m/a": 1}}
    change = metric(alias=3, template_value={"metrics": [metric("a", 2.0)]})
    assert rig.send(node.message("DDATA", "pump", [change])) == {"pump": {"m/a": 2}}
    bad = change | {"properties": quality(0)}
    assert rig.send(node.message("DDATA", "pump", [bad])) == {"pump": {"m/a": inf}}


@pytest.mark.parametrize(
    ("inner", "expected"),
    [
        (metric("n", is_null=True), {"m/n/a": inf}),
        (
            metric("n", properties=quality(0), template_value={"metrics": [metric("a", 5.0)]}),
            {"m/n/a": inf},
        ),
        (metric("n", is_historical=True, template_value={"metrics": [metric("a", 5.0)]}), None),
        (metric(None, 5.0, alias=9), {"m/n/a": inf, "m/b": inf}),
    ],
)
def test_a_template_within_a_template_is_judged_like_an_outer_one(tmp_path, inner, expected):
    sensors = [Sensor("m/n/a"), Sensor("m/b")]
    rig, node = HostRig(tmp_path, "inputs: [{sparkplug: plant}]", sensors), Node()
    members = [metric("n", template_value={"metrics": [metric("a", 1.0)]}), metric("b", 2.0)]
    births = node.births("pump", [metric("m", template_value={"metrics": members})])
    assert rig.send(*births) == {"pump": {"m/n/a": 1, "m/b": 2}}
    change = metric("m", template_value={"metrics": [inner]})
    assert rig.send(node.message("DDATA", "pump", [change])).get("pump") == expected


def birth_number(value):
    return [metric("bdSeq", datatype=DataType.INT64, long_value=value)]


def test_the_death_that_matches_the_birth_ends_the_values_at_once(rig):
    node = Node()
    rig.send(node.message("NBIRTH", None, birth_number(4)), node.message("DBIRTH", "pump", BOTH))
    assert rig.send(node.message("NDEATH", None, birth_number(4))) == {"pump": ENDED}
    assert rig.commands == []


@pytest.fixture
def doubted(rig):
    """A node for which a death with another `bdSeq` has just come."""
    node = Node()
    rig.send(node.message("NBIRTH", None, birth_number(1)), node.message("DBIRTH", "pump", BOTH))
    assert rig.send(node.message("NDEATH", None, birth_number(0))) == {}
    assert rig.commands == ["spBv1.0/plant/NCMD/hall"]
    return node


def test_an_old_death_does_not_interrupt_a_node_that_answers(rig, doubted):
    assert rig.send(*doubted.births("pump", BOTH)) == {"pump": {"a": 1, "b": 2}}
    rig.now += host.DOUBT_WAIT
    assert rig.send() == {}


@pytest.mark.parametrize(
    ("skipped", "kind", "device", "expected"),
    [
        (0, "DDATA", "pump", {"pump": {"a": 5, "b": 2}}),
        (0, "DBIRTH", "pump", {"pump": {"a": 5}}),
        (0, "DDATA", "fan", {"pump": {"a": 1, "b": 2}, "fan": {"a": 5}}),
        (0, "DDEATH", "pump", {}),
        (1, "DDATA", "pump", {}),
    ],
)
def test_a_misnumbered_death_ends_the_values_until_a_message_in_sequence(
    rig, doubted, skipped, kind, device, expected
):
    rig.now += host.DOUBT_WAIT
    assert rig.send() == {"pump": ENDED}
    doubted.sequence += skipped
    assert rig.send(doubted.message(kind, device, {"a": 5.0})) == expected


def test_a_message_that_comes_twice_is_no_gap_but_another_with_its_number_is(rig, node):
    data = node.message("DDATA", "pump", {"a": 5.0})
    assert rig.send(data, data) == {"pump": {"a": 5}} and rig.stats.drops == {"repeated": 1}
    node.sequence -= 1
    assert rig.send(node.message("DDATA", "pump", {"a": 6.0})) == {"pump": ENDED}


def test_a_devices_death_leaves_its_neighbour(rig, node):
    rig.send(node.message("DBIRTH", "fan", {"a": 5.0}))
    assert rig.send(node.message("DDEATH", "pump")) == {"pump": ENDED}
    assert rig.send(node.message("DDATA", "fan", {"a": 6.0})) == {"fan": {"a": 6}}


@pytest.mark.parametrize("skipped", [0, 1])
def test_an_unknown_alias_or_a_gap_ends_the_values_until_the_next_birth(rig, node, skipped):
    node.sequence += skipped
    data = [metric(None, 5.0, alias=0), *([] if skipped else [metric(None, 6.0, alias=9)])]
    assert rig.send(node.message("DDATA", "pump", data)) == {"pump": ENDED}
    assert rig.send(node.message("DDATA", "pump", data[:1])) == {}
    assert rig.commands == ["spBv1.0/plant/NCMD/hall"]
    assert rig.stats.drops == {"sparkplug_gap": 1, "sparkplug_unborn": 1}


def test_a_rebirth_ends_only_what_it_no_longer_declares(rig, node):
    rig.send(node.message("DBIRTH", "fan", {"a": 5.0}))
    swapped = [metric("a", 3.0, alias=1)]
    assert rig.send(*node.births("pump", swapped)) == {"pump": {"a": 3, "b": inf}}
    assert rig.send(node.message("DDATA", "pump", [metric(None, 4.0, alias=1)])) == {
        "pump": {"a": 4}
    }
    rig.now += host.BIRTH_WAIT
    assert rig.send() == {"fan": {"a": inf}}


def test_a_broken_link_ends_the_values_and_brings_a_request(rig, node):
    rig.connected = False
    assert rig.send() == {"pump": ENDED}
    rig.connected = True
    rig.send()
    assert rig.commands == ["spBv1.0/plant/NCMD/hall"]


def test_requests_to_a_node_that_never_answers_back_off(rig):
    node, asked = Node(), []
    for second in range(1000):
        rig.now, before = START + second, len(rig.commands)
        rig.send(node.message("DDATA", "pump", [metric(None, 1.0, alias=0)]))
        asked += [second] * (len(rig.commands) - before)
    assert asked == [0, 5, 15, 35, 75, 155, 315, 615, 915]


def test_with_rebirth_false_nothing_is_published(tmp_path):
    rig = HostRig(tmp_path, "inputs: [{sparkplug: plant/hall, rebirth: false}]", SENSORS)
    rig.send(Node().message("DDATA", "pump", [metric(None, 1.0, alias=0)]))
    assert rig.commands == [] and rig.stats.drops == {"sparkplug_unborn": 1}


def test_two_nodes_devices_of_one_name_are_never_merged(rig, node, caplog):
    rig.send(node.message("NDEATH"))
    assert rig.send(*Node("yard").births("pump", BOTH)) == {}
    assert 'asset: "{node}-{device}"' in caplog.text
    rig.reconfigure('inputs: [{sparkplug: plant, asset: "{node}-{device}"}]')
    assert list(rig.send(*Node("yard").births("pump", BOTH))) == ["yard-pump"]


def test_an_asset_keeps_its_node_until_the_inputs_leave_that_out(rig, node):
    rig.send(node.message("NDEATH"))
    rig.reconfigure("inputs: [{sparkplug: plant, rebirth: false}]")
    assert rig.send(*Node("yard").births("pump", BOTH)) == {}
    rig.reconfigure("inputs: [{sparkplug: plant/yard}]")
    rig.reconfigure("inputs: [{sparkplug: plant}]")
    assert rig.send(*node.births("pump", BOTH)) == {}
    assert list(rig.send(*Node("yard").births("pump", BOTH))) == ["pump"]


@pytest.mark.parametrize("asset", ["plant", "{group}"])
def test_two_nodes_can_feed_one_asset(tmp_path, asset):
    rig = HostRig(tmp_path, f'inputs: [{{sparkplug: plant, asset: "{asset}"}}]', SENSORS)
    hall, yard = Node(), Node("yard")
    births = hall.births("d", {"a": 1.0}) + yard.births("d", {"b": 2.0})
    assert rig.send(*births) == {"plant": {"a": 1, "b": 2}}
    assert rig.send(yard.message("NDEATH")) == {"plant": {"b": inf}}


@pytest.mark.parametrize("asset", ["plant", "{group}"])
@pytest.mark.parametrize(
    ("inputs", "sensors"), [("plant/yard", "{}"), ("plant", "{a: {alias: fan/a}}")]
)
def test_a_dead_devices_sensor_goes_to_another_only_if_the_configuration_says_so(
    tmp_path, asset, inputs, sensors
):
    rig = HostRig(tmp_path, f'inputs: [{{sparkplug: plant, asset: "{asset}"}}]', SENSORS)
    hall, yard = Node(), Node("yard")
    for _ in range(2):
        assert rig.send(*hall.births("pump", {"a": 1.0})) == {"plant": {"a": 1}}
        rig.send(hall.message("NDEATH"))
        assert rig.send(*yard.births("fan", {"a": 7.0, "b": 2.0})) == {"plant": {"b": 2}}
    assert rig.stats.drops == {"sparkplug_clash": 2}
    rig.reconfigure(f'inputs: [{{sparkplug: {inputs}, asset: "{asset}"}}]\nsensors: {sensors}')
    assert rig.send(yard.message("DDATA", "fan", {"a": 8.0})) == {"plant": {"a": 8}}


def test_an_alias_that_moves_a_devices_metric_frees_its_former_sensor(tmp_path):
    config = "inputs: [{sparkplug: plant, asset: line}]"
    rig, hall, yard = HostRig(tmp_path, config, SENSORS), Node(), Node("yard")
    births = hall.births("pump", {"a": 1.0}) + yard.births("fan", {"a": 2.0})
    assert rig.send(*births) == {"line": {"a": 1}}
    rig.reconfigure(config + "\nsensors: {b: {alias: pump/a}}")
    data = hall.message("DDATA", "pump", {"a": 3.0}), yard.message("DDATA", "fan", {"a": 4.0})
    assert rig.send(*data) == {"line": {"b": 3, "a": 4}}


def test_devices_of_one_asset_share_no_sensor(tmp_path):
    config = "inputs: [{sparkplug: plant, asset: line}]\nsensors: {b: {alias: fan/a}}"
    rig, node = HostRig(tmp_path, config, SENSORS), Node()
    births = [node.message("NBIRTH")]
    births += [node.message("DBIRTH", name, {"a": n}) for n, name in enumerate(("p", "fan", "q"))]
    assert rig.send(*births) == {"line": {"a": 0, "b": 1}}
    assert rig.stats.drops == {"sparkplug_clash": 1}


def test_a_nodes_own_metrics_are_an_asset_of_its_name(rig):
    assert rig.send(Node().message("NBIRTH", None, BOTH)) == {"hall": {"a": 1, "b": 2}}


def test_retained_messages_and_other_gateways_estimates_are_no_readings(rig):
    node = Node()
    retained = [(topic, data, True) for topic, data, _ in node.births("pump", BOTH)]
    assert rig.send(*retained, node.message("NBIRTH", None, BOTH, uuid=ESTIMATES)) == {}
    assert rig.stats.drops == {"retained": 2} and rig.commands == []


def test_a_compressed_payload_cannot_expand_beyond_the_limit(rig, node):
    topic, data, _ = node.message("DDATA", "pump", {"a": 5.0}, body=bytes(1 << 20))
    small = payload_class()(uuid=COMPRESSED, body=zlib.compress(data)).SerializeToString()
    assert rig.send((topic, small, False)) == {} and rig.stats.drops == {"malformed": 1}


def test_a_flood_of_nodes_and_metrics_is_bounded_and_displaces_no_sensor(rig, node, monkeypatch):
    monkeypatch.setattr(host, "MAX_METRICS", 2000)
    junk = [metric(f"junk{n}", 1.0, alias=n) for n in range(5)]

    def flood(first):
        for number in range(first, first + 2500):
            rig.send(*Node(f"born{number}").births("d", junk))
            rig.send(Node(f"unborn{number}").message("NDATA", None, [metric(None, 1.0, alias=0)]))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        flood(10_000)  # every table fills, and reaches its final size
        growth = -flood(20_000) + flood(30_000)
    finally:
        tracemalloc.stop()
    assert growth < 200_000 and len(rig.commands) <= 20
    assert rig.send(node.message("DDATA", "pump", {"a": 5.0})) == {"pump": {"a": 5}}
    assert list(rig.send(*Node("late").births("fan", BOTH))) == ["fan"]
    rig.send(*Node("huge").births("d", [metric(f"m{n}", 1.0) for n in range(2000)]))
    assert rig.stats.drops["sparkplug_limit"] == 1


def test_without_protobuf_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.protobuf", None)
    with pytest.raises(InputError, match=r'pip install "\.\[sparkplug\]"'):
        payload.payload_class.__wrapped__()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{sparkplug: spBv1.0/plant}", "GROUP or GROUP/NODE"),
        ("{sparkplug: plant/+}", "without wildcards"),
        ('{sparkplug: plant, asset: "{asset}"}', "the placeholders are"),
        ("{sparkplug: plant, topic: x}", "topic: unknown key"),
    ],
)
def test_a_mistaken_input_is_named(tmp_path, text, problem):
    (tmp_path / "gateway.yaml").write_text(f"inputs: [{text}]")
    with pytest.raises(InputError, match=problem):
        load_config(tmp_path / "gateway.yaml")
