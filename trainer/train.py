"""From a history to a bundle: prepare, choose, fit, calibrate, and measure through the engine."""

from dataclasses import replace

import numpy as np

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.errors import InputError
from trainer.assessment import hold_out, losses, measured_errors
from trainer.calibration import blind, calibrate
from trainer.examples import Examples, prepare
from trainer.history.table import History
from trainer.inputs import moments
from trainer.methods import paper, refined
from trainer.monitoring.reference import build_reference
from trainer.options import Options
from trainer.outcome import Training
from trainer.progress import Progress, silent
from trainer.request import resolve, without_ignored
from trainer.selection.blocks import correlation
from edge.events import iso_time

__all__ = ["Options", "Training", "train"]

FEWEST_ROWS = 50  # leaves ten to measure errors on


def train(history: History, options: Options, progress: Progress = silent) -> Training:
    if len(history.times) < FEWEST_ROWS:
        raise InputError(
            f"too few rows: the history has {len(history.times)}, and training needs {FEWEST_ROWS}"
        )
    history = without_ignored(history, options)
    progress(f"Preparing {len(history.times):,} rows of {len(history.sensors)} sensors")
    examples = prepare(history)
    request = resolve(examples, options)
    method = paper if options.method == "paper" else refined
    choice, fit = method.choose(examples, request, options, progress)

    progress("Calibrating the bands and the monitor")
    physical = tuple(examples.sensors[i] for i in choice.physical)
    estimator = calibrate(examples, choice.physical, fit)
    bundle = Bundle(
        period=history.period,
        timezone=history.timezone,
        physical=physical,
        virtual=tuple(examples.sensors[i] for i in fit.virtual),
        estimators=(estimator,),
        reference=build_reference(
            examples.channels.take(choice.physical, axis=1).astype(float),
            examples.elapsed,
            physical,
            history.period,
            options.seed,
        ),
        training=_provenance(history, options),
    )

    progress("Replaying the latest rows through the gateway's engine")
    trial = replace(bundle, estimators=(blind(estimator, fit),))
    held_out = hold_out(examples, trial, fit.virtual)
    virtual = tuple(
        replace(sensor, tolerance=float(tolerance), error=None if np.isnan(error) else float(error))
        for sensor, tolerance, error in zip(
            bundle.virtual,
            request.tolerances[fit.virtual],
            measured_errors(held_out, bundle),
            strict=True,
        )
    )
    count = len(examples.sensors)
    squares = estimator.leaning**2
    return Training(
        bundle=replace(bundle, virtual=virtual),
        history=history,
        held_out=held_out,
        curve=choice.curve,
        clusters=dict(zip(history.names, choice.labels.tolist(), strict=True)),
        correlation=correlation(moments(examples.channels)[1][:count, :count]),
        leaning=squares / np.maximum(squares.sum(axis=0), 1e-30),
        losses=losses(examples, trial, choice.physical, fit.virtual),
        ranges=_ranges(examples, choice.physical),
        reasons=request.reasons,
        notes=history.notes + examples.notes,
    )


def _provenance(history: History, options: Options) -> dict[str, object]:
    facts: dict[str, object] = {
        "method": options.method,
        "regressor": options.regressor,
        "seed": options.seed,
        "rows": len(history.times),
    }
    if history.timed:
        facts |= {"from": iso_time(history.times.min()), "to": iso_time(history.times.max())}
    return facts


def _ranges(examples: Examples, physical: np.ndarray) -> dict[str, tuple[float, float]]:
    channels = Channels(examples.sensors)
    ends = [reduce(examples.channels, axis=0) for reduce in (np.fmin.reduce, np.fmax.reduce)]
    low, high = np.array(ends)[:, : len(channels.mean)] * channels.deviation + channels.mean
    return {examples.sensors[i].name: (float(low[i]), float(high[i])) for i in physical}
