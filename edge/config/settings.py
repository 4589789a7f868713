"""The top level of `gateway.yaml`: each key, its default, and how it is read.

An asset is one monitored machine or room. A frame is the readings of its sensors at one time.
"""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from ipaddress import ip_address
from pathlib import Path

from edge.config.broker import Address, Login, Tls, credential, read_password, secret_file
from edge.config.document import (
    Entry,
    flag,
    list_of,
    load,
    mapping_of,
    number,
    parsed,
    path,
    section,
    setting,
)
from edge.config.inputs import Input, SensorSettings
from edge.config.sparkplug import SparkplugInput
from edge.config.topics import ROOT, level

COMMANDS = ("accept", "mute", "verify")


def _commands(entry: Entry) -> tuple[str, ...]:
    """A list of commands; or `true`, which allows only the first, or `false`."""
    with suppress(ValueError):
        return COMMANDS[: flag(entry)]
    names = tuple(item.text for item in entry.items())
    if unknown := [name for name in names if name not in COMMANDS]:
        raise ValueError(f'"{unknown[0]}" is not true, false, or one of {", ".join(COMMANDS)}')
    return names


def _input(entry: Entry) -> Input | SparkplugInput:
    return section(SparkplugInput if entry.has("sparkplug") else Input)(entry)


def _share(text: str) -> tuple[int, int]:
    """Parses "2/3": this gateway is the second of three that divide the assets between them."""
    found = re.fullmatch(r"([0-9]{1,3}) *(?:/|of) *([0-9]{1,3})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError(f'"{text}" is not a share such as 1/2 or 2/2')
    return int(found[1]), int(found[2])


@dataclass(frozen=True)
class Outputs:
    """The `outputs` section: what is published besides the `readings` topic."""

    per_sensor: bool = setting(flag, default=False)
    influx: bool = setting(flag, default=False)
    home_assistant: bool = setting(flag, default=False)
    discovery_prefix: str = setting(parsed(level), default="homeassistant")
    sparkplug: str | None = setting(parsed(level), default=None)  # the group


@dataclass(frozen=True)
class Limits:
    """The `limits` section: the most assets, bytes in a payload, and frames waiting."""

    assets: int = setting(number(1, 10_000, whole=True), default=1000)
    payload: int = setting(number(64, 16 << 20, whole=True), default=256 << 10)
    backlog: int = setting(number(10_000, 1_000_000, whole=True), default=20_000)


@dataclass(frozen=True)
class Recording:
    """The `record` section: where readings are recorded, how many, and whether by `run` too."""

    folder: Path | None = setting(path, default=None)
    megabytes: float = setting(number(0.001, 1_000_000), default=500.0)
    rolling: bool = setting(flag, default=False)


@dataclass(frozen=True)
class Endpoint:
    """An address of this machine on which to listen."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        """A port alone means loopback. Other names are refused, since a lookup could hang a reload.

        >>> print(Endpoint.parse("9464"), Endpoint.parse("localhost:80"), Endpoint.parse("[::]:80"))
        127.0.0.1:9464 127.0.0.1:80 [::]:80
        """
        host, colon, port = text.rpartition(":")
        host = host.strip("[]") if colon and host != "localhost" else "127.0.0.1"
        with suppress(ValueError):
            if 0 < int(port) < 65_536:
                return cls(str(ip_address(host)), int(port))
        raise ValueError(f'"{text}" is not an IP address and a port, such as 127.0.0.1:9464')

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Config:
    """The whole of `gateway.yaml`. docs/gateway.md describes each key."""

    inputs: tuple[Input | SparkplugInput, ...] = setting(list_of(_input))
    sensors: dict[str, SensorSettings] = setting(
        mapping_of(section(SensorSettings)), default_factory=dict
    )
    name: str = setting(parsed(level), default="gateway")
    bundle: Path | None = setting(path, default=None)  # the folder of trained models
    state: Path | None = setting(path, default=None)  # the folder for what must survive a restart

    broker: Address = setting(parsed(Address.parse), default=Address())
    client_id: str | None = setting(parsed(level), default=None)
    username: str | None = setting(parsed(str), default=None)
    password_file: Path | None = setting(secret_file, default=None)
    tls: Tls | None = setting(section(Tls), default=None)
    retain: bool = setting(flag, default=True)

    assets: tuple[str, ...] = setting(list_of(parsed(str)), default=())
    share: tuple[int, int] = setting(parsed(_share), default=(1, 1))
    outputs: Outputs = setting(section(Outputs), default=Outputs())
    commands: tuple[str, ...] = setting(_commands, default=())
    stats_every: float = setting(number(0.1, 86_400), default=5.0)
    metrics: Endpoint | None = setting(parsed(Endpoint.parse), default=None)  # for Prometheus
    limits: Limits = setting(section(Limits), default=Limits())
    record: Recording = setting(section(Recording), default=Recording())

    def __post_init__(self) -> None:
        if self.tls and self.broker.scheme != "mqtts":
            raise ValueError('"tls" is set, so "broker" must start with mqtts://')
        if self.password_file and not self.username:
            raise ValueError('"password_file" needs "username"')
        aliases = [alias for each in self.sensors.values() for alias in each.alias]
        if len(set(aliases)) < len(aliases):
            raise ValueError(
                f'sensors: the alias "{max(aliases, key=aliases.count)}" is used twice'
            )

    @property
    def topic_inputs(self) -> list[Input]:
        return [each for each in self.inputs if isinstance(each, Input)]

    @property
    def sparkplug_inputs(self) -> list[SparkplugInput]:
        return [each for each in self.inputs if isinstance(each, SparkplugInput)]

    @property
    def prefix(self) -> str:
        """The start of every topic that this gateway publishes."""
        return f"{ROOT}/{self.name}"

    @property
    def state_folder(self) -> Path | None:
        from_systemd = os.environ.get("STATE_DIRECTORY", "").split(":")[0]
        return self.state or (Path(from_systemd) if from_systemd else None)

    def serves(self, asset: str) -> bool:
        """Whether this gateway handles the asset. Gateways divide assets by a hash of the name."""
        if self.assets and not any(asset == a or fnmatchcase(asset, a) for a in self.assets):
            return False
        part, parts = self.share
        return int.from_bytes(hashlib.sha256(asset.encode()).digest()[:8]) % parts == part - 1

    def login(self) -> Login:
        file = self.password_file or credential("password")
        return Login(
            self.broker,
            self.client_id or f"{ROOT}-{self.name}",
            self.username,
            (read_password(file) or None) if file and self.username else None,
            (self.tls or Tls()).context() if self.broker.scheme == "mqtts" else None,
            f"{self.prefix}/status",
            self.retain,
        )


def load_config(file: Path) -> Config:
    config = load(file, section(Config))
    folder = config.record.folder or (config.state_folder or file.parent) / "recording"
    return replace(config, record=replace(config.record, folder=folder))
