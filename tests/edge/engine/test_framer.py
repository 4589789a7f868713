import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.engine.framer import Framer
from edge.engine.records import UNAVAILABLE
from edge.sensor import Sensor

A, B, C, SLOW, VIRTUAL = range(5)
START = 1_800_000_000.0


def make(backlog=None):
    sensors = [Sensor(name, stale_after=30) for name in "abc"]
    sensors += [Sensor("slow", stale_after=500, awaited=False), Sensor("v", stale_after=30)]
    return Framer(sensors, physical=4, period=10, backlog=backlog)


def play(readings, timed):
    """Feed (time, column, value) as the daemon would, and return the frames."""
    framer = make()
    for time, column, value in sorted(readings, key=lambda reading: reading[0]):
        framer.expire(time)
        framer.add(0, [column], [value], time, START + time if timed else None)
    framer.flush()
    return framer.take()


def bursts(rounds, jitter=0.4):
    starts = 10 * np.arange(rounds) + np.random.default_rng(0).uniform(-jitter, jitter, rounds)
    return [(start + 0.01 * c, c, n) for n, start in enumerate(starts) for c in (A, B, C)]


def row(framer, stamp, now=0.0, asset=0):
    framer.add(asset, [A, B, C], [stamp] * 3, now, stamp)


both_clocks = pytest.mark.parametrize("timed", [False, True])


def test_a_frame_closes_on_its_last_awaited_sensor_and_the_latest_value_wins():
    framer = make()
    for column, value in [(A, 1), (B, 2), (A, 3)]:
        framer.add(0, [column], [value], 0)
    assert not framer
    framer.add(0, [C], [4], 0)
    np.testing.assert_equal(framer.take().readings, [[3, 2, 4, np.nan, np.nan]])


def test_an_incomplete_frame_closes_a_period_after_it_opened():
    framer = make()
    framer.add(0, [A], [1], 100)
    framer.expire(109.9)
    assert not framer
    framer.expire(110)
    assert len(framer) == 1


def test_a_virtual_reading_opens_no_frame_and_counts_in_the_next_unless_that_is_long_after():
    frames = play([(-5, VIRTUAL, 7), *bursts(1)], timed=False)
    assert frames.readings[:, VIRTUAL].tolist() == [7]
    assert np.isnan(play([(-500, VIRTUAL, 7), *bursts(1)], timed=False).readings[0, VIRTUAL])


@both_clocks
def test_a_slow_sensor_on_the_heels_of_a_round_adds_no_frame(timed):
    rounds = bursts(200)
    slow = [(time + 0.01, SLOW, n) for time, column, n in rounds if column == C and n % 7 == 0]
    frames = play(rounds + slow, timed)
    np.testing.assert_equal(frames.readings[:, :3].T, [np.arange(200)] * 3)
    assert np.isfinite(frames.readings[:, SLOW]).sum() == len(slow)


@both_clocks
@pytest.mark.parametrize("lost", [A, B, C])
@pytest.mark.parametrize("rounds", [1, 20])
def test_a_sensor_that_drops_out_and_returns_leaves_one_frame_per_round(timed, lost, rounds):
    readings = [r for r in bursts(60) if not (r[1] == lost and 10 <= r[2] < 10 + rounds)]
    frames = play(readings, timed).readings[:, :3]
    np.testing.assert_equal(np.nanmax(frames, axis=1), np.arange(60))
    np.testing.assert_equal(frames[35:].min(axis=1), np.arange(35, 60))


@both_clocks
@pytest.mark.parametrize("seed", range(5))
def test_sensors_with_their_own_phase_and_jitter_give_a_frame_a_period(timed, seed):
    random = np.random.default_rng(seed)
    phases = random.uniform(0, 10, 3)
    readings = [
        (10 * n + phases[c] + random.uniform(-0.5, 0.5), c, n) for n in range(300) for c in range(3)
    ]
    assert abs(len(play(readings, timed).times) - 300) <= 2


