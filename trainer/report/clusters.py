"""The picture of which sensors explain which.

Each of FAC2T's clusters is a stripe, with its physical sensors on the left and its virtual ones on
the right. A link joins an estimate to a sensor that it leans on, in its own cluster or another.
"""

from dataclasses import dataclass

import numpy as np

from trainer.outcome import Training
from trainer.report.decision import sources


@dataclass(frozen=True)
class Cluster:
    physical: list[str]
    virtual: list[str]

    @property
    def rows(self) -> int:
        return max(len(self.physical), len(self.virtual))


@dataclass(frozen=True)
class Link:
    source: str
    target: str
    share: float
    start: float  # in rows from the top
    end: float


@dataclass(frozen=True)
class Picture:
    clusters: list[Cluster]
    links: list[Link]
    apart: list[str]  # physical sensors that are alone in their clusters and have no link


def picture(training: Training) -> Picture:
    leaning = sources(training)
    leant_on = {name for found in leaning.values() for name, _ in found}
    heights: dict[str, float] = {}
    clusters, apart, top = [], [], 0
    for members in _related_together(training):
        cluster = Cluster(
            [name for name in members if name not in leaning],
            [name for name in members if name in leaning],
        )
        if not cluster.virtual and len(members) == 1 and members[0] not in leant_on:
            apart += members
            continue
        for side in (cluster.physical, cluster.virtual):
            first = top + (cluster.rows - len(side) + 1) / 2
            heights |= {name: first + row for row, name in enumerate(side)}
        clusters.append(cluster)
        top += cluster.rows
    links = [
        Link(source, target, share, heights[source], heights[target])
        for target, found in leaning.items()
        for source, share in found
    ]
    return Picture(clusters, links, apart)


def _related_together(training: Training) -> list[list[str]]:
    """The clusters' members. Each cluster follows the one most like it, to keep links short."""
    names = np.array(list(training.clusters), object)
    labels = np.array(list(training.clusters.values()))
    members = np.unique(labels)[:, None] == labels
    shares = members / members.sum(axis=1, keepdims=True)
    likeness = shares @ np.abs(np.nan_to_num(training.correlation)) @ shares.T
    order = [int(members.sum(axis=1).argmax())]
    while len(order) < len(members):
        likeness[:, order[-1]] = -1
        order.append(int(likeness[order[-1]].argmax()))
    # A sensor that a retraining carried over has no readings, and so no cluster.
    carried = [[s.name] for s in training.bundle.sensors if s.name not in training.clusters]
    used = {sensor.name for sensor in training.bundle.sensors}
    groups = [[name for name in names[members[cluster]] if name in used] for cluster in order]
    return [group for group in groups if group] + carried
