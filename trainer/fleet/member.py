"""One asset of a fleet, trained by itself once the shared model is known.

The shared model estimates some sensors from the others. Each of those becomes virtual in this asset
only if its corrected estimate keeps this asset's own tolerance, along with the rest of its device.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from edge.estimator import Estimator
from edge.monitor.model import MonitorModel, rescaled
from trainer.calibration.estimator import calibrate
from trainer.calibration.monitor.fit import fit_monitor
from trainer.calibration.monitor.incidents import Incident, incidents
from trainer.calibration.stationarity import provisional_reasons
from trainer.dataset.constraints import Constraints, resolve, stated_limits
from trainer.dataset.options import Options
from trainer.dataset.prepare import Dataset
from trainer.dataset.roles import with_role
from trainer.fleet.correction import Corrected, SharedModel, fit_correction
from trainer.fleet.profiles import Profile
from trainer.history.table import Note
from trainer.regression.fit import Fit, rms
from trainer.retraining.findings import Retraining
from trainer.selection.evidence import forecast_errors


@dataclass(frozen=True)
class Member:
    """What training found of one asset, besides its part of the bundle."""

    name: str
    rows: int  # 0 if a retraining had no history of it
    start: float = 0.0  # the times of its first and last rows
    end: float = 0.0
    # By name, for each sensor that it has and that the shared model estimates, freed or not.
    errors: dict[str, float] = field(default_factory=dict)  # RMS; missing if not measured
    tolerances: dict[str, float] = field(default_factory=dict)
    spreads: dict[str, float] = field(default_factory=dict)  # what a percentage is a share of
    reasons: dict[str, str] = field(default_factory=dict)  # why a sensor had to stay physical
    provisional: tuple[str, ...] = ()  # reasons to test its estimates live before unplugging
    incidents: tuple[Incident, ...] = ()
    notes: tuple[Note, ...] = ()
    carried: tuple[str, ...] = ()  # after a retraining, the sensors that keep their old correction
    retraining: Retraining | None = None  # None unless a retraining had history of a member

    @property
    def old_errors(self) -> dict[str, float]:
        """After a retraining, the old bundle's errors for the sensors that were relearnt."""
        return self.retraining.old_errors if self.retraining else {}


class Decision(NamedTuple):
    """Which of an asset's sensors are virtual. Arrays are [sensors of its dataset]."""

    virtual: np.ndarray
    errors: np.ndarray  # in standard deviations; NaN for an input, or if not measured
    constraints: Constraints
    reasons: dict[str, str]


def train_member(dataset: Dataset, shared: SharedModel, options: Options) -> tuple[Profile, Member]:
    """`dataset` is that of one asset, from `shared.dataset`."""
    corrected = fit_correction(dataset, shared, options)
    decision = decide(dataset, corrected.fit, options)
    return describe(dataset, shared, corrected, decision, options)


def decide(dataset: Dataset, fit: Fit, options: Options) -> Decision:
    """Frees each device whose sensors all keep their tolerances, or that the user has forced."""
    history, names = dataset.history, np.array(dataset.history.names, object)
    present, constraints = history.present[0], own_constraints(dataset, options)
    forced = np.isin(names, list(with_role(history, options, "emulate")))
    forced = constraints.devices_with(np.flatnonzero(forced & present))[constraints.device_of]
    forced |= options.physical is not None
    errors, forecast = np.full(len(names), np.nan), np.full(len(names), np.nan)
    forecast[fit.virtual] = forecast_errors(dataset, fit)
    errors[fit.virtual] = rms(fit.errors[dataset.held_out[fit.rows]])
    errors = np.where(forced & ~np.isnan(errors), errors, forecast)

    reasons = {name: why for name, why in constraints.reasons.items() if name in names[present]}
    has_inputs = np.delete(present, fit.virtual).any()
    for index in fit.virtual[present[fit.virtual]].tolist():
        if not has_inputs:
            reasons.setdefault(names[index], "the asset has none of the model's inputs")
        elif not forced[index] and len(set(dataset.sensors[index].seen)) < 2:
            reasons.setdefault(names[index], "it never changed in this asset")
    holds = forecast <= options.search.validation_margin * constraints.scaled_tolerances
    can_go = (holds | forced) & ~np.isin(names, list(reasons))
    can_go &= np.isin(np.arange(len(names)), fit.virtual)
    staying = constraints.devices_with(np.flatnonzero(present & ~can_go)) | constraints.kept
    return Decision(present & ~staying[constraints.device_of], errors, constraints, reasons)


