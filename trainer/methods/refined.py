"""The default method: a choice made by error on later rows, and a model with a memory.

The model is fitted three times. Rows up to 60% are judged on the next fifth, which sets the blend
of the networks. Rows up to 80% are judged on the last fifth, which gives the reported errors. The
model that ships has learnt from every row, since the latest say most about what comes next.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge.engine.runtime import Model
from trainer.dataset.options import Options
from trainer.examples import HELD_OUT, Examples
from trainer.inputs import Layout, features, filled
from trainer.methods import paper
from trainer.methods.fit import Choice, Fit, errors_of, floor_of, rms, sample_of
from trainer.progress import Progress
from trainer.regression.hybrid import Hybrid, Rows
from trainer.request import Request
from trainer.selection import refine

SPANS = (3, 12, 48, 200)  # periods
HARMONICS = (1, 2, 3)
MOST_FEATURES = 520  # beyond it there are fewer moving averages, which bounds time and size
MOST_ROWS = 150_000
# Of a tolerance. A sensor that only just meets it was probably lucky. Once a refit is needed the
# margin narrows, or sensors near it would take turns at forcing another.
MARGINS = (0.95, 0.99)
# One sensor's miss costs a whole device, so devices are searched for at these shares of their
# tolerances, and the cheapest choice that passes the check wins.
HOPES = (1.0, 0.85, 1.15)


def choose(
    examples: Examples, request: Request, options: Options, progress: Progress
) -> tuple[Choice, Fit]:
    progress("Clustering the sensors and choosing those to keep")
    grouped = request.count is None and len(request.units) < len(examples.sensors)
    proposals: dict[bytes, Choice] = {}
    for hope in HOPES if grouped else HOPES[:1]:
        hoped = replace(request, allowed=hope * request.allowed)
        rng = np.random.default_rng(options.seed)
        choice = refine.choose(examples, hoped, options.regressor == "ann", rng)
        proposals.setdefault(choice.physical.tobytes(), choice)
    choice, finish = min(
        (_checked(examples, request, choice, options, progress) for choice in proposals.values()),
        key=lambda checked: request.costs[request.units_of(checked[0].physical)].sum(),
    )
    return choice, finish()


def _checked(
    examples: Examples, request: Request, choice: Choice, options: Options, progress: Progress
) -> tuple[Choice, Callable[[], Fit]]:
    """The choice, with every unit added that misses its tolerance under the real model."""
    physical, margin = choice.physical, MARGINS[0]
    while True:
        virtual = examples.others(physical)
        progress(f"Fitting {len(virtual)} virtual sensors to {len(physical)} physical ones")
        trial, finish = _trial(examples, physical, virtual, options)
        latest = rms(trial.errors[examples.later[trial.rows]])
        errors = np.fmax.reduce((latest, rms(trial.errors), trial.floor))
        missed = virtual[~(errors <= margin * request.allowed[virtual])]
        staying = request.units_of(missed) & ~request.emulated
        if request.count is not None or not staying.any():
            return replace(choice, physical=physical), finish
        physical, margin = np.union1d(physical, request.sensors(staying)), MARGINS[1]


def _trial(
    examples: Examples, physical: np.ndarray, virtual: np.ndarray, options: Options
) -> tuple[Fit, Callable[[], Fit]]:
    """A fit blind to the later rows, and the means to finish it on all rows."""
    if options.regressor != "ann" or not virtual.size:
        static = paper.fit(examples, physical, virtual, options)
        return static, lambda: static
    rng = np.random.default_rng(options.seed)
    layout = _layout(examples, len(examples.columns(physical)))
    rows, index = _rows(examples, physical, virtual, layout)
    first, second = _origins(examples.later[index])
    early = Hybrid(rows[:first], rng)
    losses = early.losses(rows[first:second])
    middle = Hybrid(rows[:second], rng)
    blind = middle.export(losses)
    outputs = np.vstack(
        (Model(early.export(losses))(rows.x[first:second]), Model(blind)(rows.x[second:]))
    )
    order = index[first:].argsort()
    judged = index[first:][order]
    errors = errors_of(examples, virtual, judged, outputs[order])
    floor = floor_of(examples, virtual, index, blind, rows.x)
    trial = Fit(virtual, layout, blind, blind, judged, errors, sample_of(rows.x), floor)

    def finish() -> Fit:
        evidence = np.concatenate((losses, middle.losses(rows[second:])), axis=1)
        return replace(trial, model=Hybrid(rows, rng).export(evidence))

    return trial, finish


def _layout(examples: Examples, channels: int) -> Layout:
    spans = SPANS[1::2] if channels * (1 + len(SPANS)) > MOST_FEATURES else SPANS
    return Layout.suited(examples, spans[: max(MOST_FEATURES // channels - 1, 0)], HARMONICS)


def _rows(
    examples: Examples, physical: np.ndarray, virtual: np.ndarray, layout: Layout
) -> tuple[Rows, np.ndarray]:
    """The rows to learn from, and the place of each among the examples."""
    columns = examples.columns(physical)
    stride = len(examples.channels) // MOST_ROWS + 1
    x = features(examples, filled(examples.channels.take(columns, axis=1)), layout, stride)
    usable = examples.learnable(columns, stride, virtual)
    index = usable * stride
    y = filled(examples.channels[index]).take(examples.columns(virtual), axis=1)
    return Rows(x[usable], y, ~np.isnan(examples.targets(virtual, index)), len(columns)), index


def _origins(later: np.ndarray) -> tuple[int, int]:
    """How many of the rows the first fit learns from, and how many the second."""
    second = int((~later).sum())
    # Where the virtual sensors were unplugged early, their own last fifth has to serve.
    if not 0.6 * len(later) < second < 0.95 * len(later):
        second = round(len(later) * (1 - HELD_OUT))
    return second * 3 // 4, second
