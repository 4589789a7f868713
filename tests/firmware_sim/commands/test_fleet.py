import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from firmware_sim.cli import main
from firmware_sim.commands.fleet import load_scenario
from firmware_sim.dialects import DIALECTS
from firmware_sim.plant import simulate
from firmware_sim.scenario import DEFAULT_DIALECTS
from testbed.daemon import Daemon
from testbed.mosquitto import Broker, needs_mosquitto
from testbed.site import INPUTS

MANUAL = Path(__file__).parents[3] / "docs/commands.md"


@pytest.fixture
def daemon(tmp_path, bundle_path):
    """Configured for the fleet, and not yet started."""
    with Broker(tmp_path) as broker:
        yield Daemon(tmp_path, broker, bundle_path, inputs=INPUTS)


@pytest.fixture
def fleet(daemon, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, scenario=None):
        if scenario is not None:
            (tmp_path / "scenario.yaml").write_text(scenario)
            arguments += (tmp_path / "scenario.yaml",)
        status = main(["fleet", "-c", str(daemon.file), *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


def test_every_dialect_reaches_the_gateway_in_real_time(daemon, fleet):
    scenario = {
        "assets": 6,
        "frames": 1,
        "speed": 1,
        "firmware": [{"dialect": d} for d in DIALECTS],
    }
    with daemon:
        status, out, _ = fleet(scenario=yaml.safe_dump(scenario))
    assert status == 0
    assert re.search(r"Frames: +6 sent, 0 lost", out)
    assert re.search(r"Assets: +6 of 6 served, 0 by more", out)
    assert re.search(r"Wrong but good: +0 frames", out)


def test_a_recorded_history_is_played_and_its_incident_is_scored(daemon, fleet, tmp_path):
    simulate(300, seed=9).write_csv(tmp_path / "later.csv")
    scenario = "assets: 2\nincidents:\n  - {kind: absurd, start: 50, frames: 9, asset: 1}"
    options = "--history", tmp_path / "later.csv", "--frames", 100, "--speed", 20_000
    with daemon:
        status, out, _ = fleet(*options, scenario=scenario)
    assert status == 0
    assert re.search(r"Frames: +200 sent, 0 lost", out)
    assert re.search(r"absurd at 50 +sim-001 +\w+ +0 frames +0 frames", out)


@needs_mosquitto
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_devices_use_the_gateway_s_login_and_tls_and_return_from_reboots(daemon, fleet, tmp_path):
    (tmp_path / "password").write_text("hunter2\n")
    for command in (
        "mosquitto_passwd -b -c users me hunter2",
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key"
        " -out crt -subj /CN=broker -addext subjectAltName=IP:127.0.0.1",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    settings = f"password_file {tmp_path}/users\ncertfile {tmp_path}/crt\nkeyfile {tmp_path}/key"
    with Broker(tmp_path, settings) as strict:
        login = {"username": "me", "password_file": "password", "tls": {"ca": "crt"}}
        daemon.configure(broker=strict.url.replace("mqtt", "mqtts"), **login)
        with daemon:
            scenario = "{assets: 2, frames: 100, speed: 6000, firmware: {reboot: 0.05}}"
            status, out, err = fleet(scenario=scenario)
    assert status == 0
    assert re.search(r"Assets: +2 of 2 served", out)
    assert strict.log.read_text().count(" as sim-000-node0") > 1
    assert "hunter2" not in out + err


def test_missing_gateway_inputs_are_listed(daemon, fleet):
    daemon.configure(inputs=[{"topic": "plant/{asset}"}])
    status, _, err = fleet()
    assert status == 2
    assert yaml.safe_load(err.partition("\n")[2]) == [
        DIALECTS[name].input for name in DEFAULT_DIALECTS[1:]
    ]


@needs_mosquitto
def test_a_refused_login_is_named(fleet, tmp_path):
    with Broker(tmp_path, "allow_anonymous false") as strict:
        status, _, err = fleet("--broker", strict.url, "--assets", 1)
    assert status == 2
    assert "connections failed: Not authorized" in err


def test_an_absent_broker_is_named(fleet, tmp_path):
    with Broker(tmp_path) as gone:
        pass
    status, _, err = fleet("--broker", gone.url)
    assert status == 2
    assert err.startswith(gone.url)
    assert "Connection refused" in err


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("asets: 3", 'asets: unknown key; did you mean "assets"?'),
        ("firmware: {loss: 5%}", 'firmware.loss: "5%" is not a number from 0 to 1'),
        ("firmware: {dialect: tazmota}", 'did you mean "tasmota"?'),
        ("firmware: {dialect: bare}", "firmware[0]: bare payloads carry no time"),
        ("firmware: {devices: 11}", "11 devices, but only 10 sensors are physical"),
        ("assets: 600\nfirmware: {devices: 2}", "1,200 devices; at most 1,000"),
        ("assets: 1000\nframes: 20000", "at most 10,000,000"),
        ("incidents: {kind: bias}", '"start" is missing'),
        ("incidents: {kind: bias, start: 720}", "starts at frame 720 of a run of 720"),
        ("incidents: {kind: bias, start: 1, asset: 20}", "numbered 0 to 19"),
        ("incidents: {kind: bias, start: 1, sensors: x}", '"x" is not a physical sensor; those'),
        ("incidents: {kind: drift, start: 1, sensors: flow}", "use a ramp"),
    ],
)
def test_a_mistaken_scenario_is_refused_with_its_cause(fleet, scenario, message):
    status, _, err = fleet(scenario=scenario)
    assert status == 2
    assert "scenario.yaml: " in err
    assert message in err


def test_the_manual_s_scenario_loads(tmp_path):
    (text,) = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    (tmp_path / "scenario.yaml").write_text(text)
    assert len(load_scenario(tmp_path / "scenario.yaml").incidents) == 3
