"""The demo's child processes, which end with it."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import yaml

from firmware_sim.dialects import DIALECTS
from firmware_sim.network import Address

START_SECONDS = 30.0  # the longest wait for a child to be ready


def gateway_process(
    folder: Path, broker: Address, commands: Sequence[str] = ()
) -> AbstractContextManager[subprocess.Popen[bytes]]:
    """Run a gateway with the `bundle` in `folder`. Its `gateway.yaml` and log go there too."""
    settings = {
        "name": "demo",
        "broker": broker.url,
        "bundle": "bundle",
        "state": "state",
        "inputs": [DIALECTS["json"].input],
        "commands": list(commands) or False,
    }
    file = folder / "gateway.yaml"
    file.write_text(yaml.safe_dump(settings), encoding="utf-8")
    return child_process("edge.cli", ["run", "-c", str(file)], folder / "gateway.log")


@contextmanager
def child_process(
    module: str, arguments: Sequence[str], log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a command by its module, since its script may not be on the PATH."""
    with log.open("ab") as output:
        command = [sys.executable, "-m", module, *arguments]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
