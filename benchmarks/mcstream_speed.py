"""MCStream's speed against river's: `python -m benchmarks.mcstream_speed [DATA_DIR]`.

Each row is scored and then learnt. Rows are converted to each library's input type before timing.

The figure is the best of five blocks of rows, after 1,000 rows of warm-up. MCStream, DBSTREAM and
DenStream get the radius of `choose_radius`. The data is generated blobs, and shuffled rows of KDD99
(UCI KDD archive) and EPM (Vahdat et al., UCI 346).
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from river import anomaly, cluster

from benchmarks.streams import as_dicts, blobs, cpu_seconds, epm, kdd99, print_head, print_row
from edge.mcstream import MCStream, choose_radius

ROWS, WARM_UP, REPEATS = 6000, 1000, 5


def rate(rows: list, *methods: Callable, size: int = 1000) -> float:
    """Rows a second, in the fastest of a few consecutive blocks of `size` rows after a warm-up."""
    cpu_seconds(rows[:WARM_UP], methods[-1])
    starts = range(WARM_UP, WARM_UP + REPEATS * size, size)
    return size / min(cpu_seconds(rows[start : start + size], *methods) for start in starts)


def compare(name: str, rows: np.ndarray) -> None:
    radius, dicts = choose_radius(rows), as_dicts(rows)
    two_calls, learn_only = MCStream(rows.shape[1], radius), MCStream(rows.shape[1], radius)
    dbstream, denstream = cluster.DBSTREAM(radius), cluster.DenStream(epsilon=radius)
    trees, untuned = anomaly.HalfSpaceTrees(seed=0), cluster.DBSTREAM()
    ours = rate(list(rows), two_calls.score, two_calls.learn), rate(list(rows), learn_only.learn)
    theirs = (
        rate(dicts, dbstream.predict_one, dbstream.learn_one),
        rate(dicts, denstream.predict_one, denstream.learn_one, size=50),
        rate(dicts, trees.score_one, trees.learn_one),
    )
    untuned_rate = rate(dicts, untuned.predict_one, untuned.learn_one)
    print_row(
        *(name, rows.shape[1], *(f"{each:,.0f}" for each in (*ours, *theirs))),
        f"{ours[0] / max(theirs):.1f}",
        f"{untuned_rate:,.0f} ({len(untuned.micro_clusters)})",
    )


def main(data: Path | None) -> None:
    print_head(
        *("Stream", "Dimensions", "`score`, `learn`", "`learn` alone", "DBSTREAM", "DenStream"),
        *("HalfSpaceTrees", "Ratio to the fastest", "DBSTREAM at radius 1 (micro-clusters)"),
    )
    for dimensions in (8, 38):
        compare("blobs", blobs(ROWS, dimensions).rows)
    if data:
        compare("EPM", epm(data).shuffled(ROWS).rows)
        compare("KDD99", kdd99(data).shuffled(ROWS).rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
