import os
import re
import signal
import subprocess
import sys
import time
from urllib.request import ProxyHandler, build_opener

import pytest

from firmware_sim.cli import main
from firmware_sim.plant import simulate
from testbed.mosquitto import wait_for


def start_demo(folder, *arguments):
    """In a process group and a temporary folder of its own, so that leftovers can be seen."""
    (folder / "scratch").mkdir()
    return subprocess.Popen(
        [sys.executable, "-m", "firmware_sim.cli", "demo", *arguments],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(folder / "scratch")},
        start_new_session=True,
    )


def assert_nothing_is_left(demo, folder):
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.pid, 0)
    assert not list((folder / "scratch").iterdir())


def test_the_demo_catches_its_anomaly_and_its_drift_and_ends_by_itself(tmp_path):
    demo = start_demo(tmp_path, "--seconds", "2")
    screen, _ = demo.communicate(timeout=600)
    assert demo.returncode == 0
    assert re.search(r"Virtual sensor +Unit +True +Virtual", screen)
    assert "1,440 frames came back" in screen
    assert re.search(r"The anomaly injected at frame \d+ was caught", screen)
    assert re.search(r"The drift injected at frame \d+ was caught", screen)
    assert "RMS errors leave out" in screen
    assert "What to try next" in screen
    assert_nothing_is_left(demo, tmp_path)


def test_a_demo_of_a_recorded_history_leaves_nothing_behind_when_it_is_stopped(tmp_path):
    path = tmp_path / "history.csv"
    simulate(1000, sensors=10).write_csv(path)
    path.write_text(path.read_text().replace("_", "[/]"))
    with start_demo(tmp_path, str(path), "--physical", "4", "--seconds", "100") as demo:
        try:
            assert next(demo.stdout).startswith("4 sensors stay physical")
            assert "Playing the next 200 rows" in next(demo.stdout)
            assert any("[/]" in line and "±" in line for line in demo.stdout)
        finally:
            demo.send_signal(signal.SIGTERM)
            demo.communicate(timeout=60)
    assert demo.returncode == 1
    assert_nothing_is_left(demo, tmp_path)


def test_a_missing_history_gets_one_message(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert main(["demo", str(tmp_path / "absent.csv")]) == 2
    assert "absent.csv" in capsys.readouterr().err


def test_the_dashboards_demo_shows_its_pumps_alarms_until_it_is_stopped(tmp_path):
    with start_demo(tmp_path, "--dashboard", "--physical", "10") as demo:
        try:
            url = next(demo.stdout).split()[-1]
            direct = build_opener(ProxyHandler({}))

            def page(name):
                time.sleep(0.3)  # so that the polling leaves the processor to the demo
                with direct.open(url + name) as response:
                    return response.read().decode()

            wait_for(lambda: "pump-6" in page("shadow") and "pump-3" in page("alarms"))
        finally:
            demo.send_signal(signal.SIGTERM)
            demo.communicate(timeout=60)
    assert demo.returncode == 0
    assert_nothing_is_left(demo, tmp_path)
