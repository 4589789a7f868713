import os
import subprocess
import sys

import pytest

from tests.command_line import softgauge

HISTORY = """\
time,flow [m3/h],copy,dead,blank,=cmd
2024-03-01 00:00,1.5,1.5,7,,3.5
2024-03-01 00:01,,,7,,1.5
2024-03-01 00:02,2.5,2.5,7,,2.5
2024-03-01 00:03,2.25,2.25,7,,2.5
2024-03-01 02:00,0.5,0.5,7,,0.5
"""


@pytest.fixture
def history(tmp_path):
    (tmp_path / "history.csv").write_text(HISTORY)
    return tmp_path / "history.csv"


def test_it_tells_sensors_units_period_gaps_and_what_was_left_out(history):
    ran = softgauge("inspect", history, "--timezone", "Europe/Rome")
    assert ran.status == 0
    for said in (
        "3 sensors, 5 frames, period 60 s",
        "2024-03-01 00:00:00 to 2024-03-01 02:00:00 (Europe/Rome)",
        "1 gap",
        "flow [m3/h]  m3/h",
        "dead: is constant at 7, so possibly dead; left out",
        "blank: is empty; left out",
        "copy: is a duplicate of flow [m3/h]",
    ):
        assert said in ran.out


def test_the_table_has_iso_times_empty_cells_and_names_that_stay_text(history, tmp_path):
    softgauge("inspect", history, "--timezone", "Europe/Rome", "-o", tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text().splitlines()[:3] == [
        "time,flow [m3/h],copy,'=cmd",
        "2024-02-29T23:00:00Z,1.5,1.5,3.5",
        "2024-02-29T23:01:00Z,,,1.5",
    ]
    softgauge("inspect", tmp_path / "table.csv", "-o", tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_text() == (tmp_path / "table.csv").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["absent.csv"], "absent.csv: no such file"),
        (["--timezone", "Europe/Roma"], 'did you mean "Europe/Rome"?'),
        (["--period", "soon"], '--period: "soon"'),
        (["--dates", "us"], '--dates: "us"'),
        (["--header-rows", "0"], '--header-rows: "0"'),
        (["--time-format", "dd.mm"], '--time-format: "dd.mm"'),
        (["--name-column", "cpy"], 'did you mean "copy"?'),
        (["--missing", "x"], "--missing"),
        (["--exclude", "last week"], '--exclude: "last week"'),
        (["--time-column", "tiem"], 'did you mean "time"?'),
        (["--asset-column", "machine"], 'no column "machine"'),
        (["--encoding", "klingon"], '--encoding: "klingon"'),
        (["-o", "no/such/table.csv"], "does not exist"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(history, options, message):
    ran = softgauge("inspect", history, *options)
    assert ran.status == 2
    assert message in ran.err and ran.err.count("\n") == 1


def test_the_history_is_never_overwritten(history):
    assert softgauge("inspect", history.parent, "-o", history).status == 2
    assert history.read_text() == HISTORY


@pytest.mark.parametrize(("encoding", "shown"), [("ascii", b"K\\xfcche"), ("cp1252", b"K\xfcche")])
def test_a_terminal_that_lacks_a_letter_gets_its_escape(history, encoding, shown):
    history.write_text(HISTORY.replace("copy", "Küche").replace("dead", "温度"), encoding="utf-8")
    command = [sys.executable, "-m", "trainer.cli", "inspect", history]
    ran = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": encoding}
    )
    assert ran.returncode == 0 and shown in ran.stdout and b"\\u6e29" in ran.stdout


@pytest.mark.parametrize("command", [[], ["inspect"], ["train"]])
def test_h_is_short_for_help(command):
    ran = softgauge(*command, "-h")
    assert ran.status == 0 and "Usage" in ran.out
