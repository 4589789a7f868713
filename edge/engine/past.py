"""The estimates of the last two days, for true readings that arrive late, as a laboratory's do.

There are two logs, each of bounded size and shared by all assets. A small one holds every sensor.
A large one holds only the sampled sensors: those that were seldom read in the history, or have had
a late reading. Its rows are short, so it can keep far more of them. A site with no sampled sensor
has no such log.

A full log is thinned: of each asset's frames, only the first in every 2^k periods stays, with the
least k that makes room. Assets that have had a late reading are thinned apart from the others, so
they can have half of the room.

An estimate between two kept frames is interpolated. The error of that is taken from a Brownian
bridge. With q the mean squared change per second among the kept frames nearby,

    variance = q * (seconds since the earlier frame) * (seconds until the later one) / (their sum)
"""

import mmap
from collections.abc import Iterable, Mapping, Sequence
from enum import IntFlag
from functools import partial
from typing import NamedTuple

import numpy as np

from edge.batch import Batch
from edge.engine.channels import Channels
from edge.sensor import Sensor

LONGEST_DELAY = 2 * 86400.0  # seconds after its sample time for which a reading is of use
NEARBY = 8  # kept frames on each side, which show how fast an estimate moves
FEWEST_ROWS = 4096  # a shorter log is not worth thinning
KEPT_SHARE = 0.75  # of the room, after thinning
SAMPLED_PERIODS = 2  # a sensor with longer gaps in its history may be a laboratory's
# The room of the small log is the larger of these.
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
    """One model's estimates of `sensors`. Neither log takes more than about `size` bytes."""

    def __init__(self, sensors: Sequence[Sensor], period: float, assets: int, size: int) -> None:
        self._sensors = sensors
        self._log_of = partial(EstimateLog, period=period, assets=assets, size=size)
        self._small = self._log_of(sensors, small=True)
        self._large: EstimateLog | None = None
        self._sampled: list[int] = []  # the sensor in each column of the large log
        self.expect(s.name for s in sensors if s.interval > SAMPLED_PERIODS * period)

    @property
    def count(self) -> int:
        """The number of frames for which every sensor's estimate is kept."""
        return self._small.count

    @property
    def sampled(self) -> list[str]:
        """The names of the sampled sensors."""
        return [self._sensors[at].name for at in self._sampled]

    def expect(self, names: Iterable[str]) -> None:
        """Takes these sensors as sampled from now on. Unknown names are ignored."""
        wanted = set(names).difference(self.sampled)
        if new := [at for at, sensor in enumerate(self._sensors) if sensor.name in wanted]:
            self._sampled += new
            narrower, self._large = self._large, self._new_large_log()
            if narrower:
                self._large.take_over(narrower)

    def add(self, batch: Batch, times: np.ndarray, now: Then) -> None:
        self._small.add(batch, times, now)
        if self._large:
            self._large.add(batch, times, Then(*(each[:, self._sampled] for each in now)))

    def favour(self, asset: int, sensor: int) -> None:
        """Keeps more of this asset's frames, and of this sensor's estimates, from now on."""
        self.expect([self._sensors[sensor].name])
        for log in self._logs.values():
            log.favour(asset)

    def recall(self, asset: int, time: float, sensor: int) -> Recalled | None:
        """As `EstimateLog.recall`, but only the column of `sensor` is sure to be filled."""
        if self._large and sensor in self._sampled and (found := self._large.recall(asset, time)):
            then = Then(*map(self._widened, found.then))
            if not np.isnan(then.scores[0, sensor]):
                return Recalled(then, *map(self._widened, found[1:]))
        return self._small.recall(asset, time)

    def published(self, asset: int, time: float, sensor: int) -> list[tuple[float, float]]:
        """The estimate that was published at `time` and its band, if there was one."""
        if not (recalled := self.recall(asset, time, sensor)):
            return []
        _, value, band, _, flags = (each[0, sensor].item() for each in recalled.then)
        estimated = np.isfinite(value + band) and not flags & Flag.MEASURED
        return [(value, band * self._sensors[sensor].deviation)] if estimated else []

    def forget(self, asset: int) -> None:
        for log in self._logs.values():
            log.forget(asset)

    def snapshot(self) -> dict[str, np.ndarray]:
        """Its rows are valid until the next `add`."""
        arrays = {"sampled": np.array(self._sampled, int)}
        for prefix, log in self._logs.items():
            arrays |= {prefix + name: array for name, array in log.snapshot().items()}
        return arrays

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._small.restore(snapshot["rows"], snapshot["favoured"])
        if "sampled_rows" in snapshot:
            self._sampled = snapshot["sampled"].tolist()
            self._large = self._new_large_log()
            self._large.restore(snapshot["sampled_rows"], snapshot["sampled_favoured"])

    @property
    def _logs(self) -> dict[str, "EstimateLog"]:
        """By the prefix of their arrays in a snapshot."""
        return {"": self._small} | ({"sampled_": self._large} if self._large else {})

    def _new_large_log(self) -> "EstimateLog":
        return self._log_of([self._sensors[at] for at in self._sampled])

    def _widened(self, sampled: np.ndarray) -> np.ndarray:
        """[1, sampled sensors] to [1, sensors], with 0 for the others."""
        wide = np.zeros((1, len(self._sensors)), sampled.dtype)
        wide[:, self._sampled] = sampled
        return wide


class EstimateLog:
    """The estimates of `sensors`, in at most about `size` bytes, or fewer if it is `small`."""

    def __init__(
        self, sensors: Sequence[Sensor], period: float, assets: int, size: int, small: bool = False
    ) -> None:
        self._sensors, self._period, self._is_small = Channels(sensors), period, small
        types = zip(Then._fields, ("f4", "f4", "f2", "f2", "u1"), strict=True)
        columns = [(name, kind, (len(sensors),)) for name, kind in types]
        self._type = np.dtype([("asset", "i4"), ("number", "u4"), ("time", "f8"), *columns])
        self._room = size // self._type.itemsize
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
        self._favoured[asset] = True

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

    def forget(self, asset: int) -> None:
        owners = self._rows["asset"][: self.count]
        owners[owners == asset] = -1
        self._favoured[asset] = False

    def snapshot(self) -> dict[str, np.ndarray]:
        """Its rows are valid until the next `add`."""
        return {"rows": self._rows[: self.count], "favoured": self._favoured.nonzero()[0]}

    def restore(self, rows: np.ndarray, favoured: np.ndarray) -> None:
        self._allocate(max(self._room, len(rows)))
        self._rows[: len(rows)], self.count, self._limit = rows, len(rows), 0
        self._favoured[favoured] = True
        known = rows["asset"] >= 0
        np.maximum.at(self._frames, rows["asset"][known], rows["number"][known])

    def take_over(self, narrower: "EstimateLog") -> None:
        """Copies as many rows as fit from a log that holds only the first of these sensors.

        The other sensors' scores are NaN in those rows.
        """
        self._frames, self._favoured = narrower._frames, narrower._favoured
        old = narrower._rows[: narrower.count]
        kept = self._worth_keeping(old, self._room)
        self.count = int(kept.sum())
        rows = self._rows[: self.count]
        rows["scores"] = np.nan
        for name in self._type.names or ():
            column = old[name][kept]
            rows[name][tuple(map(slice, column.shape))] = column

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
        if self._is_small:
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
