from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from edge.engine.records import Quality
from edge.errors import InputError
from tests.examples import ar1, history_of, names, pairs, part
from trainer.dataset.tuning import ModelSettings, SearchSettings
from trainer.history.table import Choice
from trainer.replay import replay
from trainer.train import Options, train

ROWS, TEST = 2500, slice(2000, None)


def noise(seed, size=0.03):
    return np.random.default_rng(seed).normal(0, size, ROWS)


def trained(columns, options=None, damage=None, **described):
    """A bundle from the first rows, and its results on the rest with only the physical sensors."""
    history = history_of(columns, **described)
    past = part(history, slice(TEST.start))
    if damage:
        damage(past.readings)
    training = train(past, options or Options())
    return training, replay(training.bundle, part(history, TEST, names(training.bundle.physical)))


def error(columns, name, results):
    return np.sqrt(np.mean((results.values[:, -1] - columns[name][TEST]) ** 2))


def test_copies_and_mirrors_go_and_an_unrelated_sensor_stays():
    training, results = trained(pairs(ROWS))
    bundle = training.bundle
    assert sorted(name[0] for name in names(bundle.physical)) == ["a", "b", "l"]
    assert training.clusters["b"] == training.clusters["b2"]
    assert all(sensor.error <= sensor.tolerance for sensor in bundle.virtual)
    truth = np.column_stack([pairs(ROWS)[name][TEST] for name in names(bundle.virtual)])
    covered = np.abs(results.estimates - truth) <= results.bands[:, 3:]
    assert 0.85 < covered.mean() < 0.95


def test_where_nothing_can_be_emulated_the_bundle_only_monitors():
    training, results = trained({f"s{seed}": ar1(ROWS, seed) for seed in range(3)})
    assert not training.bundle.virtual
    assert results.values.shape == (500, 3)


def test_a_tight_tolerance_keeps_a_pair_physical():
    training, _ = trained(pairs(ROWS), Options(tolerance=("a*=1%",)))
    assert {"a", "a2", "lone"} < set(names(training.bundle.physical))


def test_a_count_keeps_the_sources_and_frees_their_mixtures():
    sources = np.array([ar1(ROWS, seed) for seed in range(3)])
    mixtures = np.random.default_rng(0).normal(size=(6, 3)) @ sources
    columns = {f"m{i}": mixture + noise(i, 0.5) for i, mixture in enumerate(mixtures)}
    columns |= {f"s{i}": source for i, source in enumerate(sources)}
    training, _ = trained(columns, Options(physical=3))
    assert names(training.bundle.physical) == ["s0", "s1", "s2"]
    assert training.curve[1] > training.curve[2] > training.curve[3]


def test_a_lagging_sensor_is_followed_and_its_band_is_wide_until_the_memory_fills():
    a = ar1(ROWS, 0, memory=0.8)
    columns = {"a": a, "lagging": lfilter([0.08], [1, -0.92], a) + noise(1, 0.01)}
    training, results = trained(columns, Options(emulate=("lagging",)))
    assert error(columns, "lagging", results) < 0.2 * columns["lagging"].std()
    assert results.bands[0, 1] > 5 * results.bands[-1, 1]
    assert results.qualities[[0, -1], 1].tolist() == [Quality.DEGRADED, Quality.GOOD]

    outage = part(history_of(columns), TEST, only=["a"])
    outage.readings[300:330] = np.inf
    results = replay(training.bundle, outage)
    assert results.qualities[[299, 330, -1], 1].tolist() == [0, Quality.DEGRADED, 0]


def test_a_product_of_two_sensors_is_learnt():
    a, b = ar1(ROWS, 0, memory=0.5), ar1(ROWS, 1, memory=0.5)
    columns = {"a": a, "b": b, "product": a * b + noise(2)}
    _, results = trained(columns, Options(emulate=("product",)))
    assert error(columns, "product", results) < 0.25


