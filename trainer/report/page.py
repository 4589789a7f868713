"""`report.html`: a training run's advice and the evidence for it, for someone who was not there."""

from dataclasses import dataclass

import numpy as np

from trainer.history.summary import overview
from trainer.outcome import Training
from trainer.report import decision
from trainer.report.clusters import picture
from trainer.report.markup import fill
from trainer.report.scale import Scale, Tick
from trainer.report.timeline import Timeline
from trainer.report.traces import MOST_TRACES, Trace, Traces


@dataclass(frozen=True)
class Curve:
    """Error against the number of sensors kept. Positions are percentages of the axes."""

    points: list[tuple[float, float]]
    choice: tuple[float, float]
    measured: float  # the chosen sensors' mean error, in percent of their deviations
    across: list[Tick]
    up: list[Tick]


def render(training: Training) -> str:
    bundle, held_out, history = training.bundle, training.held_out, training.history
    timeline = Timeline(history, held_out.times, held_out.assets)
    ends = np.array([history.times.min(), history.times.max()])
    return fill(
        "training.html",
        training=training,
        bundle=bundle,
        headline=decision.headline(training),
        noun=decision.noun(bundle),
        kept=decision.devices(bundle.physical),
        freed=decision.devices(bundle.virtual),
        excess=decision.excess,
        sources=decision.sources(training),
        curve=_curve(training),
        picture=picture(training),
        timeline=timeline,
        learnt=[timeline.moment(time) for time in ends],
        traces=_worst_first(training, timeline),
        failures=decision.failures(training),
        overview=overview(history),
        notes=training.notes,
    )


def _curve(training: Training) -> Curve | None:
    bundle = training.bundle
    errors = [100 * s.error / s.deviation for s in bundle.virtual if s.error is not None]
    searched = sorted((n, 100 * e) for n, e in training.curve.items() if np.isfinite(e))
    if not errors and not searched:
        return None
    measured = float(np.mean(errors)) if errors else 0.0
    points = np.array([(len(bundle.physical), measured), *searched])
    across, up = Scale(0, len(bundle.sensors)), Scale(0, 1.15 * points[:, 1].max() or 1)
    choice, *line = zip(across.percent(points[:, 0]), up.percent(points[:, 1]), strict=True)
    percentages = [Tick(at, f"{label}%") for at, label in up.ticks(6)]
    return Curve(line, choice, measured, across.ticks(12, finest=1), percentages)


def _worst_first(training: Training, timeline: Timeline) -> list[Trace]:
    held_out, sensors = training.held_out, training.bundle.virtual
    traces = Traces(timeline, sensors)
    traces.add(slice(None), held_out.truth, held_out.estimates, held_out.bands)
    compared = np.flatnonzero(np.isfinite(held_out.truth).any(axis=0)).tolist()
    order = sorted(compared, key=lambda i: -decision.excess(sensors[i]))
    return [traces[i] for i in order[:MOST_TRACES]]
