"""Open episodes and accepted modes in a format-1 state file carry over to the present monitor.

The stored state has neither an anomaly, drift nor a mode, so each test writes them into a copy.
"""

from pathlib import Path

import numpy as np
import pytest

from edge.bundle import load_bundle
from edge.config.settings import Limits
from edge.events import Subject
from edge.mqtt.stats import Stats
from edge.service.pipeline import Pipeline
from edge.service.state import State
from tests.formats.make import outcome, play

FOLDER = Path(__file__).parent / "1"
FAR = np.array([0.0, 8.0, -8.0, 0.0])  # z-scores that the history never came near


@pytest.fixture(scope="module")
def bundle():
    return load_bundle(FOLDER / "bundle")


def resumed(bundle, folder, **monitor):
    """A pipeline with the stored state, less its sensor fault, and with these arrays changed."""
    with np.load(FOLDER / "state/shed.state.npz") as archive:
        saved = dict(archive)
    for name, value in {"faults_before": False, **monitor}.items():
        saved[f"memory.monitor.{name}"][0] = value
    np.savez(file := folder / "shed.state.npz", **saved)
    pipeline = Pipeline(bundle, Limits(), 0)
    State(file, Stats()).restore(pipeline)
    assert pipeline.assets.names == ["pump"]
    return pipeline


def events_at(pipeline, scores):
    """The events of 100 frames in which the plant stays around these z-scores."""
    means, deviations = np.array([(s.mean, s.deviation) for s in pipeline.bundle.physical]).T
    noise = np.random.default_rng(0).normal(0, 0.02, (100, len(scores)))
    times = 1.8e9 + pipeline.bundle.period * np.arange(100)
    frames = np.column_stack((times, means + deviations * (scores + noise)))
    return outcome(play(pipeline, frames.tolist()))["events"]


@pytest.mark.parametrize("kind", ["anomaly", "drift"])
def test_an_open_episode_keeps_its_sensors_in_order_and_ends_once(bundle, tmp_path, kind):
    pipeline = resumed(bundle, tmp_path, **{f"{kind}_sensors": [4, 2, 0, 0]})
    assert list(pipeline.open_episodes(0)) == [Subject(kind, ("flow", "valve_position"))]
    assert events_at(pipeline, np.zeros(4)) == [[kind, "end", "flow", "valve_position"]]


def test_open_drift_of_a_virtual_sensor_is_resumed(bundle, tmp_path):
    pipeline = resumed(bundle, tmp_path, drift_sensors=[6, 0, 0, 0])
    assert list(pipeline.open_episodes(0)) == [Subject("drift", (bundle.virtual[1].name,))]


def test_a_plant_in_an_accepted_mode_raises_nothing(bundle, tmp_path):
    old = bundle.format_1.monitor
    modes = np.zeros((16, 4))
    modes[0] = FAR @ (old["whitening"] / old["position_scale"])
    accepted = resumed(bundle, tmp_path, position=FAR, accepted_modes=modes, accepted_count=1)
    assert events_at(accepted, FAR) == []
    assert events_at(resumed(bundle, tmp_path, position=FAR), FAR) != []
