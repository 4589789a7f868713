"""Retraining with no dates: faults, windows, the comparison with the old bundle, and warnings."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import softgauge
from edge.events import iso_time
from tests import pumps
from tests.examples import PERIOD, ar1, history_of, names, part
from trainer.commands.summary import print_summary, print_warnings
from trainer.replay import replay, with_sensors_of
from trainer.retraining.old_replay import only_rows
from trainer.train import Options, train

OLD, NEW, LATER = 3000, 6000, 1500
PHYSICAL = ["a", "b", "sum", "gap", "mix"]
AT = np.arange(OLD + NEW + LATER) - OLD  # counted from the start of the new history


def plant():
    """Two causes, which any three of the physical sensors show, and two virtual sensors."""
    a, b = ar1(len(AT), 0, memory=0.9), ar1(len(AT), 1, memory=0.9)
    signals = {"a": a, "b": b, "sum": a + b, "gap": a - b, "mix": 2 * a + b, "x": 3 * a, "y": 2 * b}
    rng = np.random.default_rng(2)
    return {name: 20 + each + rng.normal(0, 0.1, len(AT)) for name, each in signals.items()}


@pytest.fixture(scope="module")
def old():
    history = part(history_of(plant()), slice(OLD))
    return train(history, Options(keep=PHYSICAL, emulate=("x", "y"))).bundle


def retrained(old, columns, rows=slice(OLD, OLD + NEW)):
    return train(part(history_of(columns), rows), Options(previous=old))


def later(bundle, columns):
    """The results on the rows after the new history, with the virtual sensors unplugged."""
    return replay(bundle, part(history_of(columns), slice(OLD + NEW, None), only=PHYSICAL))


def error(bundle, columns, name):
    estimates = later(bundle, columns).estimates[:, names(bundle.virtual).index(name)]
    return np.sqrt(np.mean((estimates - columns[name][OLD + NEW :]) ** 2))


def faulty(results):
    return {event.sensors[0] for event in results.events if event.kind == "sensor_fault"}


def time_of(row):
    return iso_time(1.7e9 + PERIOD * (OLD + row))


def changed(course):
    """The plant, with its relations changed by `course` times a fixed amount."""
    columns = plant()
    for name, amount in {"a": 0.8, "b": -0.8, "sum": 1.0, "mix": -1.2, "x": 2.0}.items():
        columns[name] += amount * course
    return columns


def test_an_unchanged_plant_is_learnt_whole_and_is_the_same(old):
    training = retrained(old, plant())
    found = training.retraining
    assert {each.verdict for each in (found.monitor, *found.sensors.values())} == {"the same"}
    assert (found.estimates_since, found.monitor_since, found.left_out) == (None, None, ())
    assert not training.warnings and not found.carried


@pytest.mark.parametrize("step", [2000, 5400])
def test_after_a_step_the_estimates_are_learnt_from_the_rows_since(old, step):
    columns = changed(step <= AT)
    training = retrained(old, columns)
    found = training.retraining
    assert time_of(step - 5) < found.estimates_since < time_of(step + 250)
    assert (found.sensors["x"].verdict, found.monitor.verdict) == ("better", "better")
    assert found.monitor.old > 0.9 > 0.02 > found.monitor.new and not training.warnings
    assert all(error(training.bundle, columns, n) < 0.3 < error(old, columns, n) for n in "xy")
    assert (later(training.bundle, columns).severity > 0).mean() < 0.02
    columns["gap"][-500:] += 3
    assert faulty(later(training.bundle, columns)) == {"gap"}


@pytest.mark.parametrize(("end", "warns"), [(3500, False), (7500, True)])
def test_only_a_drift_that_is_still_growing_is_warned_of(old, end, warns, capsys):
    training = retrained(old, changed(np.clip((AT - 1000) / (end - 1000), 0, 1)))
    print_warnings(training)
    for text in (capsys.readouterr().out, training.render(), repr(training)):
        assert ("is still growing" in text) == warns


def test_a_change_in_the_very_last_rows_is_warned_of(old):
    (warning,) = retrained(old, changed(AT >= NEW - 200)).warnings
    assert "is too recent" in warning


def test_a_short_history_of_a_changed_plant_still_gives_a_new_monitor(old):
    training = retrained(old, changed(AT >= 0), slice(OLD, OLD + 120))
    assert training.retraining.monitor.verdict == "better"


@pytest.mark.parametrize("stop", [3300, 5000, None])
@pytest.mark.parametrize("fault", ["biased", "stuck"])
def test_a_faulty_sensor_does_not_become_normal(old, fault, stop):
    def with_fault(columns, rows):
        columns["gap"][rows] = columns["gap"][rows] + 3 if fault == "biased" else 20.5
        return columns

    training = retrained(old, with_fault(plant(), slice(OLD + 3000, stop and OLD + stop)))
    (left_out,) = training.retraining.left_out
    assert (left_out.kind, left_out.sensors) == ("sensor_fault", ("gap",))
    assert time_of(2980) < left_out.start <= time_of(3000)
    assert (left_out.end is None) == (stop is None) == bool(training.warnings)
    assert not later(training.bundle, plant()).events
    assert error(training.bundle, plant(), "x") < 1.2 * error(old, plant(), "x")
    assert faulty(later(training.bundle, with_fault(plant(), slice(-1000, None)))) == {"gap"}


def test_nor_does_one_that_fails_after_the_plant_has_changed(old):
    columns = changed(np.clip(AT / 2000, 0, 1) / 2)
    columns["gap"][OLD + 4500 :] += 3
    training = retrained(old, columns)
    assert training.retraining.left_out[-1].start > time_of(4480)
    results = later(training.bundle, columns)
    assert {event.sensors[0] for event in results.events} == {"gap"} and results.severity[9:].all()


@pytest.mark.parametrize("plant_moves", [False, True])
def test_a_sensor_that_slowly_departs_is_faulty_unless_the_rest_moved_too(old, plant_moves):
    course = np.clip((AT - 2000) / 600, 0, 1)
    columns = plant()
    columns["gap"] += 4 * course
    for name, amount in {"a": 0.2, "b": -0.15, "x": -0.5, "y": 0.4}.items():
        columns[name] += plant_moves * amount * course
    assert "gap" in faulty(replay(old, part(history_of(columns), slice(OLD, None))))
    training = retrained(old, columns)
    assert faulty(later(training.bundle, columns)) == (set() if plant_moves else {"gap"})
    assert ("become the new normal" in training.warnings[-1]) == plant_moves


def test_a_sensor_that_was_stuck_throughout_leaves_the_old_models(old):
    columns = plant()
    columns["gap"][OLD:] = 20.5
    training = retrained(old, columns)
    assert "Nothing was learnt" in training.warnings[0] and "of gap" in training.warnings[0]
    assert training.retraining.carried == ("x", "y")
    assert faulty(later(training.bundle, columns)) == {"gap"}
    assert not later(training.bundle, plant()).events


@pytest.mark.parametrize("length", [400, 1500])
def test_anomalies_that_passed_are_not_learnt(old, length):
    def with_anomaly(columns, start):
        for phase, name in enumerate(PHYSICAL):
            columns[name] += np.cos(AT + phase) * (start <= AT) * (start + length > AT)
        return columns

    training = retrained(old, with_anomaly(with_anomaly(plant(), 500), 3000))
    assert NEW - 2 * length - 200 < training.bundle.training["rows"] <= NEW - 2 * length
    assert later(training.bundle, with_anomaly(plant(), NEW + 100)).anomaly[120:500].all()


def test_anomalies_that_go_on_to_the_end_are_how_the_plant_now_runs(old):
    columns, rng = plant(), np.random.default_rng(3)
    for name in PHYSICAL:
        columns[name] += rng.normal(0, 0.3, len(AT)) * (AT > 3000)
    training = retrained(old, columns)
    assert training.retraining.monitor.verdict == "better"
    assert (
        later(training.bundle, columns).anomaly.mean() < 0.02 < later(old, columns).anomaly.mean()
    )


def test_a_stuck_virtual_sensor_is_not_learnt(old):
    columns = plant()
    columns["x"][OLD + 3000 : OLD + 3080] = 26.0
    training = retrained(old, columns)
    assert [fault.sensors for fault in training.retraining.left_out] == [("x",)]
    assert 26.0 not in training.history.readings


def test_the_old_monitor_and_models_stay_where_they_are_better(old):
    """The plant was changed for most of the history, and has only just been put back."""
    training = retrained(old, changed(1.0 * (AT < 1150)), slice(OLD, OLD + 1400))
    found = training.retraining
    assert (found.monitor.verdict, found.sensors["x"].verdict) == ("worse", "worse")
    np.testing.assert_array_equal(training.bundle.monitor.whitening, old.monitor.whitening)
    assert error(training.bundle, plant(), "x") == pytest.approx(error(old, plant(), "x"))


def as_table(columns):
    history = part(history_of(columns), slice(OLD, OLD + NEW))
    return pl.DataFrame(history.readings, history.names).with_columns(time=history.times)


def test_a_start_that_the_user_gives_holds(old):
    table = as_table(changed(AT >= 4000))
    training = softgauge.train(table, previous=old, exclude=f"..{time_of(999)}")
    assert training.retraining.estimates_since is training.retraining.monitor_since is None
    assert training.bundle.training["from"] == time_of(1000)
    gap = softgauge.train(table, previous=old, exclude=f"{time_of(500)}..{time_of(999)}")
    assert gap.retraining.estimates_since


def test_the_option_that_the_warning_gives_makes_a_replaced_sensor_normal(old):
    columns = plant()
    columns["gap"][OLD + 3000 :] += 3
    (warning,) = softgauge.train(as_table(columns), previous=old).warnings
    training = softgauge.train(as_table(columns), previous=old, exclude=warning.split()[-1])
    assert "become the new normal" in training.warnings[0]
    assert not later(training.bundle, columns).events


def test_the_summary_the_report_and_the_table_give_each_verdict(old, capsys):
    columns = changed(AT >= 2000)
    columns["y"][:] = np.nan
    training = retrained(old, columns)
    print_summary(training)
    summary, report = capsys.readouterr().out, training.render()
    assert "x: better\n  y: not compared, so the old one stays\n  the monitor: better" in summary
    assert "<th>x<td>better" in report and "<th>The monitor<td>better" in report
    assert training.decisions()["comparison"].to_list()[-2:] == ["better", "not compared"]


def test_a_set_point_keeps_its_value_when_the_row_that_gave_it_is_left_out():
    steady = {"awaited": False, "stale_after": 1e9}
    history = history_of({"set": [1, np.nan, 2, np.nan, np.nan], "a": range(5)}, set=steady)
    kept = only_rows(history, np.array([False, True, False, True, True]))
    np.testing.assert_array_equal(kept.readings, [[1, 1], [2, 3], [np.nan, 4]])


def test_each_asset_of_a_fleet_has_its_own_windows_faults_and_warnings(capsys):
    def fleet(rows, **assets):
        parts = (
            pl.DataFrame(columns).with_columns(time=1.7e9 + PERIOD * (AT + OLD), asset=pl.lit(name))
            for name, columns in assets.items()
        )
        return pl.concat(table[rows] for table in parts)

    first = fleet(slice(OLD), **dict.fromkeys(("sound", "stepped", "biased", "wearing"), plant()))
    old = softgauge.train(first, keep=PHYSICAL, emulate=["x", "y"], **pumps.READING).bundle
    biased, stepped = plant(), changed(AT >= 4500)
    biased["gap"][OLD + 3000 :] += 3
    wearing = changed(np.clip(AT / 6000, 0, 2))
    assets = {"sound": plant(), "stepped": stepped, "biased": biased, "wearing": wearing}
    training = softgauge.train(fleet(slice(OLD, OLD + NEW), **assets), previous=old)

    found = training.retrainings
    assert [found[name].monitor.verdict for name in assets] == ["the same", "better"] * 2
    assert found["stepped"].estimates_since > time_of(4490) and not found["sound"].estimates_since
    assert [warning.split()[:3] for warning in training.warnings] == [
        ["biased:", "gap", "has"],
        ["wearing:", "The", "drift"],
    ]
    print_summary(training)
    assert "the monitor: in stepped and wearing better; in biased and" in capsys.readouterr().out
    assert "is still growing" in training.render()

    def results(name, columns):
        history = part(history_of(columns), slice(OLD + NEW, None), only=PHYSICAL)
        history = replace(with_sensors_of(training.bundle, history), asset_names=(name,))
        return replay(training.bundle, history)

    assert faulty(results("biased", biased)) == {"gap"} and not results("biased", plant()).events
    assert not results("stepped", stepped).events
