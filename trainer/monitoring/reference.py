"""What the monitor knows of the plant before its first frame."""

from collections.abc import Sequence

import numpy as np

from edge.sensor import Sensor


def build_reference(
    values: np.ndarray, elapsed: np.ndarray, sensors: Sequence[Sensor], period: float, seed: int
) -> dict[str, np.ndarray]:
    values = np.nan_to_num(values)
    precision = np.linalg.inv(values.T @ values / len(values) + 1e-3 * np.eye(len(sensors)))
    distance = ((values @ precision) * values).sum(axis=1)
    return {"precision": precision, "level": np.quantile(distance, 0.999)}
