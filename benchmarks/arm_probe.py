"""Runs the engine over saved frames: `python -m benchmarks.arm_probe BUNDLE FRAMES.npy OUT.npz`.

`benchmarks.arm` starts this under each Python, so it imports only what the gateway does.
"""

import platform
import sys
from pathlib import Path

import numpy as np

from edge.bundle import load_bundle
from edge.engine.engine import Engine
from edge.engine.records import Frames
from edge.engine.runtime import Interpreter

FIELDS = ("values", "bands", "score", "qualities", "quality", "anomaly", "drift", "fault")


def main(bundle: Path, frames: Path, output: Path) -> None:
    engine, rows = Engine(load_bundle(bundle)), np.load(frames)
    # Single frames, as the daemon gives them, and batches of every size up to 100.
    cuts = np.cumsum(np.resize([1] * 20 + [2, 8, 30, 100], len(rows)))
    steps = [
        engine.step(Frames(np.zeros(len(part), int), part[:, 0], part[:, 0], part[:, 1:]))
        for part in np.split(rows, cuts[cuts < len(rows)])
    ]
    runtime = Interpreter.__module__.partition(".")[0]
    np.savez(
        output,
        stack=f"{platform.machine()}, NumPy {np.__version__}, {runtime}",
        events=[f"{e.time} {e.kind} {e.state} {e.sensors}" for step in steps for e in step.events],
        **{name: np.concatenate([getattr(step, name) for step in steps]) for name in FIELDS},
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
