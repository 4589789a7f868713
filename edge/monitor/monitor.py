"""Screens the model's inputs, and watches the plant."""

from collections.abc import Mapping, Sequence

import numpy as np

from edge.batch import Batch, Memory
from edge.monitor.records import Inputs, Verdict
from edge.sensor import Sensor


class Monitor:
    def __init__(
        self,
        reference: Mapping[str, np.ndarray],
        physical: Sequence[Sensor],
        virtual_names: Sequence[str],
        period: float,
        memory: Memory,
    ) -> None:
        self._precision = reference["precision"]
        self._level = float(reference["level"])
        self._distance = memory.allocate("monitor.distance")

    def screen(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        values: np.ndarray,
        fresh: np.ndarray,
    ) -> Inputs:
        missing = np.isnan(values)
        values = np.where(missing, 0, values)
        uncertainty = np.zeros(values.shape)
        for row in missing.any(axis=1).nonzero()[0]:
            out = missing[row]
            covariance = np.linalg.inv(self._precision[np.ix_(out, out)])
            values[row, out] = -covariance @ self._precision[out] @ values[row]
            uncertainty[row, out] = np.sqrt(covariance.diagonal())
        return Inputs(values, uncertainty, missing, uncertainty > 0.8, missing.any(axis=1), [])

    def watch(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        inputs: Inputs,
        strayed: np.ndarray,
    ) -> Verdict:
        distance = ((inputs.values @ self._precision) * inputs.values).sum(axis=1)
        score = np.sqrt(batch.scan(self._distance, 0.8, 0.2 * distance) / self._level)
        return Verdict(score, score > 1, strayed.any(axis=1), score > 1, [])

    def accept(self, asset: int) -> None:
        self._distance[asset] = 0
