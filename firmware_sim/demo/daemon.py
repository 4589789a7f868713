"""The real gateway, as a child process."""

import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import yaml

# The console script may not be on the PATH; this interpreter is sure to have the package.
COMMAND = (sys.executable, "-m", "edge.cli")


@contextmanager
def gateway(folder: Path, settings: Mapping[str, object]) -> Iterator[subprocess.Popen[bytes]]:
    """Writes `gateway.yaml` into the folder, and logs to `gateway.log` beside it."""
    configuration = folder / "gateway.yaml"
    configuration.write_text(yaml.safe_dump(dict(settings)), encoding="utf-8")
    with (folder / "gateway.log").open("ab") as log:
        command = [*COMMAND, "run", "-c", str(configuration)]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
