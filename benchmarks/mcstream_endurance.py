"""Time and memory over 5,000,000 rows: `python -m benchmarks.mcstream_endurance` (Linux).

Of every 50,000 rows, the first 40,000 come from five blobs and the rest are pure noise. The blobs
move each time, so that micro- and macro-clusters are continually created and deleted.
"""

import os
from pathlib import Path

import numpy as np

from benchmarks.streams import blobs, cpu_seconds, print_head, print_row
from edge.mcstream import MCStream, choose_radius

DIMENSIONS = 8
BLOB_ROWS, NOISE_ROWS = 40_000, 10_000  # in each cycle
CYCLES_PER_LINE = 10  # averaged in each line of the table
TABLE_LINES = 10


def resident_mebibytes() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def main() -> None:
    random = np.random.default_rng(0)
    stream = MCStream(DIMENSIONS, choose_radius(blobs(1000, DIMENSIONS).rows))
    print_head("Rows", "us a row, blobs", "us a row, noise", "Last macro id", "Resident, MiB")
    for _ in range(TABLE_LINES):
        blob_seconds = noise_seconds = 0.0
        for _ in range(CYCLES_PER_LINE):
            rows = blobs(BLOB_ROWS, DIMENSIONS, stream.rows).rows + random.normal(size=DIMENSIONS)
            blob_seconds += cpu_seconds(rows, stream.learn) / BLOB_ROWS
            last_id = stream.macro_clusters()[-1].id
            noise = random.random((NOISE_ROWS, DIMENSIONS))
            noise_seconds += cpu_seconds(noise, stream.learn) / NOISE_ROWS
        costs = (
            f"{seconds / CYCLES_PER_LINE * 1e6:.1f}" for seconds in (blob_seconds, noise_seconds)
        )
        print_row(f"{stream.rows:,}", *costs, last_id, f"{resident_mebibytes():.1f}")


if __name__ == "__main__":
    main()
