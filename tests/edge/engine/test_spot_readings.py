from dataclasses import replace

import numpy as np
import pytest

from edge.engine.engine import Engine
from edge.engine.records import Frames, Quality
from tests.examples import ar1, history_of, part
from trainer.replay import readings_of, replay
from trainer.train import Options, train

ROWS, EVERY = 4200, 30


@pytest.fixture(scope="module")
def plant():
    """b follows a, but for a slow error of its own."""
    a = ar1(ROWS, 0, memory=0.8)
    return history_of({"a": a, "b": a + 0.3 * ar1(ROWS, 1, memory=0.995)})


@pytest.fixture(scope="module")
def bundle(plant):
    return train(part(plant, slice(3000)), Options(emulate=("b",), tolerance=("0.5",))).bundle


@pytest.fixture
def live(plant):
    return part(plant, slice(3000, None))


def with_spots(live):
    spots = part(live, only=["a"])
    spots.readings[::EVERY] = live.readings[::EVERY]
    return spots


def around_accepting(bundle, history):
    """The results before and after the user accepts the plant's mode, at row 600."""
    engine, outcomes = Engine(bundle), []
    for half in (part(history, slice(600)), part(history, slice(600, None))):
        outcomes.append(engine.step(Frames(half.assets, half.times, half.times, half.readings)))
        engine.accept(0)
    return outcomes


def test_a_spot_reading_counts_as_measured_and_corrects_the_estimates_after_it(bundle, live):
    truth = live.readings[:, 1]
    plain, spotted = replay(bundle, part(live, only=["a"])), replay(bundle, with_spots(live))
    np.testing.assert_array_equal(spotted.values[::EVERY, 1], truth[::EVERY])
    assert np.isnan(spotted.bands[::EVERY, 1]).all()
    assert spotted.bands[1, 1] < spotted.bands[EVERY - 1, 1] < plain.bands[EVERY - 1, 1]
    errors = [np.mean((results.values[:, 1] - truth) ** 2) for results in (plain, spotted)]
    assert errors[1] < errors[0] / 3


def test_the_shadow_error_is_that_of_the_uncorrected_estimate(bundle, live):
    plain = replay(bundle, part(live, only=["a"])).values[:, 1]
    engine = Engine(bundle)
    engine.step(Frames(live.assets, live.times, live.times, live.readings))
    error = np.sqrt(np.mean((plain - live.readings[:, 1]) ** 2))
    expected = {"readings": len(plain), "error": pytest.approx(error, rel=1e-4), "tolerance": 0.5}
    expected["days"] = pytest.approx(len(plain) / 1440, abs=0.05)
    assert engine.shadow(0) == {"b": expected | {"good_unplugged": pytest.approx(1, abs=0.05)}}


def test_an_absurd_spot_reading_is_neither_published_nor_learnt(bundle, live):
    absurd, absent = with_spots(live), with_spots(live)
    absurd.readings[EVERY, 1], absent.readings[EVERY, 1] = 999, np.nan
    np.testing.assert_allclose(replay(bundle, absurd).values, replay(bundle, absent).values)


def test_spot_readings_out_of_tolerance_raise_drift_and_end_the_good_mark(bundle, live):
    assert not replay(bundle, with_spots(live)).drift.any()
    live.readings[300:, 1] += 2.5
    results = replay(bundle, with_spots(live))
    assert [(e.kind, e.sensors) for e in results.events] == [("drift", ("b",))]
    assert results.qualities[-1, 1] == Quality.EXTRAPOLATING


@pytest.mark.parametrize(("evidence", "quality"), [(True, "GOOD"), (False, "EXTRAPOLATING")])
def test_in_an_accepted_mode_only_evidence_makes_estimates_good_again(
    bundle, live, evidence, quality
):
    live.readings[:, 0] += 6
    # The model happens to be right out here, which only true readings can show.
    estimates = replay(bundle, part(live, only=["a"])).estimates[:, 0]
    live.readings[:, 1] = estimates + 0.2 * ar1(len(estimates), 2)
    outcomes = around_accepting(bundle, with_spots(live) if evidence else part(live, only=["a"]))
    assert [results.drift[-1] for results in outcomes] == [True, False]
    assert np.median(outcomes[1].qualities[-200:, 1]) == Quality[quality]


def test_an_angles_correction_is_sound_all_round_the_circle():
    vane = 150 * ar1(ROWS, 0, memory=0.99)
    other = vane + 8 * ar1(ROWS, 1, memory=0.8)
    angle = {"kind": "angle", "min": 0.0, "max": 360.0}
    plant = history_of({"a": other % 360, "b": vane % 360}, a=angle, b=angle)
    bundle = train(part(plant, slice(3000)), Options(emulate=("b",), regressor="lbfr")).bundle
    weights = np.zeros_like(bundle.estimators[0].spot_weights)
    weights[:, 2] = -0.25  # takes back a quarter of the estimate's movement
    bundle = replace(bundle, estimators=(replace(bundle.estimators[0], spot_weights=weights),))
    live = part(plant, slice(3000, None))
    errors = (replay(bundle, with_spots(live)).values - live.readings + 180) % 360 - 180
    assert np.abs(errors).max() < 60


def test_spot_readings_that_miss_the_promise_do_not_clear_an_accepted_mode(bundle, live):
    live.readings[:] += 5.5
    plain = replay(bundle, part(live, only=["a"])).estimates[:, 0]
    live.readings[:, 1] = plain + 1.2 * bundle.virtual[0].tolerance
    _, results = around_accepting(bundle, with_spots(live))
    assert not results.drift[-1]
    assert results.qualities[-1, 1] == Quality.EXTRAPOLATING


def test_an_estimate_made_from_a_stand_in_does_not_count_in_the_shadow_error(plant_training):
    bundle, history = plant_training.bundle, part(plant_training.history, slice(300))
    readings = readings_of(bundle.sensors, history, slice(None))
    leaning = bundle.estimators[0].sensitivity
    lost, leaner = np.unravel_index(leaning.argmax(), leaning.shape)
    readings[200:, lost] = np.inf
    engine = Engine(bundle)
    results = engine.step(Frames(history.assets, history.times, history.times, readings))
    assert np.isfinite(results.estimates[200:, leaner]).all()
    assert engine.shadow(0)[bundle.virtual[leaner].name]["readings"] == 200


def test_accepting_a_drift_does_not_make_a_strayed_estimate_good(bundle, live):
    live.readings[:, 1] += 2.5
    _, results = around_accepting(bundle, with_spots(live))
    assert (results.qualities[1:EVERY, 1] == Quality.EXTRAPOLATING).all()
