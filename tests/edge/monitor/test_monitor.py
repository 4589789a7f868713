import numpy as np
import pytest

from edge.batch import Batch
from edge.events import Severity
from edge.memory import Memory
from edge.monitor.explanation import ANOMALY_SETTLED
from edge.monitor.flags import Tolerances
from tests.watching import LONE, NAMES, A, Watched, fitted, plant, sensors_of

ANOMALY = [("anomaly", "start"), ("anomaly", "end")]
DRIFT = [("drift", "start"), ("drift", "end")]
NEW_MODE = np.array([3, -3, 3, -3, 4, 4, 0, 0, 5.0])


def upset(values, start, frames=30):
    values[start : start + frames, [0, 2, 5, LONE]] += 3 * np.sin(np.arange(frames) + 1.0)[:, None]
    return values


def starts(seen, kind):
    return [event for event in seen.events if (event.kind, event.state) == (kind, "start")]


def test_a_steady_plant_raises_nothing_and_needs_no_warm_up():
    seen = Watched()(plant(20_000))
    assert seen.story == [] and not seen.extrapolating.any()
    assert 0.2 < np.median(seen.score) < 0.6
    assert Watched()(upset(plant(20), 2, 10)).anomaly[2:5].any()


def test_an_upset_is_one_episode_that_names_its_sensors():
    seen = Watched()(upset(plant(600), 200))
    start, end = seen.events
    assert seen.story == ANOMALY and start.sensors == end.sensors
    assert start.time == 200 and 230 < end.time < 300
    assert set(start.sensors[:3]) <= {"a1", "a3", "b2", "lone"}
    assert start.sensors[0] in start.message
    assert np.flatnonzero(seen.anomaly).tolist() == list(range(200, int(end.time)))


def test_a_brief_shift_is_an_anomaly_every_time_and_never_drift():
    values = plant(3000)
    for start in range(200, 2800, 260):
        values[start : start + 50] += NEW_MODE
    assert Watched()(values).story == ANOMALY * 10


def test_a_lasting_shift_becomes_drift_and_never_normal():
    values = plant(6000)
    values[200:] += NEW_MODE
    seen = Watched()(values)
    assert seen.story == [("anomaly", "start"), ("drift", "start"), ("anomaly", "end")]
    assert "Inspect the machine first" in seen.events[1].message
    assert seen.events[2].message == ANOMALY_SETTLED
    assert (seen.anomaly | seen.drift)[200:].all() and seen.drift[400:].all()
    assert (seen.anomaly | seen.extrapolating)[200:].all()


def test_a_lasting_shift_of_a_wide_plant_becomes_drift():
    rng, sensors = np.random.default_rng(0), sensors_of([f"s{i}" for i in range(60)])
    values = np.tile(plant(3400)[:, 2:8], 10) + rng.normal(0, 0.2, (3400, 60))
    watched = Watched(fitted(values[:3000], sensors)[0], sensors)
    seen = watched(values[3000:] + rng.normal(0, 2, 60))
    assert seen.drift[150:].all() and not seen.anomaly[200:].any()


def test_a_plant_that_keeps_drifting_stays_in_alarm_without_further_anomalies():
    seen = Watched()(plant(2000) + np.outer(np.linspace(0, 2, 2000), NEW_MODE))
    assert [event.severity for event in starts(seen, "drift")] == [Severity.MEDIUM]
    assert seen.drift[400:].all() and len(starts(seen, "anomaly")) <= 1


def test_devices_ten_times_as_quick_as_the_history_are_judged_by_its_time():
    watched = Watched(period=60.0)
    values = plant(1500).repeat(10, axis=0)
    assert watched(values, elapsed=6.0).story == []
    seen = watched(values[:2000] + NEW_MODE, elapsed=6.0)
    assert seen.anomaly[10] and seen.drift[-1]


def test_a_backlog_on_the_arrival_clock_is_judged_frame_by_frame():
    values = plant(600)
    values[200:] += NEW_MODE
    assert Watched(period=60.0)(values, elapsed=0.001).story == Watched()(values).story


def test_drift_ends_when_the_plant_returns():
    values = plant(1200)
    values[200:600] += NEW_MODE
    seen = Watched()(values)
    assert [told for told in seen.story if told[0] == "drift"] == DRIFT
    assert not (seen.drift | seen.anomaly | seen.extrapolating)[900:].any()


def test_anomalies_are_still_caught_in_a_new_mode():
    watched, values = Watched(), upset(plant(1000), 800) + NEW_MODE
    watched(values[:600])
    seen = watched(values[600:])
    assert seen.story == ANOMALY and seen.drift.all()


