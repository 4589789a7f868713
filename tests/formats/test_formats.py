"""What format 1 left on users' disks still opens, and still means the same. See `make.py`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from edge.bundle import load_bundle
from edge.config.settings import Limits
from edge.events import episode_id, iso_time
from edge.mqtt.stats import Stats
from edge.service.journal import Journal
from edge.service.pipeline import Pipeline
from edge.service.state import State
from tests.formats.make import outcome, play
from trainer.history.options import ReadOptions
from trainer.history.read import read_history

FOLDER = Path(__file__).parent / "1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
FAILED = EXPECTED["physical"][0]


@pytest.fixture
def pipeline():
    return Pipeline(load_bundle(FOLDER / "bundle"), Limits(), 0)


@pytest.fixture
def state(tmp_path):
    """A copy, since a file that does not fit is renamed."""
    return shutil.copytree(FOLDER / "state", tmp_path / "state")


def assert_gives(pipeline, expected):
    found = outcome(play(pipeline, EXPECTED["frames"]))
    assert (found["events"], found["quality"]) == (expected["events"], expected["quality"])
    # The model's 32-bit arithmetic differs a little between processors.
    np.testing.assert_allclose(found["values"], expected["values"], rtol=1e-3, atol=1e-4)


def test_the_bundle_gives_the_values_that_it_gave_when_it_was_written(pipeline):
    bundle = pipeline.bundle
    assert (bundle.period, bundle.timezone, len(bundle.virtual)) == (60, "UTC", 4)
    assert [sensor.name for sensor in bundle.physical] == EXPECTED["physical"]
    assert bundle.fingerprint == EXPECTED["fingerprint"]
    assert bundle.date == "2026-03-04"
    assert_gives(pipeline, EXPECTED["afresh"])


def test_the_state_resumes_its_open_episode_and_ends_it(pipeline, state):
    State(state / "shed.state.npz", Stats()).restore(pipeline)
    assert (pipeline.assets.names, pipeline.assets.frames[0]) == (["pump"], 60)
    assert EXPECTED["resumed"]["events"] == [["sensor_fault", "end", FAILED]]
    assert_gives(pipeline, EXPECTED["resumed"])


def test_the_journal_holds_the_open_episode_and_its_undelivered_start(state):
    journal = Journal(state / "shed.events.jsonl", Stats())
    assert len(journal) == 1
    ((episode, start),) = journal.open["pump"].items()
    assert episode == episode_id("pump", "2026-03-04T02:52:00Z", "sensor_fault", [FAILED])
    assert (start["id"], start["episode"]) == ("eece5a76fb98ae91", episode)
    assert (start["sensors"], start["severity"], start["details"]) == ([FAILED], "medium", [])
    journal.save()
    assert json.loads(journal.file.read_text().splitlines()[1])["event"] == start


def test_the_recording_reads_back_whole():
    history = read_history([FOLDER / "recording/readings.csv"], ReadOptions())
    assert (len(history.times), iso_time(history.times[0])) == (90, "2026-03-04T02:00:00Z")
    columns = [history.names.index(name) for name in EXPECTED["physical"]]
    table = np.column_stack((history.times, history.readings[:, columns]))
    np.testing.assert_allclose(table[60:], EXPECTED["frames"], rtol=1e-12)
    assert np.isinf(table).sum() == 13
