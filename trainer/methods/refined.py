"""`--method refined`, the default: a stepwise search, and a model of ridge regression and networks.

The search chooses the physical sensors, which stay plugged in. The model estimates the others, the
virtual sensors. It is validated on an expanding window, so it is fitted three times:

    fitted on    validated on    gives
    first 60%    next 20%        the weight of each network in each output
    first 80%    last 20%        the errors, together with those of the first fit
    all rows                     the exported model, as the latest rows say most about the future

A choice fails validation if a sensor's error exceeds its tolerance, or if an input of this model
lacks a spare: a sensor against which the gateway can check it. Two more choices then follow: the
same with those sensors' devices kept (a device is unplugged as a whole), and the result of a
tighter search. The cheapest choice is always validated next, until one passes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edge.engine.runtime import Model
from trainer.dataset.constraints import Constraints
from trainer.dataset.options import Options, Progress
from trainer.dataset.prepare import Dataset
from trainer.dataset.threads import parallel_map, side_by_side
from trainer.dataset.tuning import ModelSettings
from trainer.methods.paper import fit_regressor
from trainer.regression.fit import Fit, error_floor, scaled_errors
from trainer.regression.hybrid import Hybrid
from trainer.regression.samples import learning_count, learning_samples
from trainer.selection.choose import Chooser, Selection
from trainer.selection.evidence import forecast_errors, sensitivities
from trainer.selection.spares import SpareFinder

FinalFit = Callable[[], Fit]  # the fit on all rows, put off until a selection is known to be final


class _Candidate(NamedTuple):
    """A choice that is waiting to be validated."""

    selection: Selection
    margin: float  # the share of each tolerance that it must meet
    model: ModelSettings


def select(
    dataset: Dataset, constraints: Constraints, options: Options, progress: Progress
) -> tuple[Selection, FinalFit]:
    """The cheapest choice found that passes validation, and a function that fits its model."""
    progress("Clustering the sensors and choosing those to keep")
    settings = options.search
    options = replace(options, model=_bounded_model(dataset, constraints, options))
    chooser = Chooser(dataset, constraints, options)
    proposals, tried = chooser.proposals(), set()
    waiting: list[_Candidate] = []
    while True:
        if (proposal := next(proposals, None)) and proposal.physical.tobytes() not in tried:
            waiting.append(_Candidate(proposal, settings.validation_margin, options.model))
        waiting.sort(key=lambda entry: constraints.cost_of(entry.selection.physical))
        selection, margin, model = waiting.pop(0)
        physical, virtual = selection.physical, dataset.others(selection.physical)
        progress(f"Fitting {len(virtual)} virtual sensors to {len(physical)} physical ones")
        fit, final_fit = validation_fit(dataset, physical, virtual, replace(options, model=model))
        if constraints.count is not None:
            break
        mended = _mended(dataset, constraints, chooser.finder, selection, fit, margin)
        if len(mended.physical) == len(physical):
            break
        tried.add(physical.tobytes())
        if not fit.features.delays and not constraints.emulated.any():
            # The sensors that are left met their tolerances without delays.
            model = _without_delays(model)
        waiting.append(_Candidate(mended, settings.refit_margin, model))
        del fit, final_fit  # their features would stay in memory beside the next choice's
    selection = replace(selection, frees_at=chooser.frees_at(selection))
    if not virtual.size and constraints.count is None and constraints.free.any():
        progress("Finding the tolerances at which some could go")
        selection = replace(
            selection, would_free=_would_free(dataset, constraints, chooser, options)
        )
    return selection, final_fit


def _bounded_model(dataset: Dataset, constraints: Constraints, options: Options) -> ModelSettings:
    """The model's settings, with bounds on the time that a wide table takes."""
    model, search = options.model, options.search
    max_rows = min(model.max_rows, search.max_model_cells // len(dataset.sensors))
    forced = constraints.count is not None or constraints.emulated.any()
    if len(dataset.owners) > search.max_dynamic_channels and not forced:
        # The search then frees only sensors that follow present values, which need no delays.
        model = _without_delays(model)
    return replace(model, max_rows=max_rows)


def _without_delays(model: ModelSettings) -> ModelSettings:
    return replace(model, dead_time=replace(model.dead_time, longest=0))


def _would_free(
    dataset: Dataset, constraints: Constraints, chooser: Chooser, options: Options
) -> dict[int, float]:
    """For the sensors that are estimated best, a looser tolerance that search and model meet."""
    settings = options.search
    virtual, searched = chooser.easiest(settings.suggestions)
    if not virtual.size:
        return {}
    fit, _ = validation_fit(dataset, dataset.others(virtual), virtual, options)
    needed = np.fmax(
        searched[virtual] / settings.tolerance_factors[0],
        forecast_errors(dataset, fit) / settings.validation_margin,
    )
    needed *= settings.suggestion_headroom * dataset.standard_deviations[virtual]
    pairs = zip(virtual.tolist(), needed.tolist(), strict=True)
    return {sensor: limit for sensor, limit in pairs if limit > constraints.tolerances[sensor]}


def _mended(
    dataset: Dataset,
    constraints: Constraints,
    finder: SpareFinder | None,
    selection: Selection,
    fit: Fit,
    margin: float,
) -> Selection:
    """The selection, plus every device that misses its tolerance or is needed as a spare."""
    physical, virtual, spares = selection.physical, fit.virtual, dict(selection.spares)
    errors, tolerances = forecast_errors(dataset, fit), constraints.scaled_tolerances[virtual]
    missed = constraints.devices_with(virtual[~(errors <= margin * tolerances)])
    chosen = constraints.devices_with(physical) | missed & ~constraints.emulated
    if finder and virtual.size:
        effects, promises = np.zeros((len(dataset.sensors),) * 2), np.fmax(tolerances, errors)
        effects[np.ix_(physical, virtual)] = sensitivities(dataset, physical, fit) / promises
        for spare in finder.missing(chosen, effects):
            chosen[spare.device], spares[spare.device] = True, spare.checks
    return replace(selection, physical=constraints.sensors_on(chosen), spares=spares)


def validation_fit(
    dataset: Dataset, physical: np.ndarray, virtual: np.ndarray, options: Options
) -> tuple[Fit, FinalFit]:
    """The first two of the three fits, and a function that makes the third."""
    if options.regressor != "ann" or not virtual.size:
        return fit_regressor(dataset, physical, virtual, options)
    settings = options.model
    first_rng, second_rng, final_rng = np.random.default_rng(options.seed).spawn(3)
    features, samples, rows = learning_samples(dataset, physical, virtual, settings)
    first, second = _origins(dataset.held_out[rows])
    first_fit, second_fit = side_by_side(
        lambda: Hybrid(samples[:first], settings, first_rng),
        lambda: Hybrid(samples[:second], settings, second_rng),
    )
    blend_errors = first_fit.blend_errors(samples[first:second])
    first_model, model = parallel_map(lambda fit: fit.export(blend_errors), (first_fit, second_fit))
    outputs = np.vstack(
        (Model(first_model)(samples.x[first:second]), Model(model)(samples.x[second:]))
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
        error_floor=error_floor(dataset, virtual, rows, Model(model), samples.x),
    )

    def final_fit() -> Fit:
        both = np.concatenate((blend_errors, second_fit.blend_errors(samples[second:])), axis=1)
        return replace(fit, model=Hybrid(samples, settings, final_rng).export(both))

    return fit, final_fit


def _origins(held_out: np.ndarray) -> tuple[int, int]:
    """How many of the samples the first fit learns from, and how many the second."""
    second = learning_count(held_out)
    return second * 3 // 4, second
