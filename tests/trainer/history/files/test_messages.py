import json

import pytest

from tests.histories import column, every, notes, wave

STAMPS = every(60, 12)


def log(line, messages):
    """`messages(i)` gives the topics and payloads of minute i."""
    lines = [
        line.format(t=stamp, epoch=1710288000 + 60 * i, topic=topic, payload=payload)
        if "json" not in line
        else json.dumps({"tst": f"{stamp}", "topic": topic, "qos": 0, "payload": payload})
        for i, stamp in enumerate(STAMPS)
        for topic, payload in messages(i)
    ]
    return "\n".join(lines) + "\n"


def rooms(i):
    for at, room in enumerate(("home/a", "home/living room")):
        yield room, json.dumps({"temp": wave(12, at)[i], "air": {"rh": wave(12, at + 2)[i]}})


@pytest.mark.parametrize(
    "line",
    [
        "{t:%FT%TZ}\t{topic}\t{payload}",
        "{t:%FT%T+0000} {topic} {payload}",
        "{t:%F %T},{topic},{payload}",
        "{t:%d.%m.%Y %T};{topic};{payload}",
        "{epoch}.000 {topic} {payload}",
        "[{t:%F %T}] {topic}: {payload}",
        "{t:%F %T} | {topic} | {payload}",
        "{t:%F %T}\t{topic}\t0\t{payload}",
        "json",
    ],
)
@pytest.mark.parametrize("headed", [False, True])
def test_each_topic_and_key_of_a_log_is_a_sensor(read, line, headed):
    header = "time\ttopic\tpayload\n" * (headed and line.count("\t") == 2)
    history = read(header + log(line, rooms))
    assert history.names == [
        f"home/{r}.{k}" for r in ("a", "living room") for k in ("temp", "air.rh")
    ]
    assert history.readings.T.tolist() == [wave(12, phase) for phase in (0, 2, 1, 3)]
    assert history.times[0] == 1710288000


def test_payloads_may_be_quoted_in_a_csv_file(read):
    def quoted(i):
        return [(topic, '"' + text.replace('"', '""') + '"') for topic, text in rooms(i)]

    history = read("Time,Topic,Message\n" + log("{t},{topic},{payload}", quoted))
    assert column(history, "home/living room.air.rh") == wave(12, 3)


def test_a_log_may_mix_objects_bare_values_text_and_the_gateways_own_messages(read):
    def mixed(i):
        yield "tele/plug/SENSOR", '{"Power": ' + ("nan" if i == 3 else str(wave(12)[i])) + "}"
        yield "shed/temp", wave(12, 1)[i]
        yield "shed/door", ["ON", "OFF"][i % 2]
        yield "shed/status", "online"
        yield "softgauge/gateway/main/readings", json.dumps({"values": {"x": i}})
        yield from [("tele/plug/SENSOR", '{"Power": 1')] * (i == 5)

    history = read(log("{t} {topic} {payload}", mixed))
    assert history.names == ["tele/plug/SENSOR.Power", "shed/temp", "shed/door"]
    assert column(history, "tele/plug/SENSOR.Power") == [*wave(3), None, *wave(12)[4:]]
    assert (column(history, "shed/temp"), column(history, "shed/door")) == (wave(12, 1), [1, 0] * 6)
    for said in ("12 rows of Softgauge's own", "1 row with an empty or malformed", "shed/status: "):
        assert said in notes(history)


def test_without_a_time_in_the_log_the_payloads_time_counts(read):
    def stamped(i):
        for at, topic in enumerate(("a/x", "b/x")):
            yield topic, json.dumps({"Time": STAMPS[i].isoformat(), "t": wave(12, at)[i]})

    history = read(log("{topic} {payload}", stamped))
    assert (history.names, history.period) == (["a/x.t", "b/x.t"], 60)


def test_a_log_of_bare_values_is_long_form(read):
    history = read(log("{t} {topic} {payload}", lambda i: [("a/t", wave(12)[i]), ("b/t", i**2)]))
    assert (history.names, column(history, "a/t")) == (["a/t", "b/t"], wave(12))


@pytest.mark.parametrize(
    ("payload", "names"),
    [
        ('{{"model": "X", "id": {id}, "t": {value}}}', ["11.t", "12.t"]),
        ('{{"sensor": "s{id}", "value": {value}, "unit": "C"}}', ["s11", "s12"]),
    ],
)
def test_one_topic_may_carry_several_devices(read, payload, names):
    def shared(i):
        return [("radio/events", payload.format(id=11 + k, value=wave(12, k)[i])) for k in (0, 1)]

    history = read(log("{t} {topic} {payload}", shared))
    assert (history.names, history.readings.T.tolist()) == (names, [wave(12), wave(12, 1)])


def test_zigbee2mqtts_own_log_is_read(read):
    line = "info  {t}: MQTT publish: topic '{topic}', payload '{payload}'"
    assert column(read(log(line, rooms)), "home/living room.temp") == wave(12, 1)


def test_an_export_of_one_topic_needs_no_column_for_it(read):
    text = log("{epoch};{t:%FT%TZ};{payload}", lambda i: list(rooms(i))[:1])
    assert read("Timestamp;Date;Value\n" + text).names == ["temp", "air.rh"]
