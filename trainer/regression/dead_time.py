"""Finds dead time: which inputs the model should also see as they were some periods ago.

A candidate is an input channel, or one of its moving averages, at one delay. A delayed average is
the response of a first-order process with dead time. The search has four steps:

1. Prewhitening. The errors of a linear fit without delays are autocorrelated, which hides a delay
   among slow trends. With rho their autocorrelation, each row loses rho times the one before it.
2. The cross-correlation of those errors with each input, at every delay, names the likely inputs
   and their likely delays.
3. Forward selection (orthogonal least squares) takes the candidate that removes the largest share
   of any output's squared error, and so on. It must lower that output's error on later rows too.
4. Prewhitening hides the slow part of a response, so selection goes on without it, among the other
   candidates of the inputs that were chosen.

Shapes: T rows of the dataset, R samples, C channels, F features and V outputs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edge.batch import Batch
from edge.bundle import Bundle
from edge.engine.channels import Channels
from trainer.dataset.tuning import DeadTimeSettings
from trainer.regression.cross_validation import BLOCKS, quasi_differences

# A signal, numbered as in `edge.engine.features`, and a delay in periods.
Candidate = tuple[int, int]


class DeadTime(NamedTuple):
    """An estimate follows a physical sensor this many seconds later."""

    virtual: str
    physical: str
    seconds: float


def dead_times(bundle: Bundle) -> list[DeadTime]:
    """For each estimate and input, the delay that matters most, if it matters beside the error."""
    found: dict[tuple[str, str], float] = {}
    owners, sensors = Channels(bundle.physical).owners, iter(bundle.virtual)
    for model in bundle.estimators:
        inputs = owners[model.delayed_signals % len(owners)]
        for variances in model.warm_up_variance[len(model.ewma_spans) :].T:
            sensor = next(sensors)
            noticeable = variances * sensor.deviation**2 > (sensor.error or 0.0) ** 2 / 10
            for delay in filter(noticeable.__getitem__, np.argsort(-variances)):
                pair = sensor.name, bundle.physical[inputs[delay]].name
                found.setdefault(pair, float(model.delays[delay]))
    return [DeadTime(*pair, seconds) for pair, seconds in found.items()]


class Signals:
    """The channels [T, C] and their moving averages, to be read at any delay."""

    def __init__(
        self, channels: np.ndarray, spans: np.ndarray, periods: np.ndarray, longest: int
    ) -> None:
        """`spans` are in periods, as are the `periods` [T] since each row's asset's last row."""
        self.channels, self.spans, self.longest = channels, spans, longest
        self._clock = np.cumsum(np.minimum(periods, longest + 2))

    def earlier(self, rows: np.ndarray, delay: int) -> np.ndarray:
        """The row that is `delay` periods before each of `rows`; in a gap, the row itself."""
        wanted = self._clock[rows] - delay
        found = np.minimum(self._clock.searchsorted(wanted - 0.5), rows)
        return np.where(self._clock[found] < wanted + 1.5, found, rows)

    def smoothed(self, channel: int) -> Iterator[tuple[int, np.ndarray]]:
        """The channel and then each of its averages [T], with its number as a signal."""
        values = self.channels[:, channel]
        yield channel, values
        for number, span in enumerate(self.spans, 1):
            keep = np.exp(-np.diff(self._clock, prepend=-np.inf) / span)
            average = Batch(np.zeros(len(keep), int)).scan(np.zeros(1), keep, (1 - keep) * values)
            yield channel + number * self.channels.shape[1], average.astype(np.float32)


def find_delays(
    signals: Signals, rows: np.ndarray, x: np.ndarray, y: np.ndarray, settings: DeadTimeSettings
) -> list[Candidate]:
    """The delays that help to estimate `y` [R, V] beside the features `x` [R, F] of these rows."""
    if not (found := _search(signals, rows, x, y, settings)):
        return []
    # Where a delay reaches back to a gap its errors are large, and could hide a second delay.
    filled = np.all([signals.earlier(rows, delay) != rows for _, delay in found], axis=0)
    if filled.all() or filled.sum() < BLOCKS:
        return found
    return _search(signals, rows[filled], x[filled], y[filled], settings)


def _search(
    signals: Signals, rows: np.ndarray, x: np.ndarray, y: np.ndarray, settings: DeadTimeSettings
) -> list[Candidate]:
    # Runs of consecutive samples, since prewhitening needs neighbours.
    blocks = np.array_split(np.arange(len(rows)), BLOCKS)
    used = np.concatenate([block[: settings.max_rows // BLOCKS] for block in blocks])
    rows, x, y = rows[used], x[used], y[used]
    split = round(len(rows) * (1 - settings.validation_share))
    errors = _Projection(x, split, settings.penalty)(y)[:split]
    rho = np.median((errors[1:] * errors[:-1]).sum(axis=0) / ((errors**2).sum(axis=0) + 1e-12))
    rho = float(np.clip(rho, 0, settings.max_autocorrelation))
    unexplained = _Projection(quasi_differences(x, rho), split, settings.penalty)
    errors = unexplained(quasi_differences(y, rho))

    candidates, columns = [], []
    for channel, delays in _likely_delays(signals, rows[:split], errors[:split], rho, settings):
        earlier = [signals.earlier(rows, delay) for delay in delays]
        present = signals.channels[rows, channel]
        for signal, values in signals.smoothed(channel):
            candidates += [(signal, delay) for delay in delays]
            columns += [values[each] - present for each in earlier]
    table = np.array(columns).T
    chosen = _forward_selection(unexplained(quasi_differences(table, rho)), errors, split, settings)
    if chosen:
        inputs = np.array([signal for signal, _ in candidates]) % signals.channels.shape[1]
        related = np.setdiff1d(np.flatnonzero(np.isin(inputs, inputs[chosen])), chosen)
        unexplained = _Projection(np.hstack((x, table[:, chosen])), split, settings.penalty)
        more = _forward_selection(unexplained(table[:, related]), unexplained(y), split, settings)
        chosen += related[more].tolist()
    return [candidates[index] for index in chosen]


class _Projection:
    """Gives what ridge regression on `x`, fitted to the rows before `split`, leaves of a table."""

    def __init__(self, x: np.ndarray, split: int, penalty: float) -> None:
        self._x, self._split = x - x[:split].mean(axis=0), split
        gram = (self._x[:split].T @ self._x[:split]).astype(float)
        gram += (penalty * gram.diagonal().mean() + 1e-9) * np.eye(len(gram))
        self._inverse = np.linalg.inv(gram)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        x, split = self._x, self._split
        table = table - table[:split].mean(axis=0)
        return table - x @ (self._inverse @ (x[:split].T @ table[:split])).astype(np.float32)


def _likely_delays(
    signals: Signals, rows: np.ndarray, errors: np.ndarray, rho: float, settings: DeadTimeSettings
) -> Iterator[tuple[int, list[int]]]:
    """The channels that correlate most with the errors, each with the delays worth trying."""
    errors = errors / (np.linalg.norm(errors, axis=0) + 1e-12)
    strength = np.zeros((signals.longest + 1, signals.channels.shape[1]))
    # The transpose of prewhitening, applied once to the errors, saves applying it at every delay.
    filtered = quasi_differences(errors[::-1], rho)[::-1].copy()
    for delay in range(1, len(strength)):
        delayed = signals.channels[signals.earlier(rows, delay)]
        strength[delay] = np.abs(filtered.T @ delayed).max(axis=0)
    strength /= quasi_differences(signals.channels[rows], rho).std(axis=0) + 1e-6
    grid = np.geomspace(1, signals.longest, settings.grid_delays).round()
    # With fewer rows the peaks are less certain, and more of them cost no more.
    count = settings.likely_delays * (settings.max_rows // len(rows))
    for channel in np.argsort(-strength.max(axis=0))[: settings.likely_inputs]:
        peaks = np.argsort(-strength[:, channel])[:count]
        yield int(channel), np.union1d(grid, peaks.clip(1)).astype(int).tolist()


def _forward_selection(
    table: np.ndarray, errors: np.ndarray, split: int, settings: DeadTimeSettings
) -> list[int]:
    """Columns of `table` that lower the `errors` both before the row `split` and after it."""
    chosen: list[int] = []
    floor = settings.penalty * np.square(table[:split]).sum(axis=0) + 1e-9
    parts = np.array_split(np.arange(split, len(table)), settings.validation_parts)

    def gains(rows: slice | np.ndarray, weights: np.ndarray) -> np.ndarray:
        """[candidates, V] the share of the squared error in these rows that each would remove."""
        x, e = table[rows], errors[rows]
        removed = weights * (2 * x.T @ e - weights * np.square(x).sum(axis=0)[:, None])
        return removed / (np.square(e).sum(axis=0) + settings.negligible_error**2 * len(e))

    while len(chosen) < settings.max_delays:
        sizes = np.square(table[:split]).sum(axis=0) + floor
        weights = table[:split].T @ errors[:split] / sizes[:, None]
        fitted, later = gains(slice(split), weights), gains(slice(split, None), weights)
        helps = np.minimum(fitted, later) > max(settings.least_gain, settings.chance_gain / split)
        helps &= np.all([gains(part, weights) > 0 for part in parts], axis=0)
        if not helps.any():
            break
        chosen.append(best := int((fitted * helps).sum(axis=1).argmax()))
        column = table[:, best, None]
        errors = errors - column * weights[best]
        table = table - column * (column[:split].T @ table[:split] / sizes[best])
    return chosen
