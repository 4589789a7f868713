import numpy as np
import pytest

from tests.examples import ar1
from tests.watching import LONE, NAMES, A, Watched, plant

FAULTS = {
    "silent": (lambda x: np.nan * x, "stopped reporting"),
    "absurd": (lambda x: 0 * x + 999, "impossible"),
    "stuck": (lambda x: 0 * x + x[0], "stuck|disagrees"),
    "bias": (lambda x: x + 2, "disagrees"),
    "ramp": (lambda x: x + np.linspace(0, 3, len(x)), "disagrees"),
    "noise": (lambda x: x + np.random.default_rng(0).normal(0, 2, len(x)), "noisy|disagrees"),
}
EPISODE = [("sensor_fault", "start"), ("sensor_fault", "end")]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_sensor_is_named_alone_stood_in_for_and_taken_back(fault):
    spoil, words = FAULTS[fault]
    truth = plant(800)
    values = truth.copy()
    values[200:500, 1] = spoil(truth[200:500, 1])
    seen = Watched()(values)

    start, end = (event for event in seen.events if event.kind == "sensor_fault")
    assert start.sensors == end.sensors == ("a2",)
    assert any(word in start.message for word in words.split("|"))
    assert 200 <= start.time < 300 and 500 <= end.time < 560
    assert seen.fault[300:500].all() and seen.substituted[300:500, 1].all()
    assert not np.delete(seen.substituted, 1, axis=1).any()
    misses = np.abs(seen.values - truth)[300:500, 1]
    assert np.mean(misses < 1.645 * seen.uncertainty[300:500, 1]) > 0.8 and misses.mean() < 0.2
    assert not seen.drift.any() and not seen.anomaly[300:].any()


@pytest.mark.parametrize("fault", ["silent", "absurd", "bias"])
def test_a_sudden_fault_is_kept_out_in_its_first_frame_and_is_no_anomaly(fault):
    values = plant(400)
    values[200:300, 1] = FAULTS[fault][0](values[200:300, 1])
    seen = Watched()(values)
    assert seen.substituted[200, 1] and seen.story == EPISODE


@pytest.mark.parametrize("column", [0, LONE])
def test_one_absurd_reading_reaches_neither_the_model_nor_the_memory(column):
    clean = plant(300)
    values = clean.copy()
    values[100, column] = 999
    seen = Watched()(values)
    assert np.flatnonzero(seen.substituted.any(axis=1)).tolist() == [100]
    assert np.abs(seen.values).max() < 5 and not seen.anomaly.any()
    assert seen.score[160:] == pytest.approx(Watched()(clean).score[160:], abs=0.01)


def test_a_reading_beyond_a_physical_bound_is_absurd():
    history = np.abs(plant(2000, seed=0))
    values = np.abs(plant(50))
    values[30, LONE] = -4
    assert not Watched.trained_on(history)(values).fault.any()
    assert Watched.trained_on(history, lone={"min": 0.0})(values).faulty == ["lone"]


def test_a_runaway_is_an_anomaly_and_stays_published():
    values = plant(400)
    values[200:, LONE] += np.linspace(0, 100, 200)
    seen = Watched()(values)
    assert seen.anomaly[-1] and not seen.substituted.any()


@pytest.mark.parametrize("ramp", [1, 600])
@pytest.mark.parametrize("seed", range(3))
def test_a_shift_of_the_whole_plant_blames_no_sensor(seed, ramp):
    shift = np.random.default_rng(seed).normal(0, 3, len(NAMES))
    seen = Watched()(plant(1000) + np.outer(np.clip((np.arange(1000) - 200) / ramp, 0, 1), shift))
    assert seen.drift[-1] and not seen.faulty


def test_a_shutdown_that_throws_every_sensor_out_of_range_is_an_anomaly():
    values = plant(210)
    values[200:] -= 80
    assert Watched()(values).story == [("anomaly", "start")]


@pytest.mark.parametrize("column", [0, 1])
def test_of_two_sensors_that_only_check_each_other_the_one_that_moved_is_blamed(column):
    values = plant(300)[:, :2]
    values[200:, column] += 2
    assert Watched.trained_on(plant(3000, seed=0)[:, :2])(values).faulty == [NAMES[column]]


def test_several_sensors_that_move_at_once_are_an_anomaly_and_none_is_blamed():
    values = plant(400)
    values[200:, [0, 4, 5]] += [2, -3, 2]
    seen = Watched()(values)
    assert not seen.faulty and (seen.anomaly | seen.extrapolating)[200:].all()


def test_a_leap_of_the_whole_plant_is_not_later_pinned_on_the_odd_one_out():
    values = plant(600)
    values[200:, :LONE] += [4, -4, 4, 4, 5, 5, 3, 3]
    seen = Watched()(values)
    assert seen.drift[-1] and not seen.faulty


@pytest.mark.parametrize("seed", range(1, 9))
def test_a_ramp_in_one_of_two_sensors_is_never_pinned_on_the_other(seed):
    values = plant(700, seed)[:, :2]
    values[:, 0] += np.clip(np.arange(700) / 200 - 1, 0, 2)
    seen = Watched.trained_on(plant(3000, seed=0)[:, :2])(values)
    assert "a2" not in seen.faulty and (seen.fault | seen.drift)[-1]


