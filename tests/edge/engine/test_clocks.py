"""Four devices with a sensor each, whose value is the round in which it was read."""

from collections import Counter

import numpy as np
import pytest

from edge.engine.agreement import ClockSettings
from edge.engine.clocks import AssetClock, ClockContext
from edge.engine.framer import Framer
from edge.engine.roles import Roles
from edge.engine.sources import Record, Sender
from edge.sensor import Sensor

START, HOUR, YEAR = 1_800_000_000.0, 3600, 365 * 86_400
DEVICES, VIRTUAL = range(4), 4


class Rig:
    """`live` rounds arrive a period apart. Otherwise they are last year's, and come at once."""

    def __init__(self, live=True, period=60, correct_lag=False, **settings):
        self.live, self.period, self.correct_lag = live, period, correct_lag
        sensors = [Sensor(name, stale_after=3 * period) for name in "abcdv"]
        self.framer = Framer(sensors, 4, period)
        self.drops = self.framer.drops
        self.shared = ClockContext(self.drops, ClockSettings(**settings))
        self.clock = AssetClock(
            period, Roles(frozenset(range(4)), frozenset(DEVICES)), self, self.shared
        )
        self.now = START if live else START + YEAR
        self.findings = []

    def add(self, time, columns, values):
        self.framer.add(0, columns, values, self.now, time)

    def add_late(self, time, columns, values):
        self.framer.add_late(0, columns, values, time, self.now)

    def miss(self, columns, lasting):
        self.framer.miss(0, columns, lasting, self.now)

    def restart(self, time):
        self.framer.restart(0, time)

    def report(self, finding):
        if not finding.tentative:
            self.findings.append((finding.source and finding.source.sender.topic, finding.offset))

    def wait(self, seconds):
        end = self.now + seconds
        while (deadline := min(self.shared.deadline, self.framer.deadline)) <= end:
            self.now = max(self.now, deadline)
            self.shared.expire(self.now)
            self.framer.expire(self.now)
        self.now = end

    def send(self, device, turn, offset=0, columns=None):
        self.wait(1e-4)
        columns, stamp = columns or [device], START + turn * self.period + offset
        record = Record(stamp, self.now, columns, [turn] * len(columns))
        self.clock.add(Sender(f"node{device}", self.correct_lag), record)

    def play(self, turns, offsets=(), devices=DEVICES):
        for turn in turns:
            if self.live:
                self.wait(max(0, START + turn * self.period - self.now))
            for device in devices:
                self.send(device, turn, dict(offsets).get(device, 0))

    def frames(self):
        """Each frame's time in rounds, and its readings, with NaN for none."""
        self.wait(3)
        self.framer.flush()
        frames = self.framer.take()
        assert (np.diff(frames.clocks) >= 0).all()
        readings = np.where(np.isinf(frames.readings), np.nan, frames.readings)
        return np.round((frames.times - START) / self.period, 1), readings

    def check(self, turns, complete=()):
        """There is a frame for each turn, none has another's reading, and some lack nothing."""
        times, readings = self.frames()
        np.testing.assert_array_equal(times, turns)
        assert ((readings == times[:, None]) | np.isnan(readings)).all()
        assert not np.isnan(readings[np.isin(times, complete), :4]).any()
        return readings


both_paces = pytest.mark.parametrize("live", [True, False], ids=["live", "backlog"])
first_or_last = pytest.mark.parametrize("device", [0, 3])


@both_paces
@first_or_last
@pytest.mark.parametrize("old", [range(20, 25), range(115, 120), range(120)])
def test_one_devices_old_messages_are_late_and_move_nothing(live, device, old):
    rig = Rig(live)
    rig.play(range(120))
    for turn in old:
        rig.send(device, turn)
    rig.play(range(120, 130))
    rig.check(range(130), complete=range(130))
    assert (rig.drops["late"] + rig.drops["repeated"], rig.findings) == (len(old), [])


def test_a_live_asset_is_not_turned_back_by_a_burst_of_old_messages_from_every_device():
    rig = Rig()
    rig.play(range(120))
    for turn in range(20, 30):
        for device in DEVICES:
            rig.send(device, turn)
    rig.play(range(120, 130))
    rig.check(range(130), complete=range(130))


