import pytest

from testbed.mosquitto import MOSQUITTO
from testbed.plant_bundle import train_on_a_week
from testbed.trials import TRIALS, Length

SHORT = Length(assets=8, rounds=1, kills=3, freeze=0.5, flood=16_000)


@pytest.fixture(scope="module")
def bundle_path(tmp_path_factory):
    return train_on_a_week(tmp_path_factory.mktemp("week"))


@pytest.mark.parametrize("trial", TRIALS)
def test_the_gateway_keeps_its_promises_through(trial, tmp_path, bundle_path):
    if (
        trial.__name__ in ("tenfold_traffic", "unruly_firmware", "troubled_devices")
        and not MOSQUITTO
    ):
        pytest.skip("the embedded broker does not deliver every message at this pace")
    assert trial(tmp_path, bundle_path, SHORT)["frames sent"]