def test_a_dead_sensor_stops_delaying_frames_once_it_is_stale():
    framer = make()
    for time in range(0, 60, 10):
        framer.add(0, [A, B], [1, 2], time)
    assert len(framer) == 6


def test_with_no_awaited_sensor_a_frame_gathers_at_most_a_period_of_readings():
    framer = Framer([Sensor(name, awaited=False) for name in "ab"], physical=2, period=1.25)
    for count in range(25):
        framer.add(0, [0], [count], count / 8)
    assert framer.take().readings[:, 0].tolist() == [9, 19]


def test_silence_is_reported_once_after_the_last_frame_and_adds_none():
    framer = make()
    framer.add(0, [A, B, C], [1, 2, 3], 0, START)
    framer.expire(30)
    assert framer.take_silent() == {}
    assert len(framer.take().times) == 1
    assert framer.take_silent() == {0: START + 30}
    framer.expire(900)
    assert (len(framer), framer.take_silent()) == (0, {})


def test_a_silence_that_has_ended_is_not_reported():
    framer = make()
    framer.add(0, [A, B, C], [1, 2, 3], 0)
    framer.expire(30)
    framer.add(0, [A, B, C], [1, 2, 3], 31)
    framer.take()
    assert framer.take_silent() == {}


def test_late_and_repeated_readings_are_counted_and_dropped():
    framer = make()
    for stamp in (100, 110, 110, 90, 120):
        row(framer, stamp)
    assert framer.take().times.tolist() == [100, 110, 120]
    assert framer.drops == {"late": 1, "repeated": 1}


def test_a_jump_of_the_wall_clock_moves_the_date_and_not_the_clock():
    framer = make()
    framer.add(0, [A, B, C], [1, 2, 3], 50_000)
    framer.wall_ahead = -21_600
    framer.add(0, [A, B, C], [1, 2, 3], 50_010)
    frames = framer.take()
    assert (np.diff(frames.times)[0], np.diff(frames.clocks)[0]) == (-21_590, 10)


@pytest.mark.parametrize(("rounds", "expected"), [(5, 2.0), (50, np.nan)])
def test_a_steady_sensors_change_outlasts_the_shedding_of_its_frame_while_valid(rounds, expected):
    sensors = [Sensor("flow"), Sensor("setpoint", awaited=False, stale_after=100)]
    framer = Framer(sensors, physical=2, period=10, backlog=2)
    for number in range(rounds):
        columns = [0, 1] if number < 3 else [0]
        framer.add(0, columns, [float(number)] * len(columns), 10 * number)
    np.testing.assert_equal(framer.take().readings, [[rounds - 2, expected], [rounds - 1, np.nan]])


def test_a_shed_change_does_not_pass_for_a_new_reading_after_a_lost_connection():
    sensors = [Sensor("flow"), Sensor("setpoint", awaited=False, stale_after=100)]
    framer = Framer(sensors, physical=2, period=10, backlog=1)
    for number in range(3):
        framer.add(0, [0, 1], [float(number)] * 2, 10 * number)
    framer.interrupt()
    framer.add(0, [0], [3.0], 30)
    frames = framer.take()
    assert np.isnan(frames.readings[0, 1]) and frames.unconfirmed[0, 1]
    assert not framer.differs(0, 1, 2.0, None)
    framer.add(0, [0], [4.0], 40)
    frames = framer.take()
    assert frames.readings.tolist() == [[4, 2]] and frames.unconfirmed is None


def test_beyond_the_backlog_the_oldest_frames_are_shed_and_counted():
    framer = make(backlog=2)
    for stamp in (0, 10, 20, 30, 40):
        row(framer, stamp)
    assert framer.take().times.tolist() == [30, 40]
    assert framer.drops == {"shed": 3}


