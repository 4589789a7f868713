import numpy as np
import pytest
from scipy.signal import lfilter

from edge.bundle import load_bundle
from edge.engine.records import Quality
from tests.examples import PERIOD, ar1, history_of, pairs, part
from trainer.dataset.tuning import ModelSettings
from trainer.regression.dead_time import dead_times
from trainer.replay import replay
from trainer.train import Options, train

ROWS, PAST = 7000, 5000
INPUTS = ("feed", "heat", "idle")


def plant(delay, memory=0.9, lag=0.0):
    """The product follows the heat at once, and the feed after a dead time and a lag."""
    feed, heat, idle = (ar1(ROWS + delay, delay + seed, memory) for seed in range(3))
    response = lfilter([1 - lag], [1, -lag], feed)[:ROWS]
    product = response + 0.5 * heat[delay:] + 0.05 * ar1(ROWS, 1000, memory=0)
    inputs = {"feed": feed[delay:], "heat": heat[delay:], "idle": idle[delay:]}
    return history_of(inputs | {"product": product})


def bundle_of(history, **options):
    return train(history, Options(keep=INPUTS, emulate=("product",), **options)).bundle


def later(bundle, history, rows=slice(PAST, None)):
    """The results, and the errors of the estimates."""
    results = replay(bundle, part(history, rows, only=INPUTS))
    return results, results.estimates[:, 0] - history.readings[rows, 3]


@pytest.mark.parametrize(
    ("delay", "memory"), [(1, 0.5), (7, 0.9), (43, 0), (131, 0.99), (377, 0.9)]
)
def test_a_pure_delay_is_found_and_named(delay, memory):
    history = plant(delay, memory)
    bundle = bundle_of(part(history, slice(PAST)))
    assert dead_times(bundle) == [("product", "feed", delay * PERIOD)]
    assert later(bundle, history)[1][500:].std() < 0.06
    assert bundle.virtual[0].error < 0.06


def test_a_delay_before_a_first_order_lag_is_learnt():
    history = plant(58, lag=0.95)
    bundle = bundle_of(part(history, slice(PAST)))
    assert dead_times(bundle) == [("product", "feed", pytest.approx(58 * PERIOD, rel=0.1))]
    assert later(bundle, history)[1][500:].std() < 0.07


def test_a_plant_without_dead_time_gets_no_delays():
    bundle = train(history_of(pairs()), Options()).bundle
    assert not bundle.estimators[0].delays.size
    assert dead_times(bundle) == []


def test_no_estimate_is_good_while_its_delay_reaches_back_to_a_gap(tmp_path):
    history = plant(60)
    for name, content in bundle_of(part(history, slice(PAST))).files().items():
        (tmp_path / name).write_bytes(content)
    rows = np.arange(PAST, ROWS)
    rows = rows[rows % 200 < 180]
    results, errors = later(load_bundle(tmp_path), history, rows)
    unfilled = (rows < PAST + 58) | np.isin(rows % 200, range(42, 58))
    assert (results.qualities[unfilled, 3] != Quality.GOOD).all()
    assert np.mean(np.abs(errors[unfilled]) < results.bands[unfilled, 3]) > 0.8
    assert np.mean(results.qualities[rows % 200 > 60, 3] == Quality.GOOD) > 0.9


def test_a_stand_in_widens_the_band_when_its_delay_has_passed():
    history = plant(60)
    bundle = bundle_of(part(history, slice(PAST)))
    history.readings[PAST + 600 : PAST + 620, 0] = np.inf
    results, errors = later(bundle, history)
    assert np.mean(np.abs(errors[660:680]) < results.bands[660:680, 3]) > 0.8


def test_a_history_that_has_lost_frames_gives_the_same_delay():
    history = plant(90)
    kept = np.flatnonzero(np.random.default_rng(0).random(PAST) > 0.15)
    assert dead_times(bundle_of(part(history, kept))) == [("product", "feed", 90 * PERIOD)]


@pytest.mark.parametrize(("every", "max_rows"), [(30, 150_000), (30, 100), (70, 150_000)])
def test_a_laboratory_column_with_few_values_trains_well(every, max_rows):
    history = plant(24)
    past = part(history, slice(PAST))
    past.readings[np.arange(PAST) % every != 7, 3] = np.nan
    bundle = bundle_of(past, model=ModelSettings(max_rows=max_rows))
    assert dead_times(bundle) == [("product", "feed", 24 * PERIOD)]
    assert later(bundle, history)[1][500:].std() < 0.1


def test_the_report_gives_the_dead_time():
    training = train(part(plant(7), slice(PAST)), Options(keep=INPUTS, emulate=("product",)))
    assert "product follows feed about 7 min" in training.render()
