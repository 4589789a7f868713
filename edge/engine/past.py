"""The estimates of the last two days, for true readings that arrive late, as a laboratory's do.

All assets share one log of bounded size. When it is full it is thinned: of each asset's frames,
only the first in every 2^k periods stays, with the least k that makes room. Assets that have had a
late reading are thinned apart from the others, so they can have half of the room. Most sites never
send a late reading, so the log stays small until one has come or is expected.

An estimate between two kept frames is interpolated. The error of that is taken from a Brownian
bridge. With q the mean squared change per second among the kept frames nearby,

    variance = q * (seconds since the earlier frame) * (seconds until the later one) / (their sum)
"""

import mmap
from collections.abc import Mapping
from enum import IntFlag
from typing import NamedTuple

import numpy as np

from edge.batch import Batch
from edge.engine.channels import Channels

LONGEST_DELAY = 2 * 86400.0  # seconds after its sample time for which a reading is of use
NEARBY = 8  # kept frames on each side, which show how fast an estimate moves
FEWEST_ROWS = 4096  # a shorter log is not worth thinning
KEPT_SHARE = 0.75  # of the room, after thinning
# The room until late readings are expected is the larger of these.
SMALL_BYTES = 3 * 2**19
SMALL_ROWS_EACH = 24  # for each asset
MOVED_ROWS = 256  # at a time when thinning, which bounds the temporary copy


class Flag(IntFlag):
    """Facts about one estimate."""

    SOUND = 1  # it is not warming up, and its inputs are sound
    RELIABLE = 2  # and they are not in doubt either
    MEASURED = 4  # a true reading was published in its place


class Then(NamedTuple):
    """A model's estimates at some time. Arrays are [frames, virtual sensors]."""

    scores: np.ndarray  # the model's own, as z-scores
    published: np.ndarray  # in the sensor's unit
    bands: np.ndarray  # of the model's own, in standard deviations
    doubts: np.ndarray  # the size of the doubt that it was in, or 0
    flags: np.ndarray


class Recalled(NamedTuple):
    """The estimates at one time, each array with one row."""

    then: Then
    errors: np.ndarray  # RMS, of the interpolation, in standard deviations
    periods_without_doubt: np.ndarray  # since then


