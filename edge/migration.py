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

# State that each model has for itself. Format 1 told the models apart by appending "+" signs.
_MODEL_STATE_NAMES = {
    "guessed_past": "stand_in_shares",
    "shadow_strayed": "shadow_latched",
    "shadow_proof": "shadow_since_doubt",
    "spotted": "ever_read",
}
_MODEL_STATE = (*_MODEL_STATE_NAMES, "shadow_", "spot_", "moving_sums")


def estimator_arrays(old: Arrays) -> Arrays:
    """The content of a format-1 `model.npz`, under the names of `Estimator`'s fields."""
    return {_ESTIMATOR_NAMES.get(name, name): array for name, array in old.items()}


def memory_arrays(old: Arrays) -> Arrays:
    """The engine's memory in a format-1 state file, under its present names."""
    memory = {}
    for name, array in old.items():
        if name.startswith(_MODEL_STATE):
            stem = name.rstrip("+")
            name = f"model{name.count('+')}.{_MODEL_STATE_NAMES.get(stem, stem)}"
        memory[name] = array
    return memory
