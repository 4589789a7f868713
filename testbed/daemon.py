"""The real gateway as a process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import yaml

from testbed.mosquitto import wait_for

ROOT = Path(__file__).parents[1]
INPUTS = [{"topic": "plant/{asset}/{sensor}"}, {"topic": "plant/{asset}", "time": "time"}]


class Daemon:
    """Runs `command` inside `with`. `settings` go into its gateway.yaml, and `env` around it."""

    def __init__(self, folder, broker, bundle, *, command=("run",), env=None, **settings):
        self.settings = {"name": "shed", "broker": broker.url, "inputs": INPUTS, "stats_every": 0.2}
        if bundle:
            self.settings["bundle"] = str(bundle)
        self.file = folder / f"{settings.get('name', 'gateway')}.yaml"
        self.configure(**settings)
        self.process = None
        self._command = [sys.executable, "-m", "edge.cli", *command, "-c", self.file]
        self._env = {**os.environ, **(env or {})}
        self._log = self.file.with_suffix(f".{command[0]}.log")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        print(self.log, file=sys.stderr)

    @property
    def log(self):
        return self._log.read_text()

    def configure(self, **settings):
        self.settings.update(settings)
        self.file.write_text(yaml.safe_dump(self.settings))

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, cwd=ROOT, env=self._env
            )
        return self

    def says(self, text, times=1):
        wait_for(lambda: self.log.count(text) >= times, f"{text!r} in the log")

    def reload(self, **settings):
        self.configure(**settings)
        self.process.send_signal(signal.SIGHUP)

    def stop(self):
        """Its exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()
