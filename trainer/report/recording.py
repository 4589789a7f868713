"""`replay --report`: what happened in a recording, on one time axis."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from edge.bundle import Bundle
from edge.engine.records import Quality, Results
from edge.events import Event
from trainer.export.results import ResultsWriter
from trainer.history.summary import overview
from trainer.history.table import History
from trainer.replay import readings_of
from trainer.report.axes import Scale, Timeline
from trainer.report.markup import fill
from trainer.report.traces import MAX_TRACES, Extents, Traces, line

MAX_EPISODES = 300
HIGHEST_SCORE = 4  # a score can reach thousands, which would flatten the alarm level
LANES = ("anomaly", "drift", "sensor_fault", "not_good")


@dataclass
class Episode:
    """An anomaly, a drift or a sensor fault, from its start event to its end if it has one."""

    start: Event
    first: int  # columns of the timeline
    last: int
    end: Event | None = None


class Recording:
    """Gathers a replay's results as they come, keeping only what is drawn."""

    def __init__(self, bundle: Bundle, history: History) -> None:
        self._bundle, self._history = bundle, history
        self._timeline = Timeline(history, history.times, history.assets)
        self._traces = Traces(self._timeline, bundle.sensors)
        self._expectations = Traces(self._timeline, bundle.physical)
        self._monitor = Extents(self._timeline, len(LANES) + 2)
        self._episodes: list[Episode] = []
        self._open: dict[tuple[int, str, tuple[str, ...]], Episode] = {}
        self._frames = 0
        self._last_columns = np.zeros(len(history.asset_names), int)
        np.maximum.at(self._last_columns, history.assets, self._timeline.columns)

    def add(self, results: Results) -> None:
        rows = slice(self._frames, self._frames + len(results.times))
        self._frames = rows.stop
        # Where a virtual sensor was measured, the estimate that the reading replaced is shown.
        replaced = np.hstack([np.full(results.substituted.shape, np.nan), results.estimates])
        estimates = np.where(np.isfinite(results.bands), results.values, replaced)
        readings = readings_of(self._bundle.sensors, self._history, rows)
        self._traces.add(rows, readings, estimates, results.bands)
        physical, split = self._bundle.physical, len(self._bundle.physical)
        # The monitor sees a counter's rate and an angle's sine, which these charts do not show.
        deviations = [s.deviation if s.kind in ("level", "state") else np.nan for s in physical]
        expected = readings[:, :split] - results.residuals * deviations
        expected = np.where(results.substituted, estimates[:, :split], expected)
        self._expectations.add(rows, readings[:, :split], expected, results.bands[:, :split])
        lanes = results.anomaly, results.drift, results.fault, results.quality != Quality.GOOD
        self._monitor.add(rows, np.column_stack([*lanes, results.score, results.drift_score]))
        for event in results.events:
            row = np.argmax((results.assets == event.asset) & (results.times >= event.time))
            self._note(event, int(self._timeline.columns[rows][row]))

    def render(self, totals: ResultsWriter) -> str:
        timeline, bundle = self._timeline, self._bundle
        scores = self._monitor[len(LANES)], self._monitor[len(LANES) + 1]
        scale = Scale(0, float(np.clip(1.05 * np.nan_to_num(scores).max(), 1.25, HIGHEST_SCORE)))
        named: dict[str, list[Episode]] = {sensor.name: [] for sensor in bundle.inputs}
        for episode in self._episodes[:MAX_EPISODES]:
            for name in episode.start.sensors:
                named[name].append(episode)
        shadows = totals.shadow_errors()
        errors = {shadow.sensor.name: shadow.error for shadow in shadows}
        sensors = bundle.sensors
        over = [s.name for s in sensors if errors.get(s.name, 0) > (s.tolerance or np.inf)]
        interest = [
            (len(named[s.name]), s.name in over, i >= len(bundle.physical))
            for i, s in enumerate(sensors)
        ]
        order = sorted(range(len(sensors)), key=interest.__getitem__, reverse=True)
        return fill(
            "recording.html",
            bundle=bundle,
            history=self._history,
            timeline=timeline,
            qualities={q.name.lower(): totals.qualities[q] / totals.frames for q in Quality},
            kinds=Counter(episode.start.kind for episode in self._episodes),
            episodes=self._episodes[:MAX_EPISODES],
            scores=[line(timeline, scale, each) for each in scores],
            scale=scale,
            lanes={lane: self._stretches(self._monitor[i][1] > 0) for i, lane in enumerate(LANES)},
            traces=[
                (
                    self._expectations
                    if named[sensors[i].name] and i < len(bundle.physical)
                    else self._traces
                )[i]
                for i in order[:MAX_TRACES]
            ],
            named=named,
            errors=errors,
            good_unplugged={shadow.sensor.name: shadow.good_unplugged for shadow in shadows},
            over=over,
            overview=overview(self._history),
            notes=self._history.notes,
        )

    def _note(self, event: Event, column: int) -> None:
        key = event.asset, event.kind, event.sensors
        if event.state == "start":
            self._open[key] = Episode(event, column, int(self._last_columns[event.asset]))
            self._episodes.append(self._open[key])
        elif episode := self._open.pop(key, None):
            episode.end, episode.last = event, column

    def _stretches(self, marked: np.ndarray) -> list[tuple[int, int]]:
        """The first and last column of each run of marked columns."""
        edges = np.flatnonzero(np.diff(marked, prepend=False, append=False))
        occupied = self._timeline.occupied
        return list(zip(occupied[edges[::2]], occupied[edges[1::2] - 1], strict=True))
