"""The Sparkplug B parts of a running gateway. They outlast a reload, and idle unless configured."""

from collections.abc import Callable
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

from edge.bundle import Bundle
from edge.config.settings import Config
from edge.mqtt.client import Client
from edge.mqtt.lookup import SensorLookup
from edge.mqtt.router import Sink
from edge.mqtt.session import Session
from edge.mqtt.sparkplug.owners import Owners
from edge.mqtt.sparkplug.payload import payload_class
from edge.mqtt.stats import Stats

if TYPE_CHECKING:  # these take memory, so they are imported only when they are configured
    from edge.mqtt.sparkplug.edge_node import EdgeNode
    from edge.mqtt.sparkplug.host import Host
    from edge.mqtt.sparkplug.sampling import Sampler


def require_protobuf(config: Config) -> None:
    """Raise `InputError` if the configuration uses Sparkplug B, and protobuf is not installed."""
    if config.sparkplug_inputs or config.outputs.sparkplug:
        payload_class()


class SparkplugLinks:
    """The host that reads the inputs, and the edge node that publishes the results.

    `clock()` is the arrival time, and `file` keeps the edge node that each asset belongs to.
    Call `configure` before anything else.
    """

    def __init__(self, stats: Stats, clock: Callable[[], float], file: Path | None) -> None:
        self._stats, self._clock = stats, clock
        self._owners = Owners(file, stats)
        self._sampler: Sampler | None = None
        self._host: Host | None = None
        self._node: EdgeNode | None = None

    @property
    def outputs(self) -> "list[EdgeNode]":
        return [self._node] if self._node else []

    @property
    def client(self) -> Client | None:
        """The edge node's, for which the loop must wake."""
        return self._node.client if self._node else None

    @property
    def congested(self) -> bool:
        return bool(self._node and self._node.congested)

    @property
    def deadline(self) -> float:
        """The arrival time by which `maintain` must be called."""
        return self._sampler.deadline if self._sampler else inf

    def configure(
        self, config: Config, bundle: Bundle, lookup: SensorLookup, sink: Sink
    ) -> "Host | None":
        """Returns the host, if there is one. In a reload, call `flush` before changing the sink."""
        if self._sampler and self._host:
            self._sampler.configure(sink, bundle)
            self._host.configure(config, lookup)
        elif config.sparkplug_inputs:
            from edge.mqtt.sparkplug.host import Host
            from edge.mqtt.sparkplug.sampling import Sampler

            self._sampler = Sampler(sink, bundle, self._clock, self._stats)
            self._host = Host(config, lookup, self._sampler, self._stats, owners=self._owners)
        if self._node and self._node.identity == (config.outputs.sparkplug, config.name):
            self._node.reconfigure(config, bundle)
        else:
            if self._node:
                self._node.close()
            self._node = None
            if config.outputs.sparkplug:
                from edge.mqtt.sparkplug.edge_node import EdgeNode

                self._node = EdgeNode(config, bundle, self._stats)
        return self._host

    def maintain(self, session: Session | None) -> None:
        """`session` is the gateway's own, on which the inputs arrive."""
        if self._sampler and self._host:
            self._host.maintain(session)
            self._owners.save_if_due(self._clock())
            # While messages wait to be read, a value that seems unchanged may have changed.
            if self._clock() >= self._sampler.deadline and not (session and session.wait(0)):
                self._sampler.expire()
        if self._node:
            if not session:
                self._node.forget_all()
            self._node.maintain()

    def flush(self) -> None:
        """Pass on the readings that are waiting for the rest of their round."""
        if self._sampler:
            self._sampler.flush()

    def forget(self, asset: str) -> None:
        if self._node:
            self._node.forget(asset)

    def close(self) -> None:
        self._owners.close()
        if self._node:
            self._node.close()
