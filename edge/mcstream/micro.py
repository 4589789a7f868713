"""The micro step: what one row does to the pools.

Time is counted in rows. A weight W is stored as the time at which it will reach 0, so that
W = (expiry - clock) / memory, and a row touches only the micro-cluster that it hits.
"""

from math import exp, inf, sqrt

import numpy as np

from edge.mcstream.pools import BUFFER, CLOCK, CORE, NEXT_EXPIRY, POTENTIAL, Pools
from edge.mcstream.settings import Settings


def squared_distances(centres: np.ndarray, vector: np.ndarray) -> np.ndarray:
    offsets = centres - vector
    return np.einsum("ij,ij->i", offsets, offsets)


def learn(pools: Pools, settings: Settings, vector: np.ndarray) -> float:
    """Absorb `vector`; returns how far it was from the nearest trusted centre beforehand."""
    header, radius = pools.header, settings.radius
    cores = int(header[CORE])
    trusted = cores + int(header[BUFFER])
    slot, distance = 0, inf
    if trusted:
        squares = squared_distances(pools.centres[:trusted], vector)
        slot = int(squares.argmin())
        distance = sqrt(squares.item(slot))

    if distance > radius:
        _learn_novelty(pools, settings, vector, trusted)
    elif slot < cores:
        _absorb(pools, settings, vector, slot, distance)
    elif cores and (to_core := sqrt(squares[:cores].min())) <= radius:
        _absorb(pools, settings, vector, int(squares[:cores].argmin()), to_core)
    else:
        _absorb(pools, settings, vector, slot, distance)
        _promote(pools, settings, slot, BUFFER)

    header[CLOCK] += 1
    if header[CLOCK] >= header[NEXT_EXPIRY]:
        _retire(pools, settings)
    return distance


def _learn_novelty(pools: Pools, settings: Settings, vector: np.ndarray, trusted: int) -> None:
    used = trusted + int(pools.header[POTENTIAL])
    slot, distance = 0, inf
    if used > trusted:
        squares = squared_distances(pools.centres[trusted:used], vector)
        closest = int(squares.argmin())
        slot, distance = trusted + closest, sqrt(squares.item(closest))
    if distance <= settings.radius:
        _absorb(pools, settings, vector, slot, distance)
    else:
        if used == settings.capacity:
            _evict(pools, settings)
        slot, now = pools.add(vector), pools.header[CLOCK]
        pools.count[slot] = pools.shell_count[slot] = pools.mass[slot] = 1.0
        pools.born[slot] = pools.last_hit[slot] = now
        pools.expiry[slot] = now + settings.memory
    if pools.count[slot] >= settings.min_points:
        _promote(pools, settings, slot, POTENTIAL)


def _absorb(
    pools: Pools, settings: Settings, vector: np.ndarray, slot: int, distance: float
) -> None:
    now, memory = pools.header[CLOCK], settings.memory
    closeness = 1 - distance / settings.radius
    pools.count[slot] += 1
    pools.mass[slot] = pools.mass[slot] * exp((pools.last_hit[slot] - now) / memory) + 1
    pools.last_hit[slot] = now
    if closeness < 0.5:
        pools.shell_count[slot] += 1
        centre = pools.centres[slot]
        centre += (vector - centre) / pools.shell_count[slot]
    if settings.weight_rule == "recharge":
        pools.expiry[slot] += (now + memory - pools.expiry[slot]) * closeness
    else:
        pools.expiry[slot] += closeness


def _promote(pools: Pools, settings: Settings, slot: int, source: int) -> None:
    pools.expiry[pools.move(slot, source, CORE)] = pools.header[CLOCK] + settings.memory


def _evict(pools: Pools, settings: Settings) -> None:
    """Free a slot. The potential pool keeps a quarter of them, or no new mode could ever form."""
    if pools.header[POTENTIAL] > (settings.capacity - 1) // 4:
        pool = POTENTIAL
    else:
        pool = BUFFER if pools.header[BUFFER] else CORE
    pools.remove(pools.weakest(pool), pool)


def _retire(pools: Pools, settings: Settings) -> None:
    """Send spent cores to the buffer and delete the other spent ones.

    No row brings an expiry forward or sets one before those that exist, so the first of them
    says when to look again.
    """
    now = pools.header[CLOCK]
    while any(pools.header[:3]):
        slot, pool = pools.first_to_expire()
        if pools.expiry[slot] > now:
            pools.header[NEXT_EXPIRY] = pools.expiry[slot]
            return
        if pool == CORE:
            pools.expiry[pools.move(slot, CORE, BUFFER)] = now + settings.memory / 2
        else:
            pools.remove(slot, pool)
