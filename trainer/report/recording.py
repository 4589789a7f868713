"""`replay --report`: what happened in a recording, asset by asset."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from edge.bundle import Bundle
from edge.engine.records import Quality, Results
from edge.events import Event
from trainer.export.results import AssetTotals, ShadowError, worst_first
from trainer.history.summary import Overview
from trainer.history.table import History, Note
from trainer.replay import readings_of
from trainer.report.axes import Scale, Timeline
from trainer.report.markup import fill
from trainer.report.traces import MAX_TRACES, Extents, Line, Trace, Traces, line

MAX_EPISODES = 300
MAX_ASSETS_DRAWN = 6  # they share `MAX_TRACES`, and each should still show its main sensors
HIGHEST_SCORE = 4  # a score can reach thousands, which would flatten the alarm level
LANES = ("anomaly", "drift", "sensor_fault", "not_good")


@dataclass
class Episode:
    """An anomaly, a drift or a sensor fault, from its start event to its end if it has one."""

    asset: str
    start: Event
    first: int  # columns of the timeline
    last: int
    end: Event | None = None


@dataclass(frozen=True)
class AssetCharts:
    """One asset's monitor and sensors, on one time axis."""

    totals: AssetTotals
    timeline: Timeline
    scale: Scale  # of the scores
    scores: list[Line]  # the anomaly score and the drift score
    lanes: dict[str, list[tuple[int, int]]]  # the first and last column of each marked stretch
    traces: list[Trace]  # of the sensors that the asset has, the most interesting first
    sensors: int  # how many it has, drawn or not
    physical: set[str]
    named: dict[str, list[Episode]]  # by sensor, the episodes that name it
    shadows: dict[str, ShadowError]


class Recording:
    """Gathers a replay's results as they come, and keeps the charts of the worst assets only."""

    def __init__(self, bundle: Bundle, fleet: bool) -> None:
        self._bundle, self._fleet = bundle, fleet
        self._overview = Overview()
        self._totals: list[AssetTotals] = []
        self._charts: list[AssetCharts] = []
        self._episodes: list[Episode] = []

    def add(self, history: History, rows: slice, results: Results) -> None:
        """Takes the results for the next rows of a history of one asset."""
        if not rows.start:
            self._current = _AssetRecording(self._bundle, history)
            self._overview.add(history)
        self._current.add(rows, results)

    def end_asset(self, totals: AssetTotals) -> None:
        self._totals.append(totals)
        self._episodes += self._current.episodes
        if self._fleet:
            self._episodes.sort(key=lambda episode: -episode.start.severity)
        del self._episodes[MAX_EPISODES:]
        charts = self._charts
        if len(charts) < MAX_ASSETS_DRAWN or totals.concern > charts[-1].totals.concern:
            charts.append(self._current.charts(totals))
            charts.sort(key=lambda each: each.totals.concern, reverse=True)
            del charts[MAX_ASSETS_DRAWN:]

    def render(self, notes: tuple[Note, ...]) -> str:
        totals = self._totals
        frames = sum(asset.frames for asset in totals)
        return fill(
            "recording.html",
            fleet=self._fleet,
            history=self._current.history,
            frames=frames,
            qualities={
                q.name.lower(): sum(a.qualities[q] for a in totals) / frames for q in Quality
            },
            kinds=sum((asset.episodes for asset in totals), Counter[str]()),
            assets=worst_first(totals),
            drawn=self._charts,
            traces_each=MAX_TRACES // len(self._charts),
            episodes=self._episodes,
            overview=self._overview.lines(),
            notes=notes,
        )


class _AssetRecording:
    """Gathers one asset's results, keeping only what can be drawn."""

    def __init__(self, bundle: Bundle, history: History) -> None:
        self._bundle, self.history = bundle, history
        self._timeline = Timeline(history, history.times, history.assets)
        self._traces = Traces(self._timeline, bundle.sensors)
        self._expectations = Traces(self._timeline, bundle.physical)
        self._monitor = Extents(self._timeline, len(LANES) + 2)
        self.episodes: list[Episode] = []
        self._open: dict[tuple[str, tuple[str, ...]], Episode] = {}

    def add(self, rows: slice, results: Results) -> None:
        bundle = self._bundle
        # Where a virtual sensor was measured, the estimate that the reading replaced is shown.
        inputs = np.full((len(results.times), len(bundle.model_inputs)), np.nan)
        replaced = np.hstack([inputs, results.estimates])
        estimates = np.where(np.isfinite(results.bands), results.values, replaced)
        readings = readings_of(bundle.sensors, self.history, rows)
        self._traces.add(rows, readings, estimates, results.bands)
        physical, split = bundle.physical, len(bundle.physical)
        # The monitor sees a counter's rate and an angle's sine, which these charts do not show.
        deviations = [s.deviation if s.kind in ("level", "state") else np.nan for s in physical]
        expected = readings[:, :split] - results.residuals * deviations
        expected = np.where(results.substituted, estimates[:, :split], expected)
        self._expectations.add(rows, readings[:, :split], expected, results.bands[:, :split])
        lanes = results.anomaly, results.drift, results.fault, results.quality != Quality.GOOD
        self._monitor.add(rows, np.column_stack([*lanes, results.score, results.drift_score]))
        for event in results.events:
            row = np.argmax(results.times >= event.time)
            self._note(event, int(self._timeline.columns[rows][row]))

    def charts(self, totals: AssetTotals) -> AssetCharts:
        timeline, bundle, over = self._timeline, self._bundle, totals.over
        scores = self._monitor[len(LANES)], self._monitor[len(LANES) + 1]
        scale = Scale(0, float(np.clip(1.05 * np.nan_to_num(scores).max(), 1.25, HIGHEST_SCORE)))
        named: dict[str, list[Episode]] = {sensor.name: [] for sensor in bundle.inputs}
        for episode in self.episodes[:MAX_EPISODES]:
            for name in episode.start.sensors:
                named[name].append(episode)
        profile = bundle.profile(totals.name)
        physical = {sensor.name for sensor in bundle.physical_of(profile)}
        present = physical | {sensor.name for sensor in bundle.virtual_of(profile)}
        columns = {s.name: i for i, s in enumerate(bundle.sensors) if s.name in present}
        order = sorted(columns, key=lambda n: (-len(named[n]), n not in over, n in physical))
        traces = [
            (self._expectations if named[name] and name in physical else self._traces)[
                columns[name]
            ]
            for name in order[:MAX_TRACES]
        ]
        return AssetCharts(
            totals=totals,
            timeline=timeline,
            scale=scale,
            scores=[line(timeline, scale, each) for each in scores],
            lanes={lane: self._stretches(self._monitor[i][1] > 0) for i, lane in enumerate(LANES)},
            traces=traces,
            sensors=len(present),
            physical=physical,
            named=named,
            shadows={shadow.sensor.name: shadow for shadow in totals.shadows},
        )

    def _note(self, event: Event, column: int) -> None:
        key, [asset] = (event.kind, event.sensors), self.history.asset_names
        if event.state == "start":
            self._open[key] = Episode(asset, event, column, int(self._timeline.columns[-1]))
            self.episodes.append(self._open[key])
        elif episode := self._open.pop(key, None):
            episode.end, episode.last = event, column

    def _stretches(self, marked: np.ndarray) -> list[tuple[int, int]]:
        """The first and last column of each run of marked columns."""
        edges = np.flatnonzero(np.diff(marked, prepend=False, append=False))
        occupied = self._timeline.occupied
        return list(zip(occupied[edges[::2]], occupied[edges[1::2] - 1], strict=True))
