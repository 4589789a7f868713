"""MCStream: clustering and outlier scores for an unbounded stream of vectors, in fixed memory.

stream.py          the MCStream class, and its file format
micro_clusters.py  the online phase: each row updates one micro-cluster
density_peaks.py   the offline phase: micro-clusters are grouped into macro-clusters on request
distances.py       input checks, nearest-centre search and the choice of a radius
"""

from edge.mcstream.distances import choose_radius, nearest
from edge.mcstream.stream import MacroCluster, MCStream, MicroClusters

__all__ = ["MCStream", "MacroCluster", "MicroClusters", "choose_radius", "nearest"]