def own_constraints(dataset: Dataset, options: Options) -> Constraints:
    """One asset's devices, costs, tolerances, and the sensors that it must keep."""
    history = dataset.history
    # A sensor that the asset lacks has no say in whether its device stays.
    pairs = zip(dataset.sensors, history.present[0], strict=True)
    sensors = tuple(sensor if present else replace(sensor, device="") for sensor, present in pairs)
    choices = {
        name: replace(choice, role="auto") if choice.role == "emulate" else choice
        for name, choice in history.choices.items()
    }
    dataset = replace(dataset, sensors=sensors, history=replace(history, choices=choices))
    return resolve(dataset, replace(options, physical=None, emulate=(), previous=None))


def describe(
    dataset: Dataset,
    shared: SharedModel,
    corrected: Corrected,
    decision: Decision,
    options: Options,
    monitor: MonitorModel | None = None,
) -> tuple[Profile, Member]:
    """Calibrates the bands for the roles in `decision`, and the monitor unless one is given."""
    history, fit, present = dataset.history, corrected.fit, dataset.history.present[0]
    physical = np.flatnonzero(present & ~decision.virtual)
    virtual = np.flatnonzero(decision.virtual)
    errors = decision.errors * dataset.standard_deviations
    tolerances = decision.constraints.tolerances
    stated = stated_limits(history, options)
    suspect = np.zeros(len(history.times), bool)
    if not monitor:
        monitor, suspect = own_monitor(dataset, physical, options)
    profile = Profile(
        physical=tuple(dataset.sensors[index] for index in physical),
        virtual=tuple(
            replace(
                dataset.sensors[index],
                error=None if np.isnan(errors[index]) else float(errors[index]),
                tolerance=float(tolerances[index]),
                held_to_tolerance=history.names[index] in stated,
            )
            for index in virtual
        ),
        correction=corrected.correction,
        validation_correction=corrected.validation_correction,
        estimator=own_calibration(dataset, shared, fit, options),
        monitor=monitor,
    )

    def by_name(values: np.ndarray) -> dict[str, float]:
        known = (i for i in fit.virtual.tolist() if present[i] and not np.isnan(values[i]))
        return {history.names[index]: float(values[index]) for index in known}

    freed = replace(fit, virtual=virtual, errors=fit.errors[:, decision.virtual[fit.virtual]])
    doubts = provisional_reasons(dataset, decision.constraints, freed, options.calibration)
    return profile, Member(
        name=history.asset_names[0],
        rows=len(history.times),
        start=float(history.times[0]),
        end=float(history.times[-1]),
        errors=by_name(errors),
        tolerances=by_name(tolerances),
        spreads=by_name(dataset.spreads),
        reasons=decision.reasons,
        provisional=tuple(doubts) if virtual.size else (),
        incidents=tuple(incidents(dataset, physical, suspect, named=True)),
        notes=dataset.notes,
    )


def own_calibration(dataset: Dataset, shared: SharedModel, fit: Fit, options: Options) -> Estimator:
    """The asset's bands, sensitivities and limits, for all the sensors that the model estimates."""
    inputs = shared.input_indices
    own = calibrate(dataset, inputs, fit, options.calibration, shared.estimator)
    present = dataset.history.present[0, inputs]
    own = replace(own, sensitivity=own.sensitivity * present[:, None])
    if not shared.estimator:
        return own
    # Beyond the asset's own range, the fleet's model is still a better guess than a clipped input.
    (low, high), (lowest, highest) = own.input_limits, shared.estimator.input_limits
    return replace(own, input_limits=np.stack((np.minimum(low, lowest), np.maximum(high, highest))))


def own_monitor(
    dataset: Dataset, physical: np.ndarray, options: Options
) -> tuple[MonitorModel, np.ndarray]:
    """As `fit_monitor`, but in the asset's own standard deviations, as for a single plant."""
    scores = dataset.channels.take(physical, axis=1)
    spreads = np.ma.masked_invalid(scores).std(axis=0, dtype=float).filled(0.0)
    scales = np.where(spreads > options.fleet.least_scale, spreads, 1.0)
    model, suspect = fit_monitor(
        scores / scales.astype(np.float32),
        dataset.elapsed,
        dataset.history.assets,
        rescaled([dataset.sensors[index] for index in physical], scales),
        dataset.history.period,
        options.seed,
        options.monitor,
        options.fleet.monitor_cells,
    )
    return replace(model, scales=model.scales * scales), suspect
