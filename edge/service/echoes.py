"""Recognises echoes: published estimates that come back on an input topic, as if measured.

An echo may be rounded and a few frames late. A reading *matches* if it equals a recent estimate
that is rounded to the reading's own decimals. Every echo matches, and a real sensor does so by
chance. So each sensor has a sequential probability ratio test (Wald). A match adds

    -log P(a real reading matches)

to the log-likelihood ratio. P is the mass that the estimate's error distribution puts on the values
that would match, or the share of this sensor's readings that have matched before, if that is more.
A reading that matches nothing is real, and resets the ratio.

An echo that has waited in a queue may be much later. Among so many estimates only a match in every
digit is evidence. For that, P = (precision / band) * (the number of estimates since then that lie
within a band of the reading).

A reading whose timestamp is older than those few frames is matched with the estimate of that time.

An echo that is taken as measured is published in the estimate's place, and then comes back again,
so no more evidence would arrive. Hence some readings are withheld before the test has decided:

- matches from a sensor that has never sent a real reading, or with strong evidence against them;
- matches with a much older estimate, unless they are within the band of the latest one;
- for a few frames, a sensor's unlikely repeats of its own recent readings. This shows whether it
  then follows the estimate.
"""

import math
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from edge.config.inputs import SensorSettings
from edge.engine.records import Z_90, Results
from edge.engine.sources import NO_SENDER, Sender
from edge.mqtt.stats import Stats, log
from edge.service.pipeline import Pipeline
from edge.service.tuning import EchoSettings

# The relative error of a number that was published with 7 digits and then stored in 32 bits.
PRECISION = 7e-7
# Estimates take round values such as a bound or a state exactly, and so do real readings.
ROUND_DIGITS = 4
# Most real readings have no more digits than this, and only one estimate in a hundred has so few.
# Such a reading can add to the evidence for late echoes, but cannot be the first.
SHORT_DIGITS = 5


class Origin(Enum):
    """Where a reading seems to come from."""

    SENSOR = auto()
    UNDECIDED = auto()  # it matches, as real readings sometimes do
    SUSPECTED = auto()  # it is probably an echo
    ECHO = auto()


@dataclass(slots=True)
class _Test:
    """The state of the test for one sensor of one asset. Frames are numbered by asset."""

    taken: deque[tuple[int, float]]  # the frame and value of the last readings that were taken
    patience: int  # the length of `run` at which repeats are withheld
    evidence: float = 0.0  # the log-likelihood ratio
    echoing: bool = False
    logged: bool = False
    matches: int = 0  # of a real sensor: those that a mismatch has followed
    mismatches: int = 0
    new_matches: int = 0  # since the last mismatch
    run: int = 0  # successive frames in which it has only repeated a value in `taken`
    withhold_until: int = 0  # a frame
    last_frame: int = -1
    last_value: float = math.nan


class _Published:
    """What was lately published for one asset. A row has each position's value and its band."""

    def __init__(self) -> None:
        self.frames = 0
        self._width = 0
        self._rows = array("f")  # joined, the latest last

    def add(self, row: array) -> None:
        """Rows may grow longer, as new sensors are heard of."""
        if len(row) > self._width:
            padded = np.pad(
                self._table(), ((0, 0), (0, len(row) - self._width)), constant_values=math.nan
            )
            self._rows, self._width = array("f", padded.tobytes()), len(row)
        self.frames += 1
        self._rows.extend(row)

    def trim(self, rows: int) -> None:
        """Keeps only so many."""
        del self._rows[: -rows * self._width]

    def latest(self, position: int, rows: int) -> list[tuple[float, float]]:
        """The value and band at one position in so many rows, the latest first."""
        if (at := 2 * position) >= self._width:
            return []
        last, step = self._rows[-rows * self._width :], self._width
        return list(zip(last[at::step], last[at + 1 :: step], strict=True))[::-1]

    def _table(self) -> np.ndarray:
        return np.frombuffer(self._rows, np.float32).reshape(-1, self._width or 1)[:, : self._width]

    def late_match(self, position: int, value: float, digits: int) -> tuple[float, bool]:
        """The probability that a real reading matches an estimate in the long window as this one
        does, or 1 if it matches none; and whether the latest band, if any, fails to cover it.

        A value with no more than so many `digits` matches none.
        """
        at, reach = 2 * position, PRECISION * abs(value)
        if at >= self._width or abs(float(f"{value:.{digits}g}") - value) <= reach:
            return 1.0, False
        values, bands = self._table()[::-1].T[at:][:2]
        distances = np.abs(values - np.float64(value))
        (ages,) = ((distances <= reach) & (bands > 0)).nonzero()
        if not len(ages):
            return 1.0, False
        since, band = slice(ages[0] + 1), float(bands[ages[0]])
        nearby = np.count_nonzero((distances[since] <= band) & (bands[since] > 0))
        return max(int(nearby), 1) * reach / band, not distances[0] <= bands[0]


