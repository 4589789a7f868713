import numpy as np
import pytest

from tests.examples import ar1, history_of, names, pairs, part
from trainer.replay import replay
from trainer.train import Options, train


@pytest.mark.parametrize("regressor", ["ann", "lbfr", "svr"])
def test_the_papers_errors_are_those_of_the_exported_model_on_the_last_fifth(regressor):
    history = history_of(pairs())
    options = Options(method="paper", regressor=regressor, physical=3, keep=("a", "b", "lone"))
    bundle = train(history, options).bundle
    results = replay(bundle, part(history, slice(1600, None), only=names(bundle.physical)))
    for sensor, estimates in zip(bundle.virtual, results.estimates.T, strict=True):
        error = np.sqrt(np.mean((estimates - pairs()[sensor.name][1600:]) ** 2))
        assert sensor.error == pytest.approx(error, rel=1e-3)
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
