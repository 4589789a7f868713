"""Any number of MQTT connections served from one thread.

Every device has a connection of its own, as it would on site: that is what gives it a will.
"""

import os
import selectors
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

RETRY_SECONDS = 0.5
CATCH_UP = 1000  # rounds of reading that `serve` may add when it is already late


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: bytes | None = field(default=None, repr=False)

    @property
    def url(self) -> str:
        return f"{'mqtts' if self.tls else 'mqtt'}://{self.host}:{self.port}"


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False


class Link:
    """One connection. While it is `wanted`, the network brings it back after every loss."""

    def __init__(
        self, client: Client, address: Address, filters: Sequence[str], birth: Message | None
    ) -> None:
        self.client = client
        self.wanted = True
        self.ready = False  # accepted by the broker, and subscribed
        self.problem = ""  # why the last attempt failed
        self._address = address
        self._filters = filters
        self._birth = birth
        client.on_connect = self._connected
        client.on_subscribe = self._subscribed

    def send(self, message: Message) -> bool:
        """False if the message was lost: firmware has no room to queue for an absent broker."""
        if not self.ready or self.client.want_write():
            return False
        return self.client.publish(message.topic, message.payload, retain=message.retain).rc == 0

    def leave(self) -> None:
        """Say goodbye, so that the will is not sent."""
        self.wanted = False
        self.client.disconnect()

    def crash(self) -> None:
        """Vanish, so that it is."""
        self.wanted = self.ready = False
        if isinstance(connection := self.client.socket(), socket.socket):
            with suppress(OSError):
                # TLS has a shutdown of its own, after which paho could not read.
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def connect(self) -> bool:
        """False if the broker cannot be reached. Its answer comes through `Network.serve`."""
        self.wanted = True
        try:
            self.client.connect(self._address.host, self._address.port)
        except OSError as error:
            self.problem = error.strerror or str(error)
            return False
        return True

    def _connected(self, client: Client, _data: Any, _flags: Any, reason: Any, _extra: Any) -> None:
        if reason.is_failure:
            self.problem = str(reason)
            return
        if self._birth:
            client.publish(self._birth.topic, self._birth.payload, retain=self._birth.retain)
        if self._filters:
            client.subscribe([(topic, 1) for topic in self._filters])
        self.ready = not self._filters

    def _subscribed(self, *_: Any) -> None:
        self.ready = True


class Network:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.links: list[Link] = []
        self._selector = selectors.DefaultSelector()
        self._next_round = 0.0

    def __enter__(self) -> "Network":
        return self

    def __exit__(self, *_: object) -> None:
        for link in self.links:
            link.leave()
            if unflushed := link.client.socket():
                unflushed.close()
            link.client.on_socket_close = None
        self._selector.close()

    @property
    def connected(self) -> bool:
        return all(link.ready for link in self.links if link.wanted)

    def add(self, name: str, *, birth: Message | None = None, will: Message | None = None) -> Link:
        """A connection that publishes."""
        client = self._client(name)
        if will:
            client.will_set(will.topic, will.payload, retain=will.retain)
        return self._attach(Link(client, self.address, (), birth))

    def listen(self, name: str, filters: Sequence[str], receive: Callable[[Message], None]) -> Link:
        """A connection that hands every matching message to `receive`."""
        client = self._client(name)
        # By filter, since amqtt also sends retained messages that only other clients asked for.
        for wanted in filters:
            client.message_callback_add(
                wanted,
                lambda _client, _data, message: receive(
                    Message(message.topic, bytes(message.payload), bool(message.retain))
                ),
            )
        return self._attach(Link(client, self.address, filters, None))

    def serve(self, until: float) -> None:
        """Read, write and reconnect until that monotonic time, and until nothing waits."""
        overtime = 0
        while overtime < CATCH_UP:
            if time.monotonic() >= self._next_round:
                self._tend()
            ready = self._selector.select(max(min(until, self._next_round) - time.monotonic(), 0))
            for key, _ in ready:
                _read(key.data.client)
            if time.monotonic() >= until:
                overtime += 1 if ready else CATCH_UP

    def wait_for(self, condition: Callable[[], object], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            self.serve(time.monotonic() + 0.001)
        return bool(condition())

    def _client(self, name: str) -> Client:
        # Two fleets on one broker must not evict each other's devices.
        identity = f"{name}-{os.getpid()}"
        client = Client(CallbackAPIVersion.VERSION2, identity, reconnect_on_failure=False)
        if self.address.tls:
            client.tls_set_context(self.address.tls)
        if self.address.username:
            client.username_pw_set(self.address.username, self.address.password)  # type: ignore[arg-type]
        return client

    def _attach(self, link: Link) -> Link:
        def opened(_client: Client, _data: Any, connection: Any) -> None:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._selector.register(connection, selectors.EVENT_READ, link)

        def closed(_client: Client, _data: Any, connection: Any) -> None:
            link.ready = False
            self._selector.unregister(connection)

        link.client.on_socket_open = opened
        link.client.on_socket_close = closed
        self.links.append(link)
        self._next_round = 0.0
        return link

    def _tend(self) -> None:
        reachable = True
        for link in self.links:
            if link.client.socket():
                link.client.loop_write()
                link.client.loop_misc()
            elif link.wanted and reachable:
                reachable = link.connect()
        self._next_round = time.monotonic() + RETRY_SECONDS


def _read(client: Client) -> None:
    client.loop_read()
    # Bytes that TLS has already decrypted never wake the selector.
    while isinstance(connection := client.socket(), ssl.SSLSocket) and connection.pending():
        client.loop_read()
    if client.want_write():
        client.loop_write()