class EchoDetector:
    """Is told the estimates that are published, and says where each reading comes from.

    Sensors go by a position in the rows of estimates, which the caller chooses.
    """

    def __init__(self, settings: EchoSettings) -> None:
        self.settings = settings
        self._published: dict[str, _Published] = {}  # by asset
        self._tests: dict[str, dict[int, _Test]] = {}

    def __len__(self) -> int:
        """The number of assets."""
        return len(self._published)

    def published(self, asset: str, row: array) -> None:
        """`row` has each position's value and then its band, which is NaN for a measurement."""
        settings = self.settings
        if not (published := self._published.get(asset)):
            published = self._published[asset] = _Published()
        published.add(row)
        if published.frames % settings.window == 0:  # not for every row: it moves the others
            share = settings.capacity // max(len(self._published) * len(row), 1)
            published.trim(max(settings.window, min(settings.long_window, share)))

    def forget(self, asset: str) -> None:
        self._published.pop(asset, None)
        self._tests.pop(asset, None)

    def warming_up(self, asset: str, position: int) -> bool:
        """Whether the sensor is being estimated, but a late echo may be of an unseen estimate."""
        published, window = self._published.get(asset) or _Published(), self.settings.window
        return published.frames < window and bool(_estimates(published.latest(position, window)))

    def origin(
        self,
        asset: str,
        position: int,
        name: str,
        value: float,
        doubted: Callable[[], bool] = bool,
        estimates: list[tuple[float, float]] | None = None,
    ) -> Origin:
        """`value` is as it was sent. `doubted()` says if a real sensor is unlikely to repeat it.

        It is matched with `estimates` and their bands, by default those of the latest frames.
        """
        settings = self.settings
        published = self._published.get(asset) or _Published()
        frame, latest = published.frames, published.latest(position, settings.window)
        tests = self._tests.setdefault(asset, {})
        if not (test := tests.get(position)):
            test = tests[position] = _Test(deque(maxlen=settings.window), settings.patience)
            # A sensor that has been published as measured has already sent a real reading.
            measured = (math.isnan(band) and not math.isnan(sent) for sent, band in latest)
            test.mismatches = int(any(measured))
        if estimates is None:
            estimates = _estimates(latest)
        origin = self._update(test, published, position, value, doubted, estimates)
        test.last_frame, test.last_value = frame, value
        if origin in (Origin.SENSOR, Origin.UNDECIDED):
            test.taken.append((frame, value))
        if origin is Origin.ECHO and not test.logged:
            test.logged = True
            log.warning(
                "%s: the readings of %s are Softgauge's own estimates, coming back on an input "
                "topic. They are ignored; stop them from being sent there",
                asset,
                name,
            )
        return origin

    def _update(
        self,
        test: _Test,
        published: _Published,
        position: int,
        value: float,
        doubted: Callable[[], bool],
        estimates: list[tuple[float, float]],
    ) -> Origin:
        settings, step, frame = self.settings, resolution(value), published.frames
        outdated = False
        reach, oldest = step / 2 + PRECISION * abs(value), frame - settings.window
        repeated = any(at > oldest and abs(taken - value) <= reach for at, taken in test.taken)
        if any(abs(estimate - value) <= reach for estimate, _ in estimates):
            self._on_match(test, value, _chance(estimates, step, reach))
        elif not repeated:
            digits = ROUND_DIGITS if test.evidence else SHORT_DIGITS
            chance, outdated = published.late_match(position, value, digits)
            # A disputed reading is published with a band too, and its sensor may send it again.
            own = not test.evidence and any(taken == value for _, taken in test.taken)
            if own or chance > settings.late_chance:
                self._on_mismatch(test)
                return Origin.SENSOR
            self._on_match(test, value, chance)

        test.echoing |= test.evidence >= settings.echo_evidence
        if test.echoing:
            return Origin.ECHO
        # The engine published a few estimates in place of a stuck value, and the sensor followed.
        if test.run > len(estimates) and not repeated and doubted():
            test.withhold_until = frame + 2 * settings.window
        test.run = test.run + (frame != test.last_frame) if repeated else 0
        if test.run >= test.patience and (test.evidence > settings.doubt_evidence or doubted()):
            test.withhold_until = frame + 2 * settings.window
            test.patience *= settings.patience_growth
        if (
            outdated
            or frame < test.withhold_until
            or test.evidence > settings.suspect_evidence
            or not test.mismatches
        ):
            return Origin.SUSPECTED
        return Origin.UNDECIDED if test.evidence else Origin.SENSOR

    def _on_match(self, test: _Test, value: float, chance: float) -> None:
        if value != test.last_value:  # a value that stays is no independent evidence
            usual = test.matches / (test.matches + test.mismatches + 1)
            test.evidence -= math.log(max(chance, usual, PRECISION))
            test.evidence = min(test.evidence, 2 * self.settings.echo_evidence)
            test.new_matches += 1

    def _on_mismatch(self, test: _Test) -> None:
        if test.echoing:  # true spot readings may come among the echoes
            test.evidence -= self.settings.mismatch_evidence
            test.echoing, test.new_matches = test.evidence > 0, 0
        if not test.echoing:
            test.matches += test.new_matches
            test.mismatches += 1
            test.evidence = test.new_matches = test.run = test.withhold_until = 0


