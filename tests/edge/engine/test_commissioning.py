"""A pump that the fleet of `tests.pumps` has not seen, with its virtual sensors plugged in."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from edge.engine.engine import Engine
from edge.engine.records import Frames, Quality
from edge.engine.settings import CommissioningSettings, Settings
from testbed.machines import machine
from tests import pumps
from trainer.replay import join

PHASE, DONE, END = 1000, 2600, 4000
QUICK = CommissioningSettings(phase_frames=PHASE, phase_seconds=0)


@pytest.fixture(scope="module")
def bundle():
    return pumps.training().bundle


@cache
def _table():
    return machine(pumps.NEWCOMER, END, sensors=12)


class Newcomer:
    """An engine in which the pump is asset 1. `truth` is what all its sensors read."""

    def __init__(self, bundle, settings=QUICK):
        self.engine = Engine(bundle, 3, Settings(commissioning=settings))
        self.engine.assign(0, "pump-0")
        self.sensor = bundle.virtual_of(0)[0]
        self.column = pumps.column(bundle, self.sensor.name)
        self.times = _table()["time"].dt.epoch("ms").to_numpy() / 1000
        self.truth = np.array(_table().select(s.name for s in bundle.inputs).to_numpy(), float)
        self.unplugged = self.truth.copy()
        self.unplugged[:, [pumps.column(bundle, s.name) for s in bundle.virtual_of(0)]] = np.nan

    def play(self, start, end, readings=None, size=END, assets=(1,)):
        readings, results = self.truth if readings is None else readings, []
        for first in range(start, end, size):
            rows = np.arange(first, min(first + size, end))
            owners, rows = np.repeat(assets, len(rows)), np.tile(rows, len(assets))
            frames = Frames(owners, self.times[rows], self.times[rows], readings[rows])
            results.append(self.engine.step(frames))
        return join(results)

    @property
    def entry(self):
        return self.engine.shadow(1)[self.sensor.name]

    def later(self):
        """The errors, bands and qualities of the estimates once the sensors are unplugged."""
        results = self.play(DONE, END, self.unplugged)
        errors = results.values[:, self.column] - self.truth[DONE:, self.column]
        return errors, results.bands[:, self.column], results.qualities[:, self.column]


def rms(errors):
    return np.sqrt(np.mean(errors**2))


def test_a_sensor_that_is_called_ready_keeps_its_tolerance_once_unplugged(bundle):
    pump, untaught = Newcomer(bundle), Newcomer(bundle)
    pump.play(0, DONE)
    untaught.play(0, DONE, untaught.unplugged)
    assert pump.entry["commissioning"] == "ready"
    assert pump.entry["fleet_error"] > pump.sensor.tolerance > pump.entry["tested_error"]
    assert any(f"{pump.sensor.name} is ready to unplug" in n for _, n in pump.engine.take_news())
    (errors, bands, qualities), (before, _, qualities_before) = pump.later(), untaught.later()
    assert rms(before) > pump.sensor.tolerance > rms(errors)
    assert not (qualities_before == Quality.GOOD).any()
    assert (qualities == Quality.GOOD).mean() > 0.8
    assert 0.75 < (np.abs(errors) <= bands).mean() < 0.99


def test_estimates_are_the_fleets_until_the_test_is_over(bundle):
    pump, untaught = Newcomer(bundle), Newcomer(bundle)
    estimates = pump.play(0, 2 * PHASE - 100).estimates
    assert pump.entry["commissioning"] == "testing"
    expected = untaught.play(0, 2 * PHASE - 100, untaught.unplugged).estimates
    np.testing.assert_allclose(estimates, expected, rtol=1e-4)
    early = pump.play(2 * PHASE - 100, END, pump.unplugged)
    assert not (early.qualities[100:, pump.column] == Quality.GOOD).any()


def test_a_correction_that_fails_on_later_readings_is_not_ready(bundle):
    pump = Newcomer(bundle)
    sway = 1.6 * pump.sensor.tolerance * np.sin(np.arange(END) / 20)
    pump.truth[PHASE + 200 :, pump.column] += sway[PHASE + 200 :]
    pump.play(0, DONE)
    assert pump.entry["commissioning"] == "failed"
    assert not (pump.later()[2] == Quality.GOOD).any()


def test_a_sensor_that_is_unplugged_early_in_the_test_is_not_judged(bundle):
    pump = Newcomer(bundle)
    pump.truth[PHASE + 400 :, pump.column] = np.nan
    pump.play(0, DONE)
    assert pump.entry["commissioning"] == "untested"
    assert not (pump.later()[2] == Quality.GOOD).any()


def test_learning_stops_so_that_later_wear_is_an_episode(bundle):
    pump, sound = Newcomer(bundle), Newcomer(bundle)
    pump.truth[DONE:, pump.column] += 2.5 * pump.sensor.tolerance
    worn, expected = pump.play(0, END), sound.play(0, END)
    np.testing.assert_array_equal(worn.estimates, expected.estimates)
    assert worn.drift[-500:].all() and not expected.drift[-500:].any()


def test_the_monitor_scores_a_commissioned_asset_against_the_fleet(bundle):
    pump, untaught = Newcomer(bundle), Newcomer(bundle)
    taught, expected = pump.play(0, END, size=50), untaught.play(0, END, pump.unplugged, size=50)
    np.testing.assert_array_equal(taught.score, expected.score)
    np.testing.assert_array_equal(taught.drift_score, expected.drift_score)


def test_a_machine_far_from_the_fleet_learns_nothing_until_an_operator_accepts_it(bundle):
    pump = Newcomer(bundle, replace(QUICK, phase_frames=500, most_phases=3))
    pump.truth[:, pump.column] += 4 * pump.sensor.promise
    assert pump.play(0, 1000).drift[-1]
    assert pump.entry["paused"] and pump.entry["progress"] < 0.5
    pump.play(1000, 1600)
    assert pump.entry["commissioning"] == "abandoned"
    pump.engine.accept(1)
    pump.play(1600, 3000)
    assert pump.entry["fleet_error"] > 3 * pump.entry["tested_error"]


def test_readings_of_a_stuck_channel_are_neither_learnt_nor_tested(bundle):
    pump = Newcomer(bundle)
    pump.truth[100:, pump.column] = pump.truth[100, pump.column]
    pump.play(0, END)
    assert pump.entry["commissioning"] == "learning"


def test_an_input_that_drifts_after_commissioning_is_not_good_for_long(bundle):
    pump = Newcomer(bundle)
    pump.play(0, DONE)
    at = [sensor.name for sensor in bundle.estimated].index(pump.sensor.name)
    sensitivity = bundle.fleet.calibrations["sensitivity"][0, :, at].astype(float)
    most = int(sensitivity.argmax())
    size = 5 * pump.sensor.tolerance / pump.sensor.deviation / sensitivity[most]
    pump.unplugged[DONE:, most] += np.linspace(0, size * bundle.sensors[most].deviation, END - DONE)
    assert (pump.later()[2][-300:] == Quality.GOOD).mean() < 0.05


@pytest.mark.parametrize("size", [1, 37])
def test_results_do_not_depend_on_batching(bundle, size):
    settings = replace(QUICK, phase_frames=230)
    whole, cut = Newcomer(bundle, settings), Newcomer(bundle, settings)
    readings = np.vstack((whole.unplugged[:13], whole.truth[13:650], whole.unplugged[650:]))
    expected, results = whole.play(0, 700, readings), cut.play(0, 700, readings, size, (0, 1, 2))
    rows = results.assets == 1
    for key in ("readings", "error", "tested_error", "fleet_error"):
        assert cut.entry[key] == pytest.approx(whole.entry[key], rel=1e-3)
    np.testing.assert_array_equal(results.qualities[rows], expected.qualities)
    for name in ("estimates", "bands"):
        np.testing.assert_allclose(getattr(results, name)[rows], getattr(expected, name), rtol=1e-3)


def test_only_an_asset_that_is_learning_holds_the_sums(bundle):
    pump = Newcomer(bundle)

    def holders():
        return pump.engine.memory.snapshot(3)["model0.commissioning.runs.assets"].tolist()

    pump.play(0, 100, assets=(0, 1))
    pump.play(0, 100, pump.unplugged, assets=(2,))
    assert holders() == [1]
    pump.play(100, DONE)
    assert holders() == []


def test_a_correction_passes_to_a_retrained_bundle_unless_that_names_the_asset(bundle):
    pump = Newcomer(bundle)
    pump.play(0, DONE)
    renamed = replace(bundle, fleet=replace(bundle.fleet, names=("a", "b", "c", "d")))
    for name, kept in (("new", True), ("b", False)):
        heir = Newcomer(renamed)
        heir.engine.assign(1, name)
        heir.engine.memory.adopt(pump.engine.memory.lasting(3))
        assert bool(heir.engine.shadow(1)) == kept
        assert (rms(heir.later()[0][200:]) < pump.sensor.tolerance) == kept
