"""Many MQTT connections, served from one thread by a selector.

Each simulated device has its own connection, as on a real site, so that each has its own last will.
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

MAINTENANCE_SECONDS = 0.5  # between rounds of keep-alives and reconnection attempts
MAX_LATE_READS = 1000  # rounds of reading after its deadline, so that `serve` always returns


@dataclass(frozen=True)
class Address:
    """A broker's address, and the credentials for it."""

    host: str
    port: int
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: bytes | None = field(default=None, repr=False)

    @property
    def url(self) -> str:
        return f"{'mqtts' if self.tls else 'mqtt'}://{self.host}:{self.port}"


class Message(NamedTuple):
    """One MQTT message."""

    topic: str
    payload: bytes
    retain: bool = False


class Link:
    """One MQTT connection. While it is `enabled`, its Network reconnects it after a loss."""

    def __init__(
        self, client: Client, address: Address, filters: Sequence[str], birth: Message | None
    ) -> None:
        self.client = client
        self.enabled = True
        self.ready = False  # accepted by the broker, and subscribed
        self.problem = ""  # why the last attempt failed
        self._address = address
        self._filters = filters
        self._birth = birth
        client.on_connect = self._connected
        client.on_subscribe = self._subscribed

    def send(self, message: Message) -> bool:
        """Publish at QoS 0. Returns False if the message was dropped: a device has no queue."""
        if not self.ready or self.client.want_write():
            return False
        return self.client.publish(message.topic, message.payload, retain=message.retain).rc == 0

    def disconnect(self) -> None:
        """Disconnect cleanly, so that the broker does not publish the last will."""
        self.enabled = False
        self.client.disconnect()

    def crash(self) -> None:
        """Drop the connection without a DISCONNECT, so that the broker publishes the last will."""
        self.enabled = self.ready = False
        if isinstance(connection := self.client.socket(), socket.socket):
            with suppress(OSError):
                # SSLSocket.shutdown also discards the TLS state, which paho needs to read.
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def connect(self) -> bool:
        """Start connecting; `ready` is set later. Returns False if the broker is unreachable."""
        self.enabled = True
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
    """A set of connections to one broker. They make progress in `serve` and `wait_for`."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.links: list[Link] = []
        self._selector = selectors.DefaultSelector()
        self._next_maintenance = 0.0

    def __enter__(self) -> "Network":
        return self

    def __exit__(self, *_: object) -> None:
        for link in self.links:
            link.disconnect()
            if unflushed := link.client.socket():
                unflushed.close()
            link.client.on_socket_close = None
        self._selector.close()

    @property
    def connected(self) -> bool:
        return all(link.ready for link in self.links if link.enabled)

    def add(self, name: str, *, birth: Message | None = None, will: Message | None = None) -> Link:
        """Add a connection for publishing. `birth` is published each time that it connects."""
        client = self._client(name)
        if will:
            client.will_set(will.topic, will.payload, retain=will.retain)
        return self._attach(Link(client, self.address, (), birth))

    def listen(self, name: str, filters: Sequence[str], receive: Callable[[Message], None]) -> Link:
        """Add a connection that passes each message matching `filters` to `receive`."""
        client = self._client(name)
        # One callback per filter, because the amqtt broker also delivers retained messages that
        # only other clients subscribed to.
        for topic_filter in filters:
            client.message_callback_add(
                topic_filter,
                lambda _client, _data, message: receive(
                    Message(message.topic, bytes(message.payload), bool(message.retain))
                ),
            )
        return self._attach(Link(client, self.address, filters, None))

    def serve(self, until: float) -> None:
        """Read, write and reconnect until the monotonic time `until`, then read what is left."""
        late_reads = 0
        while late_reads < MAX_LATE_READS:
            if time.monotonic() >= self._next_maintenance:
                self._maintain()
            ready = self._selector.select(
                max(min(until, self._next_maintenance) - time.monotonic(), 0)
            )
            for key, _ in ready:
                _read(key.data.client)
            if time.monotonic() >= until:
                late_reads += 1 if ready else MAX_LATE_READS

    def wait_for(self, condition: Callable[[], object], seconds: float) -> bool:
        """Serve until `condition()` is true or `seconds` have passed. Returns whether it is."""
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            self.serve(time.monotonic() + 0.001)
        return bool(condition())

    def _client(self, name: str) -> Client:
        # A broker disconnects a client whose id is reused, so each process needs its own ids.
        client_id = f"{name}-{os.getpid()}"
        client = Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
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
        self._next_maintenance = 0.0
        return link

    def _maintain(self) -> None:
        """Flush output, send keep-alives, and reconnect until one attempt fails."""
        reachable = True
        for link in self.links:
            if link.client.socket():
                link.client.loop_write()
                link.client.loop_misc()
            elif link.enabled and reachable:
                reachable = link.connect()
        self._next_maintenance = time.monotonic() + MAINTENANCE_SECONDS


def _read(client: Client) -> None:
    client.loop_read()
    # Bytes that TLS has already decrypted never wake the selector.
    while isinstance(connection := client.socket(), ssl.SSLSocket) and connection.pending():
        client.loop_read()
    if client.want_write():
        client.loop_write()
