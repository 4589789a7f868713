"""The monitor's models of all the assets of a fleet: each asset's own normal behaviour.

They are stored as a few large arrays, so that a thousand of them take little memory, and a batch
of frames from many assets is still measured at once. A *profile* is the number of one model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import lru_cache
from typing import Self

import numpy as np

from edge.batch import Profiles, take
from edge.monitor.model import MonitorModel
from edge.monitor.settings import MonitorSettings
from edge.tracing.arrays import primitive

# Models differ in their numbers of modes and of cluster centres, so these fields are concatenated.
_BY_MODE = ("means", "autoregression", "whitening")
_BY_CENTRE = ("centres", "centre_modes")
# The others have one shape in every model, and are stacked.
_STACKED = tuple(f.name for f in fields(MonitorModel)[1:] if f.name not in _BY_MODE + _BY_CENTRE)
_LIMITS = ("score_limits", "distance_limits")  # the stacked fields that have no axis of sensors
# What a model holds for a sensor that it does not watch, so that no rule ever applies to it.
_UNWATCHED = {
    "watched": False,
    "trained_range": [[-np.inf], [np.inf]],
    "possible_range": [[-np.inf], [np.inf]],
    "working_range": [[-np.inf], [np.inf]],
    "largest_step": np.inf,
    "longest_rest": np.inf,
    "centres": 0,
    "means": 0,
}
# How fields are stored, if not in single precision. Half precision moves a whitened coordinate by a
# few hundredths of a standard deviation at most.
_TYPES = {
    **dict.fromkeys(("autoregression", "whitening", "centres"), np.float16),
    "centre_modes": np.int8,
    "watched": bool,
    "rounding_steps": np.float64,  # readings are tested for being exact multiples of these
}
_CACHED = 8  # models; a replay uses one at a time


@dataclass(frozen=True)
class ModelsByRow(MonitorModel):
    """The models of B frames, for use where a `MonitorModel` is expected.

    A field of shape [..., P] there is [..., B, P] here, and other limits are [..., B]. The modes
    and the centres are those of the whole fleet.
    """

    first_modes: np.ndarray  # [B] the index of each frame's mode 0
    first_centres: np.ndarray  # [B]
    centre_counts: np.ndarray  # [B]

    def mode_indices(self, modes: np.ndarray) -> np.ndarray:
        return self.first_modes + modes

    def modes_of(self, scores: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
        nearest = _nearest(self.centres, self.first_centres, self.centre_counts, scores, known)
        return take(self.centre_modes, nearest)


@primitive
def _nearest(
    centres: np.ndarray,
    first: np.ndarray,
    counts: np.ndarray,
    scores: np.ndarray,
    known: np.ndarray | None,
) -> np.ndarray:
    """For each row of `scores`, the nearest of so many centres from its `first`."""
    candidates = first[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    squares = (centres[candidates] - scores[:, None]) ** 2
    distances = (squares if known is None else squares * known[:, None]).sum(axis=2)
    return candidates[np.arange(len(scores)), distances.argmin(axis=1)]


class Normals:
    """One `MonitorModel` for each profile. All have the same P sensors, and watch some of them."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = arrays
        self.settings = settings = MonitorSettings(
            **{f.name: arrays[f.name].item() for f in fields(MonitorSettings)}
        )
        self._modes, self._centres = arrays["first_modes"], arrays["first_centres"]
        self.mode_count = int(np.diff(self._modes).max())
        self._one = lru_cache(_CACHED)(lambda profile: _model(arrays, settings, profile))

    @classmethod
    def stack(cls, models: Sequence[MonitorModel]) -> Self:
        """The models of profiles 0, 1 and so on."""
        steps = max(len(model.rounding_steps) for model in models)
        models = [_with_rounding_steps(model, steps) for model in models]
        arrays = {name: np.asarray(value) for name, value in asdict(models[0].settings).items()}
        for name in (*_STACKED, *_BY_MODE, *_BY_CENTRE):
            join = np.stack if name in _STACKED else np.concatenate
            arrays[name] = join([getattr(model, name) for model in models])
            arrays[name] = arrays[name].astype(_TYPES.get(name, np.float32))
        arrays["first_modes"] = np.cumsum([0, *(len(model.means) for model in models)])
        arrays["first_centres"] = np.cumsum([0, *(len(model.centres) for model in models)])
        return cls(arrays)

    def __reduce__(self) -> tuple[type, tuple]:
        return Normals, (self._arrays,)

    def arrays(self) -> Mapping[str, np.ndarray]:
        """What the constructor takes."""
        return self._arrays

    def of(self, profiles: Profiles) -> MonitorModel:
        """The model of one profile, or the models of an array of them."""
        if profiles is None or isinstance(profiles, int):
            return self._one(profiles or 0)
        arrays, first = self._arrays, take(self._centres, profiles)
        return ModelsByRow(
            self.settings,
            **{
                n: take(arrays[n], profiles).swapaxes(0, -1 if n in _LIMITS else -2)
                for n in _STACKED
            },
            **{name: arrays[name] for name in _BY_MODE + _BY_CENTRE},
            first_modes=take(self._modes, profiles),
            first_centres=first,
            centre_counts=take(self._centres, profiles + 1) - first,
        )


Models = MonitorModel | Normals  # one model for every asset, or one for each


def widened(model: MonitorModel, columns: Sequence[int], count: int) -> MonitorModel:
    """The model for `count` sensors, of which it watches those in `columns`.

    The others are independent of them and have a z-score of 0, so they add to no distance.
    """
    modes, at = len(model.means), np.array(columns, np.intp)
    wide: dict = {}
    for name in {*_STACKED, "centres", "means"} - {*_LIMITS}:
        values = getattr(model, name)
        wide[name] = np.full((*values.shape[:-1], count), _UNWATCHED.get(name, 1), values.dtype)
        wide[name][..., at] = values
    autoregression = np.zeros((modes, 2 * count, count), np.float32)
    autoregression[:, np.append(at, count + at)[:, None], at] = model.autoregression
    whitening = np.tile(np.eye(count, dtype=np.float32), (*model.whitening.shape[:2], 1, 1))
    whitening[..., at[:, None], at] = model.whitening
    return replace(model, autoregression=autoregression, whitening=whitening, **wide)


def narrowed(model: MonitorModel) -> MonitorModel:
    """The reverse of `widened`: the model of only the sensors that it watches."""
    at, count = np.flatnonzero(model.watched), len(model.watched)
    names = {*_STACKED, "centres", "means"} - {*_LIMITS}
    return replace(
        model,
        autoregression=model.autoregression[:, np.append(at, count + at)[:, None], at],
        whitening=model.whitening[..., at[:, None], at],
        **{name: getattr(model, name)[..., at] for name in names},
    )


def _model(arrays: Mapping[str, np.ndarray], settings: MonitorSettings, at: int) -> MonitorModel:
    modes, centres = (
        slice(*arrays[name][at : at + 2]) for name in ("first_modes", "first_centres")
    )
    return MonitorModel(
        settings,
        **{name: arrays[name][at] for name in _STACKED},
        **{name: arrays[name][modes] for name in _BY_MODE},
        centres=arrays["centres"][centres].astype(float),
        centre_modes=arrays["centre_modes"][centres],
    )


def _with_rounding_steps(model: MonitorModel, count: int) -> MonitorModel:
    """The list is filled with the history's own resolution, which never counts as rounding."""
    steps = model.rounding_steps
    return replace(model, rounding_steps=np.vstack((steps, *[steps[:1]] * (count - len(steps)))))
