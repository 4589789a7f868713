import numpy as np
import pytest

from edge.engine.framer import Framer
from edge.sensor import Sensor
from edge.service.pacing import Pacing
from edge.service.tuning import DEFAULT_SETTINGS


def steps(rate, step_time, period=60.0):
    """When each step began, in ten seconds of evenly spaced frames."""
    pacing, now, taken, began = Pacing(DEFAULT_SETTINGS, 0.0), 0.0, 0, []
    while now < 10:
        began.append(max(now, pacing.pause_until, (taken + 1) / rate))
        now, frames = began[-1] + step_time, int(began[-1] * rate + 1e-6) - taken
        taken += frames
        pacing.stepped(frames, began[-1], now, period)
    return np.array(began)


def test_at_light_load_no_frame_waits():
    np.testing.assert_allclose(np.diff(steps(rate=150, step_time=0.001)), 1 / 150)


def test_a_slow_machine_batches_at_a_rate_that_a_fast_one_does_not():
    began = steps(rate=150, step_time=0.005)
    assert np.diff(began)[-100:] == pytest.approx(DEFAULT_SETTINGS.longest_pause)


def test_the_pause_does_not_mix_two_rounds_when_a_message_is_lost():
    period, rng = 0.05, np.random.default_rng(0)
    framer = Framer([Sensor(name, stale_after=1) for name in "abc"], 3, period)
    pause = np.diff(steps(rate=1000, step_time=0.002, period=period)).max()
    for number in range(300):
        sent = (number + rng.uniform(-0.04, 0.04)) * period
        read = np.ceil(sent / pause) * pause
        for column in range(number % 2, 3):  # every other round loses its first message
            framer.add(0, [column], [float(number)], read)
    rounds = framer.take().readings
    assert np.nanmin(rounds, 1).tolist() == np.nanmax(rounds, 1).tolist() == list(range(299))


def test_while_messages_wait_unread_steps_get_only_their_share_of_the_time():
    pacing = Pacing(DEFAULT_SETTINGS, 0.0)
    pacing.stepped(1, 1.0, 1.1, period=60)
    assert [pacing.may_step(now, behind=True) for now in (1.2, 1.4, 1.6)] == [False, False, True]
    assert pacing.may_step(1.2, behind=False)


@pytest.mark.parametrize("behind", [False, True])
def test_no_pause_follows_a_step_while_messages_wait_unread(behind):
    pacing = Pacing(DEFAULT_SETTINGS, 0.0)
    assert pacing.may_step(0.05, behind)
    pacing.stepped(500, 0.05, 0.053, period=60)
    assert (pacing.pause_until > 0.053) != behind


@pytest.mark.parametrize(("period", "limit"), [(1, 10), (60, 60)])
def test_a_flood_is_reading_that_stays_behind_for_ten_seconds_and_a_period(period, limit):
    pacing = Pacing(DEFAULT_SETTINGS, 0.0)
    for now, behind in ((0, True), (99, False), (100, True), (100 + limit, True)):
        pacing.may_step(now, behind)
        assert not pacing.flooded(now, period)
    assert pacing.flooded(101 + limit, period)
