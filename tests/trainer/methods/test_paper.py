import numpy as np
import pytest

from tests.examples import ar1, history_of, names, pairs, part
from trainer.replay import replay
from trainer.train import Options, train


@pytest.mark.parametrize("regressor", ["ann", "lbfr", "svr"])
def test_the_model_learns_from_the_last_fifth_but_its_error_is_of_one_that_has_not(regressor):
    columns = pairs()
    columns["a"][1600:] += 6
    columns["a2"][1600:] -= 6
    history = history_of(columns)
    options = Options(method="paper", regressor=regressor, physical=3, keep=("a", "b", "lone"))
    bundle = train(history, options).bundle
    results = replay(bundle, part(history, slice(1600, None), only=names(bundle.physical)))
    error = np.sqrt(np.mean((results.estimates[:, 0] - columns["a2"][1600:]) ** 2))
    assert error < bundle.virtual[0].error / 2


@pytest.mark.parametrize("regressor", ["ann", "lbfr", "svr"])
def test_the_reported_errors_hold_on_later_rows(regressor):
    columns = pairs(3000)
    history = history_of(columns)
    options = Options(method="paper", regressor=regressor, physical=3, keep=("a", "b", "lone"))
    bundle = train(part(history, slice(2000)), options).bundle
    results = replay(bundle, part(history, slice(2000, None), only=names(bundle.physical)))
    for sensor, estimates in zip(bundle.virtual, results.estimates.T, strict=True):
        error = np.sqrt(np.mean((estimates - columns[sensor.name][2000:]) ** 2))
        assert error < 1.25 * sensor.error
        assert sensor.error < sensor.tolerance


def test_the_papers_count_grows_until_the_tolerance_is_met():
    shared = [ar1(2000, seed) for seed in range(3)]
    columns = {f"s{i}": shared[i % 3] + 0.02 * (1 + i) * ar1(2000, 10 + i) for i in range(9)}
    counts = []
    for tolerance in ("50%", "12%"):
        options = Options(method="paper", regressor="lbfr", tolerance=(tolerance,))
        bundle = train(history_of(columns), options).bundle
        assert all(sensor.error <= sensor.tolerance for sensor in bundle.virtual)
        counts.append(len(bundle.physical))
    assert 3 == counts[0] < counts[1]
