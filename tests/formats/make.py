"""Writes the files that a release leaves on users' disks: `python -m tests.formats.make`.

They come from the simulated plant. Once a format is released its folder is never written again;
a later format gets the next number, and the tests of the earlier ones stay.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

from edge.bundle import FORMAT
from edge.config.settings import Limits
from edge.engine.records import UNAVAILABLE
from edge.mqtt.stats import Stats
from edge.service.journal import Journal
from edge.service.pipeline import Pipeline
from edge.service.record import Recorder
from edge.service.state import State
from firmware_sim.plant import simulate
from trainer.history.options import ReadOptions
from trainer.history.read import read_history
from trainer.train import Options, train

TRAINED, FAILS, STOPS, RECOVERS, ENDS = 3000, 3050, 3060, 3063, 3090  # rows


def play(pipeline, frames):
    """Each frame is its time, and then the physical sensors' readings."""
    for time, *readings in frames:
        pipeline.add("pump", time, list(range(len(readings))), readings)
    return pipeline.step()


def outcome(results):
    """What a consumer would see, in a form that JSON holds."""
    return {
        "values": results.values.tolist(),
        "bands": results.bands.tolist(),
        "score": results.score.tolist(),
        "quality": results.quality.tolist(),
        "events": [[event.kind, event.state, *event.sensors] for event in results.events],
    }


def write_bundle(folder, plant):
    with tempfile.TemporaryDirectory() as scratch:
        plant.rows(0, TRAINED).write_csv(file := Path(scratch, "history.csv"))
        history = read_history([file], ReadOptions(timezone="UTC"))
    bundle = train(history, Options(physical=4)).bundle
    folder.mkdir(parents=True)
    for name, content in bundle.files().items():
        (folder / name).write_bytes(content)
    return bundle


def write_state(folder, pipeline, frames):
    events = play(pipeline, frames).events
    state = State(folder / "shed.state.npz", Stats())
    state.changed(0, urgent=True)
    state.close(pipeline)
    journal = Journal(folder / "shed.events.jsonl", Stats())
    journal.add(("pump", event.payload("pump")) for event in events)
    journal.save()


def write_recording(folder, names, frames):
    recorder = Recorder(folder, 10**6, names, assets=1)
    for time, *readings in frames:
        recorder.add("pump", time, list(range(len(names))), readings)
    recorder.flush()
    next(folder.iterdir()).rename(folder / "readings.csv")


def main():
    folder = Path(__file__).parent / str(FORMAT)
    shutil.rmtree(folder, ignore_errors=True)
    plant = simulate(ENDS, sensors=8)
    bundle = write_bundle(folder / "bundle", plant)
    names = [sensor.name for sensor in bundle.physical]
    table = np.column_stack((plant.times, plant.values[:, [*map(plant.names.index, names)]]))
    table[FAILS:RECOVERS, 1] = UNAVAILABLE
    write_recording(folder / "recording", names, table[TRAINED:].tolist())

    pipeline = Pipeline(bundle, Limits(), 0)
    write_state(folder / "state", pipeline, table[TRAINED:STOPS].tolist())
    pipeline.engine.restart()
    frames = table[STOPS:].tolist()
    expected = {
        "fingerprint": bundle.fingerprint,
        "physical": names,
        "frames": frames,
        "afresh": outcome(play(Pipeline(bundle, Limits(), 0), frames)),
        "resumed": outcome(play(pipeline, frames)),
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
