from math import isnan

import pytest

from edge.sensor import Sensor
from testbed.recipes import Bench

CONFIG = "inputs: [{topic: '{asset}/{sensor}', availability: '{asset}/status'}]"


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path, CONFIG, [Sensor("air"), Sensor("flow")])


def test_a_retained_value_is_no_reading_and_counts_only_once_its_device_is_online(bench):
    assert bench.send(b"a/air", b"19.0", retained=True) == ["dropped: retained"]
    assert bench.vouched == {}
    bench.send(b"a/status", b"Online", retained=True)
    assert bench.vouched == {0: 19}


def test_a_value_from_before_an_outage_is_not_vouched_for_after_it(bench):
    bench.send(b"a/air", b"19.0")
    assert bench.send(b"a/status", b"offline") == ["a air unavailable"]
    bench.send(b"a/status", b"online")
    assert isnan(bench.vouched[0])


def test_a_device_speaks_only_for_its_own_sensors(bench):
    bench.send(b"a/air", b"19.0")
    bench.send(b"b/flow", b"3")
    bench.send(b"b/status", b"offline")
    assert list(bench.vouched) == [1]


@pytest.mark.parametrize("doubt", [(b"a/status", b"sleeping"), (b"a/air", b"nan"), None])
def test_any_doubt_ends_the_vouching(bench, doubt):
    bench.send(b"a/status", b"online")
    bench.send(b"a/air", b"19.0")
    if doubt:
        bench.send(*doubt)
    else:
        bench.intake.devices.forget()
    assert isnan(bench.vouched[0])
