import pytest

from edge.mqtt.payloads.json_text import parse
from edge.mqtt.values import Rejected


def test_one_nan_does_not_cost_the_rest_of_an_object():
    assert parse(b'{"a": NaN, "b": [nan,-Infinity], "c": 2}') == {
        "a": None,
        "b": [None, None],
        "c": 2,
    }


def test_deep_nesting_is_rejected():
    with pytest.raises(Rejected):
        parse(b"[" * 1025 + b"]" * 1025)
