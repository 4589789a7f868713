"""The FAC2T paper's Experiments A and B, on generated data.

python -m benchmarks.fac2t_synthetic [--sets 100]

A: each set has 100 sensors by 70,000 rows. Sensors of one planted cluster correlate at 0.5 to 1,
and others not at all. g is the paper's objective, and the planted clustering is the ideal. The
K-Means rows are scikit-learn's on the whole data. "Best block alone" leaves out the ant colony.

B: the labels of a share of the sensors are shuffled in each block's clustering, before these seed
the colony. Figures are the best g over the ideal g. The paper and `train` stop at iteration 200.
"""

import argparse
import time

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from testbed.planted import planted
from trainer.dataset.tuning import Fac2tSettings
from trainer.selection.fac2t import Objective, cluster_sensors, evolve
from trainer.selection.kmeans import kmeans
from trainer.selection.pca import block_grams

SENSORS, ROWS = 100, 70_000
BASELINES = {
    "K-Means, one random start": {"init": "random", "n_init": 1},
    "K-Means, one k-means++ start": {"init": "k-means++", "n_init": 1},
    "K-Means, best of ten k-means++ starts": {"init": "k-means++", "n_init": 10},
}


def trial(clusters: int, seed: int) -> tuple[dict[str, tuple[float, float]], float]:
    """Each method's g over the ideal g and its adjusted Rand index; and FAC2T's CPU seconds."""
    rng = np.random.default_rng([clusters, seed])
    z, ideal = planted(SENSORS, clusters, ROWS, rng)
    started = time.process_time()
    grams = block_grams(z)
    found = {"FAC2T": cluster_sensors(grams, clusters, rng)}
    seconds = time.process_time() - started
    found["FAC2T, extended"] = cluster_sensors(grams, clusters, rng, extended=True)
    objective = Objective(grams)
    seeds = kmeans(grams, clusters, rng)
    found["Best block alone"] = seeds[objective(seeds).argmax()]
    # These points are as far from one another as the sensors' whole columns are.
    values, vectors = np.linalg.eigh(grams.sum(axis=0))
    points = vectors * np.sqrt(values.clip(0))
    for name, options in BASELINES.items():
        found[name] = KMeans(clusters, random_state=seed, **options).fit_predict(points)
    best = objective(ideal[None])[0]
    return {
        name: (objective(labels[None])[0] / best, adjusted_rand_score(ideal, labels))
        for name, labels in found.items()
    }, seconds


def experiment_a(sets: int) -> None:
    print("| Clusters | Method | g / ideal g | Reaches ideal g | Rand index | FAC2T wins / loses |")
    print("|---|---|---|---|---|---|")
    seconds = []
    for clusters in (20, 25, 30):
        trials, times = zip(*(trial(clusters, seed) for seed in range(sets)), strict=True)
        seconds += times
        ours = np.array([scores["FAC2T"][0] for scores in trials])
        for name in trials[0]:
            ratios, rand = np.array([scores[name] for scores in trials]).T
            print(
                f"| {clusters} | {name} | {ratios.mean():.4f} "
                f"| {(ratios > 1 - 1e-9).sum()} of {sets} | {rand.mean():.3f} "
                f"| {(ours > ratios + 1e-9).sum()} / {(ours < ratios - 1e-9).sum()} |"
            )
    print(f"\nFAC2T, CPU seconds a set: median {np.median(seconds):.2f}, most {max(seconds):.2f}\n")


def experiment_b(clusters: int = 30, shown: tuple[int, ...] = (0, 50, 100, 200, 400, 1000)) -> None:
    rng = np.random.default_rng(0)
    z, ideal = planted(SENSORS, clusters, ROWS, rng)
    grams = block_grams(z)
    objective = Objective(grams)
    best = objective(ideal[None])[0]
    print("| Sensors shuffled |", " | ".join(f"Iteration {n}" for n in shown), "|")
    print("|---" * (len(shown) + 1) + "|")
    for share in (0.1, 0.25, 0.5, 0.75, 1.0):
        seeds = kmeans(grams, clusters, rng)
        for labels in seeds:
            mixed = rng.choice(SENSORS, round(share * SENSORS), replace=False)
            labels[mixed] = rng.permutation(labels[mixed])
        colonies = evolve(seeds, objective, rng, Fac2tSettings(iterations=shown[-1]))
        climb = [colony.scores[0] / best for colony in colonies]
        print(f"| {share:.0%} |", " | ".join(f"{climb[n]:.3f}" for n in shown), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=100, help="data sets for each cluster count")
    experiment_a(parser.parse_args().sets)
    experiment_b()