def test_sensors_that_follow_only_along_a_curve_are_freed():
    a, b = ar1(ROWS, 0, memory=0.5), ar1(ROWS, 1, memory=0.5)
    columns = {"square": a**2 + noise(1), "product": a * b + noise(2), "a": a, "b": b}
    assert names(trained(columns)[0].bundle.physical) == ["a", "b"]


@pytest.mark.parametrize("gaps", [slice(1400, None), np.arange(2000) % 10 > 0])
def test_of_two_equals_the_one_with_gaps_goes(gaps):
    def damage(readings):
        readings[gaps, 0] = np.nan

    assert "a" in names(trained(pairs(ROWS), damage=damage)[0].bundle.virtual)


def test_a_sensor_that_was_hardly_ever_read_is_left_out():
    def damage(readings):
        readings[5:, 4] = np.nan

    training, results = trained(pairs(ROWS), damage=damage)
    assert [(note.subject, note.action) for note in training.notes] == [("lone", "left out")]
    assert (results.quality == Quality.GOOD).all()


def test_a_sensor_is_not_freed_because_it_stood_idle_in_the_held_out_rows():
    busy = np.arange(ROWS) < 700
    columns = {"a": ar1(ROWS, 0), "busy": busy + noise(1), "motion": busy * noise(2, 1)}
    assert "motion" in names(trained(columns)[0].bundle.physical)


def test_gaps_and_spikes_in_the_history_do_not_spoil_the_model():
    def damage(readings):
        rng = np.random.default_rng(0)
        readings[rng.random(readings.shape) < 0.3] = np.nan
        readings[rng.integers(2000, size=8), rng.integers(5, size=8)] = 1e5

    columns, options = pairs(ROWS), Options(physical=4, emulate=("b2",))
    clean = error(columns, "b2", trained(columns, options)[1])
    assert error(columns, "b2", trained(columns, options, damage)[1]) < 2 * clean


def test_a_device_goes_whole_or_not_at_all():
    devices = {"a": "x", "b": "x", "a2": "y", "b2": "z", "lone": "z"}
    described = {name: {"device": device} for name, device in devices.items()}
    training, _ = trained(pairs(ROWS), **described)
    assert {sensor.device for sensor in training.bundle.physical} in ({"x", "z"}, {"y", "z"})
    described["a2"] = {"device": "z"}
    with pytest.raises(InputError, match="no set of whole devices"):
        trained(pairs(ROWS), Options(physical=4), **described)


@pytest.mark.parametrize(
    ("choices", "virtual"),
    [
        ({"a": Choice(cost=9), "b2": Choice(cost=9)}, ["a", "b2"]),
        ({"a2": Choice(cost=9), "b": Choice(cost=9)}, ["a2", "b"]),
        ({"a": Choice("keep", cost=9), "b": Choice("emulate")}, ["a2", "b"]),
    ],
)
def test_the_sheet_decides_which_of_two_equals_goes(choices, virtual):
    history = replace(history_of(pairs(1000)), choices=choices)
    assert names(train(history, Options()).bundle.virtual) == virtual


def test_a_counter_is_used_by_its_rate_across_a_reset_and_its_total_is_never_invented():
    rate = 5 + ar1(ROWS, 0)
    total = 1e9 + rate.cumsum()
    total[2200:] -= total[2200]
    columns = {"meter": total, "power": rate + noise(1)}
    training, results = trained(columns, meter={"kind": "counter"})
    assert names(training.bundle.virtual) == ["power"]
    # One reading cannot tell a reset from a glitch, so that one is withheld.
    np.testing.assert_array_equal(results.values[:, 0], np.where(total, total, np.nan)[TEST])
    assert results.qualities[0, 1] == Quality.UNKNOWN
    assert np.abs(results.values[1:, 1] - rate[TEST][1:]).max() < 1

    silent = part(history_of(columns), TEST, only=["meter"])
    silent.readings[10:] = np.nan
    assert np.isnan(replay(training.bundle, silent).values[20:, 0]).all()