def test_a_slow_drift_is_one_event_and_no_anomaly():
    values = plant(4000)
    values[:, [0, 1, 4, 5]] += np.linspace(0, 0.5, 4000)[:, None]
    seen = Watched()(values)
    assert seen.story == DRIFT[:1] and seen.drift[3500:].all()


def test_a_slow_move_along_the_relations_is_no_event_but_is_doubted_beyond_the_history():
    values = plant(4000)
    values[:, A] += np.linspace(0, 5, 4000)[:, None]
    seen = Watched()(values)
    assert not seen.story and seen.extrapolating[-200:].mean() > 0.5


def test_a_drift_alarm_becomes_a_notice_once_its_score_is_under_the_limit():
    values, wear = plant(30_000), np.interp(range(30_000), [0, 20_000, 30_000], [0, 4, 0])
    values[:, [0, 1, 4, 5]] += wear[:, None]
    seen = Watched()(values)
    assert seen.severities[:, 1].max() == Severity.MEDIUM
    assert seen.severities[seen.drift_score < 1, 1].max() == Severity.LOW


@pytest.mark.parametrize(
    "shift", [NEW_MODE, np.array([0.5, 0.5, 0, 0, 0.5, 0.5, 0, 0, 0])], ids=["far", "near"]
)
def test_accepting_ends_the_alarm_but_the_plant_stays_untrained(shift):
    watched, values = Watched(), upset(plant(5000), 4500) + shift
    assert watched(values[:1000]).drift[-1]
    watched.monitor.accept(0)
    seen = watched(values[1000:4500])
    assert seen.story == DRIFT[1:] and "accepted" in seen.events[0].message
    assert seen.extrapolating.mean() > 0.99
    assert watched(values[4500:]).story == ANOMALY


def test_after_accepting_the_old_mode_is_normal_and_a_third_is_drift():
    watched = Watched()
    watched(plant(500) + NEW_MODE)
    watched.monitor.accept(0)
    watched(plant(200, seed=2) + NEW_MODE)
    seen = watched(plant(1000, seed=3))
    assert not seen.drift.any() and not seen.extrapolating[-1]
    assert watched(plant(500, seed=4) - NEW_MODE).drift[-1]


def test_a_rougher_plant_can_be_accepted():
    watched = Watched()
    values = plant(2000)
    values[50:] += np.random.default_rng(1).normal(0, 0.8, (1950, len(NAMES)))
    seen = watched(values[:300])
    assert seen.anomaly[60:].all() and not seen.faulty
    watched.monitor.accept(0)
    assert watched(values[300:]).anomaly.mean() < 0.02


def test_accepting_while_all_is_well_changes_nothing():
    watched, values = Watched(), upset(plant(400), 200)
    watched(values[:200])
    watched.monitor.accept(0)
    assert watched(values[200:]).score == pytest.approx(Watched()(values).score[200:])


def test_a_virtual_sensor_out_of_tolerance_is_drift_until_accepted():
    tolerances = Tolerances(sensors_of(["virtual"]), Memory(1))

    def story(missed):
        batch, ones = Batch(np.zeros(100, int)), np.ones((100, 1))
        _, events = tolerances.step(
            batch, np.arange(100.0), ones[:, 0], missed[:, None], ones, -ones
        )
        assert all(event.sensors == ("virtual",) for event in events)
        return [(event.kind, event.state) for event in events]

    assert story(np.arange(100) >= 50) == DRIFT[:1]
    tolerances.accept(0)
    assert story(np.ones(100, bool)) == DRIFT[1:]
    assert story(np.arange(100) >= 50) == DRIFT[:1]


@pytest.mark.parametrize("gap", [4.0, 3600.0])
def test_a_jump_across_a_gap_is_no_jolt(gap):
    values = plant(200)
    values[:, LONE] += np.where(np.arange(200) < 100, -3, 3)
    assert Watched()(values).anomaly.any()
    elapsed = np.where(np.arange(200) == 100, gap, 1.0)
    assert not Watched()(values, elapsed=elapsed).anomaly.any()


def test_any_known_mode_may_last_but_settling_between_them_is_drift():
    def running(levels, seed):
        return 0.1 * plant(len(levels), seed) + np.asarray(levels, float)[:, None]

    watched = Watched.trained_on(running(np.tile([-1] * 400 + [2] * 100, 10), seed=0))
    assert watched(running([-1] * 3000 + [2] * 3000, seed=1)).story == []
    assert starts(watched(running([0.5] * 600, seed=2)), "drift")
