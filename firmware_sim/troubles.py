"""Troubles: ways in which a device misbehaves for a while, though the plant is well.

`size` is in periods for the troubles of time, and in standard deviations for `spot`.

    resend   it sends five old messages again, from `size` periods ago
    backlog  it keeps its messages, and uploads them at the end
    clock    its clock is `size` ahead, or behind if that is negative
    leap     one message is stamped `size` ahead
    double   it sends each message again, stamped a second later
    nul      its payloads end in a NUL byte
    code     a sensor reads -200, as some loggers write for "missing"
    zero     a sensor reads 0, as a counter may while its meter restarts
    dead     it reports a virtual sensor truly for one frame, and from then on that same value
    spot     it reports a virtual sensor once, off by `size`
    echo     it reports the gateway's latest estimate of a virtual sensor as a reading
"""

from dataclasses import dataclass
from random import Random

SIZES = {"resend": 100.0, "clock": 60.0, "leap": 9.0, "spot": 4.0}  # the defaults
TIME_KINDS = ("resend", "backlog", "clock", "leap", "double", "nul")
PHYSICAL_KINDS = ("code", "zero")
VIRTUAL_KINDS = ("dead", "spot", "echo")
TROUBLE_KINDS = TIME_KINDS + PHYSICAL_KINDS + VIRTUAL_KINDS
RESENT_MESSAGES = 5
MISSING_CODE = -200.0


@dataclass(frozen=True)
class Trouble:
    """One misbehaviour of one device."""

    kind: str  # one of TROUBLE_KINDS
    start: int  # the first frame
    frames: int = 30  # the length; `resend`, `leap` and `spot` happen in the first frame alone
    size: float | None = None  # by default that in SIZES
    sensor: str | None = None  # by default the device's first, or the first virtual sensor
    asset: int = 0  # the asset's number
    device: int = 0  # the device's number within the asset

    @property
    def stop(self) -> int:
        return self.start + (1 if self.kind in ("resend", "leap", "spot") else self.frames)

    @property
    def amount(self) -> float:
        return SIZES.get(self.kind, 0.0) if self.size is None else self.size


def random_troubles(
    kinds: tuple[str, ...], devices: list[int], frames: range, length: int, seed: int
) -> tuple[Trouble, ...]:
    """Troubles of up to `length` frames for every asset. `devices` has each asset's count.

    Each asset gets one in every stretch of twice that length. The kinds take turns in random order.
    """
    random, troubles, turn = Random(seed), [], list[str]()
    for asset, count in enumerate(devices):
        spot = -SIZES["spot"]
        for stretch in frames[:: 2 * length]:
            turn = turn or random.sample(kinds, len(kinds))
            kind, start = turn.pop(), stretch + random.randrange(length)
            size = random.choice((5, -5, 60, -60, 1e6)) if kind == "clock" else None
            if kind == "spot":  # two in a row with the same error would bear each other out
                size = spot = -spot
            lasting = random.randint(length // 2, length)
            troubles.append(
                Trouble(kind, start, lasting, size, None, asset, random.randrange(count))
            )
    return tuple(each for each in troubles if each.stop <= frames.stop)
