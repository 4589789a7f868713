"""Fits the monitor's model to a history: modes, dynamics, limits, and each sensor's habits.

The history is not assumed to be clean. Stretches that stand far apart from all the rest, under a
fit that leaves the worst rows out, are taken for incidents and are not learnt.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import binary_dilation, find_objects, label

from edge.batch import Batch
from edge.mcstream import nearest
from edge.memory import Memory
from edge.monitor.filters import Pace, Timing
from edge.monitor.model import INNOVATION, MonitorModel
from edge.monitor.settings import MonitorSettings
from edge.sensor import Sensor
from trainer.calibration.monitor.cross_validation import Fit, Sample, cross_validate
from trainer.calibration.monitor.habits import describe_sensors
from trainer.calibration.monitor.limits import control_limits
from trainer.calibration.monitor.modes import find_modes
from trainer.dataset.imputation import impute

MOST_CELLS = 2_000_000  # rows times sensors; a longer history is sampled in even stretches
# A score stands apart if it is this many times as far above the median as the limit quantile is.
_APART = 1.5
_LEAST_SCALE = 1e-4  # below it, a sensor is constant but for the incidents
_STRETCH, _FEWEST_STRETCHES = 2048, 5


def fit_monitor(
    scores: np.ndarray,
    elapsed: np.ndarray,
    assets: np.ndarray,
    sensors: Sequence[Sensor],
    period: float,
    seed: int,
    settings: MonitorSettings,
    most_cells: int = MOST_CELLS,
) -> tuple[MonitorModel, np.ndarray]:
    """The model, and whether each row is part of a suspected incident.

    `scores` [rows, sensors] are z-scores, NaN where stale. `elapsed` is the seconds since the
    asset's previous row.
    """
    timing = Pace(period, Memory(int(assets.max()) + 1)).step(Batch(assets), elapsed)
    rows = _sampled_rows(scores, timing.due, most_cells)
    skipped = np.diff(np.cumsum(timing.due)[rows], prepend=-1) > 1
    clean, scales = np.ones(len(rows), bool), np.ones(len(sensors))
    sampled = Timing._make(each[rows] for each in timing)
    sampled.after_gap[skipped] = True
    complete, measured = impute(scores[rows].astype(np.float32)), ~np.isnan(scores[rows])

    def fitted() -> tuple[np.ndarray, np.ndarray, Sample, Fit]:
        scaled = complete / scales
        centres, numbers = find_modes(scaled[clean], seed, settings)
        modes = numbers[nearest(scaled, centres)[0]]
        sample = Sample(scaled, measured, assets[rows], sampled, modes, int(numbers.max()) + 1)
        return centres, numbers, sample, cross_validate(sample, clean, settings)

    centres, centre_modes, sample, fit = fitted()
    clean = ~_incidents(sample, fit, settings)
    if not clean.all():
        # Incidents have also inflated the standard deviations that the z-scores were made with.
        spreads = complete[clean].std(axis=0, dtype=float) / (
            complete.std(axis=0, dtype=float) + 1e-12
        )
        scales = np.where(spreads > _LEAST_SCALE, spreads, 1)
        centres, centre_modes, sample, fit = fitted()

    suspect = np.zeros(len(scores), bool)
    suspect[rows[~clean]] = True
    noise = 1 / np.linalg.norm(fit.whitening[:, INNOVATION], axis=2).max(axis=0)
    model = MonitorModel(
        settings=settings,
        watched=np.ones(len(sensors), bool),
        scales=scales,
        centres=centres,
        centre_modes=centre_modes,
        means=fit.means,
        autoregression=fit.autoregression.astype(np.float32),
        whitening=fit.whitening.astype(np.float32),
        **control_limits(sample, fit, clean, settings),
        **describe_sensors(
            scores, scales, ~suspect, timing.periods, np.cumsum(elapsed / period), sensors, noise
        ),
    )
    return model, suspect


def _sampled_rows(scores: np.ndarray, due: np.ndarray, most_cells: int) -> np.ndarray:
    rows = np.flatnonzero(due & ~np.isnan(scores).all(axis=1))
    stretches = max(most_cells // scores.shape[1] // _STRETCH, _FEWEST_STRETCHES)
    if len(rows) <= stretches * _STRETCH:
        return rows
    starts = np.linspace(0, len(rows) - _STRETCH, stretches).astype(int)
    return rows[(starts[:, None] + np.arange(_STRETCH)).ravel()]


def _incidents(sample: Sample, fit: Fit, settings: MonitorSettings) -> np.ndarray:
    """Whether each row is in a stretch whose scores stand apart from those of all other rows.

    The worst rows are left out of a second fit, so that incidents cannot hide one another. Then
    each such stretch is let back in, unless its scores lie far or long above the limit quantile of
    the rows that are in. With heavy tails, that quantile rises until nearly all are back.
    """
    margin = np.ones(round(settings.drift_span) + 1, bool)
    if len(sample.scores) * settings.incident_share < len(margin) / 2:
        return np.zeros(len(sample.scores), bool)

    def standardised(statistics: np.ndarray) -> np.ndarray:
        median, high = np.quantile(statistics, [0.5, 0.9], axis=1)[:, :, None]
        return (statistics - median) / (high - median + 1e-9)

    def worst(scores: np.ndarray) -> np.ndarray:
        highest = scores.max(axis=0)
        return binary_dilation(highest > np.quantile(highest, 1 - settings.incident_share), margin)

    trimmed = cross_validate(sample, ~worst(standardised(fit.statistics)), settings)
    scores = standardised(trimmed.statistics[:2])
    stretches, count = label(worst(scores))
    low, high = sample.scores.min(axis=0), sample.scores.max(axis=0)
    switches = ((sample.scores == low) | (sample.scores == high) | ~sample.measured).all(axis=0)
    suspect = np.arange(count + 1) > 0
    for number, (rows,) in enumerate(find_objects(stretches), 1):
        # A start or a stop, which changes the mode or a switch, is ordinary however rare.
        switched = np.ptp(sample.scores[rows, switches], axis=0).any()
        suspect[number] = sample.modes[rows][0] == sample.modes[rows][-1] and not switched
    while True:
        limits = np.quantile(scores[:, ~suspect[stretches]], settings.quantile, axis=1)[:, None]
        areas = np.bincount(stretches, (scores / (limits + 1e-9) - _APART).clip(0).max(axis=0))
        still = suspect & (areas > settings.fast_span / 4)
        if (still == suspect).all():
            return suspect[stretches]
        suspect = still
