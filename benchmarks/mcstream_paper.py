"""The MCStream paper's three experiments: `python -m benchmarks.mcstream_paper DATA_DIR [PART]`.

PART is length, purity or decay. Each runs the paper's weight rule beside the default.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import numpy as np

from benchmarks.streams import Stream, cpu_seconds, epm, kdd99, print_head, print_row, purity
from edge.mcstream import MCStream, choose_radius
from edge.mcstream.settings import WeightRule

RULES: tuple[WeightRule, ...] = get_args(WeightRule)
STEP = 500
NARROW = 0.5  # clustering wants a smaller radius than scoring


def length(data: Path) -> None:
    shares = (0.2, 0.4, 0.6, 0.8, 1)
    print_head("Stream", "Rows", "Rule", *(f"Seconds to {share:.0%}" for share in shares))
    for name, rows in (("KDD99", kdd99(data).rows), ("EPM", epm(data).rows)):
        radius = NARROW * choose_radius(rows)
        for rule in RULES:
            model = MCStream(rows.shape[1], radius, weight_rule=rule)
            seconds = [cpu_seconds(part, model.learn) for part in np.array_split(rows, len(shares))]
            print_row(name, f"{len(rows):,}", rule, *np.cumsum(seconds).round(2))


def judged(model: MCStream, stream: Stream) -> Iterator[tuple[float, float, int]]:
    """Purity, share of rows labelled and clusters for each step, judged on every fifth row."""
    for start in range(0, len(stream.rows), STEP):
        model.learn_many(stream.rows[start : start + STEP])
        rows, classes = stream.take(slice(start, start + STEP, 5))
        labels = np.array([model.predict(row) or 0 for row in rows])
        known = labels > 0
        pure = purity(classes[known], labels[known]) if known.any() else np.nan
        yield pure, known.mean(), len(model.macro_clusters())


def show_fifths(rule: str, measure: str, steps: list[float]) -> None:
    print_row(rule, measure, *(f"{np.nanmean(part):.3f}" for part in np.array_split(steps, 5)))


def along_the_stream(data: Path) -> None:
    stream = kdd99(data)
    radius = NARROW * choose_radius(stream.rows)
    print_head("Rule", "Measure", *(f"Fifth {number}" for number in range(1, 6)))
    parts = np.split(stream.classes, range(STEP, len(stream.classes), STEP))
    show_fifths("all in one cluster", "purity", [purity(part, 0 * part) for part in parts])
    for rule in RULES:
        steps = np.array(list(judged(MCStream(38, radius, weight_rule=rule), stream)))
        for name, column in zip(("purity", "labelled", "clusters"), steps.T, strict=True):
            show_fifths(rule, name, column)


def decay(data: Path) -> None:
    stream = kdd99(data).take(slice(None, None, 20))
    radius, sizes = NARROW * choose_radius(stream.rows), (38, 380, 3800)
    timings = (f"us a row at {size:,} dimensions" for size in sizes)
    print_head("theta", "Rule", "Purity", "Labelled", "Micro-clusters", *timings)
    for memory in (100, 500, 2000, 8000):
        for rule in RULES:
            options = {"memory": memory, "weight_rule": rule, "capacity": 1024}
            model = MCStream(38, radius, **options)
            pure, labelled, _ = np.nanmean(list(judged(model, stream)), axis=0)
            costs = []
            for size in sizes:
                # Repeating columns keeps every distance in proportion, so only the width changes.
                copies, rows = size // 38, stream.rows[:8000]
                wide = MCStream(size, radius * copies**0.5, **options)
                costs.append(cpu_seconds(np.tile(rows, copies), wide.learn) / len(rows) * 1e6)
            held = len(model.micro_clusters().counts)
            print_row(memory, rule, f"{pure:.3f}", f"{labelled:.3f}", held, *np.round(costs, 1))


PARTS = {"length": length, "purity": along_the_stream, "decay": decay}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]))