def test_a_steady_sensor_is_repeated_only_while_it_is_vouched_for():
    framer = make()
    for now, said in enumerate([4.0, 4.0, np.nan]):
        framer.set_availability(0, [A, SLOW], [said, said], 10 * now)
        columns = [A, B, C] if now else [B, C]
        framer.add(0, columns, [1] * len(columns), 10 * now)
    np.testing.assert_equal(
        framer.take().readings[:, [A, SLOW]], [[np.nan, 4], [1, 4], [1, np.nan]]
    )


def test_steady_sensors_that_are_all_vouched_for_give_a_frame_a_period():
    framer = Framer([Sensor(n, stale_after=900, awaited=False) for n in "ab"], 2, period=10)
    framer.set_availability(0, [0], [1], 0)
    framer.set_availability(0, [1], [2], 0)
    for now in range(35):
        framer.expire(now)
    frames = framer.take()
    assert frames.readings.tolist() == [[1, 2]] * 4 and frames.times.tolist() == [2, 12, 22, 32]


def test_a_device_that_goes_offline_is_said_to_be_so_once_and_at_once():
    framer = make()
    framer.add(0, [A, B, C, SLOW], [1, 2, 3, 4], 0)
    framer.set_availability(0, [A, B, C, SLOW], [UNAVAILABLE] * 4, 1)
    for now in range(1, 200):
        framer.expire(now)
    frames = framer.take()
    assert (frames.times.tolist(), framer.take_silent()) == ([0, 1], {})
    assert (frames.readings[1, :4] == UNAVAILABLE).all()


def test_an_open_frame_carries_over_to_another_bundles_sensors():
    old = make()
    old.add(0, [A, B, C, SLOW], [0, 0, 0, 4], 0)
    old.add(0, [A, B], [1, 2], 10)
    sensors = [Sensor("slow", stale_after=500, awaited=False), Sensor("v"), Sensor("b")]
    new = Framer(sensors, physical=3, period=10)
    new.inherit(old)
    assert not new
    new.add(0, [1], [5], 11)
    assert new.take().readings.tolist() == [[4, 5, 2]]


steps = st.tuples(st.floats(0.01, 14), st.integers(0, 4))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(steps, min_size=1, max_size=40))
def test_assets_do_not_affect_each_other_and_their_clocks_never_run_backwards(steps):
    alone, shared = make(), make()
    stamp = START
    for step, column in steps:
        stamp += step - 4
        alone.add(0, [column], [step], 0, stamp)
        shared.add(1, [4 - column], [step], 0, stamp * step)
        shared.add(0, [column], [step], 0, stamp)
    expected, mixed = alone.take(), shared.take()
    np.testing.assert_equal(mixed.readings[mixed.assets == 0], expected.readings)
    assert (np.diff(expected.times) > 0).all()
    assert (np.diff(mixed.clocks[mixed.assets == 1]) >= 0).all()


@both_clocks
def test_a_stall_of_the_listener_splits_no_frame(timed):
    framer, stamp = make(), START if timed else None
    framer.add(0, [A], [1], 0, stamp)
    framer.postpone(60)
    framer.expire(60)
    framer.add(0, [B], [2], 60, stamp)
    framer.add(0, [C], [3], 60, stamp)
    assert framer.take().readings[:, :3].tolist() == [[1, 2, 3]]


def test_endless_stalls_hold_no_frame_open():
    framer = make()
    framer.add(0, [A], [1], now=0)
    for now in (20, 40):
        framer.postpone(20)
        framer.expire(now)
    assert len(framer) == 1


@both_clocks
@pytest.mark.parametrize("delay", [0.005, 0.05, 1])
@pytest.mark.parametrize("spacing", [0.01, 3])
def test_readings_that_come_again_unchanged_change_no_frame(timed, delay, spacing):
    once = [(10 * n + spacing * c, c, n) for n in range(20) for c in (A, B, C)]
    twice = once + [(time + delay, column, value) for time, column, value in once]
    np.testing.assert_equal(vars(play(twice, timed)), vars(play(once, timed)))


