"""Any number of MQTT connections served from one thread.

Every device has a connection of its own, as it would on site: that is what gives it a will.
"""

import selectors
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

RETRY_SECONDS = 0.5


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    @property
    def url(self) -> str:
        return f"{'mqtts' if self.tls else 'mqtt'}://{self.host}:{self.port}"


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False


class Link:
    """One connection. While it is `wanted`, the network brings it back after every loss."""

    def __init__(self, client: Client, filters: Sequence[str], birth: Message | None) -> None:
        self.client = client
        self.wanted = True
        self.ready = False  # accepted by the broker, and subscribed
        self.problem = "no answer"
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

    def add(self, name: str, *, birth: Message | None = None, will: Message | None = None) -> Link:
        """A connection that publishes."""
        client = self._client(name)
        if will:
            client.will_set(will.topic, will.payload, retain=will.retain)
        return self._attach(Link(client, (), birth))

    def listen(self, name: str, filters: Sequence[str], receive: Callable[[Message], None]) -> Link:
        """A connection that hands every matching message to `receive`."""
        client = self._client(name)
        client.on_message = lambda _client, _data, message: receive(
            Message(message.topic, bytes(message.payload), bool(message.retain))
        )
        return self._attach(Link(client, filters, None))

    def serve(self, until: float) -> None:
        """Read, write and reconnect until that monotonic time, and at least once."""
        while True:
            if time.monotonic() >= self._next_round:
                self._tend()
            wait = min(until, self._next_round) - time.monotonic()
            for key, _ in self._selector.select(max(wait, 0)):
                _read(key.data.client)
            if time.monotonic() >= until:
                return

    def wait_for(self, condition: Callable[[], object], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            self.serve(time.monotonic() + 0.01)
        return bool(condition())

    def _client(self, name: str) -> Client:
        client = Client(CallbackAPIVersion.VERSION2, name, reconnect_on_failure=False)
        if self.address.tls:
            client.tls_set_context(self.address.tls)
        if self.address.username:
            client.username_pw_set(self.address.username, self.address.password)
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
                try:
                    link.client.connect(self.address.host, self.address.port)
                except OSError as error:
                    link.problem = error.strerror or str(error)
                    reachable = False
        self._next_round = time.monotonic() + RETRY_SECONDS


def _read(client: Client) -> None:
    client.loop_read()
    # Bytes that TLS has already decrypted never wake the selector.
    while isinstance(connection := client.socket(), ssl.SSLSocket) and connection.pending():
        client.loop_read()
    if client.want_write():
        client.loop_write()
