"""The playbooks, run by Ansible over local connections against running gateways."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from edge.bundle import load_bundle
from edge.service import control
from testbed.daemon import ROOT, Daemon
from testbed.mosquitto import Broker

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="activate needs Linux")


def ansible(program, *arguments, folder):
    environment = {"ANSIBLE_HOME": str(folder), "LC_ALL": "C.UTF-8"}
    return subprocess.run(
        [Path(sys.executable).with_name(program), *arguments],
        cwd=folder,
        env=os.environ | environment | {"ANSIBLE_PIPELINING": "1", "ANSIBLE_NOCOLOR": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_the_example_inventory_lists_gateways(tmp_path):
    inventory = ROOT / "ansible/inventory.example.yaml"
    listed = ansible("ansible-inventory", "-i", inventory, "--list", folder=tmp_path)
    assert json.loads(listed.stdout)["gateways"]["hosts"][0] == "pump-house.local"


def test_a_rollout_stops_at_a_failed_trial_and_both_playbooks_can_be_repeated(
    tmp_path, bundle_path
):
    sensor_map = shutil.copytree(bundle_path, tmp_path / "new one") / "sensor_map.yaml"
    sensor_map.write_text(sensor_map.read_text().replace("to: '2026-03-04", "to: '2026-09-09"))
    old, new = load_bundle(bundle_path).label, load_bundle(sensor_map.parent).label

    def play(name):
        """The exit status, and the number of changes on each gateway that was reached."""
        arguments = "-i", "inventory.json", ROOT / "ansible" / name, "-e", "bundle='new one'"
        ran = ansible("ansible-playbook", *arguments, folder=tmp_path)
        print(ran.stdout, ran.stderr)
        changes = re.findall(r"(?m)^(\w+) +: ok=\d+ +changed=(\d+)", ran.stdout)
        return ran.returncode, {host: int(count) for host, count in changes}

    def labels():
        return [control.ask(each.file, control.REPORT, 60).label for each in gateways.values()]

    with Broker(tmp_path) as broker, ExitStack() as stack:
        gateways = {}
        for name in ("shed", "barn"):
            folder = shutil.copytree(bundle_path, tmp_path / name / "bundle").parent
            gateways[name] = stack.enter_context(Daemon(folder, broker, "bundle", name=name))
            gateways[name].says("ready:")
        program = tmp_path / "softgauge-edge"
        program.write_text(f'#!/bin/sh\ncd "{ROOT}" && exec "{sys.executable}" -m edge.cli "$@"\n')
        program.chmod(0o755)
        shared = {
            "ansible_connection": "local",
            "ansible_become": False,
            "ansible_python_interpreter": sys.executable,
            "ansible_remote_tmp": str(tmp_path / "remote"),
            "softgauge_edge": str(program),
            "trial_seconds": 0.3,
            "watch_seconds": 0,
        }
        hosts = {name: {"softgauge_config": str(each.file)} for name, each in gateways.items()}
        inventory = {"gateways": {"hosts": hosts, "vars": shared}}
        (tmp_path / "inventory.json").write_text(json.dumps(inventory))

        gateways["shed"].configure(name="renamed")  # which makes it refuse every reload
        assert (play("rollout.yaml"), labels()) == ((2, {"shed": 0}), [old, old])
        gateways["shed"].configure(name="shed")
        activate = [program, "activate", sensor_map.parent, "--watch", "0"]
        subprocess.run([*activate, "-c", gateways["shed"].file], check=True)
        assert (play("rollout.yaml"), labels()) == ((0, {"shed": 0, "barn": 1}), [new, new])
        subprocess.run(
            [program, "rollback", "--watch", "0", "-c", gateways["shed"].file], check=True
        )
        assert (play("rollback.yaml"), labels()) == ((0, {"shed": 0, "barn": 1}), [old, old])
