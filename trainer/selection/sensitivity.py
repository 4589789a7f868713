"""How far a fitted model's estimates move when one of its inputs is biased.

The sensitivity is the RMS over the history of f(x + 1/2) - f(x - 1/2), for one input at a time.
f is the model, and x and f(x) are in standard deviations.
"""

import numpy as np

from edge.engine.runtime import Model
from trainer.dataset.prepare import Dataset
from trainer.regression.fit import Fit

ROWS = 32  # each costs two runs of the model for every input


def sensitivities(dataset: Dataset, physical: np.ndarray, fit: Fit) -> np.ndarray:
    """[physical, virtual sensors] of `fit.model`, by central differences."""
    model, points = Model(fit.model), fit.sample[:: len(fit.sample) // ROWS + 1]
    outputs = dataset.encoding(fit.virtual).owners
    squares = np.zeros((len(physical), len(fit.virtual)))
    for channel, sensor in enumerate(dataset.encoding(physical).owners):
        step = 0.5 * np.eye(1, points.shape[1], channel)
        changes = (model(points + step) - model(points - step))[:, : len(outputs)]
        np.add.at(squares[sensor], outputs, np.square(changes).mean(axis=0))
    return np.sqrt(squares)
