"""Every key of `gateway.yaml`, with its default and how it is read."""

from dataclasses import dataclass
from pathlib import Path

from edge.config.broker import Address
from edge.config.document import list_of, load, number, parsed, path, section, setting
from edge.payloads.topics import Template, level


@dataclass(frozen=True)
class Input:
    topic: Template = setting(parsed(Template))
    time: str | None = setting(parsed(str), default=None)


@dataclass(frozen=True)
class Limits:
    assets: int = setting(number(1, 10_000, whole=True), default=1000)
    payload: int = setting(number(64, 16 << 20, whole=True), default=256 << 10)
    backlog: int = setting(number(10_000, 1_000_000, whole=True), default=20_000)


@dataclass(frozen=True)
class Config:
    inputs: tuple[Input, ...] = setting(list_of(section(Input)))
    name: str = setting(parsed(level), default="gateway")
    broker: Address = setting(parsed(Address.parse), default=Address())
    bundle: Path | None = setting(path, default=None)
    state: Path | None = setting(path, default=None)
    limits: Limits = setting(section(Limits), default=Limits())
    stats_every: float = setting(number(0.1, 86_400), default=5.0)


def load_config(file: Path) -> Config:
    return load(file, section(Config))
