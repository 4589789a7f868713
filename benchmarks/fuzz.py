"""Memory and crashes under malformed input: `python -m benchmarks.fuzz [MESSAGES]`."""

import logging
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from edge.bundle import load_bundle
from testbed.fuzzing import (
    fuzz_commands,
    fuzz_configurations,
    fuzz_messages,
    fuzz_sparkplug,
    make_targets,
)


def train(folder: Path) -> Path:
    """For another process, so that the trainer does not count in the peak memory."""
    from testbed.plant_bundle import train_on_a_week

    return train_on_a_week(folder)


def main() -> None:
    total = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    logging.disable()
    random, refused = Random(0), 0
    print("| Messages | Drops counted | Configurations | Refused | Peak resident, MiB |")
    print("|---|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        targets = make_targets(Path(scratch))
        with ProcessPoolExecutor(1) as pool:
            bundle = load_bundle(pool.submit(train, Path(scratch)).result())
        for done in range(total // 4, total + 1, total // 4):
            drops = fuzz_messages(targets, random, total // 4)
            fuzz_sparkplug(Path(scratch), random, total // 40)
            fuzz_commands(bundle, random, total // 40)
            refused += fuzz_configurations(Path(scratch), random, total // 200)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"| {done:,} | {drops:,} | {done // 50:,} | {refused:,} | {peak:.1f} |")


if __name__ == "__main__":
    main()
