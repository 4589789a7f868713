"""The gateway and its rivals, each started on the same bundle behind a broker of its own."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.rivals import node_red
from edge.bundle import load_bundle
from firmware_sim.commands.sources import sensors_of
from firmware_sim.incidents import Incident, build_asset
from firmware_sim.plant import DAY, simulate
from firmware_sim.recording import Recording
from testbed.daemon import Daemon
from testbed.mosquitto import Broker, Peer
from testbed.plant_bundle import WEEK, train_on_a_week

GATEWAY, SCRIPT, NODE_RED, FLOOR = "Softgauge", "Plain script", "Node-RED", "paho floor"
SCRIPTS = {SCRIPT: "plain_script.py", FLOOR: "paho_floor.py"}


class Contest:
    """The bundle and Node-RED are kept in `work`, and used again if they are there."""

    def __init__(self, work: Path) -> None:
        self.work = work
        self.bundle_path = work / "bundle"
        plant = simulate(WEEK + 100_000, sensors=50)
        self.plant = plant.rows(WEEK)
        if not self.bundle_path.exists():
            work.mkdir(parents=True, exist_ok=True)
            train_on_a_week(work, sensors=50)
        self.bundle = load_bundle(self.bundle_path)
        self.physical = [sensor.name for sensor in self.bundle.physical]
        self.answer = ""  # what the floor publishes: one of the gateway's own payloads

    def plant_with(self, incidents: list[Incident]) -> Recording:
        """What the plant's sensors read, given these incidents."""
        sensors = sensors_of(self.bundle)
        asset = build_asset("", self.plant.only(sensors.names), sensors, incidents)
        return replace(asset.truth, values=asset.sensed)

    @contextmanager
    def running(self, name: str, **settings: object) -> Iterator[tuple[Broker, Any]]:
        """The broker, and an object with the contender's `process`, once that is online.

        For the gateway that object is its `Daemon`, and `settings` go into its gateway.yaml.
        """
        folder = self.work / "run"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with Broker(folder) as broker:
            if name == GATEWAY:
                settings |= {"state": "state", "stats_every": 5}
                contender = Daemon(folder, broker, self.bundle_path, **settings).start()
            else:
                with (folder / "rival.log").open("w") as log:
                    command = self._command(name, folder, self._job(broker.port))
                    process = subprocess.Popen(command, stdout=log, stderr=log)
                contender = SimpleNamespace(process=process)
            try:
                with Peer(broker, ["softgauge/+/status"]) as peer:
                    peer.wait("softgauge/+/status")
                yield broker, contender
            finally:
                contender.process.kill()
                contender.process.wait()

    def _command(self, name: str, folder: Path, job: dict) -> list:
        if name == NODE_RED:
            return node_red.command(node_red.install(self.work / "node-red"), folder / "home", job)
        (folder / "job.json").write_text(json.dumps(job))
        return [sys.executable, Path(__file__).with_name(SCRIPTS[name]), folder / "job.json"]

    def _job(self, port: int) -> dict:
        """What a user would copy out of the bundle to run its model by other means."""
        bundle = self.bundle
        (estimator,) = bundle.estimators
        widths = zip(bundle.virtual, estimator.band.tolist(), strict=True)
        return {
            "port": port,
            "model": str(self.bundle_path / "model.tflite"),
            "answer": self.answer,
            "physical": self.physical,
            "virtual": [sensor.name for sensor in bundle.virtual],
            "mean": [sensor.mean for sensor in bundle.physical],
            "deviation": [sensor.deviation for sensor in bundle.physical],
            "low": estimator.input_limits[0].tolist(),
            "high": estimator.input_limits[1].tolist(),
            "keep": np.exp(-bundle.period / estimator.ewma_spans).tolist(),
            "waves": (estimator.harmonics * 2 * np.pi / DAY).tolist(),
            "out_mean": [sensor.mean for sensor in bundle.virtual],
            "out_deviation": [sensor.deviation for sensor in bundle.virtual],
            "bands": {sensor.name: round(band * sensor.deviation, 4) for sensor, band in widths},
        }
