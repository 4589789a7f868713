import http.client
import shutil
import socket
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from edge.cli import main
from edge.config.settings import Endpoint
from edge.mqtt.stats import COUNTS
from edge.service import metrics
from testbed.daemon import Daemon
from testbed.mosquitto import wait_for
from testbed.ports import free_port

STATUS, STATS = "softgauge/shed/status", "softgauge/shed/stats"


def get(port, path="/metrics"):
    link = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        link.request("GET", path)
        response = link.getresponse()
        return response.status, response.read().decode()
    finally:
        link.close()


def scrape(port):
    """Each series' value, by its name without the prefix and then its labels' values."""
    families = text_string_to_metric_families(get(port)[1])
    return {
        (sample.name.removeprefix("softgauge_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def serving(port):
    try:
        return get(port)[0] == 200
    except ConnectionError:
        return False


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def daemon(tmp_path, broker, peer, bundle_path, port):
    with Daemon(tmp_path, broker, bundle_path, metrics=f"127.0.0.1:{port}") as running:
        peer.wait(STATUS)
        yield running


def send_a_fault(peer, asset, rows, bundle):
    sensor = bundle.physical[0]
    for number, row in enumerate(rows[:60]):
        fault = {sensor.name: sensor.mean + 50 * sensor.deviation} if number > 40 else {}
        peer.publish(f"plant/{asset}", row | fault)
    return peer.wait(f"softgauge/shed/{asset}/readings", 60)[-1]


def test_the_metrics_agree_with_what_is_published(daemon, peer, port, rows, bundle):
    name = 'pump "é" \\ {1}'
    peer.publish("plant/other", "{")
    last = send_a_fault(peer, name, rows, bundle)
    (start,) = peer.wait(f"softgauge/shed/{name}/events")
    found = scrape(port)
    assert found["frames_total",] == 60
    assert found["drops_total", "malformed"] == found["connected",] == 1
    assert found["info", bundle.fingerprint[:12], bundle.date, "shed"] == 1
    assert found["assets", last["quality"]] == found["asset_open_episodes", name] == 1
    assert found["open_episodes", start["kind"], last["severity"]] == 1
    assert found["asset_score", name] == pytest.approx(last["score"], rel=1e-2, abs=1e-2)
    assert found["asset_drift_score", name] == pytest.approx(last["drift_score"], abs=1e-2)
    assert get(port, "/other")[0] == 404
    assert tuple(metrics.COUNTS) == COUNTS


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_promtool_accepts_them_with_and_without_assets(daemon, peer, port, rows, bundle):
    empty = get(port)[1]
    peer.publish("plant/other", "{")
    send_a_fault(peer, 'pump "é" \\', rows, bundle)
    for text in (empty, get(port)[1]):
        command = ["promtool", "check", "metrics"]
        result = subprocess.run(command, input=text.encode(), capture_output=True)
        assert result.returncode == 0, result.stderr


def test_a_hundred_assets_have_series_and_one_with_an_alarm_is_among_them(
    daemon, peer, port, rows, bundle
):
    for number in range(150):
        peer.publish(f"plant/pump-{number}", rows[0])
    send_a_fault(peer, "last", rows, bundle)
    found = scrape(port)
    assert sum(key[0] == "asset_score" for key in found) == 100
    assert found["asset_severity", "last"] >= 1
    assert sum(value for key, value in found.items() if key[0] == "assets") == 151


def test_clients_that_say_nothing_hold_up_no_frame(daemon, peer, port, rows):
    links = [socket.create_connection(("127.0.0.1", port)) for _ in range(40)]
    assert links[-1].recv(1) == b""  # beyond the limit, so it was closed
    peer.publish("plant/pump", rows[0])
    peer.wait("softgauge/shed/pump/readings")
    for link in links:
        link.close()
    wait_for(lambda: serving(port), "a scrape")
    assert "Traceback" not in daemon.log


def test_a_reload_moves_the_endpoint_unless_it_is_refused(daemon, port):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        daemon.reload(metrics=(taken := f"127.0.0.1:{busy.getsockname()[1]}"))
        daemon.says(f"metrics: cannot listen on {taken}: Address already in use")
    other = free_port()
    daemon.reload(metrics=other, name="barn")
    daemon.says("not reloaded", 2)
    assert (serving(port), serving(other)) == (True, False)
    daemon.reload(name="shed")
    daemon.says("reloaded /")
    assert (serving(port), serving(other)) == (False, True)
    daemon.reload(metrics=None)
    daemon.says("reloaded /", 2)
    assert not serving(other)


def test_a_busy_port_stops_the_start(tmp_path, broker, bundle_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        address = f"127.0.0.1:{busy.getsockname()[1]}"
        with Daemon(tmp_path, broker, bundle_path, metrics=address) as daemon:
            assert daemon.process.wait(60) == 2
    assert f"cannot listen on {address}: Address already in use" in daemon.log


def test_the_library_is_needed_only_when_configured(
    tmp_path, broker, bundle_path, monkeypatch, capsys
):
    with Daemon(tmp_path, broker, bundle_path, env={"PYTHONPROFILEIMPORTTIME": "1"}) as daemon:
        daemon.says("ready:")
    assert "edge.service.metrics" in daemon.log and "prometheus" not in daemon.log
    daemon.configure(metrics=9464)
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    assert main(["check", "--listen", "0", "-c", str(daemon.file)]) == 2
    assert 'pip install ".[metrics]"' in capsys.readouterr().err


@pytest.mark.parametrize("text", [":9464", "0", "70000", "true", "pi.local:9464", "127.0.0.1"])
def test_an_address_that_is_unclear_is_refused(text):
    with pytest.raises(ValueError, match=r"such as 127\.0\.0\.1:9464"):
        Endpoint.parse(text)
