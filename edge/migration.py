"""Format 1, which release 0.1.0 stored, translated into the present format as it is loaded."""

import numpy as np

from edge.events import episode_id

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
    for model in [name.split(".")[0] for name in memory if name.endswith(".shadow_totals")]:
        parts = (memory[f"{model}.shadow_totals"], memory[f"{model}.shadow_recent"][:, None])
        memory[f"{model}.shadow_sums"] = np.concatenate(parts, axis=1)
    return memory


def journal_lines(header: dict, entries: list) -> tuple[dict, list[dict]]:
    """The first line and the later lines of a format-1 event journal, as those of format 2.

    Each event gains `episode`, `severity` and `details`. An end whose start was delivered, and so
    is no longer in the file, gets an episode id of its own.
    """
    episodes: dict[tuple[str, ...], str] = {}  # the open ones, by asset, kind and sensors

    def translated(asset: str, event: dict) -> dict:
        key = (asset, event["kind"], *event["sensors"])
        episode = episode_id(asset, event["time"], event["kind"], event["sensors"])
        if event["state"] == "start":
            episodes[key] = episode
        else:
            episode = episodes.pop(key, episode)
        return event | {"episode": episode, "severity": "medium", "details": []}

    starts = [[asset, translated(asset, start)] for asset, start in header["open"]]
    # A start that still waits is open only from its own line on: an earlier end is not its end.
    waiting = {event["id"] for _, event in entries}
    for asset, start in header["open"]:
        if start["id"] in waiting:
            episodes.pop((asset, start["kind"], *start["sensors"]), None)
    lines = [
        {"number": number, "asset": asset, "event": translated(asset, event)}
        for number, (asset, event) in enumerate(entries, 1)
    ]
    return {"format": 2, "open": starts}, lines
