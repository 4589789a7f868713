"""Whether the engine answers on ARM as it does here: `python -m benchmarks.arm CACHE_DIR`.

Exits with status 1 if it does not. Emulation says nothing of a Pi's speed.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.arm_systems import SYSTEMS, python_command
from benchmarks.footprint import PLANT, TRAINING_ROWS, make_bundle
from benchmarks.streams import print_head, print_row
from edge.bundle import Bundle, load_bundle

# The model computes in float32, and each processor sums in an order of its own.
ALLOWED = 1e-3
FLAGS = ("qualities", "quality", "anomaly", "drift", "fault")


def eventful_frames(bundle: Bundle) -> np.ndarray:
    """Times and readings, with spot readings, a silent and a biased sensor, a jolt and a drift."""
    later, physical = PLANT.rows(TRAINING_ROWS, TRAINING_ROWS + 2000), len(bundle.physical)
    readings = later.values[:, [later.names.index(sensor.name) for sensor in bundle.sensors]]
    spread = readings.std(axis=0)
    readings[np.arange(len(readings)) % 50 > 0, physical:] = np.nan
    readings[300:400, 0] = np.nan
    readings[600:700, 1] += 4 * spread[1]
    readings[1000:1008] += 3 * spread * np.resize([1, -1], len(spread))
    readings[1400:] += np.minimum(np.arange(600) / 100, 3)[:, None] * spread
    return np.column_stack([later.times, readings])


def answers(python: list[str], bundle: Path, frames: Path) -> dict[str, np.ndarray]:
    output = frames.with_name("answers.npz")
    subprocess.run([*python, "-m", "benchmarks.arm_probe", bundle, frames, output], check=True)
    with np.load(output) as archive:
        return dict(archive)


def gap(here: np.ndarray, there: np.ndarray, scale: np.ndarray) -> float:
    """The greatest scaled difference; infinite if one has a number where the other has none."""
    if (np.isnan(here) != np.isnan(there)).any():
        return np.inf
    return float(np.nanmax(np.abs(here - there) / scale))


def main(cache: Path, scratch: Path) -> int:
    bundle, frames = make_bundle(scratch), scratch / "frames.npy"
    np.save(frames, eventful_frames(load_bundle(bundle)))
    here = answers([sys.executable], bundle, frames)
    kinds = sorted({event.split()[1] for event in here["events"]})
    print(f"Against {here['stack']}: {len(here['events'])} events ({', '.join(kinds)})")
    print_head("System", "Stack", "Values", "Bands", "Score", "Flags that differ", "Same events")
    spread, failed = np.nanstd(here["values"], axis=0), False
    scales = {"values": spread, "bands": spread, "score": np.fmax(here["score"], 1)}
    for system in SYSTEMS:
        there = answers(python_command(system, cache), bundle, frames)
        gaps = [gap(here[name], there[name], scale) for name, scale in scales.items()]
        flags = sum(int((here[name] != there[name]).sum()) for name in FLAGS)
        same_events = np.array_equal(here["events"], there["events"])
        name = f"{system.release} {system.architecture}, Python {system.python}"
        cells = (f"{each:.0e}" for each in gaps)
        print_row(name, there["stack"], *cells, flags, "yes" if same_events else "no")
        failed |= max(gaps) > ALLOWED or flags > 0 or not same_events
    return int(failed)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        sys.exit(main(Path(sys.argv[1]).resolve(), Path(folder)))
