"""What a fleet is made of and what befalls it. Times are counted in frames."""

from dataclasses import dataclass, replace

from edge.errors import suggestion
from firmware_sim.device import Firmware
from firmware_sim.dialects import DIALECTS
from firmware_sim.incidents import FAULT_KINDS, PLANT_KINDS, Incident, Sensors

MOST_DEVICES = 1000
MOST_FRAMES = 10_000_000  # of all assets together; the scorecard remembers each
MOST_SPEED = 1_000_000
USUAL_SECONDS = 60.0
# A stamp must place a reading in its frame, so jitter, skew and rounding stay under half a period.
MOST_JITTER = MOST_SKEW = 0.15
MOST_ROUNDING = 0.15


@dataclass(frozen=True)
class Scenario:
    assets: int = 20
    frames: int = 720
    speed: float | None = None  # times real time; by default the run takes a minute
    seed: int = 0
    firmware: tuple[Firmware, ...] = (Firmware(),)  # for each asset in turn
    incidents: tuple[Incident, ...] = ()

    def firmware_of(self, asset: int) -> Firmware:
        return self.firmware[asset % len(self.firmware)]

    def pace(self, period: float) -> float:
        return self.speed or max(1.0, self.frames * period / USUAL_SECONDS)

    def problems(self, sensors: Sensors, period: float) -> list[str]:
        problems = []
        devices = sum(self.firmware_of(asset).devices for asset in range(self.assets))
        if devices > MOST_DEVICES:
            problems.append(f"assets: these have {devices:,} devices; at most {MOST_DEVICES:,}")
        if self.assets * self.frames > MOST_FRAMES:
            problems.append(f"frames: times the assets, at most {MOST_FRAMES:,}")
        physical = sensors.names[: sensors.physical]
        for index, firmware in enumerate(self.firmware):
            if problem := self._unsuited(firmware, physical, period):
                problems.append(f"firmware[{index}]: {problem}")
        for index, incident in enumerate(self.incidents):
            if problem := self._impossible(incident, physical):
                problems.append(f"incidents[{index}]: {problem}")
        return problems

    def _unsuited(self, firmware: Firmware, physical: tuple[str, ...], period: float) -> str:
        resolution = DIALECTS[firmware.dialect].resolution
        if firmware.devices > len(physical):
            return f"{firmware.devices} devices, but only {len(physical)} sensors are physical"
        if resolution is None and self.pace(period) != 1:
            return f"{firmware.dialect} payloads carry no time, so they need a speed of 1"
        if resolution is None and (odd := [name for name in physical if set(name) & set("/+#")]):
            return f'"{odd[0]}" cannot be a level of a topic; use a JSON dialect'
        if resolution and resolution > MOST_ROUNDING * period:
            return f"{firmware.dialect} stamps are too coarse for a period of {period:g} s"
        return ""

    def _impossible(self, incident: Incident, physical: tuple[str, ...]) -> str:
        if incident.asset >= self.assets:
            return f"no asset {incident.asset}; they are numbered 0 to {self.assets - 1}"
        if incident.start >= self.frames:
            return f"starts at frame {incident.start:,} of a run of {self.frames:,}"
        if incident.kind == "drift" and incident.sensors:
            return 'a drift moves the whole plant; for "sensors" that creep, use a ramp'
        for name in incident.sensors:
            if name not in physical:
                hint = suggestion(name, physical) or f"; those are {', '.join(physical)}"
                return f'"{name}" is not a physical sensor{hint}'
        return ""


def usual(outline: Scenario, sensors: Sensors, period: float) -> Scenario:
    """Every dialect that suits, mild habits, and each kind of incident on an asset of its own."""
    habits = Firmware(
        devices=min(3, sensors.physical, MOST_DEVICES // outline.assets),
        jitter=0.05,
        skew=0.02,
        adc_bits=12,
        sleep=0.0002,
        reboot=0.0002,
        loss=0.005,
        repeat=0.005,
        reorder=0.002,
    )
    spoken = (replace(habits, dialect=dialect) for dialect in DIALECTS)
    physical = sensors.names[: sensors.physical]
    firmware = tuple(each for each in spoken if not outline._unsuited(each, physical, period))
    start = outline.frames // 3
    incidents = tuple(
        Incident(kind, start, outline.frames if kind == "drift" else start // 3 + 1, asset=asset)
        for asset, kind in zip(range(outline.assets), PLANT_KINDS + FAULT_KINDS, strict=False)
    )
    return replace(outline, firmware=firmware or outline.firmware, incidents=incidents)