@pytest.mark.parametrize("swing", [15, 150])
def test_an_angle_wraps(swing):
    heading = swing * ar1(ROWS, 0)
    columns = {"vane": heading % 360, "other": (heading + 5 + noise(1, 1)) % 360}
    angle = {"kind": "angle", "min": 0.0, "max": 360.0}
    training, results = trained(columns, Options(keep=("vane",)), vane=angle, other=angle)
    assert training.bundle.virtual[0].error < 2
    assert ((results.values >= 0) & (results.values < 360)).all()
    assert np.abs((results.values[:, 1] - columns["other"][TEST] + 180) % 360 - 180).max() < 6


def test_a_state_stays_discrete_and_a_level_within_its_bounds():
    a = ar1(ROWS, 0)
    columns = {"a": a, "dust": np.maximum(a + noise(1, 0.2), 0), "running": a > 0}
    _, results = trained(
        columns,
        Options(physical=1, keep=("a",)),
        dust={"min": 0.0},
        running={"kind": "state", "states": (0.0, 1.0)},
    )
    assert results.values[:, 1].min() == 0
    assert set(results.values[:, 2]) == {0, 1}
    assert (results.values[:, 2] == columns["running"][TEST]).mean() > 0.95


def test_a_history_too_short_for_its_slow_sensors_is_provisional_and_its_bands_age():
    assert not trained(pairs(ROWS))[0].provisional
    slow = ar1(ROWS, 0, memory=0.999)
    columns = {"a": slow, "b": slow + noise(1, 0.01)}
    training, soon = trained(columns, Options(emulate=("b",)))
    assert "too short" in training.provisional[0]
    past = part(history_of(columns), slice(1500, 2000), only=["a"])
    now, later = (replay(training.bundle, replace(past, times=past.times + t)) for t in (0, 1e7))
    assert later.bands[-1, 1] > 2 * now.bands[-1, 1]
    assert soon.bands[-1, 1] > 0


def test_one_bundle_serves_a_fleet_and_is_validated_on_the_latest_rows_of_each_asset():
    history = history_of(pairs(2000))
    fleet = replace(
        history,
        times=np.tile(history.times[:1000], 2),
        assets=np.arange(2).repeat(1000),
        asset_names=("x", "y"),
    )
    training = train(fleet, Options())
    assert len(training.bundle.virtual) == 2
    assert np.bincount(training.held_out.assets).tolist() == [200, 200]
    assert training.held_out.times.min() == history.times[800]


def test_errors_are_of_a_model_not_fitted_on_the_last_fifth_and_growing_ones_are_provisional():
    columns = {name: pairs(1000)[name] for name in ("a", "a2")}
    columns["a2"][900:] += 4
    training = train(history_of(columns), Options(emulate=("a2",)))
    assert training.bundle.virtual[0].error == pytest.approx(4 * 0.5**0.5, rel=0.05)
    assert "error grows with distance in time (a2)" in training.provisional


def test_a_sensor_that_the_search_frees_but_the_model_misses_stays():
    options = Options(search=SearchSettings(tolerance_factors=(100.0,)))
    bundle = train(history_of(pairs(600)), options).bundle
    assert all(sensor.error <= sensor.tolerance for sensor in bundle.virtual)


def test_a_counter_that_another_follows_still_gets_no_stand_in():
    rate = 5 + ar1(600, 0)
    history = history_of({"meter": rate.cumsum(), "power": rate}, meter={"kind": "counter"})
    bundle = train(history, Options(physical="all")).bundle
    history.readings[500:, 0] = np.nan
    results = replay(bundle, history)
    assert np.isnan(results.values[510:, 0]).all()
    assert (results.qualities[510:, 0] == Quality.UNKNOWN).all()


def test_the_models_settings_decide_its_features():
    options = Options(emulate="a2", model=ModelSettings(ewma_spans=(5,)))
    (estimator,) = train(history_of(pairs(300)), options).bundle.estimators
    assert estimator.ewma_spans.tolist() == [5 * 60]
