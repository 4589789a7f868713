from dataclasses import replace

import numpy as np
import pytest

from edge.bundle import load_bundle
from edge.engine.records import Quality
from edge.errors import InputError
from tests.examples import ar1, history_of, names, pairs, part
from trainer.dataset.tuning import RetrainingSettings
from trainer.export.folder import write_bundle
from trainer.replay import replay, with_sensors_of
from trainer.retraining.false_readings import without_false_readings
from trainer.train import Options, train

A2, B2 = 3, 4


@pytest.fixture(scope="module")
def old():
    return train(history_of(pairs(1500)), Options(keep=("a", "b"))).bundle


@pytest.fixture(scope="module")
def with_a_lasting_error():
    """A bundle whose error in b2 changes slowly, so that spot readings correct much of it."""
    columns = pairs(1500)
    columns["b2"] += 0.5 * ar1(1500, seed=6)
    return train(history_of(columns), Options(keep=("a", "b"), emulate=("a2", "b2"))).bundle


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


@pytest.mark.parametrize(
    ("every", "digits", "delay"), [(10, 6, 0), (10, 6, 2), (40, 1, 0), (40, 1, 3)]
)
def test_nor_are_estimates_that_spot_readings_corrected(
    with_a_lasting_error, new, every, digits, delay
):
    error = 0.5 * ar1(len(new.times), seed=5)
    old = with_a_lasting_error
    spotted = part(new, only=names(old.physical))
    spotted.readings[::every, B2] = (new.readings[:, B2] + error)[::every]
    true = part(spotted)
    true.readings[:, B2] = (new.readings[:, B2] + error).round(digits)
    spotted.readings[:, B2] = np.roll(replay(old, spotted).values[:, B2], delay).round(digits)
    assert np.isnan(
        without_false_readings(spotted, old, RetrainingSettings()).readings[:, B2]
    ).all()
    assert not without_false_readings(true, old, RetrainingSettings()).notes


def test_with_nothing_measured_only_the_monitor_is_relearnt(old, new):
    old = replace(old, training={**old.training, "provisional": ["too short"]})
    training = train(part(new, only=names(old.physical)), Options(previous=old))
    bundle = training.bundle
    assert training.provisional == ("too short",)
    assert bundle.virtual == tuple(replace(s, held_to_tolerance=True) for s in old.virtual)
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


def test_a_history_that_was_not_read_for_the_bundle_is_refused(old):
    with pytest.raises(InputError, match="does not have that bundle's sensors"):
        train(history_of(pairs(200)), Options(previous=old))


def test_true_readings_are_not_taken_for_estimates(old):
    columns = pairs(1500)
    same = history_of({name: columns[name] for name in names(old.sensors)})
    assert not train(same, Options(previous=old)).notes


def test_true_readings_are_not_taken_for_estimates_where_the_model_beats_its_promise(old):
    columns = pairs(1500)
    same = history_of({name: columns[name] for name in names(old.sensors)})
    modest = replace(
        old,
        virtual=tuple(replace(sensor, error=10 * sensor.error) for sensor in old.virtual),
        estimators=(_with_a_slow_error(old.estimators[0], 10),),
    )
    assert not without_false_readings(same, modest, RetrainingSettings()).notes


def _with_a_slow_error(estimator, times):
    """Its band is that many times as wide, and the steps of its error are as they were."""
    return replace(
        estimator, band=times * estimator.band, spot_weights=estimator.spot_weights / times
    )


def test_retraining_after_a_drift_does_not_make_unchecked_estimates_good(old, tmp_path):
    columns = pairs(4500)
    columns["b"][1800:] += 2.5
    columns["b2"][1800:] -= 5  # the reading of b was right, which only true readings can show
    moved = history_of({name: columns[name] for name in names(old.sensors)})
    before, after = part(moved, slice(1500, 3800)), part(moved, slice(3800, None))
    before.readings[:, B2] = np.nan
    training = train(before, Options(previous=old))
    assert training.retraining.plug_in == ("b2",) and "drifted" in training.provisional[-1]
    assert training.decisions().select("sensor", "decision", "remark").rows()[A2:] == [
        ("a2", "may go after a shadow run", None),
        ("b2", "emulated", "carried over, unchecked"),
    ]
    write_bundle(training, tmp_path)
    bundle = load_bundle(tmp_path)

    def good(history):
        return (replay(bundle, history).qualities[-200:, A2:] == Quality.GOOD).mean(axis=0)

    assert good(part(after, only=names(old.physical))) == pytest.approx([1, 0], abs=0.1)
    spotted = part(after, only=names(old.physical))
    spotted.readings[::20, B2] = after.readings[::20, B2]
    assert good(spotted) == pytest.approx([1, 1], abs=0.1)
    assert not any(s.unchecked for s in train(after, Options(previous=bundle)).bundle.virtual)


def test_a_sensor_plugged_in_too_late_to_learn_from_is_carried_over(old, new):
    new.readings[:-150, B2] += np.nan
    new.readings[:, B2] += 3
    assert train(new, Options(previous=old)).retraining.carried == ("b2",)


@pytest.mark.parametrize("limit", ["0.001", "b2=0.001"])
def test_a_new_tolerance_holds_for_a_carried_sensor_too(old, new, limit):
    training = train(part(new, only=names(old.physical)), Options((limit,), previous=old))
    assert training.bundle.virtual[1].tolerance == 0.001


def test_so_does_a_percentage(old, new):
    training = train(part(new, only=names(old.physical)), Options(("1%",), previous=old))
    assert training.bundle.virtual[1].tolerance == pytest.approx(old.virtual[1].deviation / 100)


def test_a_last_value_that_the_historian_repeats_is_not_learnt(old, new):
    new.readings[40:, B2] = new.readings[40, B2]
    training = train(new, Options(previous=old))
    assert training.retraining.carried == ("b2",)
    assert [(note.subject, note.problem[:7]) for note in training.notes] == [("b2", "repeats")]


def test_an_old_model_stays_if_the_new_one_is_clearly_worse(old, new):
    new.readings[:1200, B2] += 4
    assert train(new, Options(previous=old)).retraining.carried == ("b2",)


def test_rounded_estimates_between_frequent_spot_readings_are_found(plant_training, plant_history):
    old = plant_training.bundle
    column, resolution = len(old.physical), old.virtual[0].error / 10
    true = part(with_sensors_of(old, plant_history), slice(1500))
    logged = part(true, only=names(old.physical))
    logged.readings[::10, column] = true.readings[::10, column]
    logged.readings[:, column] = replay(old, logged).values[:, column]
    for history, dropped in ((logged, True), (true, False)):
        history.readings[:, column] = (
            resolution * (history.readings[:, column] / resolution).round()
        )
        kept = without_false_readings(history, old, RetrainingSettings()).readings[:, column]
        assert (np.isnan(kept) == dropped).all()
