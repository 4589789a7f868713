"""The FAC2T paper's synthetic data: correlated noise with a known clustering of the sensors."""

import numpy as np


def planted(
    sensors: int, clusters: int, rows: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Z-scores [rows, sensors] and the planted labels [sensors]."""
    labels = np.concatenate([np.arange(clusters), rng.integers(clusters, size=sensors - clusters)])
    rng.shuffle(labels)
    strengths = np.triu(rng.triangular(0.5, 0.75, 1, (sensors, sensors)), 1)
    correlation = (strengths + strengths.T) * (labels[:, None] == labels) + np.eye(sensors)
    values, vectors = np.linalg.eigh(correlation)
    factor = np.linalg.cholesky(vectors * np.maximum(values, 1e-7) @ vectors.T)
    readings = rng.standard_normal((rows, sensors)) @ factor.T
    readings -= readings.mean(axis=0)
    readings /= readings.std(axis=0)
    return readings, labels