class EchoFilter:
    """A `Sink` that passes readings on to `pipeline`, without the echoes of its virtual sensors."""

    def __init__(
        self,
        pipeline: Pipeline,
        detector: EchoDetector,
        sensors: Mapping[str, SensorSettings],
        stats: Stats,
    ) -> None:
        self._pipeline, self._detector, self._stats = pipeline, detector, stats
        self._first = len(pipeline.bundle.model_inputs)
        self._estimated = pipeline.bundle.estimated
        self._sensors = sensors
        self._expected: dict[str, array] = {}  # by asset, the model's latest estimates

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pipeline, name)

    def published(self, results: Results, assets: Iterable[str]) -> None:
        """Note the estimates. `assets` has the name of each frame's asset."""
        first, count = self._first, len(self._estimated)
        pairs = np.empty((len(results.values), count, 2), np.float32)
        pairs[..., 0], pairs[..., 1] = results.values[:, first:], results.bands[:, first:]
        rows, expected = array("f", pairs.tobytes()), array("d", results.estimates.tobytes())
        for number, asset in enumerate(assets):
            start, end = number * count, (number + 1) * count
            self._detector.published(asset, rows[2 * start : 2 * end])
            self._expected[asset] = expected[start:end]

    def forget(self, asset: str) -> None:
        self._detector.forget(asset)
        self._expected.pop(asset, None)

    def add(
        self,
        asset: str,
        timestamp: float | None,
        columns: list[int],
        values: list[float],
        sender: Sender = NO_SENDER,
    ) -> None:
        if max(columns) >= self._first:
            if asset not in self._pipeline.assets.index:  # a refused name must leave no state here
                self._pipeline.assets.admit(asset, self._pipeline.now)
            pairs = zip(columns, values, strict=True)
            kept = [pair for pair in pairs if self._keeps(asset, timestamp, *pair)]
            if not kept:
                return
            columns, values = map(list, zip(*kept, strict=True))
        self._pipeline.add(asset, timestamp, columns, values, sender)

    def _keeps(self, asset: str, timestamp: float | None, column: int, value: float) -> bool:
        pipeline, position = self._pipeline, column - self._first
        row, fleet = pipeline.assets.index[asset], pipeline.bundle.fleet
        if not (pipeline.engine.is_virtual(row, column) and math.isfinite(value)):
            return True
        sensor, expected = self._estimated[position], self._expected.get(asset)
        sent = as_sent(value, self._sensors.get(sensor.name))

        def doubted() -> bool:
            factor = self._detector.settings.doubt_factor
            own = fleet.as_virtual(pipeline.profile(row), column, sensor) if fleet else sensor
            far = expected and abs(value - expected[position]) > factor * (own.error or 0.0)
            return bool(far) or sensor.noise > factor * resolution(value)

        then, window = None, self._detector.settings.window
        oldest = pipeline.framer.last_frame(row) - window * pipeline.bundle.period
        if timestamp is not None and timestamp < oldest:
            then = pipeline.engine.published_at(row, timestamp, column)
        origin = self._detector.origin(asset, position, sensor.name, sent, doubted, then)
        if origin in (Origin.SUSPECTED, Origin.ECHO):
            self._stats.drops["echo"] += 1
            return False
        return True


def as_sent(reading: float, settings: SensorSettings | None) -> float:
    """The value from which `scale` and `offset` made `reading`."""
    return (reading - settings.offset) / settings.scale if settings and settings.scale else reading


def resolution(value: float) -> float:
    """The step of the last decimal in `value`, or of its seventh digit if it has more.

    >>> resolution(21.3), resolution(200.0), resolution(0.1 + 0.2), resolution(48.912059783935547)
    (0.1, 1.0, 0.1, 1e-05)
    """
    digits, exponent = f"{value:.6e}".split("e")
    return 10.0 ** min(0, int(exponent) - len(digits.partition(".")[2].rstrip("0")))


def _estimates(pairs: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Of these values and bands, those that are estimates."""
    return [(value, band) for value, band in pairs if math.isfinite(value + band)]


def _chance(estimates: list[tuple[float, float]], step: float, reach: float) -> float:
    """The probability that a real reading, normal around the latest estimate, matches any."""
    latest, band = estimates[0]
    scale = math.sqrt(2) * max(band / Z_90, PRECISION * reach)
    offsets = {round(estimate / step) * step - latest for estimate, _ in estimates}
    return min(
        1.0, sum(math.erf((x + reach) / scale) - math.erf((x - reach) / scale) for x in offsets) / 2
    )
