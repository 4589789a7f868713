"""Nothing is learnt from the frames of an asset that is under maintenance."""

import numpy as np
import pytest

from edge.batch import Batch
from edge.engine.engine import Engine
from edge.engine.parity import Parity
from edge.engine.records import Frames, Quality
from edge.memory import Memory
from tests.examples import ar1, history_of, part
from trainer.train import Options, train

WORK = slice(300, 900)
A, SPARE, C, Y = range(4)


@pytest.fixture(scope="module")
def plant():
    a, noise = ar1(4500, 0), np.random.default_rng(1).normal(0, 0.05, (4, 4500))
    return history_of(dict(zip(("a", "spare", "c", "y"), a + noise, strict=True)))


@pytest.fixture(scope="module")
def bundle(plant):
    return train(part(plant, slice(3000)), Options(keep=("a", "spare", "c"), emulate=("y",))).bundle


@pytest.fixture
def live(plant):
    return part(plant, slice(3000, None))


def run(bundle, history, muted):
    mask, engine = np.zeros(len(history.times), bool), Engine(bundle)
    mask[WORK] = muted
    frames = Frames(history.assets, history.times, history.times, history.readings, muted=mask)
    return engine, engine.step(frames)


@pytest.mark.parametrize("muted", [True, False])
def test_the_monitor_learns_no_mode_and_no_bias(bundle, live, muted):
    live.readings[WORK, :Y] += [1.5, -1.5, 3]
    live.readings[:, Y] = np.nan
    _, results = run(bundle, live, muted)
    assert results.anomaly[800] == muted  # else it has settled into a new mode by then
    assert (results.qualities[WORK, Y] != Quality.GOOD).all()
    assert not results.anomaly[-300:].any() and not results.drift[-300:].any()


@pytest.mark.parametrize("muted", [True, False])
def test_true_readings_count_in_no_error_and_correct_no_estimate(bundle, live, muted):
    live.readings[WORK, Y] += np.linspace(0, 1, 600)
    live.readings[WORK.stop :, Y] = np.nan
    engine, results = run(bundle, live, muted)
    shadow, after = engine.shadow(0)["y"], slice(WORK.stop, None)
    assert (shadow["readings"] <= 300) == (shadow["error"] < 0.1) == muted
    assert (results.qualities[after, Y] == Quality.GOOD).mean() == pytest.approx(
        float(muted), abs=0.05
    )
    if muted:
        assert np.abs(results.values[after, Y] - results.estimates[after, 0]).max() < 0.02


@pytest.mark.parametrize("left_out", [0.0, 1.5], ids=["dead", "biased"])
def test_a_stand_in_ends_no_doubt_and_hides_no_bias(bundle, left_out):
    """`a` is stood in for, and then let in again with a bias. It was in doubt before, or not."""
    parity = Parity(bundle.estimators[0], np.arange(3), "abc", "y", Memory(1))

    def doubt_after(frames, bias, excess=None):
        channels = np.tile([bias, 0.0, 0.0], (frames, 1))
        excess = None if excess is None else np.tile([excess, 0.0, 0.0], (frames, 1))
        batch, periods = Batch(np.zeros(frames, int)), np.ones(frames)
        return np.ravel(parity.step(batch, periods, channels, np.array([0.2]), excess)[1].lasting)[
            -1
        ]

    before = doubt_after(1000, 1.5 - left_out)
    assert doubt_after(1000, 0.0, left_out or np.nan) == pytest.approx(before)
    assert doubt_after(1, 1.5) > 0.2
    assert doubt_after(1000, -0.01) < 0.1
