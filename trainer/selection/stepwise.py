"""Stepwise subset selection of the devices to keep, from which the other sensors are estimated.

A device is a group of sensors that are unplugged together. The goal is either the least error for
a fixed count of sensors, or the least cost at which every error is within its tolerance.

It is a local search by forward selection, backward elimination and swaps. A choice is scored by the
cross-validated errors e of the estimated sensors:

    for a fixed count   loss = sum(e)
    for tolerances t    loss = sum(miss_loss + min(e / t - 1, 1) if e > t else met_loss * e / t)

Each step takes the device that changes the loss most favourably for its size or its cost.

The cheapest choice is then searched again, under the further condition that no input lacks a spare
(see `trainer.selection.spares`). A spare is an input too, so it may let other devices go.
"""

from collections.abc import Callable

import numpy as np

from trainer.dataset.constraints import Constraints, subset_sums
from trainer.dataset.tuning import SearchSettings
from trainer.selection.spares import Spare, SpareFinder
from trainer.selection.sweep import Sweep

Addable = Callable[[np.ndarray], np.ndarray]  # from the chosen devices to those that may be added


class StepwiseSearch:
    """A choice is a mask of the devices kept. `Sweep` gives the regression errors of each."""

    def __init__(
        self,
        sweep: Sweep,
        constraints: Constraints,
        owners: np.ndarray,
        limits: np.ndarray,
        max_updates: float,
        settings: SearchSettings,
    ) -> None:
        """`owners` gives each regression target's sensor, and `limits` each sensor's allowed error.

        Swaps end once the sweep has updated `max_updates` matrix entries.
        """
        self.sweep, self.constraints, self._settings = sweep, constraints, settings
        self.limits, self._max_updates = limits, max_updates
        self._free, self._device_of = constraints.free, constraints.device_of
        self._owners = owners
        self._finder: SpareFinder | None = None
        self._angles = owners[len(self._device_of) :]  # an angle has two targets: sine and cosine
        self._tolerances = None
        if constraints.count is None:
            least = np.zeros(len(limits))
            if constraints.emulated.any():
                least = self.errors(~constraints.emulated) * constraints.emulated[self._device_of]
            self._tolerances = np.maximum(limits, settings.forced_error_factor * least)
            self._promises = np.maximum(constraints.scaled_tolerances, least)

    def best(self, starts: list[np.ndarray], finder: SpareFinder | None) -> np.ndarray:
        """The best choice reached from any of the starts; with a `finder`, it has its spares."""
        found: list[tuple[float, float, np.ndarray]] = []
        for start in starts:
            if found and self.sweep.updates > self._max_updates:
                break
            self.sweep.choose(start & self._free | self.constraints.kept)
            if self._tolerances is None:
                self._reach_count()
            else:
                self._finder = None
                self._minimise_cost()
                self._finder = finder
                if not self._acceptable():
                    self._minimise_cost()
            cost = 0 if self._tolerances is None else self._cost(self.sweep.chosen)
            found.append((cost, self._loss(), self.sweep.chosen.copy()))
        return min(found, key=lambda entry: entry[:2])[2]

    def errors(self, chosen: np.ndarray) -> np.ndarray:
        """Each sensor's RMS error, given these devices."""
        self.sweep.choose(chosen)
        return np.sqrt(self._by_sensor(self.sweep.errors()).mean(axis=0))

    def without_easiest(self, count: int) -> np.ndarray:
        """All devices but up to `count`, removed in turn for the least worst error / limit.

        The first goes in any case, and the others only while every estimate is of some use.
        """
        sweep = self.sweep
        sweep.choose(~self.constraints.emulated)
        for _ in range(count):
            removable = self._free & sweep.chosen
            if not removable.any() or sweep.chosen.sum() == 1:
                break
            devices = np.flatnonzero(removable)
            virtual = ~sweep.chosen[self._device_of] | (self._device_of == devices[:, None])
            squares = self._by_sensor(sweep.neighbours(removable)).mean(axis=0) * virtual
            best = (squares / self.limits**2).max(axis=1).round(7).argmin()
            if not sweep.chosen.all() and squares[best].max() > self._settings.useless_error**2:
                break
            sweep.toggle(devices[best])
        return sweep.chosen.copy()

    def elimination_ratios(self, chosen: np.ndarray, staying: np.ndarray, steps: int) -> np.ndarray:
        """[D] by backward elimination from `chosen`, the worst error / limit once a device is gone.

        It is infinite for the devices that are not removed: those `staying`, and those whose
        estimates would be of no use.
        """
        sweep, ratios = self.sweep, np.full(len(chosen), np.inf)
        judged, worst = self._free[self._device_of], 0.0
        stride = -(-int(chosen.sum()) // steps)
        sweep.choose(chosen)
        while sweep.chosen.sum() > stride:
            if not (removable := self._free & sweep.chosen & ~staying).any():
                break
            devices = np.flatnonzero(removable)
            own = self._device_of == devices[:, None]
            squares = self._by_sensor(sweep.neighbours(removable)).mean(axis=0)
            useful = (squares * own).max(axis=1) <= self._settings.useless_error**2
            after = squares * (own | judged & ~sweep.chosen[self._device_of]) / self.limits**2
            order = after[useful].max(axis=1).round(7).argsort(kind="stable")
            if not (removed := devices[useful][order[:stride]]).size:
                break
            left = sweep.chosen & ~np.isin(range(len(chosen)), removed)
            virtual = judged & ~left[self._device_of]
            ratios[removed] = worst = max(worst, (self.errors(left) / self.limits)[virtual].max())
        return ratios

    def spares(self, chosen: np.ndarray) -> dict[int, int]:
        """The chosen devices that the tolerances do not need, each with an input that it checks."""
        sweep = self.sweep
        found: dict[int, int] = {}
        sweep.choose(chosen)
        if self._finder is None:
            return found
        for device in self._dispensable():
            sweep.toggle(device)
            wanted = self._wanted()[1] if self._within_tolerance() else []
            if checked := [spare.checks for spare in wanted if spare.device == device]:
                found[device] = checked[0]
            else:
                sweep.toggle(device)
        return found

    def lacks_spares(self) -> bool:
        """Whether an input of the sweep's present choice should have a spare, and has none."""
        return bool(self._wanted()[1])

    def curve(self, chosen: np.ndarray, points: int) -> dict[int, float]:
        """Mean error by number of sensors kept, going greedily down and up from a choice."""
        self._tolerances, self._finder, sweep, curve = None, None, self.sweep, {}
        stride = -(-len(chosen) // points)
        for removing in (True, False):
            sweep.choose(chosen)
            while sweep.chosen.any() and not sweep.chosen.all():
                count = int(self.constraints.sizes @ sweep.chosen)
                curve[count] = self._loss() / (len(self._device_of) - count)
                if not (devices := self._ranked(self._free & (sweep.chosen == removing))).size:
                    break
                sweep.choose(sweep.chosen ^ np.isin(range(len(chosen)), devices[:stride]))
        return dict(sorted(curve.items()))

    def _reach_count(self) -> None:
        """Adds or removes devices until the wanted number of sensors is kept, and then swaps."""
        sizes, sweep = self.constraints.sizes, self.sweep

        def missing(chosen: np.ndarray) -> int:
            return int((self.constraints.count or 0) - sizes @ chosen)

        def addable(chosen: np.ndarray) -> np.ndarray:
            left, fits = self._free & ~chosen, np.zeros(len(chosen), bool)
            for size in np.unique(sizes[left & (sizes <= missing(chosen))]).tolist():
                others = np.delete(sizes[left], np.argmax(sizes[left] == size))
                fits[sizes == size] = subset_sums(others) >> (missing(chosen) - size) & 1
            return left & fits

        while missing(sweep.chosen) and not addable(sweep.chosen).any():
            sweep.toggle(self._ranked(self._free & sweep.chosen)[0])
        self._add(addable)
        self._swap(addable)

    def _minimise_cost(self) -> None:
        """Adds devices until the tolerances are met, then replaces them with cheaper ones."""
        sweep = self.sweep
        self._add(lambda chosen: self._free & ~chosen)
        # Spares rank first for removal below, where they would use up every attempt.
        if self._finder:
            self._drop_surplus()
        while True:
            best = sweep.chosen.copy()

            def addable(chosen: np.ndarray, budget: float = self._cost(best)) -> np.ndarray:
                cheaper = self._cost(chosen) + self.constraints.costs < budget * (1 - 1e-9)
                return self._free & ~chosen & cheaper

            removable = self._free & best if best.sum() > 1 else np.zeros_like(best)
            for device in self._ranked(removable)[: self._settings.removals_tried]:
                sweep.toggle(device)
                self._add(addable)
                self._swap(addable)
                if self._acceptable():
                    break
                sweep.choose(best)
            else:
                return

    def _dispensable(self) -> list[int]:
        """The kept devices without any one of which the tolerances are still met, last first."""
        removable = self._free & self.sweep.chosen
        devices, squares = np.flatnonzero(removable).tolist(), self.sweep.neighbours(removable)
        return [d for i, d in enumerate(devices) if not self._misses(squares[:, i], d)][::-1]

    def _drop_surplus(self) -> None:
        """Removes, dearest first, the devices that neither a tolerance nor a check needs."""
        for device in sorted(self._dispensable(), key=lambda d: -self.constraints.costs[d]):
            self.sweep.toggle(device)
            if not self._acceptable():
                self.sweep.toggle(device)

    def _add(self, addable: Addable) -> None:
        """Adds devices for as long as a tolerance is missed, and then the spares."""
        while (devices := addable(self.sweep.chosen)).any():
            if not self._within_tolerance():
                self.sweep.toggle(self._ranked(devices)[0])
            elif spares := [spare for spare in self._wanted()[1] if devices[spare.device]]:
                self.sweep.toggle(spares[0].device)
            else:
                return

    def _swap(self, addable: Addable) -> None:
        """Tries replacing each kept device with others, for as long as that lowers the loss."""
        sweep = self.sweep
        for _ in range(self._settings.swap_passes):
            start = loss = self._loss()
            for device in np.flatnonzero(self._free & sweep.chosen).tolist():
                if self._acceptable() or sweep.updates >= self._max_updates:
                    return
                sweep.commit()
                before = sweep.chosen.copy()
                sweep.toggle(device)
                self._add(addable)
                if self._loss() < loss * (1 - 1e-6) or self._acceptable():
                    loss = self._loss()
                else:
                    sweep.choose(before)
            if loss == start:
                return

    def _ranked(self, wanted: np.ndarray) -> np.ndarray:
        """The wanted devices, from the best to toggle to the worst."""
        devices = np.flatnonzero(wanted)
        virtual = ~self.sweep.chosen[self._device_of] ^ (self._device_of == devices[:, None])
        losses = (self._sensor_losses(self.sweep.neighbours(wanted)) * virtual).sum(axis=1)
        change = losses - self._error_loss()
        weight = (
            self.constraints.sizes if self._tolerances is None else self.constraints.costs + 1e-9
        )
        # Rounding makes identical sensors tie exactly, so the first wins on every machine.
        return devices[(change / weight[devices]).round(7).argsort(kind="stable")]

    def _loss(self) -> float:
        return self._error_loss() + self._settings.exposure_loss * self._wanted()[0]

    def _error_loss(self) -> float:
        return float(self._sensor_losses(self.sweep.errors()) @ ~self.sweep.chosen[self._device_of])

    def _acceptable(self) -> bool:
        return self._within_tolerance() and not self.lacks_spares()

    def _within_tolerance(self) -> bool:
        if self._tolerances is None or not self.sweep.chosen.any():
            return False
        return not self._misses(self.sweep.errors())

    def _misses(self, squares: np.ndarray, removed: int = -1) -> bool:
        """Whether these errors miss a tolerance, once the device `removed` is estimated too."""
        virtual = ~self.sweep.chosen[self._device_of] | (self._device_of == removed)
        return bool((self._sensor_losses(squares)[virtual] >= self._settings.miss_loss).any())

    def _wanted(self) -> tuple[float, list[Spare]]:
        """`SpareFinder.wanted` for the present choice."""
        if self._finder is None or self._tolerances is None:
            return 0.0, []
        # The first columns are the channels' present values. A lasting bias acts through them.
        columns = np.flatnonzero(self.sweep.chosen[self._device_of[self._owners]])
        squares = np.zeros((len(self._owners), len(self._device_of)))
        squares[columns] = self._by_sensor(self.sweep.weights(columns) ** 2)
        effects = np.sqrt(self._by_sensor(squares.T).T) / self._promises
        return self._finder.wanted(self.sweep.chosen, effects)

    def _sensor_losses(self, squares: np.ndarray) -> np.ndarray:
        squares = self._by_sensor(squares)
        if self._tolerances is None:
            # Averaging RMS errors, not squares, keeps one bad fold or sensor from dominating.
            return np.sqrt(squares).mean(axis=0)
        ratios = np.sqrt(squares.mean(axis=0)) / self._tolerances
        missed = self._settings.miss_loss + np.minimum(ratios - 1, 1)
        return np.where(ratios > 1, missed, self._settings.met_loss * ratios)

    def _by_sensor(self, squares: np.ndarray) -> np.ndarray:
        """Squared errors by regression target, summed by sensor."""
        if not self._angles.size:
            return squares
        first = squares[..., : len(self._device_of)].copy()
        first[..., self._angles] += squares[..., len(self._device_of) :]
        return first

    def _cost(self, chosen: np.ndarray) -> float:
        return float(self.constraints.costs @ chosen)
