from dataclasses import replace

import numpy as np
import pytest

from edge.bundle import load_bundle
from testbed.mosquitto import Broker, Peer


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as running:
        yield running


@pytest.fixture
def peer(broker):
    with Peer(broker) as subscribed:
        yield subscribed


@pytest.fixture(scope="session")
def bundle(bundle_path):
    return load_bundle(bundle_path)


def _write(bundle, folder):
    for name, content in bundle.files().items():
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="session")
def quick_bundle_path(bundle, tmp_path_factory):
    """The bundle with a period of 0.1 s, for tests in which time must pass."""
    physical = tuple(replace(each, interval=0.1, stale_after=0.25) for each in bundle.physical)
    return _write(replace(bundle, period=0.1, physical=physical), tmp_path_factory.mktemp("quick"))


@pytest.fixture(scope="session")
def other_bundle_path(bundle, tmp_path_factory):
    """The bundle with its first virtual sensor under another name."""
    virtual = (replace(bundle.virtual[0], name="""odd {{ "name" }} kg/h"""), *bundle.virtual[1:])
    return _write(replace(bundle, virtual=virtual), tmp_path_factory.mktemp("other"))


@pytest.fixture(scope="session")
def rows(bundle, plant_history):
    """The history as the physical sensors' JSON payloads."""
    columns = {sensor.name: plant_history.names.index(sensor.name) for sensor in bundle.physical}
    return [
        {"time": float(time)}
        | {name: float(row[c]) for name, c in columns.items() if np.isfinite(row[c])}
        for time, row in zip(plant_history.times, plant_history.readings, strict=True)
    ]
