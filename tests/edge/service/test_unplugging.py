from dataclasses import replace

import pytest

from edge.service.tuning import UnplugSettings
from edge.service.unplugging import verdicts

PASSED = {"readings": 10_080, "days": 7.0, "error": 0.2, "tolerance": 0.5, "good_unplugged": 0.95}


@pytest.fixture
def verdict(bundle):
    """Of a device with the sensors t and h."""

    def verdict(shadow, virtual=("t", "h"), doubted=()):
        sensors = [replace(bundle.virtual[0], name=n, unit="K", device="node") for n in "th"]
        found = verdicts(sensors, virtual, shadow, doubted, UnplugSettings()).get("node")
        return found and (found["verdict"], found["reason"])

    return verdict


@pytest.mark.parametrize(
    ("changes", "expected", "reason"),
    [
        ({}, "ready", "t is off by 0.2 K, within its tolerance of 0.5."),
        ({"error": 0.51}, "keep", "h is off by 0.51 K, over its tolerance of 0.5."),
        ({"good_unplugged": 0.08}, "keep", "Only 8% of the estimates of h would have been good."),
        ({"days": 6.99}, "wait", "After 6.9 of 7 days, h is off by 0.2 K, within"),
        ({"readings": 40}, "wait", "After 40 of 100 readings"),
        ({"days": 2.0, "commissioning": "ready"}, "ready", "t is off"),
        ({"commissioning": "testing"}, "wait", "h is still being commissioned."),
        ({"commissioning": "failed"}, "keep", "h failed"),
    ],
)
def test_a_device_has_the_verdict_of_its_worst_sensor(verdict, changes, expected, reason):
    found = verdict({"t": PASSED, "h": PASSED | changes})
    assert found[0] == expected and found[1].startswith(reason)


def test_a_device_waits_for_a_sensor_that_is_untested_or_in_doubt(verdict):
    assert verdict({"t": PASSED}) == ("wait", "h has sent no true reading.")
    assert verdict({"t": PASSED, "h": PASSED}, doubted={"h"})[0] == "wait"


def test_a_device_with_a_physical_sensor_or_without_readings_has_no_verdict(verdict):
    assert verdict({"t": PASSED}, virtual=("t",)) is None and verdict({}) is None
