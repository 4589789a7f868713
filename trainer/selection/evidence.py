"""What a choice of sensors is judged by, once its model is fitted: errors and sensitivities.

Both are in standard deviations of the sensors concerned.
"""

import numpy as np

from trainer.dataset.prepare import Dataset
from trainer.regression.fit import Fit, rms

ROWS = 32  # each costs two runs of the model for every input


def forecast_errors(dataset: Dataset, fit: Fit) -> np.ndarray:
    """[virtual sensors] the RMS error to expect on later readings.

    It is the worst of three: on the held-out rows, on all the validation rows, and the error floor.
    Any one of them flatters, because the search favours the sensors that were lucky in those rows.
    """
    latest = rms(fit.errors[dataset.held_out[fit.rows]])
    return np.fmax.reduce((latest, rms(fit.errors), fit.error_floor))


def sensitivities(dataset: Dataset, physical: np.ndarray, fit: Fit) -> np.ndarray:
    """[physical, virtual sensors] how far each estimate moves when one input is biased by 1.

    For the model f, it is the RMS over the history of f(x + 1/2) - f(x - 1/2).
    """
    model, points = fit.runnable(), fit.sample[:: len(fit.sample) // ROWS + 1]
    outputs = dataset.encoding(fit.virtual).owners
    squares = np.zeros((len(physical), len(fit.virtual)))
    for channel, sensor in enumerate(dataset.encoding(physical).owners):
        step = 0.5 * np.eye(1, points.shape[1], channel)
        changes = (model(points + step) - model(points - step))[:, : len(outputs)]
        np.add.at(squares[sensor], outputs, np.square(changes).mean(axis=0))
    return np.sqrt(squares)
