import subprocess
import sys
from dataclasses import replace
from datetime import UTC, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from edge.errors import InputError
from edge.sensor import Sensor
from tests.command_line import softgauge
from trainer.history.options import ReadOptions


@pytest.mark.parametrize(
    ("argument", "given", "kept"),
    [
        ("period", "5 min", 300),
        ("period", "90", 90),
        ("period", np.int64(90), 90),
        ("period", timedelta(hours=1), 3600),
        ("missing", -1, (-1,)),
        ("missing", "-99", (-99,)),
        ("missing", [0, "85"], (0, 85)),
        ("missing", np.array([0, 85]), (0, 85)),
        ("exclude", "2024-03-01..", ("2024-03-01..",)),
        ("sheet", "sheet.csv", Path("sheet.csv")),
        ("timezone", ZoneInfo("Europe/Rome"), "Europe/Rome"),
        ("timezone", UTC, "UTC"),
        ("time_column", 0, "0"),
    ],
)
def test_an_argument_is_converted_to_its_fields_type(argument, given, kept):
    options = ReadOptions(**{argument: given})
    assert getattr(options, argument) == kept
    assert {replace(options)} == {options}


def test_missing_none_turns_off_the_usual_codes():
    assert ReadOptions(missing=["none", 85]) == ReadOptions(missing=85, infer_missing=False)


def test_only_a_bundles_period_may_be_below_a_millisecond():
    assert ReadOptions(period=0.0005, sensors=[Sensor("a")]).period == 0.0005
    with pytest.raises(InputError, match="from 1ms up"):
        ReadOptions(period=0.0005)


@pytest.mark.parametrize(
    ("argument", "given", "message"),
    [
        ("period", 0, "0 is not a length of time"),
        ("period", -5, "-5 is not a length of time"),
        ("period", float("nan"), "nan is not a length of time"),
        ("period", True, "True is not a length of time"),
        ("period", np.timedelta64(5, "ns"), "is not a length of time"),
        ("missing", [1, None], "None is not a number"),
        ("infer_missing", "no", '"no" is not True or False'),
        ("exclude", [("2024-03-01", "2024-03-04")], 'is not text such as "2024-03-01..'),
        ("sheet", 3, "3 is not the path"),
        ("time_column", ["date", "time"], "is not the name of one column"),
        ("timezone", 1, "1 is not a time zone"),
        ("encoding", "hex", '"hex" is not a text encoding'),
        ("sensors", ["flow"], '"flow" is not a Sensor'),
        ("physical", 3, "3 is not a count"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(argument, given, message):
    with pytest.raises(InputError, match=f"^{argument}: .*{message}"):
        ReadOptions(**{argument: given})


@pytest.mark.parametrize(
    "argument", ["timezone", "period", "dates", "decimal", "encoding", "missing"]
)
def test_the_command_line_refuses_in_the_same_words(argument):
    with pytest.raises(InputError, match=f'^{argument}: "dym" is not ') as refusal:
        ReadOptions(**{argument: "dym"})
    ran = softgauge("inspect", "history.csv", f"--{argument}", "dym")
    assert (ran.status, ran.err) == (2, f"softgauge: --{refusal.value}\n")


def test_help_imports_neither_numpy_nor_polars():
    command = [sys.executable, "-X", "importtime", "-m", "trainer.cli", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "trainer.history.options" in imported and not imported & {"numpy", "polars"}
