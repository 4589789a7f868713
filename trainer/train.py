"""From a history to a bundle: prepare, choose, fit, calibrate, and measure through the engine."""

from dataclasses import replace

import numpy as np

from edge.bundle import Bundle
from edge.errors import InputError
from edge.events import iso_time
from trainer import assessment, retraining
from trainer.calibration.bands import blind, calibrate
from trainer.calibration.monitor.reference import build_reference
from trainer.columns import without_ignored, without_rare
from trainer.dataset.options import Options
from trainer.examples import Examples, prepare
from trainer.history.table import History
from trainer.inputs import moments
from trainer.methods import paper, refined
from trainer.methods.fit import Choice, Fit
from trainer.outcome import Training
from trainer.progress import Progress, silent
from trainer.promise import doubts
from trainer.request import resolve
from trainer.selection.blocks import correlation

__all__ = ["Options", "Training", "train"]

FEWEST_ROWS = 50  # leaves ten to measure errors on


def train(history: History, options: Options, progress: Progress = silent) -> Training:
    """With `options.previous`, the history must have been read for that bundle's sensors."""
    rows, old = len(history.times), options.previous
    if rows < FEWEST_ROWS:
        raise InputError(f"too few rows: the history has {rows}, and training needs {FEWEST_ROWS}")
    progress(f"Preparing {rows:,} rows of {len(history.sensors)} sensors")
    if old:
        examples, options = retraining.relearnable(history, old, options)
    else:
        examples = without_rare(prepare(without_ignored(history, options)), options)
    request = resolve(examples, options)
    method = paper if options.method == "paper" else refined
    choice, fit = method.choose(examples, request, options, progress)

    progress("Calibrating the bands and the monitor")
    bundle = _assemble(examples, choice, fit, options, doubts(examples, fit, request.allowed))
    # Errors are measured on a twin of the bundle, whose model has not seen the latest rows.
    trial = replace(bundle, estimators=(blind(bundle.estimators[0], fit),))

    progress("Replaying the latest rows through the gateway's engine")
    held_out = assessment.hold_out(examples, trial)
    errors = assessment.errors(held_out, trial, fit)
    virtual = tuple(
        replace(sensor, tolerance=float(request.tolerances[index]), error=error)
        for sensor, index, error in zip(bundle.virtual, fit.virtual, errors, strict=True)
    )
    bundle, trial = replace(bundle, virtual=virtual), replace(trial, virtual=virtual)
    comparison = None
    if old:
        bundle, trial, comparison = retraining.carry_over(examples, bundle, trial, old, options)
        held_out = assessment.hold_out(examples, trial)

    count = len(examples.sensors)
    leaning = np.hstack([estimator.sensitivity for estimator in bundle.estimators]) ** 2
    return Training(
        bundle=bundle,
        history=examples.history,
        held_out=held_out,
        curve=choice.curve,
        clusters=dict(zip(examples.history.names, choice.labels.tolist(), strict=True)),
        correlation=correlation(moments(examples.channels)[1][:count, :count]),
        leaning=leaning / np.maximum(leaning.sum(axis=0), 1e-30),
        losses=assessment.losses(examples, trial),
        ranges=examples.ranges(choice.physical),
        reasons={} if old else request.reasons,
        provisional=tuple(bundle.training.get("provisional", ())),
        notes=examples.history.notes + examples.notes,
        retraining=comparison,
    )


def _assemble(
    examples: Examples, choice: Choice, fit: Fit, options: Options, provisional: tuple[str, ...]
) -> Bundle:
    history = examples.history
    physical = tuple(examples.sensors[i] for i in choice.physical)
    inputs = examples.channels.take(choice.physical, axis=1).astype(float)
    facts: dict[str, object] = {
        "method": options.method,
        "regressor": options.regressor,
        "seed": options.seed,
        "rows": len(history.times),
    }
    if history.timed:
        facts |= {"from": iso_time(history.times.min()), "to": iso_time(history.times.max())}
    if provisional:
        facts["provisional"] = list(provisional)
    return Bundle(
        period=history.period,
        timezone=history.timezone,
        physical=physical,
        virtual=tuple(examples.sensors[i] for i in fit.virtual),
        estimators=(calibrate(examples, choice.physical, fit),),
        reference=build_reference(inputs, examples.elapsed, physical, history.period, options.seed),
        training=facts,
    )
