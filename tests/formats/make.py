"""Writes the files that a release leaves on users' disks: `python -m tests.formats.make`.

They come from the simulated plant. Once a format is released its folder is never written again;
a later format gets the next number, and the tests of the earlier ones stay.

    bundle/         one plant's, as `train` writes it
    activated/      a gateway's copy of it, after `activate` has put a retrained one in its place
    fleet/          a fleet's bundle
    gateway.yaml    the fleet's gateway, which has left state/ and rolling/
    recording/      what `record` writes
    stream.npz      an MCStream
    expected.json   further input for these, and what it gave when they were written
"""

import json
import shutil
import tempfile
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import polars as pl
import yaml

import softgauge
from edge.bundle import FORMAT, load_bundle
from edge.config.settings import Limits
from edge.config.setup import load_setup
from edge.engine.records import UNAVAILABLE
from edge.mcstream import MCStream
from edge.mqtt.outputs.home_assistant import HomeAssistantOutput
from edge.mqtt.sparkplug.owners import Owner, Owners
from edge.mqtt.stats import Stats
from edge.service.gateway import Gateway
from edge.service.pipeline import Pipeline
from edge.service.record import Recorder
from edge.service.rollout import RolloutSettings, activate
from edge.service.tuning import DEFAULT_SETTINGS
from testbed.machines import machine

# Rows of every machine. Commissioning is over by `STARTS`.
TRAINED, STARTS, FAILS, STOPS, ENDS = 1500, 3000, 3050, 3060, 3075
KEPT = ("ambient_temp", "mains_voltage", "pump_speed", "valve_position")
FAILED, STEPPED = "mains_voltage", "valve_position"
# The fleet's bundle knows the first three.
FAULTY, DOUBTED, MUTED, LEARNING, COMMISSIONED = ASSETS = [f"pump-{n}" for n in range(5)]
CONFIG = {
    "name": "shed",
    "broker": "mqtt://localhost",
    "bundle": "fleet",
    "state": "state",
    "inputs": [{"topic": "plant/{asset}", "time": "time"}],
    "outputs": {"home_assistant": True},
    "commands": ["mute"],
    "record": {"folder": "rolling", "rolling": True},
}


def play(pipeline, frames, asset="pump"):
    """Each frame is its time, and then the readings of the bundle's first inputs."""
    for time, *readings in frames:
        pipeline.add(asset, time, list(range(len(readings))), readings)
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


def open_gateway(folder, time):
    """The gateway of `folder`, started at `time`. It never connects, so its events wait."""
    gateway = Gateway(*load_setup(folder / "gateway.yaml"), time, DEFAULT_SETTINGS)
    gateway.pipeline.set_wall_clock(time)
    return gateway


def feed(gateway, frames_by_asset):
    """Gives each asset's frames at their own time, and returns what each asset's consumer sees."""
    pipeline, seen = gateway.pipeline, {asset: [] for asset in frames_by_asset}
    for frames in zip(*frames_by_asset.values(), strict=True):
        for asset, frame in zip(frames_by_asset, frames, strict=True):
            pipeline.now = frame[0]
            seen[asset].append(outcome(play(pipeline, [frame], asset)))
    return {
        asset: {key: [item for step in steps for item in step[key]] for key in steps[0]}
        for asset, steps in seen.items()
    }


def table_of(number):
    """A row every five minutes, so that a short history holds several days."""
    return machine(number, 5 * ENDS, sensors=8, difference=0.2).gather_every(5)


def frames_of(table, sensors):
    seconds = pl.col("time").dt.epoch("ms") / 1000
    return np.array(table.select(seconds, *(sensor.name for sensor in sensors)).to_numpy())


def write_bundles(folder):
    """The retraining has lost one virtual sensor's readings, so it carries the old model over."""
    table, options = table_of(0), {"timezone": "UTC", "keep": KEPT, "physical": len(KEPT)}
    softgauge.train(table[:TRAINED], **options).save(folder / "bundle")
    unplugged = load_bundle(folder / "bundle").virtual[0].name
    later = table[TRAINED : 2 * TRAINED].drop(unplugged)
    with tempfile.TemporaryDirectory() as scratch:
        softgauge.train(later, previous=folder / "bundle").save(Path(scratch, "retrained"))
        config = {key: CONFIG[key] for key in ("name", "broker", "inputs")}
        file = Path(scratch, "gateway.yaml")
        file.write_text(yaml.safe_dump(config | {"bundle": str(folder / "activated")}))
        for source in (folder / "bundle", Path(scratch, "retrained")):
            assert activate(source, file, RolloutSettings(watch=0)) == 0
    fleet = pl.concat(table_of(n)[:TRAINED].with_columns(asset=pl.lit(ASSETS[n])) for n in range(3))
    softgauge.train(fleet, asset_column="asset", **options).save(folder / "fleet")
    for report in folder.rglob("report.html"):  # large, and no release reads them
        report.unlink()


