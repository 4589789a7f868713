from dataclasses import replace

import numpy as np
import pytest

from edge.bundle import load_bundle
from edge.errors import InputError
from tests.examples import history_of, names, pairs, part
from trainer.export.folder import write_bundle
from trainer.replay import replay
from trainer.train import Options, train

A2, B2 = 3, 4


@pytest.fixture(scope="module")
def old():
    return train(history_of(pairs(1500)), Options(keep=("a", "b"))).bundle


@pytest.fixture
def new(old):
    """Later rows in the bundle's order, in which a2 has moved up by 3."""
    columns = pairs(3000)
    columns["a2"] += 3
    return part(history_of({name: columns[name] for name in names(old.sensors)}), slice(1500, None))


def estimates(bundle, history, name):
    results = replay(bundle, part(history, only=names(bundle.physical)))
    return results.estimates[:, names(bundle.virtual).index(name)]


@pytest.mark.parametrize("plugged", [slice(None), slice(1250, None), slice(400)])
def test_a_measured_sensor_is_relearnt_and_an_unplugged_one_carried_over(
    old, new, plugged, tmp_path
):
    truth = new.readings[:, A2].copy()
    new.readings[:, A2:] = np.nan
    new.readings[plugged, A2] = truth[plugged]
    training = train(new, Options(previous=old))
    write_bundle(training, tmp_path)
    bundle = load_bundle(tmp_path)
    assert names(bundle.physical) == names(old.physical)
    assert (training.retraining.carried, training.retraining.plug_in) == (("b2",), ("b2",))
    assert training.retraining.old_errors["a2"] == pytest.approx(3, abs=0.2)
    assert bundle.virtual[0].tolerance == old.virtual[0].tolerance
    assert np.abs(estimates(bundle, new, "a2") - truth).mean() < 0.5
    np.testing.assert_allclose(estimates(bundle, new, "b2"), estimates(old, new, "b2"), rtol=1e-5)


@pytest.mark.parametrize("digits", [6, 1])
def test_its_own_estimates_are_never_learnt_as_truth(old, new, digits):
    new.readings[:, B2] = estimates(old, new, "b2").round(digits)
    training = train(part(new, slice(300, None)), Options(previous=old))
    assert training.retraining.carried == ("b2",)
    assert any(note.subject == "b2" and "own estimates" in note.problem for note in training.notes)


def test_with_nothing_measured_only_the_monitor_is_relearnt(old, new):
    old = replace(old, training={**old.training, "provisional": ["too short"]})
    training = train(part(new, only=names(old.physical)), Options(previous=old))
    bundle = training.bundle
    assert training.provisional == ("too short",)
    assert bundle.virtual == old.virtual
    assert [estimator.model for estimator in bundle.estimators] == [old.estimators[0].model]
    assert bundle.fingerprint != old.fingerprint


@pytest.mark.parametrize(
    ("options", "message"),
    [(Options(physical=2), "--physical"), (Options(keep=("a2",)), 'role of "a2"')],
)
def test_the_physical_set_cannot_change(old, new, options, message):
    with pytest.raises(InputError, match=message):
        train(new, replace(options, previous=old))


def test_a_history_without_a_physical_sensor_is_refused(old, new):
    with pytest.raises(InputError, match="no reading of lone"):
        train(part(new, only=["a", "b"]), Options(previous=old))


def test_true_readings_are_not_taken_for_estimates(old):
    columns = pairs(1500)
    same = history_of({name: columns[name] for name in names(old.sensors)})
    assert not train(same, Options(previous=old)).notes