@both_paces
@first_or_last
@pytest.mark.parametrize("since", [0, 10])
@pytest.mark.parametrize(("period", "offset"), [(1, 3), (1, 70), (60, HOUR), (60, 10 * YEAR)])
def test_a_clock_that_runs_ahead_is_corrected_until_it_is_right(
    live, device, since, period, offset
):
    rig = Rig(live, period)
    rig.play(range(since))
    rig.play(range(since, 40), {device: offset})
    rig.play(range(40, 50))
    rig.check(range(50), complete=[*range(since + 3, 40), *range(45, 50)])
    name = f"node{device}"
    assert rig.findings == [(name, pytest.approx(offset, abs=0.01)), (name, 0)]


@first_or_last
@pytest.mark.parametrize("offset", [35, 70, -70])
def test_live_an_offset_of_about_a_period_is_found_too(device, offset):
    rig = Rig(correct_lag=True)
    rig.play(range(10))
    rig.play(range(10, 30), {device: offset})
    times, readings = rig.frames()
    np.testing.assert_array_equal(readings[-15:, :4].T, [times[-15:]] * 4)
    assert rig.findings == [(f"node{device}", pytest.approx(offset, abs=0.01))]


@both_paces
@first_or_last
@pytest.mark.parametrize("since", [0, 10])
@pytest.mark.parametrize("correct_lag", [False, True])
@pytest.mark.parametrize(("period", "offset"), [(1, -3), (1, -70), (60, -HOUR)])
def test_a_clock_that_lags_is_corrected_only_where_the_input_says_so(
    live, device, since, correct_lag, period, offset
):
    rig = Rig(live, period, correct_lag)
    rig.play(range(since))
    rig.play(range(since, 40), {device: offset})
    rig.play(range(40, 50))
    readings = rig.check(range(50), complete=range(since + 5 if correct_lag else 42, 50))
    assert correct_lag or np.isnan(readings[since:40, device]).all()
    assert not np.isnan(np.delete(readings[:, :4], device, axis=1)).any()
    name = f"node{device}"
    assert rig.findings == [(name, pytest.approx(offset, abs=0.01)), (name, 0)]


def test_a_clock_that_drifts_is_corrected_without_losing_a_frame():
    rig = Rig()
    for turn in range(300):
        rig.play([turn], {2: turn})
    _, readings = rig.frames()
    np.testing.assert_array_equal(readings[:, :4].T, [range(300)] * 4)
    assert [name for name, _ in rig.findings] == ["node2"]


def test_the_one_device_that_agrees_with_the_gateway_is_not_outvoted():
    rig = Rig()
    rig.play(range(20), dict.fromkeys([0, 1, 2], HOUR))
    rig.check(range(20), complete=range(3, 20))
    assert sorted(name for name, _ in rig.findings) == ["node0", "node1", "node2"]


def test_a_device_that_is_left_alone_with_a_wrong_clock_does_not_take_the_asset_along():
    rig = Rig()
    rig.play(range(10))
    rig.play(range(10, 30), {0: HOUR}, devices=[0])
    rig.play(range(30, 40), {0: HOUR})
    rig.check(range(40), complete=range(31, 40))


def test_a_virtual_sensors_readings_are_never_shifted():
    rig = Rig()
    for turn in range(20):
        rig.play([turn], devices=[1, 2, 3])
        rig.send(0, turn, HOUR, columns=[0, VIRTUAL])
    assert np.isnan(rig.check(range(20), complete=range(3, 20))[:, VIRTUAL]).all()


@pytest.mark.parametrize("offset", [8 * HOUR, -8 * HOUR])
@pytest.mark.parametrize("since", [0, 10])
def test_a_whole_asset_that_is_hours_off_is_doubted_and_keeps_its_own_time(offset, since):
    rig = Rig()
    rig.play(range(since))
    rig.play(range(since, 30), dict.fromkeys(DEVICES, offset))
    times, readings = rig.frames()
    np.testing.assert_array_equal(readings[-15:, :4].T, [times[-15:] - offset / 60] * 4)
    rig.play(range(30, 40))
    assert rig.findings == [(None, pytest.approx(offset, abs=0.01)), (None, 0)]
    assert rig.frames()[0][-5:].tolist() == list(range(35, 40))


