"""Format 1, which release 0.1.0 stored, translated into the present format as it is loaded."""

from typing import NamedTuple

import numpy as np

from edge.events import EventKind, episode_id
from edge.monitor.flags import Tolerances
from edge.monitor.model import MonitorModel, gaussian_limit, score_freedoms, whitening_of
from edge.monitor.monitor import Monitor
from edge.monitor.rules import Cause
from edge.monitor.settings import MonitorSettings
from edge.sensor import NEVER

Arrays = dict[str, np.ndarray]

_USUAL_RESIDUAL = 3.0  # standard deviations
_OUT_OF_TOLERANCE = 1.75  # promised errors; format 1 stored the square of the recent error

_ESTIMATOR_NAMES = {
    "limits": "input_limits",
    "spans": "ewma_spans",
    "leaning": "sensitivity",
    "cold": "warm_up_variance",
    "dated": "ageing_period",
    "centre": "input_mean",
    "whitener": "whitening",
}

# State that each model has for itself. Format 1 told the models apart by appending "+" signs.
_MODEL_STATE_NAMES = {
    "guessed_past": "stand_in_shares",
    "shadow_strayed": "shadow_latched",
    "spotted": "ever_read",
}
_MODEL_STATE = (*_MODEL_STATE_NAMES, "shadow_", "spot_", "moving_sums")


class Origin(NamedTuple):
    """What the state that was saved with a format-1 bundle refers to."""

    fingerprint: str
    monitor: Arrays  # the content of its `monitor.npz`


def monitor_model(old: Arrays) -> MonitorModel:
    """A model with one mode, from a format-1 `monitor.npz`.

    That holds a covariance and each sensor's largest usual steps, but no dynamics and no held-out
    scores. So the plant is taken to be a first-order autoregression whose steps are always that
    large, and limits are those of a Gaussian plant, with the room that real ones typically need.
    """
    settings, count = MonitorSettings(), len(old["mean"])
    fitted = np.linalg.inv(old["precision"])
    covariance = fitted + np.diag(old["optimism"])  # with what held-out rows added to its errors
    steps = np.minimum(old["step_scale"] ** 2, 2 * covariance.diagonal())
    persistence = float(np.clip(1 - np.median(steps / covariance.diagonal()) / 2, 0, 0.99))
    reverting, floor = (1 - persistence) ** 2 * covariance, settings.variance_floor * np.eye(count)
    covariances = (
        reverting + np.diag(steps),
        covariance,
        reverting + np.diag(steps) / settings.fast_span,
        covariance + settings.along_relations * covariance @ covariance,
    )
    room, tail = 2.0, 1 - settings.quantile
    limits = [gaussian_limit(each, settings.false_alarms) for each in score_freedoms(count)]
    return MonitorModel(
        settings=settings,
        watched=np.ones(count, bool),
        scales=np.ones(count),
        centres=old["mean"][None],
        centre_modes=np.zeros(1, np.intp),
        means=old["mean"][None],
        autoregression=np.vstack((persistence * np.eye(count), np.zeros((count, count))))[None],
        whitening=np.array([[whitening_of(each) for each in (*(covariances + floor), fitted)]]),
        score_limits=np.log(limits) + np.log([1, 1, room]) / 2,
        distance_limits=np.full(2, count * gaussian_limit(count, tail)),
        sensor_limits=np.full((2, count), room * gaussian_limit(1, settings.false_alarms)),
        usual_residuals=np.full(count, np.sqrt(room * gaussian_limit(1, tail))),
        exceedance_limits=np.full(count, 0.6),
        error_factors=np.sqrt(1 + old["optimism"] * old["precision"].diagonal()),
        trained_range=old["familiar"],
        possible_range=old["believable"],
        working_range=old["working"],
        largest_step=np.maximum(old["greatest_step"] / 1.5, 1e-3),
        longest_rest=(old["long_rest"] - 16) / 1.25,
        longest_gap=np.zeros(count),
        rounding_steps=np.ones((1, count)),
    )


def resume_monitor(old: Arrays, origin: Origin, monitor: Monitor, tolerances: Tolerances) -> None:
    """Carries the open episodes and accepted modes in a format-1 state's memory over."""
    bundle, count = origin.monitor, len(origin.monitor["mean"])
    to_scores = np.linalg.inv(bundle["whitening"] / bundle["position_scale"])
    kind: EventKind
    for asset, position in enumerate(old["monitor.position"]):
        for kind in ("anomaly", "drift"):
            # The numbers count from 1, through the physical sensors and then the virtual ones.
            named = [
                number - 1 for number in old[f"monitor.{kind}_sensors"][asset].tolist() if number
            ]
            if named and named[0] < count:
                monitor.resume_episode(asset, kind, named)
            elif named:
                tolerances.resume_episode(asset, [number - count for number in named])
        for sensor in np.flatnonzero(old["monitor.faults_before"][asset]).tolist():
            cause = {0: Cause.NONE, 3: Cause.STUCK}.get(
                old["monitor.convicted"][asset, sensor], Cause.DISAGREES
            )
            monitor.resume_episode(asset, "sensor_fault", [sensor], cause)
        accepted = old["monitor.accepted_modes"][asset, : old["monitor.accepted_count"][asset]]
        centres = list(accepted @ to_scores)
        if (offset := old["monitor.creep_accepted"][asset]).any():
            centres.insert(0, bundle["mean"] + offset)
        # The newest come first, and are the last to lose their places.
        distances = [
            np.linalg.norm((position - each) @ bundle["whitening"])
            for each in (*centres, bundle["mean"])
        ]
        for index in reversed(range(len(centres))):
            monitor.resume_accepted_mode(
                asset, centres[index], current=index == np.argmin(distances)
            )


def estimator_arrays(old: Arrays) -> Arrays:
    """The content of a format-1 `model.npz`, under the names of `Estimator`'s fields."""
    new = {_ESTIMATOR_NAMES.get(name, name): array for name, array in old.items()}
    del new["familiar"]
    # Bands do not vary with the operating point, and residuals are taken to be Gaussian.
    # The limits were twice as wide as the history's range, and the trusted range is 1.2 times.
    count, (low, high) = len(new["band"]), new["input_limits"]
    usual = _USUAL_RESIDUAL * np.sqrt(1 / (new["whitening"] @ new["whitening"].T).diagonal())
    return new | {
        "delayed_signals": np.empty(0, np.intp),
        "delays": np.empty(0),
        "log_scale_weights": np.zeros((new["test_features"].shape[1], count), np.float32),
        "ageing_period": new["ageing_period"][[0, 1, 0]],
        "log_scale_bias": np.zeros(count),
        "log_scale_limits": np.zeros((2, count)),
        "residual_weights": np.zeros((len(low), count)),
        "input_range": np.stack((0.8 * low + 0.2 * high, 0.2 * low + 0.8 * high)),
        "residual_limits": np.array([[-usual] * 3, [usual] * 3]),
    }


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
        strayed = memory[f"{model}.shadow_latched"] > _OUT_OF_TOLERANCE**2
        memory[f"{model}.shadow_latched"] = strayed.astype(float)
    return memory | {
        "tolerances.excused": old["monitor.accepted_strays"].astype(float),
        "monitor.rules.previous": old["monitor.reading"],
        "steps.waited": np.full(old["monitor.reading"].shape, NEVER),
        "monitor.rules.rests": old["monitor.rests"],
    }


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
