"""The layout of the report's diagram of which sensors are estimated from which.

Each cluster of related sensors is a horizontal stripe, with its physical (kept) sensors on the left
and its virtual (estimated) ones on the right. A link joins an estimate to a sensor that it depends
on, in any cluster.
"""

from dataclasses import dataclass

import numpy as np

from edge.bundle import Bundle
from trainer.report.decision import sources


@dataclass(frozen=True)
class Cluster:
    """One stripe: the names of a cluster's sensors."""

    physical: list[str]
    virtual: list[str]

    @property
    def rows(self) -> int:
        return max(len(self.physical), len(self.virtual))


@dataclass(frozen=True)
class Link:
    """A line from a physical sensor to an estimate, as thick as its share in that estimate."""

    source: str
    target: str
    share: float
    start: float  # in rows from the top
    end: float


@dataclass(frozen=True)
class Picture:
    """The stripes from top to bottom, and the lines between them."""

    clusters: list[Cluster]
    links: list[Link]
    apart: list[str]  # physical sensors that are alone in their clusters and have no link


def picture(bundle: Bundle, labels: dict[str, int], correlation: np.ndarray) -> Picture:
    """`labels` gives each sensor's cluster; the `correlation` matrix is in the same order."""
    inputs = sources(bundle)
    linked = {name for found in inputs.values() for name, _ in found}
    heights: dict[str, float] = {}
    clusters, apart, top = [], [], 0
    for members in _related_together(bundle, labels, correlation):
        cluster = Cluster(
            [name for name in members if name not in inputs],
            [name for name in members if name in inputs],
        )
        if not cluster.virtual and len(members) == 1 and members[0] not in linked:
            apart += members
            continue
        for side in (cluster.physical, cluster.virtual):
            first = top + (cluster.rows - len(side) + 1) / 2
            heights |= {name: first + row for row, name in enumerate(side)}
        clusters.append(cluster)
        top += cluster.rows
    links = [
        Link(source, target, share, heights[source], heights[target])
        for target, found in inputs.items()
        for source, share in found
    ]
    return Picture(clusters, links, apart)


def _related_together(
    bundle: Bundle, clusters: dict[str, int], correlation: np.ndarray
) -> list[list[str]]:
    """The clusters' members. Each cluster follows the one most like it, to keep links short."""
    names = np.array(list(clusters), object)
    labels = np.array(list(clusters.values()))
    members = np.unique(labels)[:, None] == labels
    shares = members / members.sum(axis=1, keepdims=True)
    likeness = shares @ np.abs(np.nan_to_num(correlation)) @ shares.T
    order = [int(members.sum(axis=1).argmax())]
    while len(order) < len(members):
        likeness[:, order[-1]] = -1
        order.append(int(likeness[order[-1]].argmax()))
    # A sensor that kept its old model in a retraining may have had no readings, and so no cluster.
    carried = [[s.name] for s in bundle.sensors if s.name not in clusters]
    used = {sensor.name for sensor in bundle.sensors}
    groups = [[name for name in names[members[cluster]] if name in used] for cluster in order]
    return [group for group in groups if group] + carried
