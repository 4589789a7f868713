import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import softgauge
from firmware_sim.plant import simulate
from tests.command_line import softgauge as command

QUICK = {"physical": 10, "regressor": "lbfr", "timezone": "UTC"}


@pytest.fixture(scope="module")
def csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("interface") / "history.csv"
    simulate(600).write_csv(path)
    return path


@pytest.fixture(scope="module")
def training(csv):
    return softgauge.train(str(csv), **QUICK)


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv, lambda path: [path]])
def test_every_form_of_a_history_trains_the_same_sensors(csv, training, read):
    decisions = softgauge.train(read(csv), **QUICK).decisions()
    assert_frame_equal(decisions, training.decisions(), rel_tol=1e-4)


def test_a_saved_training_replays_as_the_command_does(csv, training, tmp_path):
    training.save(tmp_path / "bundle")
    assert command("replay", tmp_path / "bundle", csv, "-o", tmp_path / "out.csv").status == 0
    written = pl.read_csv(tmp_path / "out.csv")
    for bundle in (training, tmp_path / "bundle", softgauge.load(tmp_path / "bundle")):
        table = softgauge.replay(bundle, csv)
        assert table.columns == written.columns
        for sensor in training.bundle.sensors:
            np.testing.assert_allclose(table[sensor.name], written[sensor.name], rtol=1e-5)


def test_pandas_in_gives_pandas_out_with_the_events(csv, training):
    readings, lost = pd.read_csv(csv), training.bundle.physical[0].name
    readings.loc[500:, lost] = np.nan
    table, events = softgauge.replay(training, readings, events=True)
    assert isinstance(table, pd.DataFrame)
    assert (table["time"] == pd.to_datetime(readings["time"], utc=True)).all()
    assert (events[-1]["kind"], events[-1]["sensors"]) == ("sensor_fault", [lost])


def test_a_history_that_was_read_first_replays_like_its_file(csv, training):
    history = softgauge.read_history(csv, timezone="UTC")
    assert_frame_equal(softgauge.replay(training, history), softgauge.replay(training, csv))


@pytest.mark.parametrize("first", [softgauge.read_history, lambda frame: frame])
def test_a_missing_physical_sensor_is_warned_of(csv, training, first):
    lost = training.bundle.physical[0].name
    with pytest.warns(UserWarning, match=f"{lost} is in the bundle but not here"):
        softgauge.replay(training, first(pl.read_csv(csv).drop(lost)))


def test_a_training_can_be_retrained_from_a_history_that_was_read_first(csv, training):
    history = softgauge.read_history(csv, timezone="UTC")
    again = softgauge.train(history, previous=training, regressor="lbfr").bundle
    assert [s.name for s in again.physical] == [s.name for s in training.bundle.physical]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "papr"}, 'did you mean "paper"'),
        ({"tolerence": 0.5}, 'tolerence: no such option; did you mean "tolerance"'),
        ({"timezone": "Mars"}, "is not a time zone"),
        ({"previous": 3}, "give a bundle or its folder, not int"),
    ],
)
def test_a_wrong_argument_is_named(csv, options, message):
    with pytest.raises(softgauge.InputError, match=message):
        softgauge.train(csv, **options)


def test_a_history_that_was_read_first_takes_no_reading_option_and_no_other_period(csv, training):
    history = softgauge.read_history(csv, period="5min")
    with pytest.raises(softgauge.InputError, match="timezone: this history is already read"):
        softgauge.train(history, timezone="UTC")
    with pytest.raises(softgauge.InputError, match="the bundle's is 60 s"):
        softgauge.replay(training, history)


def test_loading_a_bundle_imports_nothing_of_the_trainer(bundle_path):
    code = f"import softgauge, sys; softgauge.load({str(bundle_path)!r}); print(*sys.modules)"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert {"trainer", "polars"}.isdisjoint(ran.stdout.split())


@pytest.mark.parametrize("call", ["train('a.csv')", "read_history('a.csv')", "replay('b', 'a')"])
def test_without_the_trainers_libraries_the_error_says_what_to_install(call):
    code = f"import softgauge, sys; sys.modules['polars'] = None; softgauge.{call}"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert ran.stderr.endswith('ModuleNotFoundError: polars is missing: pip install ".[trainer]"\n')
