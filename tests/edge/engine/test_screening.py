"""A virtual sensor's own readings. `power` follows `speed`, and idles at 0; `heat` never rests."""

from unittest.mock import ANY

import numpy as np
import pytest

from edge.batch import Batch
from edge.engine.engine import Engine
from edge.engine.records import Frames, Quality, Values
from edge.engine.screening import Screening
from edge.engine.settings import ScreeningSettings
from edge.memory import Memory
from edge.sensor import Sensor
from tests.examples import ar1, history_of, names, part
from trainer.train import Options, train

SPEED, LOAD, POWER, HEAT = range(4)
UNPLUGGED = 150


@pytest.fixture(scope="module")
def plant():
    rows = np.arange(4000)
    noise = np.random.default_rng(5).normal(0, 0.05, (2, len(rows)))
    speed, load = (10 + ar1(len(rows), 0)) * (rows % 500 < 400), ar1(len(rows), 1)
    power, heat = (speed + noise[0]) * (speed > 0), 20 + load + noise[1]
    return history_of({"speed": speed, "load": load, "power": power, "heat": heat})


@pytest.fixture(scope="module")
def bundle(plant):
    options = Options(emulate=("power", "heat"), keep=("speed", "load"), tolerance=("0.3",))
    bundle = train(part(plant, slice(3000)), options).bundle
    assert names(bundle.sensors) == plant.names
    return bundle


@pytest.fixture
def live(plant):
    return part(plant, slice(3000, 3600))


def run(bundle, history):
    engine = Engine(bundle)
    frames = Frames(history.assets, history.times, history.times, history.readings)
    return engine.step(frames), engine


def faults(results):
    return [(e.state, *e.sensors) for e in results.events if e.kind == "sensor_fault"]


@pytest.mark.parametrize("column", [POWER, HEAT])
@pytest.mark.parametrize("sent", ["zero", "last"])
def test_a_dead_channel_is_named_and_teaches_nothing(bundle, live, column, sent):
    truth, silent, name = live.readings[:, column].copy(), part(live), live.names[column]
    live.readings[UNPLUGGED:, column] = 0 if sent == "zero" else truth[UNPLUGGED - 1]
    silent.readings[UNPLUGGED:, column] = np.nan
    (results, engine), (expected, unplugged) = run(bundle, live), run(bundle, silent)

    good = results.qualities[:, column] == Quality.GOOD
    assert np.abs(results.values[good, column] - truth[good]).max() < 0.9
    assert np.isfinite(results.bands[UNPLUGGED + 8 :, column]).all()
    assert (results.qualities == expected.qualities)[UNPLUGGED + 8 :].all()
    assert [(e.kind, e.sensors) for e in results.events] == [("sensor_fault", (name,))]
    assert results.fault[-1] and results.severity[-1] == 2
    assert list(engine.open_episodes(0)) == [("sensor_fault", (name,))]
    assert engine.shadow(0)[name] == pytest.approx(unplugged.shadow(0)[name], rel=0.02)
    np.testing.assert_allclose(results.values[-1, column], results.estimates[-1, column - 2])


@pytest.mark.parametrize("afterwards", ["plugged in", "silent"])
def test_the_fault_ends_when_the_value_changes_or_stops_coming(bundle, live, afterwards):
    live.readings[UNPLUGGED:200, HEAT] = 0
    if afterwards == "silent":
        live.readings[200:, HEAT] = np.nan
    results, _ = run(bundle, live)
    assert faults(results) == [("start", "heat"), ("end", "heat")]
    assert (results.qualities[200:, HEAT] == Quality.GOOD).all()


def test_a_sensor_that_idles_for_longer_than_ever_is_still_measured(bundle, live):
    live.readings[50:, [SPEED, POWER]] = 0
    results, _ = run(bundle, live)
    assert ("start", "power") not in faults(results)
    assert (results.values[50:, POWER] == 0).all() and np.isnan(results.bands[52:, POWER]).all()


def test_a_sensor_whose_estimate_goes_wrong_is_believed_and_the_model_blamed(bundle, live):
    live.readings[UNPLUGGED:, HEAT] += 5
    results, engine = run(bundle, live)
    np.testing.assert_array_equal(results.values[:, HEAT], live.readings[:, HEAT])
    assert np.flatnonzero(results.qualities[:180, HEAT]).tolist() == [UNPLUGGED]
    assert [(e.kind, e.sensors) for e in results.events] == [("drift", ("heat",))]
    assert engine.shadow(0)["heat"]["readings"] == 600


def test_a_wild_spot_reading_corrects_nothing_until_another_bears_it_out(bundle, live):
    spots = part(live, only=["speed", "load"])
    spots.readings[:UNPLUGGED:30, HEAT] = live.readings[:UNPLUGGED:30, HEAT]
    plain, plain_engine = run(bundle, spots)
    spots.readings[UNPLUGGED, HEAT] = live.readings[UNPLUGGED, HEAT] + 7
    results, engine = run(bundle, spots)
    assert results.qualities[UNPLUGGED, HEAT] == Quality.DEGRADED
    np.testing.assert_allclose(results.values[UNPLUGGED + 1 :], plain.values[UNPLUGGED + 1 :])
    assert engine.shadow(0)["heat"] == pytest.approx(plain_engine.shadow(0)["heat"] | {"days": ANY})

    spots.readings[180, HEAT] = live.readings[180, HEAT] + 7
    results, _ = run(bundle, spots)
    assert results.qualities[180, HEAT] == Quality.GOOD
    assert results.values[181, HEAT] > plain.values[181, HEAT] + 0.1


def screen_a_rest(value, estimates, band=1.0):
    """A sensor with a promised error of 1 repeats `value`, at which it has rested for 20 frames."""
    runs = {"usual_run": 2, "rests": (0.0, 5.0), "longest_rest": 20}
    sensor = Sensor("level", seen=(0.0, 10.0), tolerance=1.0, **runs)
    promises = np.array([sensor.promise / sensor.deviation])
    screening = Screening([sensor], np.array([[-99], [99]]), 60, Memory(1), ScreeningSettings())
    ones = np.ones((len(estimates), 1))
    readings = np.vstack(([value + 0.1], value * ones[1:]))
    batch, times = Batch(np.zeros(len(ones), int)), 60.0 * np.arange(len(ones))
    expected = Values(np.array(estimates, float)[:, None], band * ones)
    return screening.step(batch, times, 60 * ones[:, 0], readings, expected, ones > 0, promises)


@pytest.mark.parametrize("value", [0.0, 5.0])
def test_a_resting_reading_is_disputed_once_the_estimate_leaves_it_however_wide_the_band(value):
    screened = screen_a_rest(value, [value] * 10 + [value + 2.5] * 10 + [value + 4] * 10, band=3)
    assert np.flatnonzero(screened.disputed).tolist() == list(range(20, 30))
    assert screened.measured.all() and not screened.events


def test_a_resting_reading_is_believed_if_its_estimate_was_as_wrong_before_the_rest():
    assert not screen_a_rest(5.0, [9.0] * 30, band=3).disputed.any()


@pytest.mark.parametrize(("value", "measured"), [(5.0, 80), (0.0, 500)])
def test_only_a_rest_at_an_end_of_the_range_may_last_for_ever(value, measured):
    screened = screen_a_rest(value, [value] * 500)
    assert np.flatnonzero(screened.measured).tolist() == list(range(measured))
    assert not screened.events
