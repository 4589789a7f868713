"""Prints what pip must install for the gateway: `requirements.py ARCHITECTURE PYTHON_VERSION`.

The markers in pyproject.toml cannot choose the TFLite runtime on a Pi, where a 32-bit system may
run on a 64-bit kernel. ARCHITECTURE is dpkg's name for the system, or armv6l.
"""

import sys
from pathlib import Path

NEWER_SYSTEM = "Write Raspberry Pi OS Lite (64-bit) to the card and run this again."


def requirements(architecture: str, python: str) -> list[str]:
    if architecture not in ("armhf", "arm64", "amd64"):
        raise SystemExit(
            f"No TFLite runtime is built for {architecture}. Use a Pi 3, a Zero 2 W or a later "
            "model, or run the gateway on another machine that reaches the broker."
        )
    if python not in ("3.11", "3.12", "3.13"):
        raise SystemExit(f"Softgauge needs Python 3.11 to 3.13, not {python}. {NEWER_SYSTEM}")
    if architecture == "armhf" and python != "3.11":
        raise SystemExit(
            f"No TFLite runtime is built for 32-bit Python {python}. {NEWER_SYSTEM} "
            "On a Pi that is only 32-bit, use the bookworm release."
        )
    import tomllib  # late, so that a Python without it still gets the message above

    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))
    wanted = []
    for line in project["project"]["dependencies"]:
        requirement, _, marker = line.partition(";")
        # What 32-bit ARM must use, tflite-runtime, serves every Python 3.11.
        if not marker or ("== 'armv7l'" in marker) == (python == "3.11"):
            wanted.append(requirement)
    extras = project["project"]["optional-dependencies"]
    return wanted + extras["sparkplug"] + extras["metrics"]


if __name__ == "__main__":
    print(*requirements(*sys.argv[1:]), sep="\n")
