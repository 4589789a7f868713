from dataclasses import replace

import numpy as np
import pytest

from edge.errors import InputError
from trainer.dataset.tuning import ModelSettings
from trainer.train import Options


@pytest.mark.parametrize(
    ("argument", "given", "meant"),
    [
        ("tolerance", "25", ("25",)),
        ("tolerance", 0.5, ("0.5",)),
        ("tolerance", np.float64(1e-5), ("1e-05",)),
        ("tolerance", ["30%", "a=b=2", 1], ("30%", "a=b=2", "1")),
        ("tolerance", {"T*": "20%", "flow": 0.5}, ("T*=20%", "flow=0.5")),
        ("tolerance", None, ()),
        ("keep", "flow", ("flow",)),
        ("emulate", ["a", "b*"], ("a", "b*")),
        ("ignore", 101, ("101",)),
        ("physical", "ALL", "all"),
        ("physical", "9", 9),
        ("physical", np.int64(9), 9),
        ("seed", np.int64(3), 3),
    ],
)
def test_an_argument_means_what_it_would_on_the_command_line(argument, given, meant):
    options = Options(**{argument: given})
    assert repr(getattr(options, argument)) == repr(meant)
    assert replace(options) == options


@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [
        ("tolerance", 0, '--tolerance "0": give a number above 0'),
        ("tolerance", -1, '--tolerance "-1": give a number above 0'),
        ("tolerance", "a=nan", '--tolerance "nan": give a number above 0'),
        ("tolerance", {"a": "b=1"}, '--tolerance "b=1": give a number above 0'),
        ("tolerance", True, "--tolerance True: give a limit such as"),
        ("tolerance", [("a", 1)], "--tolerance ('a', 1): give a limit such as"),
        ("keep", [None], "--keep None: give a sensor's name"),
        ("keep", b"flow", "--keep b'flow': give a sensor's name"),
        ("emulate", {"a": False}, "--emulate {'a': False}: give a sensor's name"),
        ("method", "papr", '--method "papr": give "refined" or "paper"; did you mean "paper"?'),
        ("regressor", None, '--regressor None: give "ann", "lbfr" or "svr"'),
        ("physical", 2.5, "--physical 2.5: give a whole number"),
        ("physical", 0, "--physical 0: give a whole number of sensors, at least 1"),
        ("physical", True, "--physical True: give a whole number"),
        ("physical", "few", '--physical "few": give a whole number'),
        ("seed", -1, "--seed -1: give a whole number from 0"),
        ("seed", 2**31 + 1, "--seed 2147483649: give a whole number from 0"),
        ("seed", 1.5, "--seed 1.5: give a whole number from 0"),
        ("previous", "bundle", 'previous "bundle": give a loaded bundle'),
        ("search", ModelSettings(), "search ModelSettings("),
    ],
)
def test_a_wrong_argument_is_refused_with_what_would_be_accepted(argument, value, message):
    with pytest.raises(InputError) as refusal:
        Options(**{argument: value})
    assert str(refusal.value).startswith(message)
