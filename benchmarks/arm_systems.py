"""Debian's ARM Pythons with the gateway's dependencies, unpacked into a folder to run under qemu.

Needs apt, dpkg, Debian's archive keyring and pip, but not root. Nothing outside the folder changes.
"""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).parent.parent
MIRROR = "http://deb.debian.org/debian"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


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
    """The words that start this system's Python, which is fetched if `cache` lacks it."""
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
    algebra = [*root.glob("usr/lib/*/blas"), *root.glob("usr/lib/*/lapack")]
    environment = {
        "LD_LIBRARY_PATH": ":".join(map(str, algebra)),
        "PYTHONHOME": root / "usr",
        "PYTHONPATH": f"{REPOSITORY}:{wheels}",
        "PYTHONPYCACHEPREFIX": root.with_name("bytecode"),
    }
    settings = [word for name, value in environment.items() for word in ("-E", f"{name}={value}")]
    python = root / f"usr/bin/python{system.python}"
    return [str(qemu), "-cpu", system.cpu, "-L", str(root), *settings, str(python)]


def _unpack(cache: Path, release: str, architecture: str, packages: list[str]) -> Path:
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
    chooser = REPOSITORY / "systemd/requirements.py"
    wanted = _run(sys.executable, chooser, system.architecture, system.python).splitlines()
    if system.architecture == "armhf":
        wanted = [line for line in wanted if not line.startswith(("numpy", "pyyaml"))]
    tags = ["manylinux2014", *(f"manylinux_2_{glibc}" for glibc in range(17, 37))]
    _run(
        *(sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:"),
        *(f"--platform={tag}_{system.wheel_machine}" for tag in tags),
        *(f"--python-version={system.python}", f"--target={target}", *wanted),
    )


def _run(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
