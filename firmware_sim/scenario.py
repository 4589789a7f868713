"""A scenario: the assets, firmware, incidents and troubles of a simulated run, with checks."""

from dataclasses import dataclass, replace

from edge.errors import suggestion
from firmware_sim.device import Firmware
from firmware_sim.dialects import DIALECTS
from firmware_sim.incidents import FAULT_KINDS, PLANT_KINDS, Incident, Sensors
from firmware_sim.troubles import PHYSICAL_KINDS, VIRTUAL_KINDS, Trouble

MAX_DEVICES = 1000  # each needs a socket
MAX_FRAMES = 10_000_000  # of all assets together; the scorecard stores a time for each
MAX_SPEED = 1_000_000  # times real time
DEFAULT_RUN_SECONDS = 60.0
# In periods. Their sum stays under half a period, so that a timestamp falls in the right frame.
MAX_JITTER = MAX_SKEW = MAX_ROUNDING = 0.15
DEFAULT_DIALECTS = ("bare", "json", "tasmota", "zigbee2mqtt", "kepware", "telegraf")


@dataclass(frozen=True)
class Scenario:
    """What a fleet of simulated devices plays. The fields are the keys of a scenario file."""

    assets: int = 20
    frames: int = 720  # the length of the run
    speed: float | None = None  # times real time; by default the run takes a minute
    seed: int = 0
    firmware: tuple[Firmware, ...] = (Firmware(),)  # for each asset in turn
    incidents: tuple[Incident, ...] = ()
    troubles: tuple[Trouble, ...] = ()

    def firmware_of(self, asset: int) -> Firmware:
        return self.firmware[asset % len(self.firmware)]

    def effective_speed(self, period: float) -> float:
        """The speed in multiples of real time, for frames that are `period` seconds apart."""
        return self.speed or max(1.0, self.frames * period / DEFAULT_RUN_SECONDS)

    def problems(self, sensors: Sensors, period: float) -> list[str]:
        """One message for each reason why it cannot be played with these sensors and period."""
        problems = []
        devices = sum(self.firmware_of(asset).devices for asset in range(self.assets))
        if devices > MAX_DEVICES:
            problems.append(f"assets: these have {devices:,} devices; at most {MAX_DEVICES:,}")
        if self.assets * self.frames > MAX_FRAMES:
            problems.append(f"frames: times the assets, at most {MAX_FRAMES:,}")
        physical = sensors.physical
        for index, firmware in enumerate(self.firmware):
            if problem := self._firmware_problem(firmware, physical, period):
                problems.append(f"firmware[{index}]: {problem}")
        for index, incident in enumerate(self.incidents):
            if problem := self._incident_problem(incident, physical):
                problems.append(f"incidents[{index}]: {problem}")
        for index, trouble in enumerate(self.troubles):
            if problem := self._trouble_problem(trouble, sensors):
                problems.append(f"troubles[{index}]: {problem}")
        return problems

    def _trouble_problem(self, trouble: Trouble, sensors: Sensors) -> str:
        if trouble.asset >= self.assets:
            return f"no asset {trouble.asset}; they are numbered 0 to {self.assets - 1}"
        if trouble.device >= (devices := self.firmware_of(trouble.asset).devices):
            return f"no device {trouble.device}; they are numbered 0 to {devices - 1}"
        if trouble.start >= self.frames:
            return f"starts at frame {trouble.start:,} of a run of {self.frames:,}"
        if trouble.kind in PHYSICAL_KINDS:
            allowed = sensors.physical[trouble.device :: devices]
        elif trouble.kind not in VIRTUAL_KINDS:
            return f'{trouble.kind} takes no "sensor"' if trouble.sensor else ""
        elif not (allowed := sensors.virtual):
            return f"{trouble.kind} needs a virtual sensor, and the bundle has none"
        if trouble.sensor and trouble.sensor not in allowed:
            return f'"{trouble.sensor}" cannot have it; use one of {", ".join(allowed)}'
        return ""

    def _firmware_problem(
        self, firmware: Firmware, physical: tuple[str, ...], period: float
    ) -> str:
        resolution = DIALECTS[firmware.dialect].timestamp_resolution
        if firmware.devices > len(physical):
            return f"{firmware.devices} devices, but only {len(physical)} sensors are physical"
        if resolution is None and self.effective_speed(period) != 1:
            return f"{firmware.dialect} payloads carry no time, so they need a speed of 1"
        if resolution is None and (
            invalid := [name for name in physical if set(name) & set("/+#")]
        ):
            return f'"{invalid[0]}" cannot be a level of a topic; use a JSON dialect'
        if resolution and resolution > MAX_ROUNDING * period:
            return f"{firmware.dialect} stamps are too coarse for a period of {period:g} s"
        return ""

    def _incident_problem(self, incident: Incident, physical: tuple[str, ...]) -> str:
        if incident.asset >= self.assets:
            return f"no asset {incident.asset}; they are numbered 0 to {self.assets - 1}"
        if incident.start >= self.frames:
            return f"starts at frame {incident.start:,} of a run of {self.frames:,}"
        if incident.kind == "drift" and incident.sensors:
            return 'a drift moves the whole plant; to move only some "sensors", use a ramp'
        for name in incident.sensors:
            if name not in physical:
                hint = suggestion(name, physical) or f"; those are {', '.join(physical)}"
                return f'"{name}" is not a physical sensor{hint}'
        return ""


def default_scenario(outline: Scenario, sensors: Sensors, period: float) -> Scenario:
    """The default scenario, with the size, speed and seed of `outline`.

    It uses the default payload formats that suit the speed, slightly imperfect firmware, and one
    incident of each kind, each on a different asset.
    """
    imperfect = Firmware(
        devices=min(3, sensors.physical_count, MAX_DEVICES // outline.assets),
        jitter=0.05,
        skew=0.02,
        adc_bits=12,
        sleep=0.0002,
        reboot=0.0002,
        loss=0.005,
        repeat=0.005,
        reorder=0.002,
    )
    candidates = (replace(imperfect, dialect=dialect) for dialect in DEFAULT_DIALECTS)
    physical = sensors.physical
    firmware = tuple(
        each for each in candidates if not outline._firmware_problem(each, physical, period)
    )
    start = outline.frames // 3
    incidents = tuple(
        Incident(kind, start, outline.frames if kind == "drift" else start // 3 + 1, asset=asset)
        for asset, kind in zip(range(outline.assets), PLANT_KINDS + FAULT_KINDS, strict=False)
    )
    return replace(outline, firmware=firmware or outline.firmware, incidents=incidents)
