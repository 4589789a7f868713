"""The gateway and its rivals, each started on the same bundle behind a broker of its own."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.rivals import node_red
from edge.bundle import load_bundle
from firmware_sim.plant import DAY, simulate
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

    @contextmanager
    def running(self, name: str) -> Iterator[tuple[Broker, SimpleNamespace]]:
        """The broker, and an object with the contender's `process`, once that is online."""
        folder = self.work / "run"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with Broker(folder) as broker:
            if name == GATEWAY:
                daemon = Daemon(folder, broker, self.bundle_path, state="state", stats_every=5)
                process = daemon.start().process
            else:
                with (folder / "rival.log").open("w") as log:
                    command = self._command(name, folder, self._job(broker.port))
                    process = subprocess.Popen(command, stdout=log, stderr=log)
            try:
                with Peer(broker, ["softgauge/+/status"]) as peer:
                    peer.wait("softgauge/+/status")
                yield broker, SimpleNamespace(process=process)
            finally:
                process.kill()
                process.wait()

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
