"""The 90% band of each estimate: its usual error here, plus what its inputs' uncertainty adds.

    band^2 = (trained * scale)^2
           + warm-up variance of the moving averages that are empty or filled from stand-ins
           + ageing * (seconds since the history ended)
           + sum over inputs of (1.645 * sensitivity * uncertainty)^2
           + 1.645^2 * variance of the estimate over the time of day, if the clock is in doubt

`trained` is the band measured in training, and `scale` says how hard the present operating point
is. An input is uncertain if it is a stand-in (an estimate of a missing or faulty reading), an
overdue or unconfirmed held reading, or clipped to the model's limits.

Inputs that follow each other also jump together, so the errors of held readings are not
independent. They follow a one-factor model, whose loadings are each input's multiple correlation
with the others.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edge.batch import Batch, products
from edge.engine.channels import Channels
from edge.engine.commissioning import Commissioned
from edge.engine.holding import HeldErrors
from edge.engine.parity import unexplained_shares
from edge.engine.records import Z_90
from edge.engine.settings import BandSettings
from edge.engine.targets import Targets
from edge.estimator import Estimator
from edge.memory import Memory
from edge.monitor.records import Inputs

NEGLIGIBLE = 1e-4  # the share of a moving average below which old stand-ins are forgotten


class InputFlaws(NamedTuple):
    """What is wrong with the inputs of some frames. Each is None if it applies to none."""

    stand_ins: Inputs | None = None
    held: HeldErrors | None = None
    clock: np.ndarray | None = None  # [frames] the time of day may be wrong
    # With `stand_ins`: by how much each reading that is left out exceeds its stand-in, or NaN.
    excess: np.ndarray | None = None

    def of_inputs(self, present: np.ndarray) -> "InputFlaws":
        """Those of the first sensors, for a fleet. `present` is [frames, that many sensors]."""
        stand_ins, held, count = self.stand_ins, self.held, present.shape[1]
        if stand_ins:
            stand_ins = Inputs(*(each[:, :count] for each in vars(stand_ins).values()))
            # An asset has lost all its inputs once it has lost those that it has.
            stand_ins = replace(stand_ins, substituted=stand_ins.substituted | ~present)
        held = held and HeldErrors._make(each[:, :count] for each in held)
        excess = None if self.excess is None else self.excess[:, :count]
        return InputFlaws(stand_ins, held, self.clock, excess)


class Uncertainty(NamedTuple):
    """Arrays are [frames, virtual sensors], in standard deviations."""

    bands: np.ndarray  # half-widths; NaN if the estimate is unknown
    added: np.ndarray | float  # the part of the squared band that is due to the `InputFlaws`
    aged: np.ndarray | float  # the part that is due to the time since the history
    warm_up: np.ndarray  # the part that is due to moving averages that are still filling
    warming_up: np.ndarray  # that part is most of the band
    weak_inputs: np.ndarray  # the `InputFlaws` widen it markedly


class Scale(NamedTuple):
    """The size of each estimate's error at an operating point, as a multiple of its usual size.

    It is a log-linear model of the features, which keeps within the values that it had in the
    history. The variance also grows with the squared residuals of the inputs that matter: the
    parts of them that the other inputs do not predict. The fields are those of an `Estimator`.
    """

    log_scale_weights: np.ndarray
    log_scale_bias: np.ndarray
    log_scale_limits: np.ndarray
    residual_weights: np.ndarray

    def __call__(self, features: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        low, high = self.log_scale_limits.swapaxes(0, -2)
        logs = features @ self.log_scale_weights + self.log_scale_bias
        growth = 1 + products(residuals**2, self.residual_weights)
        return np.exp(np.minimum(np.maximum(logs, low), high)) * np.sqrt(growth)


class Bands:
    """Computes the bands of one model's estimates."""

    def __init__(
        self,
        estimator: Estimator,
        inputs: Channels,
        targets: Targets,
        clock_variance: np.ndarray,
        memory: Memory,
        settings: BandSettings,
    ) -> None:
        self._estimator, self._settings = estimator, settings
        self._owners, self._promises = inputs.owners, targets.promise
        self._own_shares = unexplained_shares(estimator.whitening)[..., : len(inputs.mean), None]
        self._has_ageing = bool(estimator.ageing.any())
        self._warm_up = Z_90**2 * estimator.warm_up_variance
        self._trained = estimator.band**2
        self._from_clock = Z_90**2 * clock_variance
        allowed = Z_90 * settings.warm_up_share * targets.tolerance
        self._warm_up_limit = np.maximum(settings.warm_up_factor * estimator.band, allowed) ** 2
        self._allowed_warm_up = allowed**2
        self._stand_in_shares = memory.allocate("stand_in_shares", *self._warm_up.shape[-2:])

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        scale: np.ndarray,
        clipped: np.ndarray,
        empty: np.ndarray,
        flaws: InputFlaws,
        commissioned: Commissioned | None = None,
    ) -> Uncertainty:
        """`scale` is from `Scale`, `clipped` is what the model's limits cut off the input
        channels, and `empty` is the unfilled share of each moving average."""
        estimator, settings = self._estimator, self._settings
        stand_ins, held, clock, _ = flaws
        trained, from_stand_ins = batch.own(self._trained), None
        promises, warm_up_limit = batch.own(self._promises), batch.own(self._warm_up_limit)
        factors = commissioned.band_factors if commissioned else 1.0
        if commissioned:
            promises, trained = commissioned.promises, trained * factors
            allowed = batch.own(self._allowed_warm_up)
            warm_up_limit = np.maximum(settings.warm_up_factor**2 * trained, allowed)
        if stand_ins is not None:
            from_stand_ins = products(stand_ins.uncertainty**2, self._gains(batch))
        earlier = self._earlier_stand_ins(batch, elapsed, from_stand_ins)
        warm_up = products(empty * empty, batch.own(self._warm_up)) + earlier
        squares = trained * scale**2 + warm_up
        aged: np.ndarray | float = 0.0
        if self._has_ageing:
            history_end, longest, _ = batch.own(estimator.ageing_period).T
            ageing = batch.own(estimator.ageing) * factors
            aged = (times - history_end).clip(0, longest)[:, None] * ageing
        warming_up = warm_up > warm_up_limit
        weak = np.zeros(squares.shape, bool, like=squares)
        marked = settings.degraded_share * trained

        if clipped.any():
            squares += products(clipped**2, self._gains(batch).take(self._owners, axis=-2))
        added: np.ndarray | float = 0.0
        if held is not None:
            gains, own = self._gains(batch), batch.own(self._own_shares)
            together = products(np.sqrt(held.variances), np.sqrt(gains * (1 - own)))
            from_holding = products(held.variances, gains * own) + together**2
            added += from_holding
            promised = (Z_90 * promises) ** 2
            weak |= (from_holding > marked) & (trained + from_holding > promised)
            weak |= products(held.variances * held.unconfirmed, gains) > marked
        if clock is not None:
            from_clock = clock[:, None] * np.where(self._from_clock > marked, self._from_clock, 0.0)
            added += from_clock
            weak |= from_clock > marked
        if stand_ins is not None and from_stand_ins is not None:
            added += from_stand_ins
            weak |= from_stand_ins > marked
            mostly = from_stand_ins > settings.unknown_share * self._gains(batch).sum(axis=-2)
            unknown = (warming_up | weak) & mostly
            squares[unknown | stand_ins.substituted.all(axis=1, keepdims=True)] = np.nan
        return Uncertainty(np.sqrt(squares + added + aged), added, aged, warm_up, warming_up, weak)

    def _gains(self, batch: Batch) -> np.ndarray:
        """[physical, virtual sensors] from an input's variance to an estimate's squared band."""
        return (Z_90 * batch.own(self._estimator.sensitivity)) ** 2

    def _earlier_stand_ins(
        self, batch: Batch, elapsed: np.ndarray, added: np.ndarray | None
    ) -> np.ndarray | float:
        """What stand-ins that are still in the moving averages add to the squared band."""
        if added is None and not (batch.read(self._stand_in_shares) > NEGLIGIBLE).any():
            return 0.0
        keep = np.exp(-elapsed[:, None, None] / self._estimator.ewma_spans[:, None])
        present = np.zeros((batch.size, 1, self._estimator.count), like=elapsed)
        if added is not None:
            present[:, 0] = np.sqrt(added / (self._gains(batch).sum(axis=-2) + 1e-12))
        shares = batch.scan(self._stand_in_shares, keep, (1 - keep) * present)
        return (shares**2 * batch.own(self._warm_up)).sum(axis=1)
