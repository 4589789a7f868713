import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import yaml

from edge.bundle import load_bundle
from firmware_sim.plant import simulate
from tests import command_line
from tests.examples import names, pairs


def softgauge(*arguments):
    command = [sys.executable, "-m", "trainer.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def history(tmp_path):
    simulate(600).write_csv(tmp_path / "history.csv")
    return tmp_path / "history.csv"


def test_training_writes_a_bundle_and_a_table_and_one_seed_gives_one_bundle(history, tmp_path):
    runs = [softgauge("train", history, "-o", tmp_path / n, "--physical", 9) for n in "ab"]
    assert [run.returncode for run in runs] == [0, 0]
    assert "Verdict: provisional" in runs[0].stdout and "can go" not in runs[0].stdout
    assert runs[0].stdout.count("may go after a shadow run") > 1
    assert "Errors were tested on the last fifth of 2026-03-02 to 2026-03-02." in runs[0].stdout
    assert "Preparing 600 rows" in runs[0].stderr
    sensor_map = yaml.safe_load((tmp_path / "a" / "sensor_map.yaml").read_text())
    assert (sensor_map["format"], sensor_map["period"], len(sensor_map["physical"])) == (2, 60, 9)
    assert load_bundle(tmp_path / "a").files() == load_bundle(tmp_path / "b").files()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "missing.csv"),
        (["--physical", "few"], '--physical "few"'),
        (["--method", "papr"], 'did you mean "paper"'),
        (["--seed", "-1"], "--seed -1: give a whole number from 0"),
        (["--keep", "floe"], 'did you mean "flow"'),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(history, tmp_path, arguments, message):
    run = softgauge("train", history, "-o", tmp_path / "bundle", *arguments)
    assert run.returncode == 2
    assert message in run.stderr.splitlines()[-1]
    assert "Traceback" not in run.stderr
    assert not (tmp_path / "bundle").exists()


def plant(path, rows=slice(None), without=None):
    """`pairs`, an alarm that never sounds, and a sensor that is hardly ever heard."""
    columns = pairs(1200) | {"smoke": np.zeros(1200), "rare": [1.0, 2.0] + [None] * 1198}
    pl.DataFrame(columns)[rows].drop(without or []).write_csv(path)
    return path


def trained(folder, history, *arguments, sheet="name\n"):
    (folder / "sheet.csv").write_text(sheet + "lone\n")
    options = ("--sheet", folder / "sheet.csv", "--regressor", "lbfr", "-o", folder / "bundle")
    return command_line.softgauge("train", history, *options, *arguments)


@pytest.mark.parametrize(
    ("row", "arguments", "virtual"),
    [
        ("smoke,x,,", (), "a2"),
        ("smoke,x,keep,", (), "a"),
        ("smoke,x,,", ("--keep", "smoke"), "a"),
        ("rare,x,keep,", ("--ignore", "rare"), "a"),
    ],
)
def test_a_device_stays_for_a_kept_sensor_that_was_left_out(tmp_path, row, arguments, virtual):
    sheet = f"name,device,role,cost\na2,x,,9\n{row}\n"
    run = trained(tmp_path, plant(tmp_path / "h.csv"), "--keep", "b*", *arguments, sheet=sheet)
    assert run.status == 0, run.err
    assert names(load_bundle(tmp_path / "bundle").virtual) == [virtual]


def test_a_bundle_is_retrained_in_place_with_the_sheet_that_made_it(tmp_path):
    sheet = "name,device,role,max\na2,x,emulate\nb2,y,emulate\n"
    assert trained(tmp_path, plant(tmp_path / "h.csv", slice(600)), sheet=sheet).status == 0
    later = plant(tmp_path / "h.csv", slice(600, None), without="b2")
    again = ("--from", tmp_path / "bundle")
    for _ in range(2):
        run = trained(tmp_path, later, *again, sheet=sheet)
        assert "Worth plugging back in for a while: y" in run.out
        assert run.out.count("too short") == 1

    run = trained(tmp_path, later, *again, sheet=sheet + "a,,,99\n")
    assert "a: has another max in the sheet; the bundle's is used" in run.err
    run = trained(tmp_path, later, *again, sheet=sheet.replace("y,emulate", "y,keep"))
    assert run.status == 2
    assert 'role of "b2", which "keep" in the sheet would change' in run.err


def test_a_sensor_over_its_tolerance_is_not_said_to_go(tmp_path):
    run = trained(tmp_path, plant(tmp_path / "h.csv"), "--emulate", "lone", "--emulate", "a2")
    rows = {row[0]: row[1:3] for row in map(str.split, run.out.splitlines()) if row}
    assert (rows["a2"], rows["lone"]) == (["may", "go"], ["emulated", "over"])


def test_help_loads_no_numerical_library():
    code = "import sys, trainer.commands.train; print({'scipy', 'polars'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
