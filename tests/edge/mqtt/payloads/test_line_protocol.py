import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.mqtt.payloads.line_protocol import parse
from edge.mqtt.values import Rejected
from edge.sensor import Sensor
from testbed.recipes import RouterRig

SENSORS = [Sensor("air"), Sensor("flow")]


def points(payload):
    causes = []
    return parse(payload, lambda cause, _: causes.append(cause)), causes


def test_every_type_and_escape_is_read():
    line = rb'a\ b\,c,k\=1=v\ \,\=,p=C:\x f\ 1=-1.5e3,i=-2i,u=3u,t=T,f=false,s="a \"b\", \\" -5'
    fields = {"f 1": -1500, "i": -2, "u": 3, "t": True, "f": False, "s": 'a "b", \\'}
    tags = {"k=1": "v ,=", "p": "C:\\x"}
    assert points(line) == (
        [{"name": "a b,c", "tags": tags, "fields": fields, "timestamp": -5}],
        [],
    )


def test_a_malformed_line_costs_only_itself_and_a_string_may_hold_a_line():
    found, causes = points(b'# note\r\n\r\nm a=1\r\nm a=2 x\nm b="\nm a=3\n"\nm a="open\nm a=4\0')
    assert [each["fields"] for each in found] == [{"a": 1}, {"b": "\nm a=3\n"}, {"a": 4}]
    assert causes == ["malformed"]


@pytest.mark.parametrize(
    "unit", [b"\\", b'm a="x\n', b"m,a=b", b" ", b"m a=1,", b'm a="\\"\n', b"1"]
)
def test_megabytes_of_junk_are_rejected(unit):
    with pytest.raises(Rejected):
        points(unit * ((1 << 20) // len(unit)))


@given(st.text('ma1,= "\\\n#it.', max_size=30))
def test_any_text_gives_points_or_is_rejected(text):
    try:
        assert all(each["fields"] for each in points(text.encode())[0])
    except Rejected as rejection:
        assert rejection.args[0] in ("malformed", "empty")


@pytest.mark.parametrize(
    ("keys", "payload"),
    [
        ("", b"m flow=3 1772612102000000000\nm air=2,other=1 1772612102000000000"),
        ("", b"m air=2,flow=3i 1772612102"),
        (", each: '[name={sensor}]'", b"air value=2 1772612102000\nflow value=3 1772612102000"),
        (", each: 'fields.{sensor}'", b"m air=2,flow=3 1772612102"),
        (", value: fields, time: timestamp", b"m air=2,flow=3 1772612102"),
        (", where: {tags.t: x}", b"m,t=x air=2,flow=3 1772612102\nm,t=y air=9 1772612102"),
    ],
)
def test_points_are_reached_as_in_telegrafs_json(tmp_path, keys, payload):
    rig = RouterRig(tmp_path, f"inputs: [{{topic: t, format: influx{keys}}}]", SENSORS)
    time = "2026-03-04T08:15:02Z"
    assert rig.send(b"t", payload) == [f"main air 2 {time}", f"main flow 3 {time}"]
