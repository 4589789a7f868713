"""The monitor's distributions for each pattern of absent and rounded sensors.

An absent sensor is given an unbounded variance, and a rounded one that of its rounding error.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from typing import Any, cast

import numpy as np

from edge.batch import Batch, Rows, take
from edge.monitor.model import (
    ABSENT,
    INNOVATION,
    READING,
    RETURNED,
    ROUNDED,
    Gaussian,
    MonitorModel,
)
from edge.monitor.normals import Models
from edge.tracing.arrays import primitive

_UNKNOWN_VARIANCE = 1e5  # of an absent sensor's value: infinite, for all purposes
_CACHE_NUMBERS = 1 << 18  # of cached matrices: 2 MB


class Gaussians:
    """Makes the `Gaussian` for each profile, mode and pattern, and keeps the most recent ones."""

    def __init__(self, models: Models, deviations: np.ndarray) -> None:
        size = max(_CACHE_NUMBERS // (9 * len(deviations) ** 2), 4) + models.mode_count
        bases = lru_cache(size)(partial(_Base, models))
        self._cached = lru_cache(size)(partial(_gaussian, bases, deviations))

    def of(self, profile: int | None, mode: int, codes: np.ndarray | None = None) -> Gaussian:
        """`codes` [P] are int8, or None if every sensor is SOUND."""
        pattern = b"" if codes is None else codes.tobytes()
        return self._cached(profile, int(mode), pattern if any(pattern) else b"")

    def groups(
        self, batch: Batch, model: MonitorModel, modes: np.ndarray, codes: np.ndarray | None
    ) -> Iterator[tuple[Rows, Gaussian]]:
        """The rows that share each `Gaussian`. `model` is that of their profiles."""
        profiles, remaining = batch.profiles, np.arange(len(modes))
        if profiles is None and codes is None and model.mode_count == 1:
            yield slice(None), self.of(None, 0)
            return
        if batch.traced:
            yield slice(None), cast(Gaussian, _Deferred(self, profiles, modes, codes))
            return
        if isinstance(profiles, np.ndarray):
            if codes is None:
                yield slice(None), _by_row(model, model.mode_indices(modes))
                return
            if (complete := ~codes.any(axis=1)).any():
                yield np.flatnonzero(complete), _by_row(model, model.mode_indices(modes)[complete])
            remaining, of_rows = remaining[~complete], profiles.tolist()
        elif len(modes) == 1 or (codes is None and model.mode_count == 1):
            yield slice(None), self.of(profiles, modes[0], None if codes is None else codes[0])
            return
        else:
            of_rows = [profiles] * len(modes)
        rows: dict[tuple[int | None, int, bytes], list[int]] = {}
        for row, mode in zip(remaining.tolist(), modes[remaining].tolist(), strict=True):
            pattern = b"" if codes is None else codes[row].tobytes()
            rows.setdefault((of_rows[row], mode, pattern), []).append(row)
        for (profile, mode, _), alike in rows.items():
            yield alike, self.of(profile, mode, None if codes is None else codes[alike[0]])


class _Deferred:
    """Stands for the `Gaussian` of a traced frame, and looks it up at each use.

    So one traced path serves every profile, mode and pattern.
    """

    def __init__(self, gaussians: Gaussians, *key: Any) -> None:
        self._use = partial(_use, gaussians, *key)

    def __getattr__(self, name: str) -> Any:
        return self._use(name) if name == "errors" else partial(self._use, name)


@primitive
def _use(
    gaussians: Gaussians,
    profiles: np.ndarray | None,
    modes: np.ndarray,
    codes: np.ndarray | None,
    name: str,
    *arguments: Any,
) -> np.ndarray:
    profile = None if profiles is None else profiles.item()
    member = getattr(gaussians.of(profile, modes.item(), codes), name)
    return member(*arguments) if arguments else member


def _by_row(model: MonitorModel, modes: np.ndarray) -> Gaussian:
    whitening = take(model.whitening, modes).astype(float).swapaxes(0, 1)
    return Gaussian(whitening, take(model.autoregression, modes).astype(float))


class _Base:
    """What all the patterns of one profile and mode are made from."""

    def __init__(self, models: Models, profile: int | None, mode: int) -> None:
        self.model = model = models.of(profile)
        self.complete = Gaussian(
            model.whitening[mode].astype(float), model.autoregression[mode].astype(float)
        )

    @cached_property
    def colouring(self) -> np.ndarray:
        """From a whitened innovation back to the sensors."""
        return np.linalg.inv(self.complete.whitening[INNOVATION])


def _gaussian(
    bases: Callable[[int | None, int], _Base],
    deviations: np.ndarray,
    profile: int | None,
    mode: int,
    pattern: bytes,
) -> Gaussian:
    """Adds noise D' D to each covariance. With D W = U S V, the new whitening is
    W (I + V' S^2 V)^(-1/2), which costs P^2 for each sensor concerned and not P^3."""
    base = bases(profile, mode)
    model, complete = base.model, base.complete
    if not pattern:
        return complete
    whitening, lags = complete.whitening, complete.autoregression[: 2 * len(deviations)]
    codes = np.frombuffer(pattern, np.int8)
    count, changed = len(codes), np.flatnonzero(codes)
    # By code and sensor. A rounding error may last, so it counts at its largest: half a step.
    added = np.zeros((ROUNDED + len(model.rounding_steps) - 1, count))
    added[ABSENT] = _UNKNOWN_VARIANCE
    added[ROUNDED:] = (model.rounding_steps[1:] / (deviations * model.scales) / 2) ** 2
    variances = np.tile(added[codes, np.arange(count)], (len(whitening), 1))
    variances[INNOVATION, codes == RETURNED] = _UNKNOWN_VARIANCE
    noise = np.zeros((len(whitening), 2 * len(changed), count))
    noise[:, : len(changed)] = np.sqrt(variances[:, changed, None]) * whitening[:, changed]
    # The sensor's past values are regressors, so their errors reach the others' innovations.
    past = lags[changed] + lags[count + changed]
    errors = np.minimum(np.sqrt(variances[INNOVATION]), complete.errors)[changed, None]
    noise[INNOVATION, len(changed) :] = errors * past @ whitening[INNOVATION]
    _, sizes, axes = np.linalg.svd(noise, full_matrices=False)
    shrunk = axes.swapaxes(1, 2) * (1 - 1 / np.hypot(1, sizes))[:, None]
    gaussian = Gaussian(whitening - whitening @ shrunk @ axes, lags, variances[READING])
    gaussian.imputation = gaussian.whitening[INNOVATION] @ base.colouring
    return gaussian