def bundle_outcome(folder, number):
    bundle = load_bundle(folder)
    frames = frames_of(table_of(number), bundle.physical)[STOPS:].tolist()
    found = outcome(play(Pipeline(bundle, Limits(), 0), frames, ASSETS[number]))
    return {"fingerprint": bundle.fingerprint, "asset": ASSETS[number], "frames": frames} | found


def run_gateway(folder, frames_by_asset, muted=()):
    gateway = open_gateway(folder, next(iter(frames_by_asset.values()))[0, 0])
    pipeline = gateway.pipeline
    for asset in muted:
        pipeline.muted_assets.mute(asset, 8 * 3600, pipeline.now)
    for frames in zip(*frames_by_asset.values(), strict=True):
        for asset, (time, *readings) in zip(frames_by_asset, frames, strict=True):
            pipeline.now = float(time)
            pipeline.add(asset, float(time), list(range(len(readings))), readings)
        gateway.step()
    gateway.close()


def write_state(folder):
    """Runs the fleet's gateway with every sensor plugged in, and returns the frames that follow."""
    (folder / "gateway.yaml").write_text(yaml.safe_dump(CONFIG, sort_keys=False))
    bundle = load_bundle(folder / "fleet")
    names = ["time", *(sensor.name for sensor in bundle.inputs)]
    frames = {asset: frames_of(table_of(n), bundle.inputs) for n, asset in enumerate(ASSETS)}
    for asset in (FAULTY, MUTED):
        frames[asset][FAILS:STOPS, names.index(FAILED)] = UNAVAILABLE
    stepped = frames[DOUBTED][:, names.index(STEPPED)]
    stepped[STOPS - 2 :] += 2 * np.ptp(stepped)

    # Of the long first run, only the doubts file is kept. It holds what commissioning found.
    run_gateway(folder, {COMMISSIONED: frames[COMMISSIONED][:STARTS]})
    shutil.rmtree(folder / "rolling")
    for file in (folder / "state").iterdir():
        if file.name != "shed.doubts.json":
            file.unlink()
    run_gateway(folder, {asset: rows[STARTS:STOPS] for asset, rows in frames.items()}, [MUTED])
    return {asset: rows[STOPS:].tolist() for asset, rows in frames.items()}


def write_sparkplug_and_home_assistant(folder):
    owners = Owners(folder / "state/shed.sparkplug.json", Stats())
    owners.assign(FAULTY, Owner("works", "north", FAULTY))
    owners.assign_sensor(f"{FAULTY}/{FAILED}", Owner("works", "north", None))
    owners.close()
    config, bundle = load_setup(folder / "gateway.yaml")
    output = HomeAssistantOutput(folder / "state/shed.home_assistant.json", lambda _: (), Stats())
    output.configure(config, bundle, silence=600)
    session = Mock(congested=False)
    output.publish(session, FAULTY, {"quality": "good", "severity": None})
    output.deadline = 0
    output.maintain(session)


def write_recording(folder, bundle):
    names = [sensor.name for sensor in bundle.physical]
    frames = frames_of(table_of(0), bundle.physical)
    frames[FAILS:STOPS, 1 + names.index(FAILED)] = UNAVAILABLE
    recorder = Recorder(folder, 10**6, names, assets=1)
    for time, *readings in frames[STARTS:].tolist():
        recorder.add(FAULTY, time, list(range(len(names))), readings)
    recorder.close()


def write_stream(file):
    """Two blobs, around (0, 0) and (10, 10)."""
    random = np.random.default_rng(0)
    rows = (random.normal(size=(520, 2)) + random.choice([0, 10], (520, 1))).round(3)
    stream = MCStream(dimensions=2, radius=1.5, capacity=64)
    stream.learn_many(rows[:500])
    stream.save(file)
    return {"rows": rows[500:].tolist(), "scores": stream.learn_many(rows[500:]).tolist()}


def main():
    folder = Path(__file__).parent / str(FORMAT)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    write_bundles(folder)
    write_recording(folder / "recording", load_bundle(folder / "bundle"))
    frames = write_state(folder)
    write_sparkplug_and_home_assistant(folder)
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "copy"))
        gateway = open_gateway(copy, frames[FAULTY][0][0])
        resumed = feed(gateway, frames)
        gateway.close()
    bundles = {"bundle": 0, "activated": 0, "fleet": 2}  # and the machine that each is tried on
    expected = {
        "bundles": {name: bundle_outcome(folder / name, n) for name, n in bundles.items()},
        "frames": frames,
        "resumed": resumed,
        "stream": write_stream(folder / "stream.npz"),
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
