"""The MCStream paper's three experiments: `python -m benchmarks.mcstream_paper DATA_DIR [PART]`.

PART is length, purity or decay. Each runs the paper's weight rule beside the default.

The paper gives plots but no values, so only trends can be compared. The radius is half that of
`choose_radius`. Purity leaves out the halo and rows beyond the radius, as the paper's does. In
place of the paper's Bag of Words set, KDD99's columns are repeated 10 and 100 times. The data is
KDD99 (UCI KDD archive) and EPM (Vahdat et al., UCI 346).
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import numpy as np

from benchmarks.streams import Stream, cpu_seconds, epm, kdd99, print_head, print_row, purity
from edge.mcstream import MCStream, choose_radius
from edge.mcstream.micro_clusters import WeightRule

RULES: tuple[WeightRule, ...] = get_args(WeightRule)
STEP_ROWS = 500  # learnt between evaluations
RADIUS_FACTOR = 0.5  # `choose_radius` suits scoring; separating clusters needs a smaller radius


def time_against_length(data: Path) -> None:
    shares = (0.2, 0.4, 0.6, 0.8, 1)
    print_head("Stream", "Rows", "Rule", *(f"Seconds to {share:.0%}" for share in shares))
    for name, rows in (("KDD99", kdd99(data).rows), ("EPM", epm(data).rows)):
        radius = RADIUS_FACTOR * choose_radius(rows)
        for rule in RULES:
            model = MCStream(rows.shape[1], radius, weight_rule=rule)
            seconds = [cpu_seconds(part, model.learn) for part in np.array_split(rows, len(shares))]
            print_row(name, f"{len(rows):,}", rule, *np.cumsum(seconds).round(2))


def evaluate_steps(model: MCStream, stream: Stream) -> Iterator[tuple[float, float, int]]:
    """After each step: purity, share of rows labelled and cluster count, on every fifth row."""
    for start in range(0, len(stream.rows), STEP_ROWS):
        model.learn_many(stream.rows[start : start + STEP_ROWS])
        rows, classes = stream.take(slice(start, start + STEP_ROWS, 5))
        labels = np.array([model.predict(row) or 0 for row in rows])
        labelled = labels > 0
        step_purity = purity(classes[labelled], labels[labelled]) if labelled.any() else np.nan
        yield step_purity, labelled.mean(), len(model.macro_clusters())


def print_fifths(rule: str, measure: str, steps: list[float]) -> None:
    """Print the mean of a measure over each fifth of the stream."""
    print_row(rule, measure, *(f"{np.nanmean(part):.3f}" for part in np.array_split(steps, 5)))


def purity_along_stream(data: Path) -> None:
    stream = kdd99(data)
    radius = RADIUS_FACTOR * choose_radius(stream.rows)
    print_head("Rule", "Measure", *(f"Fifth {number}" for number in range(1, 6)))
    parts = np.split(stream.classes, range(STEP_ROWS, len(stream.classes), STEP_ROWS))
    print_fifths("all in one cluster", "purity", [purity(part, 0 * part) for part in parts])
    for rule in RULES:
        steps = np.array(list(evaluate_steps(MCStream(38, radius, weight_rule=rule), stream)))
        for name, column in zip(("purity", "labelled", "clusters"), steps.T, strict=True):
            print_fifths(rule, name, column)


def decay_and_dimension(data: Path) -> None:
    stream = kdd99(data).take(slice(None, None, 20))
    radius, sizes = RADIUS_FACTOR * choose_radius(stream.rows), (38, 380, 3800)
    timings = (f"us a row at {size:,} dimensions" for size in sizes)
    print_head("theta", "Rule", "Purity", "Labelled", "Micro-clusters", *timings)
    for memory in (100, 500, 2000, 8000):
        for rule in RULES:
            options = {"memory": memory, "weight_rule": rule, "capacity": 1024}
            model = MCStream(38, radius, **options)
            mean_purity, labelled, _ = np.nanmean(list(evaluate_steps(model, stream)), axis=0)
            costs = []
            for size in sizes:
                # Repeating columns keeps every distance in proportion, so only the width changes.
                copies, rows = size // 38, stream.rows[:8000]
                wide = MCStream(size, radius * copies**0.5, **options)
                costs.append(cpu_seconds(np.tile(rows, copies), wide.learn) / len(rows) * 1e6)
            held = len(model.micro_clusters().counts)
            print_row(
                memory, rule, f"{mean_purity:.3f}", f"{labelled:.3f}", held, *np.round(costs, 1)
            )


PARTS = {"length": time_against_length, "purity": purity_along_stream, "decay": decay_and_dimension}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]))
