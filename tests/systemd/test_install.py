"""What can be checked without root. boot.sh runs the installer and the unit under systemd."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SYSTEMD = Path(__file__).parents[2] / "systemd"


def choose(architecture, python):
    command = [sys.executable, SYSTEMD / "requirements.py", architecture, python]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("architecture", ["armhf", "arm64"])
def test_bookworm_gets_the_old_runtime_and_a_numpy_that_it_can_use(architecture):
    wanted = choose(architecture, "3.11").stdout
    assert "tflite-runtime==2.14.0\n" in wanted and "numpy<2\n" in wanted and "paho" in wanted
    assert "litert" not in wanted


def test_trixie_gets_litert_and_any_numpy():
    wanted = choose("arm64", "3.13").stdout
    assert "ai-edge-litert" in wanted
    assert "tflite-runtime" not in wanted and "numpy<2" not in wanted


def test_the_installer_includes_sparkplug_and_metrics():
    wanted = choose("armhf", "3.11").stdout
    assert "protobuf" in wanted and "prometheus-client" in wanted


@pytest.mark.parametrize(
    ("architecture", "python", "advice"),
    [("armhf", "3.13", "(64-bit)"), ("armv6l", "3.11", "Zero 2 W"), ("arm64", "3.9", "3.11 to")],
)
def test_a_system_with_no_runtime_is_told_what_to_do(architecture, python, advice):
    result = choose(architecture, python)
    assert (result.returncode, result.stdout) == (1, "")
    assert advice in result.stderr


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_the_unit_has_an_exposure_of_at_most_two():
    command = ["systemd-analyze", "security", "--offline=true", "--threshold=20"]
    result = subprocess.run([*command, SYSTEMD / "softgauge.service"], capture_output=True)
    assert result.returncode == 0, result.stdout.decode()