@pytest.mark.parametrize("unchanged", [A, B, C])
def test_rounds_that_arrive_at_once_keep_their_unchanged_readings(unchanged):
    rounds = [(n / 1000, c, 7 if c == unchanged else n) for n in range(9) for c in (A, B, C)]
    assert play(rounds, timed=False).readings[:, unchanged].tolist() == [7] * 9


def test_a_steady_value_is_unconfirmed_from_a_break_until_it_is_heard():
    framer = make()
    framer.add(0, [A, B, C, SLOW], [1, 2, 3, 4], 0)
    framer.interrupt()
    framer.add(0, [A, B, C], [1, 2, 3], 10)
    framer.add(0, [A, B, C, SLOW], [1, 2, 3, 4], 20)
    assert np.argwhere(framer.take().unconfirmed).tolist() == [[1, SLOW]]


@pytest.mark.parametrize(("stamp", "doubted"), [(100, True), (10, False)])
def test_a_silence_that_no_backlog_fills_is_a_break(stamp, doubted):
    framer = make()
    framer.add(0, [A, B, C, SLOW], [1, 2, 3, 4], 0, 0)
    framer.expire(99)
    row(framer, stamp, now=100)
    assert (framer.take().unconfirmed is not None) == doubted


def test_a_steady_sensors_late_change_is_held_but_in_doubt():
    framer = make()
    framer.add(0, [A, B, C, SLOW], [1, 2, 3, 4], 0, 0)
    for stamp in (10, 20, 30):
        row(framer, stamp)
    framer.add(0, [SLOW], [5], 0, 5)
    row(framer, 40)
    frames = framer.take()
    assert (frames.readings[-1, SLOW], frames.unconfirmed[-1, SLOW]) == (5, True)


@pytest.mark.parametrize("lag", [0, 0.5, 4])
def test_a_sensor_that_returns_last_in_its_round_with_the_earliest_stamp_is_awaited_again(lag):
    framer = make()
    for time in range(0, 100, 10):
        framer.add(0, [A, B], [time] * 2, time, START + time)
        if not 10 <= time < 60:
            framer.add(0, [C], [time], time + 0.1, START + time - lag)
    assert framer.take().readings[-3:, C].tolist() == [70, 80, 90]
    assert not framer.drops


def only_changes():
    sensors = [Sensor(name, stale_after=43_200, awaited=False) for name in "abc"]
    return Framer(sensors, physical=3, period=3600)


@both_clocks
def test_with_no_awaited_sensor_a_change_is_answered_within_seconds(timed):
    framer = only_changes()
    for time, column, value in [(0, A, 1), (0.5, B, 2), (30, A, 3), (60, A, 1)]:
        framer.expire(time)
        framer.add(0, [column], [value], time, START + time if timed else None)
        assert framer.deadline <= time + 2
    framer.expire(62)
    np.testing.assert_equal(framer.take().readings[:, :2], [[1, 2], [3, np.nan], [1, np.nan]])


def test_with_no_awaited_sensor_a_device_whose_clock_is_a_little_behind_is_answered_too():
    framer = only_changes()
    framer.add(0, [A], [1], 0, START)
    framer.expire(5)
    framer.add(0, [B], [2], 5, START - 20)
    framer.expire(7)
    frames = framer.take()
    np.testing.assert_equal(frames.readings[:, :2], [[1, np.nan], [np.nan, 2]])
    assert frames.times.tolist() == [START, START] and not framer.drops


def test_with_no_awaited_sensor_the_values_of_a_device_that_is_online_are_shown_within_seconds():
    framer = only_changes()
    framer.set_availability(0, [A, B, C], [1, 2, 3], 0)
    framer.expire(2)
    framer.set_availability(0, [A, B, C], [1, 2, 3], 3)
    framer.expire(60)
    np.testing.assert_equal(framer.take().readings, [[1, 2, 3]])
