"""One MQTT connection, from the handshake until it is lost. A session is never reused."""

import socket
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from edge.config.broker import Login
from edge.service.wire import Message, Wire

# A broker whose host has rebooted says nothing until it is spoken to, so this bounds the recovery.
KEEPALIVE = 5


class Session(Client):
    """Its own methods raise `OSError`, with the cause in words, once the connection is lost."""

    def __init__(self, login: Login, filters: list[str], max_payload: int) -> None:
        super().__init__(CallbackAPIVersion.VERSION2, login.client_id, reconnect_on_failure=False)
        self.wire: Wire
        self.acknowledged: list[int] = []  # ids of QoS 1 messages, for the owner to collect
        self.subscribed = False
        self.forbidden = False  # whether the broker has refused a subscription
        self.login = login
        self.filters = filters
        self._max_payload = max_payload
        self._refusal = ""
        self._delivered: list[Message] = []
        self.connect_timeout = 3
        self.on_connect = self._note_answer
        self.on_subscribe = self._note_grants
        self.on_message = self._note_message
        self.on_publish = lambda _client, _data, mid, *_: self.acknowledged.append(mid)
        if login.username:
            self.username_pw_set(login.username, login.password)  # type: ignore[arg-type]
        if login.tls:
            self.tls_set_context(login.tls)
        if login.will:
            self.will_set(login.will, "offline", qos=1, retain=True)

    def dial(self) -> None:
        """Blocks until the socket is open. The broker's answer comes through `receive`."""
        self.connect(self.login.address.host, self.login.address.port, KEEPALIVE)

    def receive(self) -> list[Message] | None:
        messages = self.wire.receive()
        if messages is not None:
            # Under overload the answer to a ping waits behind the backlog. paho does not see the
            # readings, which show as well that the broker is alive.
            self._ping_t = 0.0
        while self.wire.for_paho:
            if self.loop_read() or not self.socket():
                raise ConnectionError(self._refusal or "the peer does not speak MQTT 3.1.1")
        if self._delivered:
            messages, self._delivered = [*(messages or ()), *self._delivered], []
        return messages

    def resubscribe(self, filters: list[str]) -> None:
        """The new come before the old go, so that no message falls between them."""
        old, self.filters = set(self.filters), filters
        if self.is_connected():
            self.subscribe([(each, 0) for each in filters])
            if dropped := sorted(old.difference(filters)):
                self.unsubscribe(dropped)

    def tend(self) -> None:
        """Keep the connection alive, and send what waits."""
        if self.loop_misc() or not self.socket():
            raise TimeoutError("the broker does not answer")
        self.loop_write()
        self.wire.flush()

    def _create_socket(self) -> Any:
        link: Any = super()._create_socket()
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.wire = Wire(link, self._max_payload)
        return self.wire

    def _note_answer(self, _: Client, _data: Any, _flags: Any, code: ReasonCode, _p: Any) -> None:
        if not code.is_failure:
            self.subscribe([(each, 0) for each in self.filters])
        elif str(code) in ("Not authorized", "Bad user name or password"):
            who = f'the login of "{self.login.username}"' if self.login.username else "a guest"
            self._refusal = f'the broker refused {who}; check "username" and "password_file"'
        else:
            self._refusal = f"the broker refused the connection: {str(code).lower()}"

    def _note_grants(self, _: Client, _data: Any, _mid: int, codes: list, _p: Any) -> None:
        self.subscribed = True
        self.forbidden |= any(code.is_failure for code in codes)

    def _note_message(self, _: Client, _data: Any, message: MQTTMessage) -> None:
        # Some brokers deliver at the publisher's QoS, whatever was subscribed.
        payload = bytes(message.payload) if len(message.payload) <= self.wire.max_payload else None
        self._delivered.append((message.topic.encode(), payload, bool(message.retain)))
