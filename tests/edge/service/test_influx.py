"""Line protocol through the real commands, and into a real InfluxDB where one is installed."""

import json
import re
import shutil
import subprocess
from contextlib import suppress
from math import nan
from types import SimpleNamespace
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from edge.config.settings import Config
from edge.mqtt.outputs.influx import InfluxOutput
from edge.mqtt.outputs.readings import silent_frame_object
from testbed.daemon import Daemon
from testbed.mosquitto import wait_for
from testbed.ports import free_port

STATUS, READINGS = "softgauge/shed/status", "softgauge/shed/pump/readings"
INPUTS = [{"topic": "telegraf/#", "format": "influx", "each": "[tags.asset={asset}]"}]
SETTINGS = """
reporting-enabled = false
reporting-disabled = true
bind-address = "127.0.0.1:{}"
meta = {{dir = "meta"}}
data = {{dir = "data", wal-dir = "wal"}}
monitor = {{store-enabled = false}}
http = {{bind-address = "127.0.0.1:{}"}}
"""


@pytest.fixture(scope="module")
def influxdb(tmp_path_factory):
    """A function that writes lines, and returns the rows of a query."""
    if not shutil.which("influxd"):
        pytest.skip("InfluxDB is not installed")
    folder = tmp_path_factory.mktemp("influxdb")
    ports = free_port(), free_port()
    (folder / "influxdb.conf").write_text(SETTINGS.format(*ports))

    def post(path, body):
        url = f"http://127.0.0.1:{ports[1]}/{path}?db=plant"
        with build_opener(ProxyHandler({})).open(url, body, 60) as answer:
            return answer.read()

    def ready():
        assert process.poll() is None
        with suppress(OSError):
            return post("query", b"q=CREATE DATABASE plant")

    def ask(lines, query):
        post("write", lines.encode())
        (series,) = json.loads(post("query", urlencode({"q": query}).encode()))["results"][0][
            "series"
        ]
        return [dict(zip(series["columns"], row, strict=True)) for row in series["values"]]

    with subprocess.Popen(["influxd", "-config", "influxdb.conf"], cwd=folder) as process:
        try:
            wait_for(ready, "InfluxDB")
            yield ask
        finally:
            process.kill()


def line(row):
    names = {name: re.sub("[,= ]", r"\\\g<0>", name) for name in row if name != "time"}
    fields = ",".join(f"{key}={row[name]}" for name, key in names.items())
    return f"plant,asset=pump {fields} {round(row['time'] * 1e9)}\n"


def test_influxdb_gives_back_what_the_readings_say(
    tmp_path, broker, peer, other_bundle_path, rows, influxdb
):
    with Daemon(tmp_path, broker, other_bundle_path, inputs=INPUTS, outputs={"influx": True}):
        peer.wait(STATUS)
        peer.publish("telegraf/pi", "".join(map(line, rows[:3])))
        lines = "".join(peer.wait("softgauge/shed/pump/influx", 3))
    readings, where = peer.heard(READINGS), "WHERE asset = 'pump'"
    stored = influxdb(lines, f"SELECT * FROM softgauge {where}")
    assert {(r["time"], r["sensor"]): (r["value"], r["band"], r["quality"]) for r in stored} == {
        (each["time"], name): (value, each["bands"].get(name), each["qualities"].get(name, "good"))
        for each in readings
        for name, value in each["values"].items()
    }
    frames = influxdb(lines, f"SELECT quality, score FROM softgauge_frame {where}")
    assert frames == [{key: each[key] for key in ("time", "quality", "score")} for each in readings]


def test_influxdb_takes_any_name_and_an_unknown_value(influxdb):
    kept = ["time", "a b,c=d", '"quoted"', "Fluß °C", "a\\b", "#1"]
    stored = dict(zip(kept, kept, strict=True))
    stored |= {"end\\": "end%5C", "a\\,b": "a%5C,b", "a\nm v=1": "a%0Am v=1"}
    frame, sent = silent_frame_object(0.25, list(stored), list(stored)[:1], ()), []
    frame["values"] = dict.fromkeys(stored, 1e-7) | {"time": nan}
    session = SimpleNamespace(publish=lambda _, payload: sent.append(payload.decode()))
    InfluxOutput(Config((), name="a b"), stored).publish(session, "x=1, y", frame)
    rows = influxdb(*sent, "SELECT * FROM softgauge WHERE asset = 'x=1, y' AND gateway = 'a b'")
    expected = dict.fromkeys(stored.values(), 1e-7) | {"time": None}
    assert {row["sensor"]: row["value"] for row in rows} == expected
    assert {(row["time"], row["quality"]) for row in rows} == {
        ("1970-01-01T00:00:00.25Z", "unknown")
    }


def test_the_gateways_own_lines_are_no_input_even_when_relayed(
    tmp_path, broker, peer, bundle_path, rows
):
    relayed = {"each": "[tags.sensor={sensor}]", "asset": "pump"}
    inputs = [*INPUTS, {"topic": "#", "format": "influx", **relayed}]
    with Daemon(tmp_path, broker, bundle_path, inputs=inputs, outputs={"influx": True}) as daemon:
        peer.wait(STATUS)
        peer.publish("telegraf/pi", line(rows[0]))
        peer.publish("telegraf/relay", peer.wait("softgauge/shed/pump/influx")[0])
        daemon.says("a gateway's own output")
        peer.publish("telegraf/pi", line(rows[1]))
        assert len(peer.wait(READINGS, 2)[1]["bands"]) == len(peer.heard(READINGS)[0]["bands"])


@pytest.mark.parametrize("command", [("check", "--listen", "60"), ("record",)])
def test_check_and_record_read_line_protocol(tmp_path, broker, peer, bundle_path, rows, command):
    with Daemon(tmp_path, broker, bundle_path, command=command, inputs=INPUTS) as daemon:
        daemon.says("connected to")
        peer.publish("telegraf/pi", line(rows[0]))
        peer.publish("telegraf/pi", "junk")
        daemon.says("not line protocol")
        daemon.stop()
    count = len(rows[0]) - 1
    assert f"Heard {count} of" in daemon.log or f"recorded {count} readings" in daemon.log
