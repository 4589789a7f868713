"""Local search for the units to keep: the best so many, or the cheapest within tolerance."""

from collections.abc import Callable

import numpy as np

from trainer.request import Request, reachable
from trainer.selection.sweep import Sweep

PASSES = 6  # of swaps; two or three usually settle it
REMOVALS_TRIED = 3  # before a choice is taken to be the cheapest
# A missed tolerance costs this much at once, and up to 1 more with its size. Slack barely counts.
MISS, SLACK = 0.3, 0.01
# A sensor that must be emulated, and cannot meet its tolerance, may be this much above its best.
NEAR_BEST = 1.1

Room = Callable[[np.ndarray], np.ndarray]  # from the chosen units to those that may be added


class Search:
    """`sweep`'s targets are channels, and `owners` gives the sensor of each."""

    def __init__(
        self, sweep: Sweep, request: Request, owners: np.ndarray, allowed: np.ndarray, patience: int
    ) -> None:
        """`allowed` are the tolerances in deviations. Swapping ends after `patience` changes."""
        self._sweep, self._request, self._patience = sweep, request, patience
        self._free = ~request.kept & ~request.emulated
        self._second = owners[len(allowed) :]
        self._unit_of = request.unit_of
        self._allowed = None
        if request.count is None:
            sweep.choose(~request.emulated)
            best = np.sqrt(self._by_sensor(sweep.errors()).mean(axis=0))
            forced = request.emulated[self._unit_of]
            self._allowed = np.where(forced, np.maximum(allowed, NEAR_BEST * best), allowed)

    def best(self, starts: list[np.ndarray]) -> np.ndarray:
        """The best choice [U] reached from any of the starts."""
        found: list[tuple[float, float, np.ndarray]] = []
        for start in starts:
            if found and self._sweep.changes > self._patience:
                break
            self._sweep.choose(start & self._free | self._request.kept)
            if self._allowed is None:
                self._fill_count()
            else:
                self._cheapen()
            cost = 0 if self._allowed is None else self._cost(self._sweep.chosen)
            found.append((cost, self._loss(), self._sweep.chosen.copy()))
        return min(found, key=lambda entry: entry[:2])[2]

    def curve(self, chosen: np.ndarray, points: int) -> dict[int, float]:
        """Mean error by number of sensors kept, going greedily down and up from a choice."""
        self._allowed, sweep, curve = None, self._sweep, {}
        stride = -(-len(chosen) // points)
        for removing in (True, False):
            sweep.choose(chosen)
            while sweep.chosen.any() and not sweep.chosen.all():
                count = int(self._request.sizes @ sweep.chosen)
                curve[count] = self._loss() / (len(self._unit_of) - count)
                if not (units := self._ranked(self._free & (sweep.chosen == removing))).size:
                    break
                sweep.choose(sweep.chosen ^ np.isin(range(len(chosen)), units[:stride]))
        return dict(sorted(curve.items()))

    def _fill_count(self) -> None:
        sizes, sweep = self._request.sizes, self._sweep

        def missing(chosen: np.ndarray) -> int:
            return int((self._request.count or 0) - sizes @ chosen)

        def room(chosen: np.ndarray) -> np.ndarray:
            left, fits = self._free & ~chosen, np.zeros(len(chosen), bool)
            for size in np.unique(sizes[left & (sizes <= missing(chosen))]).tolist():
                others = np.delete(sizes[left], np.argmax(sizes[left] == size))
                fits[sizes == size] = reachable(others) >> (missing(chosen) - size) & 1
            return left & fits

        while missing(sweep.chosen) and not room(sweep.chosen).any():
            sweep.toggle(self._ranked(self._free & sweep.chosen)[0])
        self._add(room)
        self._swap(room)

    def _cheapen(self) -> None:
        sweep = self._sweep
        self._add(lambda chosen: self._free & ~chosen)
        while True:
            best = sweep.chosen.copy()

            def room(chosen: np.ndarray, budget: float = self._cost(best)) -> np.ndarray:
                cheaper = self._cost(chosen) + self._request.costs < budget * (1 - 1e-9)
                return self._free & ~chosen & cheaper

            removable = self._free & best if best.sum() > 1 else np.zeros_like(best)
            for unit in self._ranked(removable)[:REMOVALS_TRIED]:
                sweep.toggle(unit)
                self._add(room)
                self._swap(room)
                if self._met():
                    break
                sweep.choose(best)
            else:
                return

    def _add(self, room: Room) -> None:
        while not self._met() and (units := room(self._sweep.chosen)).any():
            self._sweep.toggle(self._ranked(units)[0])

    def _swap(self, room: Room) -> None:
        """Takes each unit out in turn and refills its place, for as long as that helps."""
        sweep = self._sweep
        for _ in range(PASSES):
            start = loss = self._loss()
            for unit in np.flatnonzero(self._free & sweep.chosen).tolist():
                if self._met() or sweep.changes > self._patience:
                    return
                before = sweep.chosen.copy()
                sweep.toggle(unit)
                self._add(room)
                if self._loss() < loss * (1 - 1e-6) or self._met():
                    loss = self._loss()
                else:
                    sweep.choose(before)
            if loss == start:
                return

    def _ranked(self, wanted: np.ndarray) -> np.ndarray:
        """The wanted units, from the best to toggle to the worst."""
        units = np.flatnonzero(wanted)
        virtual = ~self._sweep.chosen[self._unit_of] ^ (self._unit_of == units[:, None])
        losses = (self._penalties(self._sweep.neighbours(wanted)) * virtual).sum(axis=1)
        change = losses - self._loss()
        weight = self._request.sizes if self._allowed is None else self._request.costs + 1e-9
        # Rounding leaves a tie between copies to the first column, on any machine.
        return units[(change / weight[units]).round(7).argsort(kind="stable")]

    def _loss(self) -> float:
        return float(self._penalties(self._sweep.errors()) @ ~self._sweep.chosen[self._unit_of])

    def _met(self) -> bool:
        if self._allowed is None or not self._sweep.chosen.any():
            return False
        within = self._penalties(self._sweep.errors()) < MISS
        return bool((within | self._sweep.chosen[self._unit_of]).all())

    def _penalties(self, squares: np.ndarray) -> np.ndarray:
        squares = self._by_sensor(squares)
        if self._allowed is None:
            # The mean of roots keeps one bad fold, or one hopeless sensor, from deciding all.
            return np.sqrt(squares).mean(axis=0)
        ratios = np.sqrt(squares.mean(axis=0)) / self._allowed
        return np.where(ratios > 1, MISS + np.minimum(ratios - 1, 1), SLACK * ratios)

    def _by_sensor(self, squares: np.ndarray) -> np.ndarray:
        if not self._second.size:
            return squares
        first = squares[..., : len(self._unit_of)].copy()
        first[..., self._second] += squares[..., len(self._unit_of) :]
        return first

    def _cost(self, chosen: np.ndarray) -> float:
        return float(self._request.costs @ chosen)
