"""Format 1, which release 0.1.0 stored, translated into the present format as it is loaded."""

import numpy as np

Arrays = dict[str, np.ndarray]

_ESTIMATOR_NAMES = {
    "limits": "input_limits",
    "spans": "ewma_spans",
    "leaning": "sensitivity",
    "cold": "warm_up_variance",
    "dated": "ageing_period",
    "centre": "input_mean",
    "whitener": "whitening",
    "familiar": "distance_limit",
}


def estimator_arrays(old: Arrays) -> Arrays:
    """The content of a format-1 `model.npz`, under the names of `Estimator`'s fields."""
    return {_ESTIMATOR_NAMES.get(name, name): array for name, array in old.items()}
