"""Commissioning: learns and tests a correction for an asset that a fleet's bundle has not seen.

It begins with the first true reading of such a *newcomer's* virtual sensors, and has two phases.

Learning. With x the input channels, f the fleet's estimate and y the true reading, each sensor's
correction is a Bayesian linear regression with a Gaussian prior:

    y - f = r . w + noise,   r = [x, f, 1],   w ~ N(0, P)
    w = (n R / s^2 + P^-1)^-1 n b / s^2

R is the mean of r r' and b that of r (y - f). P is diagonal: the spread of each weight among the
corrections of the fleet's members. s is a typical member's error, and n the number of independent
readings that the phase is taken to be worth, since successive errors are alike.

Testing. The weights are fixed, and their error is measured on later readings. Only when that phase
is over do estimates change: each takes its correction, unless it did better without, and a band
that fits the measured error. A sensor is *ready* if that error is within its tolerance by a margin.

A frame counts towards a phase only if it has a true reading and no episode is open. So a machine
that is far from the fleet, as a worn one is, is not corrected. The monitor's model never changes.

A phase can end only at a *review*, which is every `review_frames`-th frame of an asset. The engine
divides its batches there, so results do not depend on batching.

Figures are in standard deviations. C counts the input channels, and V the estimated sensors.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge.batch import Batch
from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.parity import residual_matrix
from edge.engine.records import Z_90
from edge.engine.settings import CommissioningSettings
from edge.engine.targets import Targets
from edge.fleet import NEWCOMER, Role
from edge.memory import Memory
from edge.tracing.arrays import primitive

# What is kept of each tested sensor, before its weights: the number of readings in the test, the
# RMS error of its estimate and of the fleet's, and the factor for its squared band. Of an untested
# one, only whether it is distrusted.
_READINGS, _ERROR, _FLEET_ERROR, _BAND_FACTOR, _DISTRUSTED, _WEIGHTS = range(6)


@dataclass(frozen=True)
class Evidence:
    """What some frames show. Arrays are [frames, V], unless they say otherwise."""

    channels: np.ndarray  # [frames, C] as the model took them
    residuals: np.ndarray  # [frames, C] see `edge.engine.parity`
    scores: np.ndarray  # the fleet's estimates
    bands: np.ndarray
    truth: np.ndarray  # the true readings; NaN if there is none, or it or an input is unsound
    undisputed: np.ndarray  # the reading may be learnt from
    calm: np.ndarray  # [frames] no episode is open


class Commissioned(NamedTuple):
    """For some frames, what takes the place of the newcomers' profile. Arrays are [frames, V]."""

    weights: np.ndarray  # [frames, V, C + 2]
    band_factors: np.ndarray  # for the squared band
    promises: np.ndarray
    misses_tolerance: np.ndarray
    residual_means: np.ndarray  # [frames, C]
    residual_limits: np.ndarray  # [frames, 2, 3, C] about those means; infinite if not learnt