@both_paces
@pytest.mark.parametrize("devices", [[0], [3], DEVICES])
@pytest.mark.parametrize("offset", [540, 3 * YEAR])
@pytest.mark.parametrize("copies", [1, 2])
def test_a_jump_that_nothing_bears_out_is_dropped(live, devices, offset, copies):
    rig = Rig(live)
    rig.play(range(10))
    for _ in range(copies):
        rig.play([10], dict.fromkeys(devices, offset))
    rig.play(range(11, 30))
    turns = [turn for turn in range(30) if turn != 10 or len(devices) == 1]
    rig.check(turns, complete=range(11, 30))
    assert (rig.drops["time"], rig.findings) == (len(devices) * copies, [])


@both_paces
def test_an_assets_very_first_stamp_is_not_believed_if_it_is_in_the_future(live):
    rig = Rig(live)
    rig.play([0], dict.fromkeys(DEVICES, 3 * YEAR))
    rig.play(range(1, 10))
    assert set(range(3, 10)) <= set(rig.frames()[0]) <= set(range(10))


@both_paces
def test_a_real_gap_loses_nothing(live):
    rig, turns = Rig(live), [*range(10), 15, 30, 31, *range(5000, 5010)]
    rig.play(turns)
    rig.check(turns, complete=turns)
    assert (rig.drops, rig.findings) == ({}, [])


@both_paces
def test_all_sources_together_turn_the_time_back_at_their_third_stamp(live):
    rig = Rig(live)
    rig.play(range(100))
    rig.play(range(100, 110), dict.fromkeys(DEVICES, -6000))
    assert rig.frames()[0].tolist() == [*range(100), *range(2, 10)]


def test_a_rebooted_devices_count_from_zero_never_replaces_a_real_date():
    rig = Rig()
    rig.play(range(5))
    rig.play(range(5, 15), dict.fromkeys(DEVICES, -START))
    rig.play([15])
    rig.check([*range(5), 15])


@pytest.mark.parametrize("before", [0, 10])
@pytest.mark.parametrize("order", ["by time", "by device", "round robin"])
def test_a_backlog_gives_the_frames_of_live_traffic_in_any_order_of_devices(before, order):
    own = [[t for t in range(before, 90) if not (d == 1 and 30 <= t < 50)] for d in DEVICES]
    key = {"by time": lambda m: m[2], "by device": lambda m: m[0], "round robin": lambda m: m[1]}
    messages = [(d, place, turn) for d in DEVICES for place, turn in enumerate(own[d])]
    rig = Rig()
    rig.play(range(before))
    rig.wait(100 * 60)
    for device, _, turn in sorted(messages, key=key[order]):
        rig.send(device, turn)
    rig.check(range(90), complete=[*range(30), *range(50, 90)])
    assert (rig.drops, rig.findings) == ({}, [])


def test_a_backlog_waits_only_briefly_for_a_dead_device():
    rig = Rig(live=False)
    rig.play(range(10))
    rig.play(range(10, 30), devices=[0])
    rig.check(range(30))


def test_devices_that_share_a_topic_have_their_own_clocks():
    rig = Rig()
    for turn in range(20):
        rig.wait(max(0, START + 60 * turn - rig.now))
        rig.send(0, turn, columns=[0, 1, 2])
        rig.send(0, turn, HOUR, columns=[3])
    rig.check(range(20), complete=range(3, 20))


def test_what_waits_is_bounded():
    rig = Rig(capacity=900)
    rig.play(range(10))
    sizes = Counter()
    for turn in range(1000, 3000):
        rig.send(turn, turn, columns=[0])
        sizes[len(list(rig.clock.records()))] += 1
    assert max(sizes) <= 120 and len(list(rig.clock.sources)) == 4
