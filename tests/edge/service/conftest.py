import numpy as np
import pytest

from edge.bundle import load_bundle
from tests.mosquitto import Broker, Peer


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


@pytest.fixture(scope="session")
def rows(bundle, plant_history):
    """The history as the physical sensors' JSON payloads."""
    columns = {sensor.name: plant_history.names.index(sensor.name) for sensor in bundle.physical}
    return [
        {"time": float(time)}
        | {name: float(row[c]) for name, c in columns.items() if np.isfinite(row[c])}
        for time, row in zip(plant_history.times, plant_history.readings, strict=True)
    ]
