"""One connection to the broker: paho, driven from the caller's loop through its public interface.

It adds what paho lacks: a bound on queued output, a keep-alive that tolerates a backlog, a
disconnect with a deadline, and errors that name their cause.
"""

import logging
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from select import select
from time import monotonic
from typing import Any, NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from edge.config.broker import Login
from edge.config.topics import ROOT

# The topic, the payload (None if it is over the size limit), and whether it was retained.
Message = tuple[str, bytes | None, bool]

# No input may lie under ROOT, so unsubscribing from this filter changes nothing.
UNUSED_FILTER = f"{ROOT}/keepalive"
TCP_CORK: int | None = getattr(socket, "TCP_CORK", None)  # Linux only
FILTERS_PER_SUBSCRIBE = 8  # some brokers, such as AWS IoT, take no more in one packet
NOT_MQTT = "the peer does not speak MQTT 3.1.1"


class Will(NamedTuple):
    """A message that the broker publishes when the connection is lost. It is not retained."""

    topic: str
    payload: bytes


@dataclass(frozen=True)
class ClientSettings:
    """The client's tuning values. Times are in seconds."""

    keepalive: int = 5
    """MQTT's keep-alive. A broker that has frozen or rebooted is noticed within twice this."""
    connect_timeout: float = 3.0
    """For the TCP connection, and again for the TLS handshake."""
    first_retry: float = 0.25
    """The delay before reconnecting. It doubles with each failure, and has random jitter."""
    longest_retry: float = 4.0
    """The delay doubles no further than this."""
    stable_after: float = 10.0
    """A connection that has lasted this long resets the delay."""
    warn_idle_after: float = 60.0
    """A subscription that has brought no message in this time is logged, once."""
    confirm_within: float = 5.0
    """Publishing is unconfirmed if a message of the client's own has not come back in this time."""
    recheck_interval: float = 30.0
    """Access rules can change, so publishing and refused subscriptions are tried this often."""
    disconnect_delay: float = 0.2
    """The pause before DISCONNECT, at which amqtt drops the messages it has not yet forwarded."""
    disconnect_timeout: float = 0.5
    """The longest wait, after that pause, for the broker to read the rest and close."""
    max_queued_bytes: int = 256 << 10
    """With more output than this waiting, the session is `congested`."""
    subscription_qos: int = 0
    """The highest QoS at which the broker is to deliver messages."""
    batch_messages: int = 64
    """Messages are read, and written, in batches of at most this many."""
    batch_bytes: int = 64 << 10
    """A batch that is being read also ends at this many bytes of payload."""


@dataclass(frozen=True)
class Receipt:
    """Tells whether the broker has acknowledged one QoS 1 message."""

    _info: paho.MQTTMessageInfo

    @property
    def acknowledged(self) -> bool:
        return self._info.rc == MQTTErrorCode.MQTT_ERR_SUCCESS and self._info.is_published()


class _ErrorLogger(logging.Logger):
    """Passes on the socket errors that paho logs, and spends little on its line for each packet."""

    def __init__(self, on_error: Callable[[OSError], None]) -> None:
        super().__init__("paho")
        self._on_error = on_error

    def log(self, level: int, msg: object, *args: object, **_: Any) -> None:
        if level >= logging.ERROR and args and isinstance(args[0], OSError):
            self._on_error(args[0])


