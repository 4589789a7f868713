from dataclasses import replace

import numpy as np
import pytest

from edge.engine.records import Quality
from edge.errors import InputError
from tests.examples import ar1, history_of, names, pairs, part
from trainer.commands.summary import print_summary
from trainer.history.table import Choice
from trainer.replay import replay
from trainer.train import Options, train

ROWS = 1500


def copies(count=4):
    """Noisy copies of one signal, and a sensor that has nothing to do with them."""
    noise = np.random.default_rng(1).normal(0, 0.05, (count, ROWS))
    signal = ar1(ROWS, 0, memory=0.8)
    return {f"t{i}": signal + noise[i] for i in range(count)} | {"lone": ar1(ROWS, 1, memory=0.8)}


def test_an_input_of_several_estimates_keeps_a_spare_and_every_view_says_so(capsys):
    training = train(history_of(copies()))
    ((spare, checked),) = training.spares.items()
    assert {spare, checked, "lone"} == set(names(training.bundle.physical))
    assert not training.unchecked_inputs
    assert training.decisions().drop_nulls("checks")["sensor", "checks"].rows() == [
        (spare, checked)
    ]
    print_summary(training)
    for view in (capsys.readouterr().out, training.render()):
        assert f"spare: checks {checked}" in view


@pytest.mark.parametrize("spares", [True, False])
def test_only_with_a_spare_does_the_gateway_doubt_what_a_biased_input_spoils(spares):
    history = history_of(copies())
    bundle = train(part(history, slice(1200)), Options(tolerance="15%", spares=spares)).bundle
    later = part(history, slice(1200, None), names(bundle.physical))
    later.readings[100:, history.names.index(bundle.physical[0].name)] += 1
    good = replay(bundle, later).qualities[:, len(bundle.physical) :] == Quality.GOOD
    assert good[20:100].mean() > 0.9
    assert good[100:].mean() < 0.01 if spares else good[100:].mean() > 0.5


@pytest.mark.parametrize(
    "options",
    [{"spares": False}, {"physical": 2}, {"method": "paper", "regressor": "lbfr"}],
    ids=str,
)
def test_without_spares_each_estimate_names_its_unchecked_input(options, capsys):
    training = train(history_of(copies()), Options(**options))
    kept, lone = names(training.bundle.physical)
    assert lone == "lone" and not training.spares
    assert training.unchecked_inputs == {name: [kept] for name in names(training.bundle.virtual)}
    assert training.decisions()["unchecked_inputs"].to_list() == [None] * 2 + [[kept]] * 3
    print_summary(training)
    for view in (capsys.readouterr().out, training.render()):
        assert "unchecked input" in view


def test_an_input_of_a_single_estimate_keeps_no_spare_and_is_named():
    training = train(history_of(pairs(ROWS)))
    assert len(training.unchecked_inputs) == 2 and not training.spares


def test_the_cheapest_sensors_serve_as_input_and_spare():
    choices = {"t0": Choice(cost=9), "t2": Choice(cost=9)}
    bundle = train(replace(history_of(copies()), choices=choices)).bundle
    assert names(bundle.virtual) == ["t0", "t2"]


def test_a_sensor_that_must_stay_anyway_is_check_enough():
    training = train(history_of(copies()), Options(keep=("t1", "t2")))
    assert names(training.bundle.virtual) == ["t0", "t3"] and not training.spares


def test_a_sensor_that_must_go_is_no_spare_and_an_unrelated_one_is_not_kept_in_its_place():
    columns = copies(3) | {"twin": ar1(ROWS, 1, memory=0.8) + copies()["t0"] / 50}
    training = train(history_of(columns), Options(emulate=("t1", "t2")))
    assert len(training.bundle.physical) == 2
    assert training.unchecked_inputs["t1"] == training.unchecked_inputs["t2"] == ["t0"]


def test_a_spare_keeps_its_whole_device():
    described = {f"t{i}": {"device": f"node{i // 2}"} for i in range(6)}
    described["t0"] = {"device": "probe"}
    described["t1"] = {"device": "node1"}
    training = train(history_of(copies(6), **described), Options(keep="t0"))
    assert len({sensor.device for sensor in training.bundle.virtual}) == 1
    assert len(training.spares) == 6 - 1 - len(training.bundle.virtual)


def test_spares_are_switched_only_by_true_or_false():
    with pytest.raises(InputError, match='spares "no": give True or False'):
        Options(spares="no")
