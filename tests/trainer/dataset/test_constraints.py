import re
from dataclasses import replace

import numpy as np
import pytest

from edge.errors import InputError
from tests.examples import history_of, pairs, part
from trainer.dataset.constraints import resolve
from trainer.dataset.prepare import prepare
from trainer.history.table import Choice
from trainer.train import Options, train


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            Options(keep=("a*",), emulate=("a2",)),
            'cannot emulate "a2": it must be kept (marked keep)',
        ),
        (Options(keep=("a",), ignore=("a*",)), '"a" is matched by both --ignore and --keep'),
        (Options(physical=6), "give a count from 1 to 5"),
        (Options(physical=1, keep=("a*",)), "fewer than the 2 that must be kept"),
        (Options(physical="all", emulate=("a",)), "more than the 4 sensors left by --emulate"),
        (Options(emulate=("*",)), "leaves no physical sensor"),
        (Options(ignore=("*",)), "leaves no sensor"),
        (Options(emulate=("lome",)), 'matches no sensor; did you mean "lone"?'),
        (Options(tolerance=("z*=1",)), '--tolerance "z*" matches no sensor'),
    ],
)
def test_an_impossible_request_names_the_conflict(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        train(history_of(pairs(200)), options)


def test_too_few_rows_are_refused():
    with pytest.raises(InputError, match="too few rows: the history has 12"):
        train(part(history_of(pairs()), slice(12)), Options())


def test_a_tolerance_is_in_the_unit_or_a_share_of_the_smaller_spread():
    even = np.tile([0.0, 2.0], 200)  # deviation 1, interquartile range 2
    tailed = np.tile([-10.0, -0.5, -0.5, 0, 0, 0.5, 0.5, 10], 50)  # interquartile range 1
    resting = np.tile([0.0] * 9 + [10], 40)  # deviation 3, interquartile range 0
    dataset = prepare(
        history_of({"even": even, "tailed": tailed, "resting": resting, "x[1]": even})
    )
    np.testing.assert_allclose(resolve(dataset, Options()).tolerances, [0.3, 0.3, 0.9, 0.3])
    given = Options(tolerance=("x[1]=0.25", "10%"))
    np.testing.assert_allclose(resolve(dataset, given).tolerances, [0.1, 0.1, 0.3, 0.25])


def test_a_globs_tolerance_beats_the_sheets_which_beats_one_for_all():
    choices = {"a": Choice(tolerance="2"), "a2": Choice(tolerance="2")}
    dataset = prepare(replace(history_of(pairs(200)), choices=choices))
    given = Options(tolerance=("a2=3", "1"))
    assert resolve(dataset, given).tolerances.tolist() == [2, 3, 1, 1, 1]


def test_the_held_value_of_a_sensor_that_reports_only_changes_is_a_reading():
    switch = np.where(np.arange(200) % 20 == 0, np.arange(200) // 20 % 2, np.nan)
    history = history_of({"a": switch, "b": switch}, a={"awaited": False, "stale_after": 1e4})
    reasons = resolve(prepare(history), Options()).reasons
    assert reasons == {"b": "too few readings to learn it from"}
