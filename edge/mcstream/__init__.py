"""MCStream: clustering and novelty scores for an endless stream of vectors, in fixed memory."""

from edge.mcstream.distances import choose_radius, nearest
from edge.mcstream.stream import MacroCluster, MCStream, MicroClusters

__all__ = ["MCStream", "MacroCluster", "MicroClusters", "choose_radius", "nearest"]