class PastEstimates:
    """The log of one model's estimates of `sensors`, in at most about `size` bytes."""

    def __init__(self, sensors: Channels, period: float, assets: int, size: int) -> None:
        self._sensors, self._period = sensors, period
        types = zip(Then._fields, ("f4", "f4", "f2", "f2", "u1"), strict=True)
        columns = [(name, kind, (len(sensors.mean),)) for name, kind in types]
        self._type = np.dtype([("asset", "i4"), ("number", "u4"), ("time", "f8"), *columns])
        self._room = size // self._type.itemsize
        self.late_expected = False  # once this is set, all the room is used
        self._limit = self.count = 0  # the log is thinned when `count` would pass `_limit`
        self._allocate(self._room)
        self._frames = np.zeros(assets, np.int64)  # how many each asset has had
        self._favoured = np.zeros(assets, bool)

    def add(self, batch: Batch, times: np.ndarray, now: Then) -> None:
        if self.count + batch.size > self._limit:
            self._make_room(batch.size)
        rows = slice(self.count, self.count + batch.size)
        self.count += batch.size
        new = batch.assets, batch.count(self._frames), times, *now
        with np.errstate(over="ignore"):  # an infinite band or doubt is as good as a huge one
            for column, values in zip(self._columns, new, strict=True):
                column[rows] = values

    def favour(self, asset: int) -> None:
        """Keeps more of this asset's frames from now on."""
        self._favoured[asset] = self.late_expected = True

    def recall(self, asset: int, time: float) -> Recalled | None:
        """The estimates at `time`, or None if the asset had no frames around then."""
        log = self._rows[: self.count]
        own = np.flatnonzero(log["asset"] == asset)
        times = log["time"][own]
        # If the asset's time has gone back, its later frames replace the earlier ones.
        current = times < np.append(np.minimum.accumulate(times[::-1])[::-1], np.inf)[1:]
        own, times = own[current], times[current]
        if not own.size:
            return None
        later, nearest = int(times.searchsorted(time)), int(np.abs(times - time).argmin())
        if abs(times[nearest] - time) <= self._period / 2:
            earlier = later = nearest
            scores = log["scores"][own[[nearest]]].astype(float)
            errors = np.zeros(scores.shape)
        elif 0 < later < len(own) and self._unbroken(log[own[later - 1 : later + 1]]):
            earlier = later - 1
            scores, errors = self._between(log[own[max(later - NEARBY, 0) : later + NEARBY]], time)
        else:
            return None
        ends = log[own[[earlier, later]]]
        then = Then(
            scores,
            log["published"][own[[nearest]]].astype(float),
            ends["bands"].max(axis=0, keepdims=True).astype(float),
            ends["doubts"].min(axis=0, keepdims=True).astype(float),
            np.bitwise_and.reduce(ends["flags"], keepdims=True),
        )
        periods = np.diff(times[later:], prepend=time) / self._period
        return Recalled(then, errors, (periods @ (log["doubts"][own[later:]] == 0))[None])

    def published(self, asset: int, time: float, sensor: int) -> list[tuple[float, float]]:
        """The estimate that was published at `time` and its band, if there was one."""
        if not (recalled := self.recall(asset, time)):
            return []
        _, value, band, _, flags = (each[0, sensor].item() for each in recalled.then)
        estimated = np.isfinite(value + band) and not flags & Flag.MEASURED
        return [(value, band * float(self._sensors.deviation[sensor]))] if estimated else []

    def forget(self, asset: int) -> None:
        owners = self._rows["asset"][: self.count]
        owners[owners == asset] = -1
        self._favoured[asset] = False

    def snapshot(self) -> dict[str, np.ndarray]:
        """Its rows are valid until the next `add`."""
        return {"rows": self._rows[: self.count], "favoured": self._favoured.nonzero()[0]}

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        rows = snapshot["rows"]
        self._allocate(max(self._room, len(rows)))
        self._rows[: len(rows)], self.count, self._limit = rows, len(rows), 0
        for asset in snapshot["favoured"].tolist():
            self.favour(asset)
        known = rows["asset"] >= 0
        np.maximum.at(self._frames, rows["asset"][known], rows["number"][known])

    def _allocate(self, length: int) -> None:
        # Anonymous pages take no RAM until they are written, and go back to the system when freed.
        pages = mmap.mmap(-1, max(length * self._type.itemsize, 1), access=mmap.ACCESS_COPY)
        self._rows = np.ndarray(length, self._type, pages)
        self._columns = [self._rows[name] for name in self._type.names or ()]

    def _unbroken(self, ends: np.ndarray) -> bool:
        """Whether the asset had a frame in at least half the periods between two kept ones."""
        frames, seconds = np.diff(ends["number"])[0], np.diff(ends["time"])[0]
        return bool(seconds <= (2.0 * frames + 1) * self._period)

    def _between(self, rows: np.ndarray, time: float) -> tuple[np.ndarray, np.ndarray]:
        """The z-scores at a time among these rows, and their RMS errors."""
        scores, spans = rows["scores"].astype(float), np.diff(rows["time"])
        changes = self._sensors.movement(scores[1:], scores[:-1])
        at = rows["time"].searchsorted(time) - 1
        share, rates = (time - rows["time"][at]) / spans[at], changes**2 / spans[:, None]
        rate = np.fmax(np.nan_to_num(rates).mean(axis=0), rates[at])
        errors = np.sqrt(rate * spans[at] * share * (1 - share))
        return (scores[at] + share * changes[at])[None], errors[None]

    def _make_room(self, needed: int) -> None:
        room, size = self._room, self._type.itemsize
        if not self.late_expected:
            assets = int(np.count_nonzero(self._frames))
            room = min(room, max(SMALL_BYTES // size, SMALL_ROWS_EACH * assets))
        kept = np.flatnonzero(self._worth_keeping(self._rows[: self.count], room))
        self.count = count = len(kept)
        self._limit = max(min(max(2 * count, FEWEST_ROWS), room), count + needed)
        source = self._rows.view(f"V{size}")  # as plain bytes, which are copied much faster
        if self._limit > len(self._rows):
            self._allocate(self._limit)
        target = self._rows.view(source.dtype)[:count]
        for start in range(0, count, MOVED_ROWS):
            target[start : start + MOVED_ROWS] = source[kept[start : start + MOVED_ROWS]]

    def _worth_keeping(self, rows: np.ndarray, room: int) -> np.ndarray:
        order = rows["asset"].argsort(kind="stable")
        assets, times = rows["asset"][order], rows["time"][order]
        last = np.diff(assets, append=-2) != 0
        latest = times[last][np.cumsum(last) - last]
        # A frame is the first in its 2^k periods for every k below its level.
        ticks = (times // self._period).astype(np.int64)
        levels = np.frexp(np.abs(ticks ^ np.roll(ticks, 1)))[1] + 1
        levels[last | np.roll(last, 1)] = 64
        # One frame from before the two days stays, to interpolate from.
        expired = ~last & (np.roll(times, -1) < latest - LONGEST_DELAY)
        levels[expired | (assets < 0)] = 0
        groups, least = self._favoured[assets].astype(int), np.ones(2, int)
        while True:
            kept = levels >= least[groups]
            counts = np.bincount(groups[kept], minlength=2)
            if counts.sum() <= KEPT_SHARE * room:
                return np.bincount(order, kept, len(order)) > 0
            least[counts.argmax()] += 1
