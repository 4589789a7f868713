"""The micro step: what one row does to the pools.

Time is counted in rows. A weight W is stored as the time at which it will reach 0, so that
W = (expiry - clock) / memory, and a row touches only the micro-cluster that it hits.
"""

from math import exp

import numpy as np

from edge.mcstream.pools import BUFFER, CLOCK, CORE, NEXT_EXPIRY, POTENTIAL, Pools
from edge.mcstream.settings import Settings


def learn(pools: Pools, settings: Settings, vector: np.ndarray, closest: tuple[int, float]) -> None:
    """Absorb `vector`, given the trusted slot that is closest to it and its distance."""
    header = pools.header
    slot, distance = closest
    if distance > settings.radius:
        _learn_novelty(pools, settings, vector)
    elif slot < header[CORE]:
        _absorb(pools, settings, vector, slot, distance)
    else:
        core, to_core = pools.closest(vector, 0, int(header[CORE]))
        if to_core <= settings.radius:
            _absorb(pools, settings, vector, core, to_core)
        else:
            _absorb(pools, settings, vector, slot, distance)
            _promote(pools, settings, slot, BUFFER)

    header[CLOCK] += 1
    if header[CLOCK] >= header[NEXT_EXPIRY]:
        _retire(pools, settings)


def _learn_novelty(pools: Pools, settings: Settings, vector: np.ndarray) -> None:
    trusted = pools.trusted
    used = trusted + int(pools.header[POTENTIAL])
    slot, distance = pools.closest(vector, trusted, used)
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