class Session:
    """One MQTT connection, from the handshake until it is lost. It is never reused.

    Once it is lost, `receive`, `keep_alive` and `flush` raise `OSError` with the cause.
    """

    def __init__(
        self,
        login: Login,
        filters: list[str],
        max_payload: int,
        settings: ClientSettings,
        will: Will | None = None,
    ) -> None:
        self.login = login
        self.will = will
        self.max_payload = max_payload
        self.subscribed = False
        self.refused: list[str] = []  # the filters that the broker has refused
        self._filters = filters
        self._requests: dict[int | None, list[str]] = {}  # unanswered filters, by message id
        self._refusals: list[str] = []  # in the answers so far
        self._settings = settings
        self._socket: Any = None
        self._error: OSError | None = None
        self._received: list[Message] = []
        self._received_bytes = 0
        self._queued_bytes = 0  # published since paho's queue was last empty
        self._unwritten = 0  # messages published since the last attempt to write
        self._received_at = self._sent_at = 0.0
        self._readable = False  # whether `wait` has seen input that is still unread

        self._paho = client = paho.Client(
            CallbackAPIVersion.VERSION2, login.client_id, reconnect_on_failure=False
        )
        client.connect_timeout = settings.connect_timeout
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        # With this callback set, paho queues its output until `loop_write`.
        client.on_socket_register_write = lambda *_: None
        # paho returns one code for every socket error, and gives the error only to its logger.
        client.enable_logger(_ErrorLogger(self._on_error))
        if login.username:
            client.username_pw_set(login.username, login.password)  # type: ignore[arg-type]
        if login.tls:
            client.tls_set_context(login.tls)
        if login.will:
            client.will_set(login.will, "offline", qos=1, retain=login.retain)
        if will:
            client.will_set(*will, qos=1)

    def connect(self) -> None:
        """Block until the socket is open. `flush` and `receive` then do the MQTT handshake."""
        address = self.login.address
        self._paho.connect(address.host, address.port, self._settings.keepalive)
        self._socket = self._paho.socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._received_at = self._sent_at = monotonic()

    @property
    def congested(self) -> bool:
        """Whether callers should stop publishing. paho itself would queue without limit."""
        return self._queued_bytes > self._settings.max_queued_bytes

    @property
    def writing(self) -> bool:
        """Whether output is waiting for room in the socket."""
        return self._paho.want_write()

    def fileno(self) -> int:
        """The socket's descriptor, for `select`."""
        return self._socket.fileno()

    def wait(self, seconds: float, others: Sequence["socket.socket | Session"] = ()) -> list[Any]:
        """Sleep until this session or one of `others` is ready. Returns those with input."""
        link = self._socket
        # `select` sees neither a socket that paho has closed, nor input that TLS has decrypted.
        if not self._paho.socket() or (self.login.tls and link.pending()):
            return [link]
        writing = [link] if self._paho.want_write() else []
        readable = select([link, *others], writing, [], seconds if seconds > 0 else 0)[0]
        self._readable = link in readable
        return readable

    def receive(self) -> list[Message] | None:
        """The next batch of messages, which may be empty, or None if no input waits."""
        self._raise_if_lost()
        settings, read = self._settings, self._paho.loop_read
        # The message that ends a wait is usually alone, and reading an empty socket is costly.
        limit = 1 if self._readable else settings.batch_messages
        if not (self._readable or self.wait(0)):
            return None
        self._readable, self._received_at, self._received_bytes = False, monotonic(), 0
        messages = self._received = []
        try:
            for count in range(limit):
                if code := read():
                    if code == MQTTErrorCode.MQTT_ERR_PROTOCOL:
                        self._on_error(ConnectionError(NOT_MQTT))
                    break
                # paho reports success when the socket is empty too, so stop when nothing came.
                if len(messages) <= count or self._received_bytes > settings.batch_bytes:
                    break
        # paho's parser raises errors of several types on a malformed packet.
        except Exception as error:
            self._error = ConnectionError(f"{NOT_MQTT} ({type(error).__name__})")
        if not messages:
            self._raise_if_lost()
        return messages

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        """Queue a message at QoS 0."""
        self._paho.publish(topic, payload, retain=retain and self.login.retain)
        self._queued_bytes += len(topic) + len(payload)
        self._unwritten += 1
        if self._unwritten >= self._settings.batch_messages:
            self._write()

    def publish_with_receipt(self, topic: str, payload: bytes) -> Receipt:
        """Queue a message at QoS 1. The caller bounds how many are unacknowledged."""
        # paho's 16-bit message ids wrap around, and it refuses one that is still in flight.
        while True:
            info = self._paho.publish(topic, payload, qos=1)
            if info.rc != MQTTErrorCode.MQTT_ERR_QUEUE_SIZE:
                return Receipt(info)

    def resubscribe(self, filters: list[str]) -> None:
        """Subscribe to the new filters before leaving the old, so that no message is missed."""
        old, self._filters = set(self._filters), filters
        if self._paho.is_connected():
            self._subscribe(filters)
            for group in _in_groups(sorted(old.difference(filters))):
                self._paho.unsubscribe(group)

    def retry_refused(self) -> None:
        """Ask again for the refused filters. Asking for all would repeat the retained messages."""
        if self.refused and not self._requests:
            self._subscribe(self.refused)

    def watch(self, topic: str) -> None:
        """Subscribe to one more topic, until `unwatch`. A refusal is not reported."""
        self._paho.subscribe(topic)

    def unwatch(self, topic: str) -> None:
        self._paho.unsubscribe(topic)

    def keep_alive(self) -> None:
        """Show the broker that this end is alive, and raise `TimeoutError` if it is not.

        paho closes the connection when a ping's answer is late, as it is behind a backlog of
        messages. So its check runs only while nothing arrives. At other times any packet satisfies
        the broker, and if none has been sent, an UNSUBSCRIBE with no effect takes the ping's place.
        """
        self._raise_if_lost()
        now, keepalive = monotonic(), self._settings.keepalive
        if now - self._received_at < keepalive / 2 or self.wait(0):
            if now - self._sent_at >= keepalive and not self._paho.want_write():
                self._paho.unsubscribe(UNUSED_FILTER)
        elif self._paho.loop_misc() or not self._paho.socket():
            raise TimeoutError("the broker does not answer")

    def flush(self) -> None:
        """Send as much of the queued output as the socket takes without blocking."""
        self._write()
        self._raise_if_lost()

    def disconnect(self) -> None:
        """Send what is queued and then DISCONNECT. It returns on time even if the broker hangs."""
        with suppress(OSError):
            self._serve_until(monotonic() + self._settings.disconnect_delay)
            deadline = monotonic() + self._settings.disconnect_timeout
            # paho closes its socket straight after DISCONNECT. With input unread that would reset
            # the connection, and lose what the broker has not read. A duplicate keeps it open.
            link = self._socket
            with socket.fromfd(link.fileno(), link.family, link.type) as duplicate:
                self._paho.disconnect()
                with suppress(OSError):
                    self._serve_until(deadline)
                while (left := deadline - monotonic()) > 0:
                    duplicate.settimeout(left)
                    if not duplicate.recv(self._settings.batch_bytes):
                        break

    def close(self) -> None:
        """Close the socket at once. Unless `disconnect` came first, the broker sends the will."""
        self._socket.close()

    def _subscribe(self, filters: list[str]) -> None:
        self._requests, self._refusals = {}, []
        for group in _in_groups(filters):
            pairs = [(each, self._settings.subscription_qos) for each in group]
            self._requests[self._paho.subscribe(pairs)[1]] = group

    def _serve_until(self, deadline: float) -> None:
        """Send output and take acknowledgements. Incoming messages are discarded."""
        while (left := deadline - monotonic()) > 0:
            self.flush()
            self.wait(left)
            self.receive()

    def _write(self) -> None:
        several, self._unwritten = self._unwritten > 1, 0
        if not (self._paho.want_write() and self._paho.socket()):
            return
        # paho makes one system call per message. Corking lets them share TCP segments.
        if several:
            self._cork(True)
        self._paho.loop_write()
        if several:
            self._cork(False)
        self._sent_at = monotonic()
        if not self._paho.want_write():
            self._queued_bytes = 0

    def _cork(self, on: bool) -> None:
        if TCP_CORK is not None and self._paho.socket():
            self._socket.setsockopt(socket.IPPROTO_TCP, TCP_CORK, on)

    def _raise_if_lost(self) -> None:
        if self._error or not self._paho.socket():
            raise self._error or ConnectionResetError("the broker closed the connection")

    def _on_connect(self, _: Any, _data: Any, _flags: Any, code: ReasonCode, _extra: Any) -> None:
        if not code.is_failure:
            self._subscribe(self._filters)
        elif str(code) in ("Not authorized", "Bad user name or password"):
            who = f'the login of "{self.login.username}"' if self.login.username else "a guest"
            advice = 'check "username" and "password_file"'
            self._error = ConnectionError(f"the broker refused {who}; {advice}")
        else:
            self._error = ConnectionError(f"the broker refused the connection: {str(code).lower()}")

    def _on_subscribe(self, _: Any, _data: Any, mid: int, codes: list, _extra: Any) -> None:
        if group := self._requests.pop(mid, None):
            answers = zip(group, codes, strict=False)
            self._refusals += [each for each, code in answers if code.is_failure]
            if not self._requests:
                self.subscribed, self.refused = True, self._refusals

    def _on_message(self, _: Any, _data: Any, message: paho.MQTTMessage) -> None:
        try:
            topic = message.topic
        except UnicodeDecodeError as error:
            topic = error.object.decode(errors="replace")
        size = len(message.payload)
        payload = bytes(message.payload) if size <= self.max_payload else None
        self._received.append((topic, payload, bool(message.retain)))
        self._received_bytes += size

    def _on_error(self, error: OSError) -> None:
        self._error = self._error or error


def _in_groups(filters: list[str]) -> list[list[str]]:
    starts = range(0, len(filters), FILTERS_PER_SUBSCRIBE)
    return [filters[start : start + FILTERS_PER_SUBSCRIBE] for start in starts]
