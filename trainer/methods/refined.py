"""`--method refined`, the default: a stepwise search, and a model of ridge regression and networks.

The search chooses the physical sensors, which stay plugged in. The model estimates the others, the
virtual sensors. It is validated on an expanding window, so it is fitted three times:

    fitted on    validated on    gives
    first 60%    next 20%        the weight of each network in each output
    first 80%    last 20%        the errors that are reported
    all rows                     the exported model, as the latest rows say most about the future

If a sensor's error exceeds its tolerance, its device (the sensors that are unplugged together with
it) stays physical, and the model is fitted again. So does any spare that this model turns out to
need: a sensor against which the gateway can check an input.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge.engine.runtime import Model
from trainer.dataset.constraints import Constraints
from trainer.dataset.options import Options, Progress
from trainer.dataset.prepare import Dataset
from trainer.methods.paper import fit_regressor
from trainer.regression.fit import Fit, error_floor, rms, scaled_errors
from trainer.regression.hybrid import Hybrid
from trainer.regression.samples import learning_count, learning_samples
from trainer.selection.choose import Selection, choose_sensors, spare_finder
from trainer.selection.sensitivity import sensitivities

FinalFit = Callable[[], Fit]  # the fit on all rows, put off until a selection is known to be final


def select_and_fit(
    dataset: Dataset, constraints: Constraints, options: Options, progress: Progress
) -> tuple[Selection, Fit]:
    progress("Clustering the sensors and choosing those to keep")
    grouped = constraints.count is None and len(constraints.devices) < len(dataset.sensors)
    proposals: dict[bytes, Selection] = {}
    for factor in options.search.tolerance_factors if grouped else (1.0,):
        scaled = replace(constraints, scaled_tolerances=factor * constraints.scaled_tolerances)
        selection = choose_sensors(dataset, scaled, options)
        proposals.setdefault(selection.physical.tobytes(), selection)
    selection, final_fit = min(
        (_validated(dataset, constraints, p, options, progress) for p in proposals.values()),
        key=lambda pair: constraints.costs[constraints.devices_with(pair[0].physical)].sum(),
    )
    return selection, final_fit()


def _validated(
    dataset: Dataset,
    constraints: Constraints,
    selection: Selection,
    options: Options,
    progress: Progress,
) -> tuple[Selection, FinalFit]:
    """The selection, plus every device that misses its tolerance or is needed as a spare."""
    physical, margin = selection.physical, options.search.validation_margin
    finder = spare_finder(dataset, constraints, selection.clusters, options)
    spares = dict(selection.spares)
    while True:
        virtual = dataset.others(physical)
        progress(f"Fitting {len(virtual)} virtual sensors to {len(physical)} physical ones")
        fit, final_fit = _validation_fit(dataset, physical, virtual, options)
        latest = rms(fit.errors[dataset.held_out[fit.rows]])
        errors = np.fmax.reduce((latest, rms(fit.errors), fit.error_floor))
        missed = virtual[~(errors <= margin * constraints.scaled_tolerances[virtual])]
        staying = constraints.devices_with(missed) & ~constraints.emulated
        if finder and virtual.size:
            effects = np.zeros((len(dataset.sensors),) * 2)
            promises = np.fmax(constraints.scaled_tolerances[virtual], errors)
            effects[np.ix_(physical, virtual)] = sensitivities(dataset, physical, fit) / promises
            for spare in finder.missing(constraints.devices_with(physical) | staying, effects):
                staying[spare.device], spares[spare.device] = True, spare.checks
        if constraints.count is not None or not staying.any():
            return replace(selection, physical=physical, spares=spares), final_fit
        physical = np.union1d(physical, constraints.sensors_on(staying))
        margin = options.search.refit_margin


def _validation_fit(
    dataset: Dataset, physical: np.ndarray, virtual: np.ndarray, options: Options
) -> tuple[Fit, FinalFit]:
    """The first two of the three fits, and a function that makes the third."""
    if options.regressor != "ann" or not virtual.size:
        return fit_regressor(dataset, physical, virtual, options)
    settings, rng = options.model, np.random.default_rng(options.seed)
    features, samples, rows = learning_samples(dataset, physical, virtual, settings)
    first, second = _origins(dataset.held_out[rows])
    first_fit = Hybrid(samples[:first], settings, rng)
    blend_errors = first_fit.blend_errors(samples[first:second])
    second_fit = Hybrid(samples[:second], settings, rng)
    model = second_fit.export(blend_errors)
    outputs = np.vstack(
        (
            Model(first_fit.export(blend_errors))(samples.x[first:second]),
            Model(model)(samples.x[second:]),
        )
    )
    order = rows[first:].argsort()
    validation_rows = rows[first:][order]
    fit = Fit(
        virtual=virtual,
        features=features,
        model=model,
        validation_model=model,
        rows=validation_rows,
        errors=scaled_errors(dataset, virtual, validation_rows, outputs[order]),
        x=samples.x,
        x_rows=rows,
        error_floor=error_floor(dataset, virtual, rows, model, samples.x),
    )

    def final_fit() -> Fit:
        both = np.concatenate((blend_errors, second_fit.blend_errors(samples[second:])), axis=1)
        return replace(fit, model=Hybrid(samples, settings, rng).export(both))

    return fit, final_fit


def _origins(held_out: np.ndarray) -> tuple[int, int]:
    """How many of the samples the first fit learns from, and how many the second."""
    second = learning_count(held_out)
    return second * 3 // 4, second
