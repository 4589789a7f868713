"""Checks that the gateway gives the same results on ARM: `python -m benchmarks.arm CACHE_DIR`.

Debian's ARM Pythons and the gateway's dependencies are unpacked into CACHE_DIR and run under qemu.
This needs apt, dpkg, Debian's archive keyring and pip, but not root, and installs nothing.
The exit status is 1 if the results differ. Emulation does not measure a Raspberry Pi's speed.
"""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.footprint import PLANT, TRAINING_ROWS, make_bundle
from benchmarks.streams import print_head, print_row
from edge.bundle import Bundle, load_bundle

REPOSITORY = Path(__file__).parent.parent
MIRROR = "http://deb.debian.org/debian"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"

# The model computes in float32, and the order of summation differs between processors.
TOLERANCE = 1e-3
FLAGS = ("qualities", "quality", "anomaly", "drift", "fault")


@dataclass(frozen=True)
class System:
    """One kind of Raspberry Pi OS, with the packages that systemd/install.sh would choose."""

    release: str
    architecture: str
    python: str
    wheel_machine: str
    qemu: str
    cpu: str


SYSTEMS = (
    System("bookworm", "armhf", "3.11", "armv7l", "arm", "cortex-a7"),
    System("bookworm", "arm64", "3.11", "aarch64", "aarch64", "cortex-a72"),
    System("trixie", "arm64", "3.13", "aarch64", "aarch64", "cortex-a76"),
)


def python_command(system: System, cache: Path) -> list[str]:
    """The command that runs this system's Python under qemu. Downloads what `cache` lacks."""
    # LiteRT crashes under bookworm's qemu. Trixie's is linked statically, so it runs anywhere.
    host = _run("dpkg", "--print-architecture").strip()
    qemu = _unpack(cache, "trixie", host, ["qemu-user"]) / f"usr/bin/qemu-{system.qemu}"
    packages = ["python3", "libstdc++6", "tzdata"]
    if system.architecture == "armhf":
        packages += ["python3-numpy", "python3-yaml"]
    root = _unpack(cache, system.release, system.architecture, packages)
    wheels = root.with_name("wheels")
    if not wheels.exists():
        _install_wheels(system, wheels)
    # Installing the packages would have linked these into the library path.
    blas_folders = [*root.glob("usr/lib/*/blas"), *root.glob("usr/lib/*/lapack")]
    environment = {
        "LD_LIBRARY_PATH": ":".join(map(str, blas_folders)),
        "PYTHONHOME": root / "usr",
        "PYTHONPATH": f"{REPOSITORY}:{wheels}",
        "PYTHONPYCACHEPREFIX": root.with_name("bytecode"),
    }
    settings = [word for name, value in environment.items() for word in ("-E", f"{name}={value}")]
    python = root / f"usr/bin/python{system.python}"
    return [str(qemu), "-cpu", system.cpu, "-L", str(root), *settings, str(python)]


def _unpack(cache: Path, release: str, architecture: str, packages: list[str]) -> Path:
    """Download Debian packages with their dependencies, and return the root they unpack to."""
    folder = cache / f"{release}-{architecture}"
    root, draft = folder / "root", folder / "unpacking"
    if root.exists():
        return root
    for part in ("lists/partial", "archives/partial", "unpacking/usr/lib"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "status").touch()
    (folder / "sources.list").write_text(f"deb [signed-by={KEYRING}] {MIRROR} {release} main\n")
    options = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "APT::Install-Recommends": "false",
        "Dir::Cache": folder,
        "Dir::State": folder,
        "Dir::State::status": folder / "status",
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": "-",
    }
    apt = ["apt-get", *(f"-o{name}={value}" for name, value in options.items())]
    _run(*apt, "update")
    _run(*apt, "install", "--download-only", "--yes", *packages)
    for archive in folder.glob("archives/*.deb"):
        _run("dpkg", "-x", archive, draft)
    if not (draft / "lib").exists():
        (draft / "lib").symlink_to("usr/lib")
    return draft.rename(root)


def _install_wheels(system: System, target: Path) -> None:
    """Install the gateway's Python dependencies for this system into `target`."""
    requirements_script = REPOSITORY / "systemd/requirements.py"
    wanted = _run(
        sys.executable, requirements_script, system.architecture, system.python
    ).splitlines()
    if system.architecture == "armhf":
        wanted = [line for line in wanted if not line.startswith(("numpy", "pyyaml"))]
    tags = ["manylinux2014", *(f"manylinux_2_{glibc}" for glibc in range(17, 37))]
    _run(
        *(sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:"),
        *(f"--platform={tag}_{system.wheel_machine}" for tag in tags),
        *(f"--python-version={system.python}", f"--target={target}", *wanted),
    )


def _run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def frames_with_incidents(bundle: Bundle) -> np.ndarray:
    """Times and readings, with spot readings, a silent and a biased sensor, a spike and a drift."""
    later, physical = PLANT.rows(TRAINING_ROWS, TRAINING_ROWS + 2000), len(bundle.physical)
    readings = later.values[:, [later.names.index(sensor.name) for sensor in bundle.sensors]]
    spread = readings.std(axis=0)
    readings[np.arange(len(readings)) % 50 > 0, physical:] = np.nan
    readings[300:400, 0] = np.nan
    readings[600:700, 1] += 4 * spread[1]
    readings[1000:1008] += 3 * spread * np.resize([1, -1], len(spread))
    readings[1400:] += np.minimum(np.arange(600) / 100, 3)[:, None] * spread
    return np.column_stack([later.times, readings])


def run_engine(python: list[str], bundle: Path, frames: Path) -> dict[str, np.ndarray]:
    """The engine's outputs for the frames, computed by the Python that `python` starts."""
    output = frames.with_name("answers.npz")
    subprocess.run([*python, "-m", "benchmarks.arm_probe", bundle, frames, output], check=True)
    with np.load(output) as archive:
        return dict(archive)


def max_difference(native: np.ndarray, emulated: np.ndarray, scale: np.ndarray) -> float:
    """The greatest scaled difference; infinite if one has a number where the other has none."""
    if (np.isnan(native) != np.isnan(emulated)).any():
        return np.inf
    return float(np.nanmax(np.abs(native - emulated) / scale))


def main(cache: Path, scratch: Path) -> int:
    bundle, frames = make_bundle(scratch), scratch / "frames.npy"
    np.save(frames, frames_with_incidents(load_bundle(bundle)))
    native = run_engine([sys.executable], bundle, frames)
    kinds = sorted({event.split()[1] for event in native["events"]})
    print(f"Against {native['stack']}: {len(native['events'])} events ({', '.join(kinds)})")
    print_head("System", "Stack", "Values", "Bands", "Score", "Flags that differ", "Same events")
    spread, failed = np.nanstd(native["values"], axis=0), False
    scales = {"values": spread, "bands": spread, "score": np.fmax(native["score"], 1)}
    for system in SYSTEMS:
        emulated = run_engine(python_command(system, cache), bundle, frames)
        differences = [
            max_difference(native[name], emulated[name], scale) for name, scale in scales.items()
        ]
        flags = sum(int((native[name] != emulated[name]).sum()) for name in FLAGS)
        same_events = np.array_equal(native["events"], emulated["events"])
        name = f"{system.release} {system.architecture}, Python {system.python}"
        cells = (f"{each:.0e}" for each in differences)
        print_row(name, emulated["stack"], *cells, flags, "yes" if same_events else "no")
        failed |= max(differences) > TOLERANCE or flags > 0 or not same_events
    return int(failed)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        sys.exit(main(Path(sys.argv[1]).resolve(), Path(folder)))
