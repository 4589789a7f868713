import shlex

import numpy as np
import pytest

from tests.examples import ar1, history_of, names
from trainer.commands.summary import print_summary
from trainer.dataset.constraints import resolve
from trainer.dataset.roles import training_dataset
from trainer.dataset.tuning import SearchSettings
from trainer.selection.choose import Chooser
from trainer.selection.stepwise import StepwiseSearch
from trainer.train import Options, train

ROWS = 1500


def families(count, size, noise=0.05):
    """Sensor "3_1" is a noisy copy of signal 3. Columns of one family are far apart."""
    rng = np.random.default_rng(0)
    signals = [ar1(ROWS, seed, memory=0.5) for seed in range(count)]
    return {
        f"{family}_{member}": signals[family] + rng.normal(0, noise, ROWS)
        for member in range(size)
        for family in range(count)
    }


def first_proposal(columns, options, **described):
    dataset = training_dataset(history_of(columns, **described), options)
    selection = next(Chooser(dataset, resolve(dataset, options), options).proposals())
    return [dataset.history.names[index] for index in selection.physical]


@pytest.mark.parametrize("clustering", ["fac2t", "random"])
def test_fac2t_finds_the_spares_for_estimates_that_must_go_and_random_clusters_do_not(clustering):
    # With so loose a tolerance, only its cluster shows that "*_1" could check "*_0".
    roles = {"keep": "*_0", "emulate": ("*_2", "*_3"), "tolerance": "*_1=80%"}
    options = Options(**roles, search=SearchSettings(clustering=clustering))
    training = train(history_of(families(6, 4)), options)
    if clustering == "fac2t":
        assert len(training.spares) == 6 and not training.unchecked_inputs
        assert all(spare[0] == checked[0] for spare, checked in training.spares.items())
    else:
        assert len(training.unchecked_inputs) >= 6


@pytest.mark.parametrize("clustering", ["fac2t", "random"])
def test_only_fac2ts_groups_leave_no_work_for_the_search_of_a_whole_wide_table(
    clustering, monkeypatch
):
    starts, best = [], StepwiseSearch.best
    monkeypatch.setattr(
        StepwiseSearch, "best", lambda self, s, f: starts.append(s[0].sum()) or best(self, s, f)
    )
    settings = SearchSettings(clustering=clustering, max_dynamic_channels=20, group_sensors=8)
    kept = first_proposal(families(10, 4), Options(spares=False, search=settings))
    assert sorted(name[0] for name in kept) == list("0123456789")
    assert starts[-1] == 10 if clustering == "fac2t" else starts[-1] > 20


def test_a_wide_table_keeps_its_roles_devices_and_angles_through_the_groups():
    columns = families(6, 4) | {"vane": 20 * ar1(ROWS, 9) % 360}
    columns["other_vane"] = (columns["vane"] + 5) % 360
    angle = {"kind": "angle", "min": 0.0, "max": 360.0}
    described = {"vane": angle, "other_vane": angle, "1_0": {"device": "x"}, "2_3": {"device": "x"}}
    settings = SearchSettings(max_dynamic_channels=10, group_sensors=4)
    options = Options(keep=("0_*", "1_0"), emulate="3_*", spares=False, search=settings)
    kept = first_proposal(columns, options, **described)
    assert {"0_0", "0_1", "0_2", "0_3", "1_0", "2_3"} < set(kept)
    assert sorted(name[0] for name in kept if "vane" not in name) == list("00001245")
    assert sum("vane" in name for name in kept) == 1


def test_when_nothing_can_go_the_suggested_tolerances_free_what_they_name(capsys):
    columns = families(2, 2, noise=0.35) | {"lone": ar1(ROWS, 7, memory=0.5)}
    history = history_of({f"room {name}": column for name, column in columns.items()})
    training = train(history)
    assert not training.bundle.virtual
    assert sorted(s.sensor.name[:6] for s in training.suggestions) == ["room 0", "room 1"]
    print_summary(training)
    said = capsys.readouterr().out
    for suggestion in training.suggestions:
        assert 45 < suggestion.percent < 60
        assert suggestion.option in said and suggestion.option in repr(training)
        assert f"{suggestion.sensor.name}={suggestion.percent}%" in training.render()
        again = train(history, Options(tolerance=shlex.split(suggestion.option)[1]))
        assert names(again.bundle.virtual) == [suggestion.sensor.name]


def test_no_tolerance_is_suggested_to_one_who_asked_to_keep_all():
    history = history_of(families(1, 2, noise=0.35))
    assert not train(history, Options(physical="all")).suggestions
    assert not train(history, Options(keep="*")).suggestions


def test_a_quiet_last_fifth_does_not_flatter_the_reported_error():
    signal, noise = ar1(ROWS, 0, memory=0.5), np.random.default_rng(1).normal(0, 0.2, ROWS)
    noise[1200:] /= 10
    training = train(history_of({"a": signal, "b": signal + noise}))
    assert training.bundle.virtual[0].error == pytest.approx(0.18, abs=0.02)