class Commissioning:
    """Commissions the newcomers of a fleet's bundle. Only those that need it take any memory."""

    def __init__(self, bundle: Bundle, memory: Memory, settings: CommissioningSettings) -> None:
        assert bundle.fleet
        fleet, (estimator,) = bundle.fleet, bundle.estimators
        self._settings, self._period = settings, bundle.period
        self._sensors, self._outputs = bundle.estimated, Channels(bundle.estimated)
        self._targets = Targets.of(bundle.estimated, fleet)
        self._virtual = fleet.roles[NEWCOMER, fleet.input_count :] == Role.VIRTUAL
        self._columns = fleet.input_count + np.flatnonzero(self._virtual)
        self._phase_frames = max(settings.phase_frames, settings.phase_seconds / bundle.period)
        self.news: list[tuple[int, str]] = []  # by asset, for the log; the reader empties it

        owners = Channels(bundle.model_inputs).owners
        channels, count = len(owners), len(self._sensors)
        self._prior, self._noise = _members_spread(bundle, channels, settings)
        self._limit_ratios = _members_limit_ratios(bundle)

        width = channels + 2
        self._run_type = np.dtype(
            [
                ("began", np.int64),  # the asset's frame
                ("frames", np.int64),  # that have counted towards the present phase
                ("testing", bool),
                ("paused", bool),  # an episode was open in the last frame
                ("pause_logged", bool),
                ("products", float, (count, width + 1, width + 1)),  # of r and y - f, summed
                ("weights", float, (count, width)),
                # Uncorrected and corrected: sums of 1, error^2, and (1.645 error / band)^2.
                ("errors", float, (2, 3, count)),
                ("read", bool, count),  # whether the test has had a reading since the last review
                ("reviews", np.int64, count),  # how many reviews have found that it had
                ("residuals", float, (3, channels)),  # sums of their powers 0, 1 and 2
            ]
        )
        self._frames = memory.allocate("frames", dtype=np.int64)
        self._abandoned = memory.allocate("abandoned", dtype=bool)
        self._runs = memory.allocate_sparse("runs", dtype=self._run_type)
        model = estimator.identity
        keys = [f"{model}/{sensor.name}" for sensor in self._sensors]
        self._tested = memory.allocate_sparse("commissioned", count, _WEIGHTS + width, keys=keys)
        keys = [f"{model}/{channel}" for channel in range(channels)]
        # The mean and the standard deviation of each input's residual.
        self._residuals = memory.allocate_sparse("commissioned_inputs", channels, 2, keys=keys)

    def parts(self, batch: Batch, readings: np.ndarray) -> list[int]:
        """The number of each frame's part, such that no part runs past an asset's review.

        The list is empty if no asset of the batch is being commissioned.
        """
        if not (active := self._active(batch, readings)):
            return []
        assets, grain = batch.assets, self._settings.review_frames
        before = self._frames[assets]
        numbers = before + np.arange(batch.size) - assets.searchsorted(assets)
        return ((numbers // grain - before // grain) * np.isin(assets, active)).tolist()

    def of(self, batch: Batch) -> Commissioned | None:
        """For these frames, or None if no test of their assets is over."""
        if not _among(self._tested, batch.assets).any():
            return None
        shape = len(self._sensors), _WEIGHTS + self._prior.shape[1]
        tested = _gathered(self._tested, shape, batch.assets)
        residuals = _gathered(self._residuals, (self._limit_ratios.shape[-1], 2), batch.assets)
        known, errors = tested[..., _READINGS] > 0, tested[..., _ERROR]
        missed = batch.own(self._targets.breaks_promise) | (tested[..., _DISTRUSTED] > 0)
        spreads = residuals[:, None, None, :, 1]
        unlimited = np.array([-np.inf, np.inf])[:, None, None]
        # An error that is just within the tolerance leaves the fleet's verdict as it was.
        failed = ~self._is_ready(errors) & (missed | (errors > self._tolerances))
        return Commissioned(
            tested[..., _WEIGHTS:],
            np.where(known, tested[..., _BAND_FACTOR], 1.0),
            np.where(known, np.maximum(errors, self._tolerances), batch.own(self._targets.promise)),
            np.where(known, failed, missed),
            residuals[..., 0],
            np.where(spreads > 0, spreads * self._limit_ratios, unlimited),
        )

    def step(self, batch: Batch, readings: np.ndarray, evidence: Evidence | None) -> list[int]:
        """Takes a batch that `parts` does not divide. Returns the assets whose test it ends."""
        numbers, ended = batch.count(self._frames), []
        for asset in self._active(batch, readings):
            rows = slice(*batch.assets.searchsorted([asset, asset + 1]))
            if asset not in self._runs:
                read = np.isfinite(readings[rows, self._columns]).any(axis=1)
                self._runs[asset] = np.zeros((), self._run_type)
                self._runs[asset]["began"] = numbers[rows][read.argmax()]
                self.news.append((asset, "new to the bundle; commissioning has begun"))
            if evidence:
                self._add(self._runs[asset], Evidence(*(a[rows] for a in vars(evidence).values())))
            if self._frames[asset] % self._settings.review_frames == 0 and self._review(asset):
                ended.append(asset)
        return ended

    def tested_errors(self, asset: int) -> tuple[np.ndarray, np.ndarray]:
        """[V] the number of readings in the asset's finished test, and their RMS error."""
        return self._tested[asset][:, _READINGS], self._tested[asset][:, _ERROR]

    def distrust(self, asset: int, sensors: np.ndarray) -> None:
        """Those of these `sensors` that were not tested are from now on degraded at best."""
        self._tested[asset][:, _DISTRUSTED] = sensors & (self._tested[asset][:, _READINGS] == 0)

    def retry(self, asset: int) -> None:
        """Lets an asset begin again, if it ran out of time."""
        self._abandoned[asset] = False

    def report(self, asset: int) -> dict[str, dict[str, object]]:
        """By sensor: its stage, and how far that has come or what the test has measured."""
        entries: dict[int, dict[str, object]] = {}
        virtual = np.flatnonzero(self._virtual).tolist()
        if (tested := self._tested.get(asset)) is not None:
            entries = {v: self._result(v, tested[v].tolist()) for v in virtual}
        elif (run := self._runs.get(asset)) is not None:
            progress = min(float(run["frames"] / self._phase_frames), 1.0)
            stage = "testing" if run["testing"] else "learning"
            entry = {"commissioning": stage, "progress": progress, "paused": bool(run["paused"])}
            entries = dict.fromkeys(virtual, entry)
        elif self._abandoned[asset]:
            entries = {v: {"commissioning": "abandoned"} for v in virtual}
        return {self._sensors[v].name: entry for v, entry in entries.items()}

    @property
    def _tolerances(self) -> np.ndarray:
        return self._targets.tolerance[NEWCOMER]

    def _result(self, v: int, tested: list[float]) -> dict[str, object]:
        """One sensor's entry. Its first keys stand in for those of a shadow run that has none."""
        if not tested[_READINGS]:
            return {"commissioning": "untested"}
        deviation, ready = self._sensors[v].deviation, self._is_ready(np.array(tested[_ERROR]))[v]
        return {
            "readings": int(tested[_READINGS]),
            "error": tested[_ERROR] * deviation,
            "tolerance": float(self._targets.tolerance_in_unit[NEWCOMER, v]),
            "good_unplugged": None,
            "commissioning": "ready" if ready else "failed",
            "tested_error": tested[_ERROR] * deviation,
            "fleet_error": tested[_FLEET_ERROR] * deviation,
        }

    def _is_ready(self, errors: np.ndarray) -> np.ndarray:
        return errors <= self._settings.margin * self._tolerances

    def _active(self, batch: Batch, readings: np.ndarray) -> list[int]:
        """The batch's assets that are being commissioned, or that it makes begin.

        A traced batch has none, since the engine traces only if `parts` has found none.
        """
        if batch.traced or (isinstance(batch.profiles, int) and batch.profiles != NEWCOMER):
            return []
        read = np.isfinite(readings[:, self._columns]).any(axis=1) & (batch.profiles == NEWCOMER)
        sending = set(batch.assets[read & ~self._abandoned[batch.assets]].tolist())
        running = self._runs.keys() & set(batch.assets.tolist())
        # After a crash, a result may be restored beside an older copy of the run that gave it.
        return sorted(asset for asset in running | sending if asset not in self._tested)

    def _add(self, run: np.ndarray, evidence: Evidence) -> None:
        read = ~np.isnan(evidence.truth)
        usable = read & evidence.undisputed & evidence.calm[:, None]
        counted = usable.any(axis=1)
        run["frames"] += counted.sum()
        run["paused"] = not evidence.calm[-1]
        run["residuals"] += (evidence.residuals[counted, None] ** np.arange(3)[:, None]).sum(axis=0)
        outputs, scores = self._outputs, np.nan_to_num(evidence.scores)
        if not run["testing"]:
            terms = _regressors(evidence.channels, scores)
            target = outputs.movement(evidence.truth, scores)[..., None]
            rows = np.where(usable[..., None], np.concatenate((terms, target), axis=2), 0.0)
            run["products"] += rows.transpose(1, 2, 0) @ rows.transpose(1, 0, 2)
            return
        # Disputed readings count here, and so do those in a drift episode, which these very errors
        # may have opened. To leave either out would flatter the correction.
        run["read"] |= read.any(axis=0)
        corrected = scores + corrections(evidence.channels, scores, run["weights"])
        for sums, own in zip(run["errors"], (scores, corrected), strict=True):
            errors = outputs.movement(evidence.truth, outputs.offsets(outputs.values(own)))
            added = read, errors**2, (Z_90 * errors / np.maximum(evidence.bands, 1e-6)) ** 2
            sums += np.where(read, added, 0.0).sum(axis=1)

    def _review(self, asset: int) -> bool:
        """Ends the asset's phase if that is due. Returns whether its test is over."""
        run, settings = self._runs[asset], self._settings
        run["reviews"], run["read"] = run["reviews"] + run["read"], False
        if run["frames"] < self._phase_frames:
            if run["paused"] and not run["pause_logged"]:
                run["pause_logged"] = True
                advice = 'if the machine is sound, the command "accept" lets it go on'
                self.news.append(
                    (asset, f"commissioning pauses while an episode is open; {advice}")
                )
            if self._frames[asset] - run["began"] >= settings.most_phases * self._phase_frames:
                del self._runs[asset]
                self._abandoned[asset] = True
                why = "too few frames had true readings and no open episode"
                self.news.append((asset, f"commissioning is abandoned, since {why}"))
            return False
        if not run["testing"]:
            run["weights"], run["testing"], run["frames"] = self._solve(run["products"]), True, 0
            self.news.append((asset, "its correction is learnt, and is now being tested"))
            return False
        self._conclude(asset, self._runs.pop(asset))
        return True

    def _solve(self, products: np.ndarray) -> np.ndarray:
        """[V, C + 2] the posterior mean of the weights."""
        counts = products[:, -2, -2]
        worth = self._settings.independent_readings * (counts >= self._settings.least_readings)
        scaled = products * (worth / np.maximum(counts, 1) / self._noise)[:, None, None]
        precision = scaled[:, :-1, :-1] + np.eye(self._prior.shape[1]) / self._prior[:, None]
        return np.linalg.solve(precision, scaled[:, :-1, -1:])[..., 0]

    def _conclude(self, asset: int, run: np.ndarray) -> None:
        counts = run["errors"][0, 0]
        plain, corrected = run["errors"][:, 1:] / np.maximum(counts, 1)
        better = corrected[0] < plain[0]
        squares, band_factors = np.where(better, corrected, plain)
        figures = counts, np.sqrt(squares), np.sqrt(plain[0]), band_factors, np.zeros(len(counts))
        tested = np.column_stack((*figures, run["weights"] * better[:, None]))
        span, settings = run["reviews"] * self._settings.review_frames, self._settings
        enough = (counts >= settings.least_readings) & (
            span >= settings.least_share * self._phase_frames
        )
        self._tested[asset] = tested * enough[:, None]
        _, mean, square = run["residuals"] / run["residuals"][0]
        self._residuals[asset] = np.column_stack((mean, np.sqrt((square - mean**2).clip(0))))
        self.news += [(asset, self._verdict(*each)) for each in self.report(asset).items()]

    def _verdict(self, name: str, entry: dict[str, object]) -> str:
        if entry["commissioning"] == "untested":
            return f"{name} sent too few true readings to be commissioned"
        advice = "is ready to unplug" if entry["commissioning"] == "ready" else "must stay"
        return (
            f"{name} {advice}: its tested error is {entry['tested_error']:.3g}, and the limit is "
            f"{self._settings.margin:.0%} of its tolerance of {entry['tolerance']:.3g}. "
            f"By the fleet's model alone it was {entry['fleet_error']:.3g}"
        )


def corrections(channels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[frames, V] what `Commissioned.weights` add to the fleet's estimates."""
    return (_regressors(channels, scores) * weights).sum(axis=2)


@primitive
def _among(arrays: dict[int, np.ndarray], assets: np.ndarray) -> np.ndarray:
    return np.array([asset in arrays for asset in assets.tolist()])


@primitive
def _gathered(arrays: dict[int, np.ndarray], shape: tuple, assets: np.ndarray) -> np.ndarray:
    """[frames, *shape] each frame's asset's array, or zeros."""
    rows = np.zeros((len(assets), *shape))
    for asset in arrays.keys() & set(assets.tolist()):
        rows[slice(*assets.searchsorted([asset, asset + 1]))] = arrays[asset]
    return rows


def _regressors(channels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[frames, V, C + 2]"""
    terms = np.ones((*scores.shape, channels.shape[1] + 2), like=scores)
    terms[..., :-2], terms[..., -2] = channels[:, None], scores
    return terms


def _members_spread(
    bundle: Bundle, channels: int, settings: CommissioningSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The diagonal of P [V, C + 2], and s^2 [V]."""
    assert bundle.fleet
    fleet, (estimator,) = bundle.fleet, bundle.estimators
    features = estimator.test_features.shape[1]
    prior, noise = np.ones((estimator.count, channels + 2)), np.ones(estimator.count)
    for v, (sensor, output) in enumerate(zip(bundle.estimated, estimator.outputs[0], strict=True)):
        members = 1 + np.flatnonzero(np.isfinite(fleet.errors[1:, v]))
        if members.size:
            rows = [*range(channels), features + output, -1]
            weights = fleet.corrections[:, rows, output].astype(float)
            squares = (weights[members] - weights[NEWCOMER]) ** 2
            # A few members show each weight's spread only roughly, so the weights share evidence.
            prior[v] = (squares.sum(axis=0) + settings.pooling * squares.mean()) / (
                members.size + settings.pooling
            )
            noise[v] = np.median(fleet.errors[members, v] / sensor.deviation) ** 2
    return prior + 1e-9, noise + 1e-9


def _members_limit_ratios(bundle: Bundle) -> np.ndarray:
    """[2, 3, C] a typical member's limits for its inputs' residuals, over their RMS."""
    assert bundle.fleet
    members = slice(1 if bundle.fleet.names else 0, None)
    calibrations = bundle.fleet.calibrations
    _, variances = residual_matrix(calibrations["whitening"][members])
    ratios = calibrations["residual_limits"][members] / np.sqrt(variances)[:, None, None]
    return np.median(ratios, axis=0)
