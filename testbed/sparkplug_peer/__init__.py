"""An independent Sparkplug B client: npm's `sparkplug-client`, which `make test` installs here."""

import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from testbed.mosquitto import wait_for

FOLDER = Path(__file__).parent
needs_sparkplug_peer = pytest.mark.skipif(
    not (shutil.which("node") and (FOLDER / "node_modules").exists()),
    reason="needs Node.js, and sparkplug-client from `make test`",
)


class SparkplugPeer:
    """An edge node that runs inside `with`. `events` holds what it hears under `listen`, decoded.

    A command to the node itself is an event with the topic `ncmd` or `dcmd`.
    """

    def __init__(self, broker, group="plant", node="hall", listen="spBv1.0/gauges/#"):
        self.events = []
        self._command = ["node", FOLDER / "peer.js", broker.url, group, node, listen]

    def __enter__(self):
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, text=True)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()
        try:
            self.wait("ready")
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        """End it without a goodbye, so that the broker publishes its will."""
        self._process.kill()
        self._process.wait()
        self._reader.join()
        self._process.stdin.close()
        self._process.stdout.close()

    def call(self, method, *arguments):
        print(json.dumps([method, *arguments]), file=self._process.stdin, flush=True)

    def heard(self, kind):
        """The events that have `kind` as a level of their topic."""
        return [each for each in self.events[:] if kind in each["topic"].split("/")]

    def wait(self, kind, count=1):
        wait_for(lambda: len(self.heard(kind)) >= count, f"{count} of {kind}")
        return self.heard(kind)

    def _read(self):
        for line in self._process.stdout:
            self.events.append(json.loads(line))
