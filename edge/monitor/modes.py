"""The operating modes that an asset finds after training, learnt by an MCStream of its own.

While an anomaly lasts, the stream clusters the plant's smoothed position. A micro-cluster that
gathers enough points (a core one) shows that the plant has settled there: that is a new mode. The
monitor then measures from the new mode, so that further anomalies show, and reports it as drift.

A new mode has its own mean, and shares the dynamics of the nearest trained mode. So to enter one is
just to replace the bias. Each asset has a fixed number of places for new modes.
"""

import numpy as np

from edge.batch import Batch
from edge.mcstream import MCStream
from edge.memory import Memory
from edge.monitor.model import MEAN_INNOVATION, Gaussian, MonitorModel
from edge.monitor.normals import Models
from edge.monitor.patterns import Gaussians

TRAINED = 0  # in place of a new mode's number, which counts from 1
AS_TRAINED = -1  # the trained mode, with its bias reset to 0
_FREE, _LEARNT, _ACCEPTED = range(3)


class NewModes:
    """Positions are z-scores, and a bias is a position less the mean of a trained mode."""

    def __init__(self, models: Models, gaussians: Gaussians, memory: Memory) -> None:
        self._models, self._gaussians, self._profile = models, gaussians, memory.profile
        self._settings = settings = models.settings
        modes, count = models.mode_count, len(models.of(None).scales)
        self._places = places = max(int(settings.modes), 1)
        # For each trained mode: the new mode that replaces it now, and the bias to return to.
        self.current = memory.allocate("current", modes, dtype=np.int8)
        self._own_bias = memory.allocate("own_bias", modes, count)
        self.status = memory.allocate("status", places + 1, dtype=np.int8)
        self.scores = memory.allocate("scores", places + 1)  # the anomaly score that led to each
        self._centres = memory.allocate("centres", places + 1, count)
        self._last_used = memory.allocate("last_used", places + 1)
        self._streams = memory.allocate("streams", MCStream.state_size(count, places))

    def unaccepted(self, batch: Batch, modes: np.ndarray) -> np.ndarray:
        """Whether a new mode that no operator has accepted replaces each row's trained one."""
        return batch.read_at(self.status, batch.read_at(self.current, modes)) == _LEARNT

    def has_settled(self, asset: int, mode: int, position: np.ndarray) -> bool:
        """Learns one position of an anomaly, and says whether a core micro-cluster covers it."""
        settings = self._settings
        if not settings.modes:
            return False
        points = round(settings.settling_time / settings.fast_span)
        stream = MCStream(
            len(position),
            self._radius(asset),
            memory=8 * points,
            min_points=points,
            capacity=self._places,
            state=self._streams[asset],
        )
        point = position @ self._metric(
            self._gaussians.of(self._profile(asset), mode), MEAN_INNOVATION
        )
        return stream.learn(point) <= 1

    def stop_learning(self, asset: int) -> None:
        """Forgets the positions so far, so that brief anomalies never add up to a mode."""
        self._streams[asset] = 0

    def distance(self, asset: int, gaussian: Gaussian, offset: np.ndarray) -> float:
        """The length of the offset between two smoothed positions, in radii of a mode."""
        return float(
            np.linalg.norm(offset @ self._metric(gaussian, MEAN_INNOVATION)) / self._radius(asset)
        )

    def add(self, asset: int, centre: np.ndarray, score: float) -> int:
        """The number of a mode at `centre`. It takes a free place, or the least valuable one."""
        number = int(np.lexsort((self._last_used[asset, 1:], self.status[asset, 1:]))[0]) + 1
        self._centres[asset, number], self.scores[asset, number] = centre, score
        self.status[asset, number] = _LEARNT
        self._last_used[asset, number] = self._last_used[asset].max() + 1
        return number

    def nearest(
        self,
        asset: int,
        mode: int,
        gaussian: Gaussian,
        bias: np.ndarray,
        at: np.ndarray,
        vector: int,
    ) -> int:
        """The known mode that the plant has moved to, or else its current one.

        `at` is where it is, as a bias. `vector` is INNOVATION if that is one frame, and
        MEAN_INNOVATION if it is an average.
        """
        current, radius = int(self.current[asset, mode]), self._radius(asset)
        biases = np.vstack((self._biases(asset, mode, bias), np.zeros(len(bias))))
        distances = np.linalg.norm((at - biases) @ self._metric(gaussian, vector), axis=1)
        distances[1:-1][self.status[asset, 1:] == _FREE] = np.inf
        if vector == MEAN_INNOVATION and distances[TRAINED] < radius * self._settings.clear_below:
            return TRAINED
        best = int(distances.argmin())
        reach = np.inf if best == TRAINED else radius
        if distances[best] >= min(reach, distances[current] / 2):
            return current
        return AS_TRAINED if best == len(biases) - 1 else best

    def enter(self, asset: int, mode: int, number: int, bias: np.ndarray) -> np.ndarray:
        """Leaves the current mode, whose `bias` is kept for a return, and gives the new one's."""
        biases, current = self._biases(asset, mode, bias), self.current[asset, mode]
        if current == TRAINED:
            self._own_bias[asset, mode] = bias
        elif current != number:
            self._centres[asset, current] = self._model(asset).means[mode] + bias
        if number == AS_TRAINED:
            number, biases = TRAINED, np.zeros_like(biases)
        self.current[asset, mode] = number
        self._last_used[asset, number] = self._last_used[asset].max() + 1
        return biases[number]

    def accept(self, asset: int) -> None:
        """Makes every learnt mode normal. Accepted modes are the last to give up their places."""
        self.status[asset, self.status[asset] == _LEARNT] = _ACCEPTED

    def forget(self, asset: int) -> None:
        """Frees the modes that were left and not accepted: a fault that returns alarms again."""
        left = self.status[asset] == _LEARNT
        left[self.current[asset]] = False
        self.status[asset, left] = _FREE

    def _model(self, asset: int) -> MonitorModel:
        return self._models.of(self._profile(asset))

    def _radius(self, asset: int) -> float:
        model = self._model(asset)
        return float(np.sqrt(model.count * np.exp(model.score_limits[0])))

    def _biases(self, asset: int, mode: int, bias: np.ndarray) -> np.ndarray:
        biases = self._centres[asset] - self._model(asset).means[mode]
        biases[TRAINED] = self._own_bias[asset, mode]
        biases[self.current[asset, mode]] = bias
        return biases

    def _metric(self, gaussian: Gaussian, vector: int) -> np.ndarray:
        """Two places are as far apart as the innovations that a move between them would cause."""
        return gaussian.gain @ gaussian.whitening[vector]
