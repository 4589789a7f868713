"""Which estimates are in doubt, and for how long.

a2 follows a, which `spare` checks. b2 follows b, which nothing checks. Nothing follows lone.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.engine.engine import Engine
from edge.engine.records import Frames, Quality
from firmware_sim.plant import simulate
from tests.examples import ar1, history_of, names, part
from trainer.replay import join, replay
from trainer.train import Options, train

A, SPARE, B, LONE, A2, B2 = range(6)
HISTORY, ROWS, ONSET = 6000, 4000, 200
PHYSICAL = ("a", "spare", "b", "lone")
OPTIONS = Options(keep=PHYSICAL, emulate=("a2", "b2"))


@pytest.fixture(scope="module")
def plant():
    a, b, lone = (ar1(HISTORY + ROWS, seed, memory=0.99) for seed in range(3))
    noise = np.random.default_rng(9).normal(0, 0.05, (4, HISTORY + ROWS))
    measured = {"a": a + noise[0], "spare": a + noise[1], "b": b, "lone": lone}
    return history_of(measured | {"a2": a + noise[2], "b2": b + noise[3]})


@pytest.fixture(scope="module")
def bundle(plant):
    return train(part(plant, slice(HISTORY)), OPTIONS).bundle


@pytest.fixture
def live(plant):
    return part(plant, slice(HISTORY, None), only=PHYSICAL)


def run(engine, history, rows=slice(None)):
    some = part(history, rows)
    return engine.step(Frames(some.assets, some.times, some.times, some.readings))


def good(results, column, rows=slice(None)):
    return (results.qualities[rows, column] == Quality.GOOD).mean()


def switched(old, bundle):
    """The engine of another bundle, as after a reload."""
    new = Engine(bundle)
    new.memory.adopt(old.memory.lasting(1))
    return new


def test_a_healthy_plant_is_good(bundle, live):
    results = replay(bundle, live)
    assert good(results, A2) > 0.98 and good(results, B2) > 0.98


def test_a_short_history_seldom_makes_chance_look_like_drift():
    def share_good(seed):
        common, own = ar1(9000, seed, memory=0.97), 0.4 * ar1(9000, seed + 50, memory=0.95)
        noise = 0.05 * ar1(9000, seed + 99, memory=0)
        plant = history_of({"a": common, "b": common + own, "y": 2 * own + common + noise})
        bundle = train(part(plant, slice(1200)), Options(keep=("a", "b"), emulate=("y",))).bundle
        return good(replay(bundle, part(plant, slice(1200, None), only=("a", "b"))), 2)

    assert np.mean([share_good(seed) for seed in range(12)]) > 0.97


@pytest.mark.parametrize("seed", [0, 4])
def test_chance_relations_in_a_short_history_put_few_frames_in_doubt(seed):
    simulated = simulate(24_000, seed)
    plant = history_of(dict(zip(simulated.names, simulated.values.T, strict=True)))
    bundle = train(part(plant, slice(4000)), Options()).bundle
    results = replay(bundle, part(plant, slice(4000, None), only=names(bundle.physical)))
    assert len(bundle.virtual) > 10 and (results.quality == Quality.EXTRAPOLATING).mean() < 0.05


def test_a_hundred_contrary_readings_are_enough(plant, bundle, live):
    live.readings[:100, B2] = plant.readings[HISTORY:, B2][:100] + 2.2 * bundle.virtual[1].tolerance
    assert good(replay(bundle, live), B2, slice(100, None)) == 0


@pytest.mark.parametrize("frames", [1, 300, 2000])
@pytest.mark.parametrize("bias", [-2, 2])
def test_a_bias_in_a_checked_input_never_leaves_a_spoilt_estimate_good(bundle, live, frames, bias):
    sound = replay(bundle, live)
    live.readings[:, A] += bias * np.clip((np.arange(ROWS) - ONSET) / frames, 0, 1)
    results = replay(bundle, live)
    moved = np.abs(results.values - sound.values)[:, A2] > 2 * bundle.virtual[0].tolerance
    assert (moved | results.substituted[:, A])[3000:].all()
    assert (results.qualities[moved, A2] != Quality.GOOD).all()
    assert good(results, B2, slice(3000, None)) > 0.95


def test_the_doubt_ends_soon_after_the_input_is_right_again(bundle, live):
    live.readings[ONSET:2000, A] += np.linspace(0, 1, 2000 - ONSET)
    results = replay(bundle, live)
    assert good(results, A2, slice(1800, 2000)) == 0
    assert good(results, A2, slice(2100, 2400)) > 0.95


def test_a_doubt_does_not_end_when_only_a_part_of_the_drift_returns():
    rows, inputs = HISTORY + 5000, ("a", "a_spare", "c", "c_spare")
    signals = np.repeat([ar1(rows, seed) for seed in range(2)], 2, axis=0)
    measured = signals + np.random.default_rng(9).normal(0, 0.05, signals.shape)
    plant = history_of(dict(zip(inputs, measured, strict=True)) | {"y": signals.mean(axis=0)})
    bundle = train(
        part(plant, slice(HISTORY)), Options(("30%",), keep=inputs, emulate=("y",))
    ).bundle

    def share_good(*drifts):
        live = part(plant, slice(HISTORY, None), only=inputs)
        for column, end in drifts:
            live.readings[:end, column] += np.minimum(np.arange(end) / 1500, 1) * 0.6
        return good(replay(bundle, live), 4, slice(4000, None))

    assert share_good((2, 5000)) > 0.9  # one drift alone is too small
    assert share_good((2, 5000), (0, 3000)) == 0
    assert share_good((2, 3000), (0, 3000)) > 0.9


def test_a_change_in_a_sensor_that_no_estimate_depends_on_leaves_them_good(bundle, live):
    live.readings[:, LONE] += np.clip(np.arange(ROWS) / 200, 0, 7)
    results = replay(bundle, live)
    assert results.drift.sum() > 500
    assert good(results, A2, results.drift) > 0.9 and good(results, B2, results.drift) > 0.9


def test_time_does_not_end_the_doubt_after_a_step_that_nothing_can_check(bundle, live):
    live.readings[ONSET:, B] += 1.5
    results = replay(bundle, live)
    assert good(results, B2, slice(ONSET, None)) == 0
    assert good(results, A2, slice(1000, None)) > 0.95


@pytest.mark.parametrize("also", ["a lost reading", "a second sensor", "the edge of its range"])
def test_nor_is_that_step_missed_or_forgiven_because_of(bundle, live, also):
    if also == "the edge of its range":
        lowest = bundle.physical[B].seen[0] - 0.5
        live.readings[1000:, B] += (lowest - live.readings[1000:, B].min()) * np.hanning(3000)
    live.readings[ONSET:, B] += 1.5
    if also == "a lost reading":
        live.readings[ONSET, B] = np.nan
        live.readings[ONSET:, B] += 0.5
    live.readings[ONSET:, LONE] += 1.5 * (also == "a second sensor")
    assert good(replay(bundle, live), B2, slice(ONSET + 1, None)) == 0


def test_a_gap_or_a_spike_in_the_history_does_not_hide_a_later_step(plant, live):
    history = part(plant, np.r_[:2000, 2300:HISTORY])
    history.readings[2000:, [B, B2]] += 1
    history.readings[4000, B] += 2
    live.readings[ONSET:, B] += 1.5
    assert good(replay(train(history, OPTIONS).bundle, live), B2, slice(ONSET, None)) == 0


def test_readings_that_confirmed_one_step_do_not_excuse_the_next(plant, bundle, live):
    live.readings[ONSET:, B] -= 1.2
    live.readings[ONSET:1000, B2] = plant.readings[HISTORY:, B2][ONSET:1000] - 1.2
    live.readings[1200:, B] += 2.2
    results = replay(bundle, live)
    assert good(results, B2, slice(1000, 1200)) > 0.8 and good(results, B2, slice(1200, None)) == 0


def test_retraining_on_readings_from_before_a_step_does_not_end_its_doubt(plant, bundle, live):
    live.readings[:1500] = plant.readings[HISTORY:][:1500]
    live.readings[:1500, A2:] += 0.2  # so that the new models are the better ones
    live.readings[2000:, B] += 1.5
    retrained = train(part(live, slice(3000)), Options(previous=bundle))
    assert retrained.retraining.carried == ()
    results = replay(retrained.bundle, part(live, slice(3000, None)))
    assert good(results, B2) == 0 and good(results, A2) > 0.5


@pytest.mark.parametrize("every", [1, 50])
def test_a_model_that_has_become_poor_is_not_good_after_retraining(plant, bundle, live, every):
    wrong = plant.readings[HISTORY:, B2] + ar1(ROWS, 7, memory=0.9)
    live.readings[::every, B2] = wrong[::every]
    estimated = np.isnan(live.readings[:, B2]) & (np.arange(ROWS) > 1000)
    assert (replay(bundle, live).qualities[estimated, B2] != Quality.GOOD).all()
    retrained = train(live, Options(previous=bundle)).bundle
    column = names(retrained.sensors).index("b2")
    assert retrained.sensors[column].error > 0.8
    assert good(replay(retrained, part(live, only=PHYSICAL)), column) == 0


@pytest.mark.parametrize("fade", [1, 3])
def test_it_ends_when_the_reading_comes_back(bundle, live, fade):
    live.readings[ONSET : ONSET + 2, B] += 2
    live.readings[ONSET + 2 :, B][:fade] += np.linspace(2, 0, fade + 1)[1:]
    results = replay(bundle, live)
    assert good(results, B2, slice(ONSET, ONSET + 2)) == 0
    assert good(results, B2, slice(ONSET + 100, None)) > 0.98


@pytest.mark.parametrize(("real", "share"), [(True, 1), (False, 0)])
def test_true_readings_end_it_only_if_they_agree_with_the_estimate(
    plant, bundle, live, real, share
):
    live.readings[ONSET:, B] += 1.5
    spots = slice(ONSET + 20, 1000, 30)
    live.readings[spots, B2] = plant.readings[HISTORY:, B2][spots] + 1.5 * real
    assert good(replay(bundle, live), B2, slice(1000, None)) == pytest.approx(share, abs=0.15)


def test_an_operator_ends_it_for_the_sensor_that_was_checked(bundle, live):
    live.readings[ONSET:, B] += 1.5
    engine = Engine(bundle)
    run(engine, live, slice(1000))
    engine.verify(0, A)
    assert good(run(engine, live, slice(1000, 1500)), B2) == 0
    engine.verify(0, B)
    assert good(run(engine, live, slice(1500, None)), B2) > 0.85


def test_an_operator_cannot_end_a_disagreement_that_goes_on(bundle, live):
    live.readings[:, A] += np.clip(np.arange(ROWS) / 500, 0, 1.5)
    engine = Engine(bundle)
    run(engine, live, slice(1000))
    engine.verify(0, A)
    assert good(run(engine, live, slice(1000, 1500)), A2) == 0


def test_it_holds_for_other_models_until_one_has_learnt_the_step(plant, bundle, live):
    live.readings[ONSET:, B] += 1.5
    stepped = part(plant, slice(HISTORY + ONSET, HISTORY + 2500))
    stepped.readings[:, B] += 1.5
    relearnt = train(stepped, OPTIONS).bundle
    other = train(part(plant, slice(HISTORY)), Options(keep=PHYSICAL, seed=1)).bundle
    assert names(other.sensors) == names(bundle.sensors)

    engine = Engine(bundle)
    run(engine, live, slice(2500))
    for start, each, share in [(2500, other, 0), (2800, relearnt, 1), (3100, bundle, 0)]:
        engine = switched(engine, each)
        results = run(engine, live, slice(start, start + 300))
        assert good(results, B2) == pytest.approx(share, abs=0.1 * share)

    live.readings[3600:, B] -= 1.5  # the probe is replaced, which the new model has not learnt
    engine = switched(engine, relearnt)
    assert good(run(engine, live, slice(3400, None)), B2, slice(200, None)) == 0


@pytest.mark.parametrize(("gateway_saw_it", "share"), [(True, 1), (False, 0)])
def test_the_plants_return_ends_a_doubt_that_a_retraining_marked(
    bundle, live, gateway_saw_it, share
):
    live.readings[ONSET:3000, B] += 1.5
    retrained = train(part(live, slice(2500)), Options(previous=bundle)).bundle
    assert [sensor.unchecked for sensor in retrained.virtual] == [False, True]
    engine = Engine(bundle)
    run(engine, live, slice(0 if gateway_saw_it else 2000, 2500))
    results = run(switched(engine, retrained), live, slice(2500, None))
    assert good(results, B2, slice(500)) == 0
    assert good(results, B2, slice(600, None)) == pytest.approx(share, abs=0.1 * share)


def test_what_true_readings_showed_outlasts_a_rollback(plant, bundle, live):
    live.readings[:1000, B2] = plant.readings[HISTORY:, B2][:1000] + np.linspace(0, 2, 1000)
    engine = Engine(bundle)
    run(engine, live, slice(1000))
    only_monitoring = replace(bundle, virtual=(), estimators=(bundle.estimators[0].only([]),))
    engine = switched(switched(engine, only_monitoring), bundle)
    results = run(engine, live, slice(1000, None))
    assert good(results, B2) == 0 and good(results, A2) > 0.98


def test_a_shadow_run_shows_the_quality_that_estimates_would_have_had(plant, bundle, live):
    plugged = part(plant, slice(HISTORY, None))
    for history in (live, plugged):
        history.readings[1000:, B] += 1.5
    plugged.readings[1000:, B2] += 1.5
    engine = Engine(bundle)
    assert good(run(engine, plugged), B2) > 0.9
    unplugged = good(replay(bundle, live), B2)
    assert engine.shadow(0)["b2"]["good_unplugged"] == pytest.approx(unplugged) and unplugged < 0.3


@pytest.mark.parametrize(("tolerance", "share"), [(("b2=0.01",), 0), ((), 1)])
def test_an_estimate_that_misses_a_stated_tolerance_is_never_good(plant, live, tolerance, share):
    options = Options(tolerance, keep=PHYSICAL, emulate=("a2", "b2"))
    results = replay(train(part(plant, slice(HISTORY)), options).bundle, live)
    assert good(results, B2) == pytest.approx(share, abs=0.02 * share) and good(results, A2) > 0.98


@settings(max_examples=8)
@given(st.lists(st.integers(1, 1199), max_size=8), st.integers(0, 99))
def test_doubts_do_not_depend_on_how_frames_are_batched(plant, bundle, cuts, seed):
    live, rng = (
        part(plant, slice(HISTORY, HISTORY + 1200), only=PHYSICAL),
        np.random.default_rng(seed),
    )
    live.readings[:, A] += np.linspace(0, rng.uniform(-2, 2), 1200)
    for row in rng.integers(1200, size=4):
        live.readings[row:, B] += rng.choice([-1.5, 1.5])
    whole, engine, edges = run(Engine(bundle), live), Engine(bundle), sorted({0, 1200, *cuts})
    parts = join([run(engine, live, slice(*pair)) for pair in pairwise(edges)])
    np.testing.assert_array_equal(parts.qualities, whole.qualities)


def test_a_reading_that_steps_away_from_its_spare_is_not_good_even_if_it_is_not_isolated(
    bundle, live
):
    truth = live.readings[:, A].copy()
    live.readings[ONSET:, A] += 2
    live.readings[ONSET, SPARE] = np.nan  # so the monitor cannot tell which of the two jumped
    results, later = replay(bundle, live), slice(ONSET + 1, None)
    assert not results.substituted[later, A].any()
    assert (results.qualities[later, A] == Quality.DEGRADED).all()
    errors = np.abs(results.values[:, A] - truth)
    np.testing.assert_allclose(results.bands[later, A], errors[later], atol=0.4)
    assert good(results, SPARE, later) == 1 and good(results, A, slice(ONSET)) == 1


def test_a_reading_that_steps_and_that_nothing_contradicts_stays_good(bundle, live):
    live.readings[ONSET:, B] += 2
    assert good(replay(bundle, live), B) == 1
