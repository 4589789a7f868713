"""Putting a fitted model, its calibration and the monitor's model together as a bundle."""

from dataclasses import dataclass, replace

from edge.bundle import Bundle
from edge.engine.runtime import Model
from edge.events import iso_time
from trainer.calibration.estimator import calibrate
from trainer.calibration.monitor.reference import build_reference
from trainer.calibration.stationarity import provisional_reasons
from trainer.dataset.constraints import Constraints
from trainer.dataset.options import Options
from trainer.dataset.prepare import Dataset
from trainer.regression.fit import Fit


@dataclass(frozen=True)
class BundlePair:
    """Two bundles that differ only in the rows that their models were fitted on."""

    final: Bundle  # the one that is saved
    validation: Bundle  # not fitted on the held-out rows, so its errors there are honest


def assemble(dataset: Dataset, constraints: Constraints, fit: Fit, options: Options) -> BundlePair:
    """The virtual sensors have their tolerances, but no measured errors yet."""
    history, kept = dataset.history, dataset.others(fit.virtual)
    physical = tuple(dataset.sensors[index] for index in kept)
    virtual = tuple(
        replace(dataset.sensors[index], tolerance=float(constraints.tolerances[index]))
        for index in fit.virtual
    )
    facts: dict[str, object] = {
        "method": options.method,
        "regressor": options.regressor,
        "seed": options.seed,
        "rows": len(history.times),
    }
    if history.timed:
        facts |= {"from": iso_time(history.times.min()), "to": iso_time(history.times.max())}
    if reasons := provisional_reasons(dataset, constraints, fit, options.calibration):
        facts["provisional"] = reasons
    estimator = calibrate(dataset, kept, fit, options.calibration)
    inputs = dataset.channels.take(kept, axis=1).astype(float)
    bundle = Bundle(
        period=history.period,
        timezone=history.timezone,
        physical=physical,
        virtual=virtual,
        estimators=(estimator,),
        reference=build_reference(inputs, dataset.elapsed, physical, history.period, options.seed),
        training=facts,
    )
    test_outputs = Model(fit.validation_model)(estimator.test_features)
    for_validation = replace(estimator, model=fit.validation_model, test_outputs=test_outputs)
    return BundlePair(bundle, replace(bundle, estimators=(for_validation,)))
