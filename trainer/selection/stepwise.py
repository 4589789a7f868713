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
        max_changes: int,
        settings: SearchSettings,
    ) -> None:
        """`owners` gives each regression target's sensor. Swaps end after `max_changes` toggles."""
        self._sweep, self._constraints, self._settings = sweep, constraints, settings
        self._max_changes = max_changes
        self._free, self._device_of = constraints.free, constraints.device_of
        self._owners = owners
        self._finder: SpareFinder | None = None
        self._angles = owners[len(self._device_of) :]  # an angle has two targets: sine and cosine
        self._tolerances = None
        if constraints.count is None:
            sweep.choose(~constraints.emulated)
            least = np.sqrt(self._by_sensor(sweep.errors()).mean(axis=0))
            tolerances = settings.tolerance_slack * constraints.scaled_tolerances
            attainable = np.maximum(tolerances, settings.forced_error_factor * least)
            forced = constraints.emulated[self._device_of]
            self._tolerances = np.where(forced, attainable, tolerances)

    def best(self, starts: list[np.ndarray], finder: SpareFinder | None) -> np.ndarray:
        """The best choice reached from any of the starts; with a `finder`, it has its spares."""
        found: list[tuple[float, float, np.ndarray]] = []
        for start in starts:
            if found and self._sweep.changes > self._max_changes:
                break
            self._sweep.choose(start & self._free | self._constraints.kept)
            if self._tolerances is None:
                self._reach_count()
            else:
                self._finder = None
                self._minimise_cost()
                self._finder = finder
                if not self._acceptable():
                    self._minimise_cost()
            cost = 0 if self._tolerances is None else self._cost(self._sweep.chosen)
            found.append((cost, self._loss(), self._sweep.chosen.copy()))
        return min(found, key=lambda entry: entry[:2])[2]

    def spares(self, chosen: np.ndarray) -> dict[int, int]:
        """The chosen devices that the tolerances do not need, each with an input that it checks."""
        sweep, found = self._sweep, {}
        sweep.choose(chosen)
        candidates = self._ranked(self._free & chosen) if self._finder else np.empty(0, int)
        for device in candidates.tolist():
            if self._misses(sweep.neighbours(np.arange(len(chosen)) == device)[:, 0], device):
                continue
            sweep.toggle(device)
            if checked := [spare.checks for spare in self._wanted()[1] if spare.device == device]:
                found[device] = checked[0]
            else:
                sweep.toggle(device)
        return found

    def lacks_spares(self) -> bool:
        """Whether an input of the sweep's present choice should have a spare, and has none."""
        return bool(self._wanted()[1])

    def curve(self, chosen: np.ndarray, points: int) -> dict[int, float]:
        """Mean error by number of sensors kept, going greedily down and up from a choice."""
        self._tolerances, self._finder, sweep, curve = None, None, self._sweep, {}
        stride = -(-len(chosen) // points)
        for removing in (True, False):
            sweep.choose(chosen)
            while sweep.chosen.any() and not sweep.chosen.all():
                count = int(self._constraints.sizes @ sweep.chosen)
                curve[count] = self._loss() / (len(self._device_of) - count)
                if not (devices := self._ranked(self._free & (sweep.chosen == removing))).size:
                    break
                sweep.choose(sweep.chosen ^ np.isin(range(len(chosen)), devices[:stride]))
        return dict(sorted(curve.items()))

    def _reach_count(self) -> None:
        """Adds or removes devices until the wanted number of sensors is kept, and then swaps."""
        sizes, sweep = self._constraints.sizes, self._sweep

        def missing(chosen: np.ndarray) -> int:
            return int((self._constraints.count or 0) - sizes @ chosen)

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
        sweep = self._sweep
        self._add(lambda chosen: self._free & ~chosen)
        while True:
            best = sweep.chosen.copy()

            def addable(chosen: np.ndarray, budget: float = self._cost(best)) -> np.ndarray:
                cheaper = self._cost(chosen) + self._constraints.costs < budget * (1 - 1e-9)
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

    def _add(self, addable: Addable) -> None:
        """Adds devices for as long as a tolerance is missed, and then the spares."""
        while (devices := addable(self._sweep.chosen)).any():
            if not self._within_tolerance():
                self._sweep.toggle(self._ranked(devices)[0])
            elif spares := [spare for spare in self._wanted()[1] if devices[spare.device]]:
                self._sweep.toggle(spares[0].device)
            else:
                return

    def _swap(self, addable: Addable) -> None:
        """Tries replacing each kept device with others, for as long as that lowers the loss."""
        sweep = self._sweep
        for _ in range(self._settings.swap_passes):
            start = loss = self._loss()
            for device in np.flatnonzero(self._free & sweep.chosen).tolist():
                if self._acceptable() or sweep.changes > self._max_changes:
                    return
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
        virtual = ~self._sweep.chosen[self._device_of] ^ (self._device_of == devices[:, None])
        losses = (self._sensor_losses(self._sweep.neighbours(wanted)) * virtual).sum(axis=1)
        change = losses - self._error_loss()
        weight = (
            self._constraints.sizes if self._tolerances is None else self._constraints.costs + 1e-9
        )
        # Rounding makes identical sensors tie exactly, so the first wins on every machine.
        return devices[(change / weight[devices]).round(7).argsort(kind="stable")]

    def _loss(self) -> float:
        return self._error_loss() + self._settings.exposure_loss * self._wanted()[0]

    def _error_loss(self) -> float:
        return float(
            self._sensor_losses(self._sweep.errors()) @ ~self._sweep.chosen[self._device_of]
        )

    def _acceptable(self) -> bool:
        return self._within_tolerance() and not self.lacks_spares()

    def _within_tolerance(self) -> bool:
        if self._tolerances is None or not self._sweep.chosen.any():
            return False
        return not self._misses(self._sweep.errors())

    def _misses(self, squares: np.ndarray, removed: int = -1) -> bool:
        """Whether these errors miss a tolerance, once the device `removed` is estimated too."""
        virtual = ~self._sweep.chosen[self._device_of] | (self._device_of == removed)
        return bool((self._sensor_losses(squares)[virtual] >= self._settings.miss_loss).any())

    def _wanted(self) -> tuple[float, list[Spare]]:
        """`SpareFinder.wanted` for the present choice."""
        if self._finder is None or self._tolerances is None:
            return 0.0, []
        # The first columns are the channels' present values. A lasting bias acts through them.
        columns = np.flatnonzero(self._sweep.chosen[self._device_of[self._owners]])
        squares = np.zeros((len(self._owners), len(self._device_of)))
        squares[columns] = self._by_sensor(self._sweep.weights(columns) ** 2)
        effects = np.sqrt(self._by_sensor(squares.T).T) / self._tolerances
        return self._finder.wanted(self._sweep.chosen, effects)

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
        return float(self._constraints.costs @ chosen)
