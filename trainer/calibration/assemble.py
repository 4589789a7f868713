"""Putting a fitted model, its calibration and the monitor's model together as a bundle."""

from dataclasses import dataclass, replace

import numpy as np

from edge.bundle import Bundle
from edge.engine.runtime import Model
from edge.events import iso_time
from edge.monitor.model import MonitorModel
from edge.sensor import NEVER, Sensor
from trainer.calibration.estimator import calibrate
from trainer.calibration.monitor.fit import fit_monitor
from trainer.calibration.stationarity import provisional_reasons
from trainer.dataset.constraints import Constraints, stated_limits
from trainer.dataset.options import Options
from trainer.dataset.prepare import Dataset
from trainer.dataset.threads import side_by_side
from trainer.regression.fit import Fit


@dataclass(frozen=True)
class BundlePair:
    """Two bundles that differ only in the rows that their models were fitted on."""

    final: Bundle  # the one that is saved
    validation: Bundle  # not fitted on the held-out rows, so its errors there are honest
    suspect: np.ndarray  # whether each row of the history looks like part of an incident


def assemble(
    dataset: Dataset,
    constraints: Constraints,
    fit: Fit,
    options: Options,
    monitor: MonitorModel | None = None,
) -> BundlePair:
    """The virtual sensors have no measured errors yet. A monitor is fitted unless one is given."""
    history, kept = dataset.history, dataset.others(fit.virtual)
    physical = tuple(dataset.sensors[index] for index in kept)
    stated = {*stated_limits(history, options)}
    if options.previous:
        stated |= {sensor.name for sensor in options.previous.virtual if sensor.promises_tolerance}
    virtual = tuple(
        replace(
            dataset.sensors[index],
            tolerance=float(constraints.tolerances[index]),
            held_to_tolerance=history.names[index] in stated,
        )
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
    monitoring, estimator = side_by_side(
        lambda: (
            (monitor, np.zeros(len(history.times), bool))
            if monitor
            else fit_monitor(
                dataset.channels.take(kept, axis=1),
                dataset.elapsed,
                history.assets,
                physical,
                history.period,
                options.seed,
                options.monitor,
            )
        ),
        lambda: calibrate(dataset, kept, fit, options.calibration),
    )
    model, suspect = monitoring
    bundle = Bundle(
        period=history.period,
        timezone=history.timezone,
        physical=physical,
        virtual=virtual,
        estimators=(estimator,),
        monitor=model,
        training=facts,
        constant=tuple(map(watched_constant, history.constant)),
    )
    test_outputs = Model(fit.validation_model)(estimator.test_features)
    for_validation = replace(estimator, model=fit.validation_model, test_outputs=test_outputs)
    return BundlePair(bundle, replace(bundle, estimators=(for_validation,)), suspect)


def watched_constant(constant: Sensor) -> Sensor:
    """A change counts however long it waits for a frame, and 0 or 1 may come as "off" or "on"."""
    return replace(
        constant, stale_after=NEVER / 2, kind="state" if constant.mean in (0, 1) else "level"
    )