@pytest.mark.parametrize("column", [0, 1])
def test_a_third_sensor_tells_which_of_two_duplicates_has_drifted(column):
    history, values = plant(3000, seed=0)[:, [0, 0, 1]], plant(600)[:, [0, 0, 1]]
    values[200:, column] += np.linspace(0, 2, 400)
    seen = Watched.trained_on(history)(values)
    assert seen.faulty == [NAMES[column]] and seen.fault[400:].all()
    assert seen.severity[300:].all()


def test_a_slow_bias_that_began_as_drift_ends_as_a_sensor_fault_with_a_sound_stand_in():
    values = plant(1500)
    values[:, 2] += np.linspace(0, 2, 1500)
    seen = Watched()(values)
    assert seen.faulty == ["a3"] and seen.fault[900:].all()
    assert not (seen.drift | seen.anomaly)[1000:].any()
    assert np.abs(seen.values - plant(1500))[900:, 2].mean() < 0.2


def test_losing_a_witness_is_no_leap_of_its_partner():
    history, values = plant(3000, seed=0), plant(202)
    for rows in (history, values):
        rows[:, 1] = rows[:, 0] + 0.3 * (rows[:, 1] - rows[:, 2])
    values[194:, :2] += np.linspace(0.1, 1.1, 8)[:, None]
    values[200:, 0] += 4
    seen = Watched.trained_on(history)(values)
    assert "a2" not in seen.faulty and seen.severity[200:].all()


@pytest.mark.parametrize("size", [0.5, 0.8])
def test_noise_throughout_the_plant_does_not_convict_one_sensor_after_another(size):
    values = plant(400)
    values[100:] += np.random.default_rng(0).normal(0, size, (300, len(NAMES)))
    seen = Watched()(values)
    assert seen.anomaly[150] and not seen.substituted[110:, ~seen.substituted[110]].any()


def test_faults_pile_up():
    truth = plant(1200)
    values = truth.copy()
    values[200:, 0], values[400:, 4] = np.nan, values[400, 4]
    values[600:, 1] += 2
    values[800:, 5] -= 2
    seen = Watched()(values)
    assert seen.faulty == ["a1", "b1", "a2", "b2"]
    assert np.abs(seen.values - truth)[900:].max() < 0.7 and not seen.drift.any()


def test_a_sensor_is_unknown_when_nothing_tells_of_it():
    values = plant(30)
    values[10:, [0, LONE]] = np.nan
    values[20:, A] = np.nan
    seen = Watched()(values)
    assert np.flatnonzero(seen.unknown[15]).tolist() == [LONE]
    assert np.flatnonzero(seen.unknown[25]).tolist() == [0, 1, 2, 3, LONE]
    assert np.isfinite(seen.values).all() and not seen.anomaly.any()


def test_a_stand_in_follows_a_relation_that_has_moved_since_training():
    truth = plant(1200)
    truth[:, 0] += 0.12
    values = truth.copy()
    values[1000:, 0] = np.nan
    assert abs(np.mean((Watched()(values).values - truth)[1000:, 0])) < 0.05


def test_a_sensor_not_yet_heard_is_no_fault_until_it_is_overdue():
    values = plant(10)
    values[:, 2] = np.nan
    seen = Watched()(values)
    assert seen.substituted[:, 2].all() and seen.fault.tolist() == [False] * 3 + [True] * 7


def test_readings_that_go_missing_now_and_then_raise_no_event():
    values = plant(2000)
    values[1::2, 0] = values[::7, 5] = np.nan
    assert Watched()(values).story == []


def test_a_flickering_fault_is_one_episode():
    values = plant(300)
    values[100:200:3, 0] = 999
    assert Watched()(values).story == EPISODE


def test_readings_held_while_a_sensor_is_late_alarm_nobody():
    values, fresh = plant(1000), np.ones((1000, len(NAMES)), bool)
    for start in range(50, 990, 20):
        values[start : start + 3, 0], fresh[start : start + 3, 0] = values[start - 1, 0], False
    assert Watched()(values, fresh=fresh).story == []


def test_a_sensor_that_idles_at_an_end_of_its_range_may_idle_for_any_time():
    history, values = plant(3000, seed=0), plant(3000)
    history[:, LONE] = history[:, LONE].clip(0)
    values[:, LONE] = 0
    assert not Watched.trained_on(history)(values).fault.any()
    values[:, LONE] = 1
    assert Watched.trained_on(history)(values).faulty == ["lone"]


def test_a_sensor_that_rests_for_hours_in_the_history_is_not_stuck():
    history, values = plant(3000, seed=0), plant(3000)
    history[:, LONE] = ar1(30, 5, 0).repeat(100)
    values[:, LONE] = 0.5
    assert not Watched.trained_on(history)(values).fault.any()


def test_frames_quicker_than_the_historys_do_not_make_a_sensor_stuck():
    assert not Watched()(plant(10).repeat(60, axis=0), elapsed=1 / 60).fault.any()
