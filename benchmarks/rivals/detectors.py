"""Three plain detectors, with the smoothing and the alarm state machine of Softgauge.

Each is the Mahalanobis distance of something, and alarms above the history's 99.9th percentile.
"""

import numpy as np
import polars as pl
from scipy.signal import lfilter

from edge.batch import Batch
from edge.memory import Memory
from edge.monitor.episodes import Conditions, Description, Episodes, EpisodeSettings
from edge.monitor.settings import MonitorSettings

SETTINGS = MonitorSettings()


def levels(past: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return rows


def var_residuals(past: np.ndarray, rows: np.ndarray) -> np.ndarray:
    moments = past[:-1].T @ past[:-1] / len(past) + 1e-3 * np.eye(past.shape[1])
    weights = np.linalg.solve(moments, past[:-1].T @ past[1:] / len(past))
    return rows - np.vstack((rows[:1], rows[:-1])) @ weights


def from_rolling_median(past: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return rows - pl.DataFrame(rows).select(pl.all().rolling_median(240, min_samples=1)).to_numpy()


DETECTORS = {
    "Mahalanobis distance": levels,
    "The same, of VAR(1) residuals": var_residuals,
    "The same, from a 240-row rolling median": from_rolling_median,
}


def detect(transform, past: np.ndarray, runs: list[np.ndarray]) -> list[tuple]:
    """For each run, its scores and whether each row is alarmed."""
    mean, deviation = past.mean(axis=0), past.std(axis=0)
    past, *runs = ((rows - mean) / np.where(deviation, deviation, 1) for rows in (past, *runs))
    usual = transform(past, past)
    precision = np.linalg.inv(np.cov(usual.T) + 1e-3 * np.eye(past.shape[1]))

    def smoothed(rows: np.ndarray) -> np.ndarray:
        offsets, rate = transform(past, rows) - usual.mean(axis=0), 2 / SETTINGS.fast_span
        logs = np.log(((offsets @ precision) * offsets).mean(axis=1) + 0.01)
        return np.exp(lfilter([rate], [1, rate - 1], logs) / 2)

    limit = np.quantile(smoothed(past), 0.999)
    return [(scores, _alarms(scores)) for rows in runs for scores in [smoothed(rows) / limit]]


def _alarms(scores: np.ndarray) -> np.ndarray:
    episodes, found = Episodes("anomaly", 1, ["all"], Memory(1), EpisodeSettings()), []
    for part in np.array_split(scores[:, None], len(scores) // 512 + 1):
        ones = np.ones(len(part))
        conditions = Conditions((part > 1) * np.int8(2), part < SETTINGS.clear_below)
        batch = Batch(np.zeros(len(part), int))
        found.append(
            episodes.step(batch, ones, ones, conditions, lambda *_: Description([0], ""), str)[0]
        )
    return np.concatenate(found)[:, 0] > 1
