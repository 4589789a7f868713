"""One model's virtual sensors: features -> TFLite model -> band -> true readings -> quality."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal

import numpy as np

from edge.batch import Batch, Profiles, Rows, own, products
from edge.bundle import Bundle
from edge.engine.bands import Bands, InputFlaws, Scale, Uncertainty
from edge.engine.channels import Channels
from edge.engine.commissioning import Commissioned, Commissioning, Evidence, corrections
from edge.engine.features import DAY, Features
from edge.engine.parity import Parity, Unvouched
from edge.engine.past import Flag, PastEstimates, Then
from edge.engine.quality import Promises, Rated
from edge.engine.records import Z_90, Doubt, Values
from edge.engine.runtime import Model
from edge.engine.screening import Screened, Screening
from edge.engine.settings import Settings
from edge.engine.shadow import Comparison, Shadow
from edge.engine.spots import SpotCorrection
from edge.engine.steps import Offsets
from edge.engine.targets import Targets
from edge.errors import InputError
from edge.estimator import Estimator
from edge.events import Event
from edge.fleet import NEWCOMER, OWN_FIELDS, corrected
from edge.memory import Memory
from edge.sensor import Sensor

# Two runtimes differ by rounding, about 1e-6; a broken one by whole standard deviations.
RUNTIME_AGREEMENT = 1e-2
# An interpolated estimate whose RMS error is this share of the promised one adds an eighth to the
# error that a late reading shows. With more, the reading is not used.
INTERPOLATION_ERROR = 0.5


@dataclass(frozen=True)
class Estimates:
    """Arrays are [frames, virtual sensors], unless they say otherwise."""

    times: np.ndarray  # [frames]
    own: Values  # the model's own, as they would be published if no true reading ever came
    published: Values  # the true reading if there is one, else the corrected estimate
    uncertainty: Uncertainty
    residuals: np.ndarray  # [frames, input channels] what the other inputs do not predict
    unvouched: Unvouched
    out_of_tolerance: np.ndarray  # as the latest true readings showed
    promises: Promises
    channels: np.ndarray  # [frames, input channels] as the model took them
    scores: np.ndarray  # the model's z-scores, before they are rounded to states or kept in bounds
    instructive: np.ndarray  # its error says something of the model: sound inputs, and no mute
    muted: np.ndarray | None  # [frames]
    # These two are None until a virtual sensor has sent a reading.
    screened: Screened | None = None
    comparison: Comparison | None = None


class VirtualSensors:
    """Estimates `sensors` with `estimator`, and compares them with any true readings."""

    def __init__(
        self,
        bundle: Bundle,
        estimator: Estimator,
        sensors: Sequence[Sensor],
        memory: Memory,
        settings: Settings,
    ) -> None:
        def keys(named: Sequence[Sensor]) -> list[str]:
            return [f"{estimator.identity}/{sensor.name}" for sensor in named]

        self._model = _verified_model(estimator)
        self._corrections = None
        if bundle.fleet:
            calibrations: dict = dict(bundle.fleet.calibrations)
            estimator = replace(estimator, **calibrations)
            self._corrections = bundle.fleet.corrections
        self._targets = targets = Targets.of(sensors, bundle.fleet)
        self._profile, self._settings = memory.profile, settings.quality
        self.shadow = Shadow(
            sensors, targets, keys(sensors), bundle.period, memory, settings.shadow
        )
        self.screening = Screening(
            sensors,
            estimator.plausible,
            bundle.period,
            memory.section("screening"),
            settings.screening,
        )
        inputs, self._outputs = Channels(bundle.model_inputs), Channels(sensors)
        self._estimator, self._inputs = estimator, bundle.model_inputs
        self._names = [sensor.name for sensor in sensors]
        # On a 32-bit machine, `take` refuses the bundle's 64-bit indices.
        self._columns = estimator.outputs[estimator.outputs >= 0].astype(np.intp)
        self._features = Features(
            len(inputs.owners),
            estimator.ewma_spans,
            estimator.harmonics,
            bundle.period,
            bundle.timezone,
            memory,
            list(zip(estimator.delayed_signals, estimator.delays, strict=True)),
        )
        clock = self._clock_variance(estimator.test_features)
        self._owners = inputs.owners
        # To the bands, a delay is one more moving average that has to fill.
        filling = replace(estimator, ewma_spans=np.append(estimator.ewma_spans, estimator.delays))
        self._bands = Bands(filling, inputs, targets, clock, memory, settings.bands)
        self._parity = Parity(
            estimator, inputs.owners, keys(bundle.model_inputs), keys(sensors), memory
        )
        self._spots = SpotCorrection(estimator, self._outputs, memory)
        self.past: PastEstimates | None = None  # see `keep_past`
        self._sensors, self._period = sensors, bundle.period
        self._ever_read = memory.allocate("ever_read", dtype=bool)
        self._any_unchecked = bool(targets.unchecked.any())
        self._checked = memory.allocate_lasting("checked", keys(sensors))
        self._frames = memory.allocate("frames")
        self.commissioning = None
        if bundle.fleet and bundle.virtual_of(NEWCOMER):
            section = memory.section("commissioning")
            self.commissioning = Commissioning(bundle, section, settings.commissioning)

    def keep_past(self, size: int) -> None:
        """From now on keeps the estimates that `compare_late` needs, in about `size` bytes."""
        self.past = PastEstimates(self._sensors, self._period, len(self._ever_read), size)

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        periods: np.ndarray,
        inputs: np.ndarray,
        flaws: InputFlaws,
        readings: np.ndarray,
        muted: np.ndarray | None = None,
    ) -> Estimates:
        """`inputs` are the physical sensors' channels, and `readings` the virtual sensors' own.

        Each frame comes `elapsed` seconds after the previous one, and covers so many `periods`.
        """
        outputs = self._outputs
        low, high = batch.own(self._estimator.input_limits).swapaxes(0, -2)
        bounded = np.minimum(np.maximum(inputs, low), high)
        unsure = flaws.stand_ins.uncertainty[:, self._owners] if flaws.stand_ins else None
        features, empty = self._features.step(batch, times, elapsed, bounded, unsure)
        answers = self._model(features)
        if self._corrections is not None:
            answers = corrected(features, answers, batch.own(self._corrections))
        scores = outputs.scores(answers.take(self._columns, 1).astype(float))
        learnt = None
        if commissioned := self._commissioned(batch):
            scores = scores + corrections(bounded, scores, commissioned.weights)
            learnt = commissioned.residual_means, commissioned.residual_limits
        promises = Promises(self._targets, self._settings, batch.profiles, commissioned)
        excess = None
        if unsure is not None and flaws.excess is not None:
            excess = np.where(unsure > 0, flaws.excess[:, self._owners], 0.0)
        residuals, unvouched = self._parity.step(
            batch, periods, inputs, promises.lasting_limit, excess, learnt
        )
        # A commissioned band was measured with the scale that the fleet's residuals give.
        scale = self._scale(batch)(features, residuals + learnt[0] if learnt else residuals)
        uncertainty = self._bands.step(
            batch, times, elapsed, scale, inputs - bounded, empty, flaws, commissioned
        )
        if flaws.stand_ins is not None:
            scores[np.isnan(uncertainty.bands)] = np.nan
        alone = Values(outputs.values(scores), uncertainty.bands * outputs.deviation)
        missed = self.shadow.out_of_tolerance(batch)
        instructive = ~(uncertainty.warming_up | uncertainty.weak_inputs)
        if muted is not None:
            instructive[muted] = False
        estimates = Estimates(
            times,
            alone,
            alone,
            uncertainty,
            residuals,
            unvouched,
            missed,
            promises,
            bounded,
            scores,
            instructive,
            muted,
        )
        if not (batch.read(self._ever_read).any() or np.isfinite(readings).any()):
            return estimates
        batch.fill(self._ever_read, True)
        return self._with_readings(batch, times, elapsed, estimates, readings)

    def rate(
        self, batch: Batch, estimates: Estimates, offsets: Offsets | None, alarmed: np.ndarray
    ) -> Rated:
        """The qualities. Inputs may have these `offsets`, and some frames are `alarmed`."""
        promises, uncertainty = estimates.promises, estimates.uncertainty
        passing, lasting = estimates.unvouched
        if offsets is not None:
            lasting = np.maximum(lasting, self._moved_by(batch.profiles, offsets))
        doubt = promises.doubt(passing, lasting)
        doubtful = doubt > 1
        if self._any_unchecked:
            doubtful |= self._unchecked(batch, promises.doubt(0.0, lasting) > 1)
        if self.past:
            batch.defer(self._keep, estimates.times, *self._to_keep(estimates, doubtful, doubt))
        weak, wrong = uncertainty.weak_inputs, alarmed[:, None] | estimates.out_of_tolerance
        if not (estimates.screened and estimates.comparison):
            return promises.rate(
                estimates.own, uncertainty.bands, uncertainty, weak, doubtful | wrong
            )

        screened, comparison = estimates.screened, estimates.comparison
        unplugged = promises.rate(
            estimates.own, uncertainty.bands, uncertainty, weak, doubtful | alarmed[:, None]
        )
        self.shadow.count_qualities(batch, screened, unplugged.qualities, estimates.muted)
        renewed: np.ndarray | bool = False
        if offsets is not None and offsets.new.any():
            steps = offsets._replace(sizes=offsets.sizes * offsets.new)
            renewed = promises.doubt(0.0, self._moved_by(batch.profiles, steps)) > 1
        doubtful &= ~self.shadow.verified(batch, comparison, doubtful, doubt, renewed)
        bands = estimates.published.bands / self._outputs.deviation
        unsound = weak | screened.disputed & screened.measured
        return promises.rate(estimates.published, bands, uncertainty, unsound, doubtful | wrong)

    def commission(
        self,
        batch: Batch,
        estimates: Estimates,
        readings: np.ndarray,
        offsets: Offsets | None,
        alarmed: np.ndarray,
        calm: np.ndarray,
    ) -> None:
        """Passes a batch on to `commissioning`. In `calm` frames, no episode is open."""
        assert self.commissioning
        evidence, uncertainty = None, estimates.uncertainty
        if screened := estimates.screened:
            unsound = ~estimates.instructive | alarmed[:, None]
            if offsets is not None:
                unsound |= (
                    estimates.promises.doubt(0.0, self._moved_by(batch.profiles, offsets)) > 1
                )
            truth = self._outputs.offsets(estimates.own.values) + screened.errors
            evidence = Evidence(
                estimates.channels,
                estimates.residuals,
                estimates.scores,
                uncertainty.bands,
                np.where(unsound | screened.ignored, np.nan, truth),
                ~screened.disputed,
                calm,
            )
        for asset in self.commissioning.step(batch, readings, evidence):
            # The drift is forgotten below, but only a tested estimate has allowed for it.
            drifted = self._promises(asset).doubt(0.0, self._parity.drift(asset)) > 1
            self.commissioning.distrust(asset, drifted.ravel())
            counts, errors = self.commissioning.tested_errors(asset)
            self._parity.restart(asset)
            self.shadow.restart(asset, counts, errors)
            self._spots.forget(asset, counts > 0)
            if self.past:
                self.past.forget(asset)

    def compare_late(
        self, batch: Batch, now: float, time: float, readings: np.ndarray
    ) -> list[Event] | Literal["late", "repeated"]:
        """Takes a reading of an earlier `time` as a spot reading of that age.

        `readings` is one row with one number, and `now` the time of the asset's last frame. The
        result is the events that the reading causes, or else why it is of no use.
        """
        outputs, column = self._outputs, int(np.isfinite(readings).argmax())
        asset = int(batch.assets[0])
        promises = self._promises(asset).sizes
        if not self.past or not (recalled := self.past.recall(asset, time, column)):
            return "late"
        self.past.favour(asset, column)
        then, age = recalled.then, now - time
        precise = (recalled.errors <= INTERPOLATION_ERROR * promises)[0, column]
        if not precise or np.isnan(then.scores[0, column]):
            return "late"
        same = np.float32(readings[0, column]) == then.published[0, column]
        if same and then.flags[0, column] & Flag.MEASURED:
            return "repeated"
        self._ever_read[asset] = True
        alone = Values(outputs.values(then.scores), then.bands * outputs.deviation)
        sound, reliable = (then.flags & flag > 0 for flag in (Flag.SOUND, Flag.RELIABLE))
        screened = self.screening.step(
            batch, np.array([now]), np.zeros(1), readings, alone, reliable, promises
        )
        # A reading weighs by the time since the one that was sampled before it.
        since = self._spots.ages(asset)[None] - age
        comparison = self.shadow.step(
            batch, replace(screened, gaps=since.clip(0, DAY)), sound, promises
        )
        self.shadow.verify_late(asset, comparison, then.doubts, recalled.periods_without_doubt)
        if since[0, column] >= 0 and sound[0, column]:
            self._spots.add_late(batch, age, np.nan_to_num(then.scores), screened)
        return screened.events

    def lasting_doubts(self, asset: int, offsets: Offsets) -> np.ndarray:
        """[virtual sensors] which are in a doubt that only new evidence can end."""
        profile = self._profile(asset)
        lasting = np.maximum(self._parity.drift(asset), self._moved_by(profile, offsets)[0])
        doubt = self._promises(asset).doubt(0.0, lasting).ravel()
        doubtful = (doubt > 1) | own(self._targets.unchecked, profile) & (self._checked[asset] == 0)
        return self.shadow.still_in_doubt(asset, doubtful, doubt)

    def doubts(self, asset: int, offsets: Offsets) -> list[Doubt]:
        """For each of the `lasting_doubts`, the inputs that have a large part in it."""
        profile, doubted = self._profile(asset), self.lasting_doubts(asset, offsets)
        sizes = np.array((self._unlearnt(profile, offsets)[0], self._parity.biases(asset)))
        effects = np.abs(sizes)[:, :, None] * own(self._estimator.sensitivity, profile) * doubted
        # True readings too may have put an estimate in doubt, and then no input need have a part.
        least = self._promises(asset).sizes.ravel() / 4
        causes = effects > np.maximum(effects.max(axis=(0, 1)) / 2, least)
        return [
            Doubt(
                self._inputs[sensor].name,
                "drift" if kind else "step",
                float(sizes[kind, sensor] * self._inputs[sensor].deviation),
                tuple(compress(self._names, causes[kind, sensor])),
            )
            for kind, sensor in np.argwhere(causes.any(axis=2)).tolist()
        ]

    def rules_out(
        self, batch: Batch, estimates: Estimates, rows: Rows, offsets: Offsets
    ) -> np.ndarray:
        """Which offsets the inputs of these rows show to be impossible, by this model's history."""
        profiles = batch.profiles_of(rows)
        sizes = self._unlearnt(profiles, offsets)
        return self._parity.rules_out(profiles, estimates.residuals[rows], sizes)

    def contradicted(self, batch: Batch, estimates: Estimates, offsets: Offsets) -> np.ndarray:
        """[frames, inputs] how far each that has stepped is from what the others expect, or 0."""
        sizes = self._unlearnt(batch.profiles, offsets)
        confirmed = self._parity.confirms(batch.profiles, estimates.residuals, sizes)
        return np.abs(estimates.residuals[:, : sizes.shape[1]]) * confirmed

    def verify(self, asset: int, sensor: int) -> None:
        """Takes it that this physical sensor reads correctly, as an operator has checked."""
        self._parity.forget(asset, sensor)
        profile = self._profile(asset)
        sensitivity = own(self._estimator.sensitivity, profile)[sensor]
        depends = self._promises(asset).doubt(0.0, sensitivity).ravel() > 1
        self._checked[asset, own(self._targets.unchecked, profile) & depends] = 1

    def _unchecked(self, batch: Batch, doubted: np.ndarray) -> np.ndarray:
        """Which estimates are still in the doubt that a retraining found and marked.

        If they are `doubted` from the bundle's first frame, the gateway has brought that doubt from
        the previous bundle. It then replaces the mark, since the plant's return can end it.
        """
        marked, first = batch.own(self._targets.unchecked), batch.count(self._frames) == 1
        replaced = marked & doubted & first[:, None]
        return marked & (batch.scan(self._checked, 1.0, 1.0 * replaced, np.maximum) == 0)

    def _commissioned(self, batch: Batch) -> Commissioned | None:
        return self.commissioning.of(batch) if self.commissioning else None

    def _promises(self, asset: int) -> Promises:
        commissioned = self._commissioned(Batch(np.array([asset]), self._profile(asset)))
        return Promises(self._targets, self._settings, self._profile(asset), commissioned)

    def _scale(self, batch: Batch) -> Scale:
        fields = ((name, getattr(self._estimator, name)) for name in Scale._fields)
        return Scale._make(batch.own(each) if name in OWN_FIELDS else each for name, each in fields)

    def _unlearnt(self, profiles: Profiles, offsets: Offsets) -> np.ndarray:
        """[frames, inputs] the offsets that the model has not learnt."""
        sizes = offsets.after(own(self._estimator.learnt_until, profiles))
        return sizes[:, : self._estimator.sensitivity.shape[-2]]

    def _to_keep(self, estimates: Estimates, doubtful: np.ndarray, doubt: np.ndarray) -> Then:
        uncertainty, scores = estimates.uncertainty, self._outputs.offsets(estimates.own.values)
        flags = estimates.instructive * (Flag.SOUND.value + Flag.RELIABLE.value * ~doubtful)
        if estimates.screened:
            flags = flags + Flag.MEASURED.value * estimates.screened.measured
        doubts = np.maximum(doubt, 1) * doubtful
        return Then(scores, estimates.published.values, uncertainty.bands, doubts, flags)

    def _keep(self, batch: Batch, times: np.ndarray, *then: np.ndarray) -> None:
        assert self.past
        self.past.add(batch, times, Then(*then))

    def _moved_by(self, profiles: Profiles, offsets: Offsets) -> np.ndarray:
        """[frames, virtual sensors] by how many standard deviations the offsets move estimates."""
        sizes = np.abs(self._unlearnt(profiles, offsets))
        return products(sizes, own(self._estimator.sensitivity, profiles))

    def _with_readings(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        estimates: Estimates,
        readings: np.ndarray,
    ) -> Estimates:
        """The estimates, replaced or corrected by true readings, and compared with them."""
        outputs, uncertainty = self._outputs, estimates.uncertainty
        sound = ~(uncertainty.warming_up | uncertainty.weak_inputs)
        reliable = sound & (estimates.promises.doubt(*estimates.unvouched) <= 1)
        promises = estimates.promises.sizes
        screened = self.screening.step(
            batch, times, elapsed, readings, estimates.own, reliable, promises
        )
        scores = outputs.offsets(estimates.own.values)
        spots = screened
        if estimates.muted is not None:
            spots = replace(spots, errors=np.where(estimates.muted[:, None], np.nan, spots.errors))
        correction, narrowing = self._spots.step(batch, elapsed, np.nan_to_num(scores), spots)
        # A spot reading says nothing of what has gone wrong with the inputs since.
        bands = np.sqrt(
            (uncertainty.bands**2 - uncertainty.added) * narrowing**2 + uncertainty.added
        )
        reach = np.fmax(np.abs(screened.errors), np.nan_to_num(bands, nan=Z_90))
        bands = np.where(screened.measured, np.where(screened.disputed, reach, np.nan), bands)
        published = Values(
            np.where(screened.measured, readings, outputs.values(scores + correction)),
            bands * outputs.deviation,
        )
        comparison = self.shadow.step(batch, screened, estimates.instructive, promises)
        return replace(
            estimates,
            published=published,
            out_of_tolerance=comparison.out_of_tolerance,
            screened=screened,
            comparison=comparison,
        )

    def _clock_variance(self, features: np.ndarray) -> np.ndarray:
        """[virtual sensors] the mean square change of a z-score between two random times of day."""
        hours = [self._features.at_time_of_day(features, s) for s in np.arange(0, DAY, DAY / 24)]
        answers = self._model(np.vstack(hours))[:, self._columns].astype(float)
        variances = answers.reshape(len(hours), len(features), -1).var(axis=0).mean(axis=0)
        return 2 * np.bincount(self._outputs.owners, variances)


def _verified_model(estimator: Estimator) -> Model:
    model = Model(estimator.model)
    answers = model(estimator.test_features)
    if not np.allclose(answers, estimator.test_outputs, RUNTIME_AGREEMENT, RUNTIME_AGREEMENT):
        raise InputError("this TFLite runtime gives wrong answers for the bundle's model")
    return model
