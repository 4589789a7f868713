"""The MQTT client. It opens a new `Session` whenever one is lost, and says what is wrong."""

import logging
import random
import socket
import ssl
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from queue import SimpleQueue
from select import select
from threading import Thread
from time import monotonic

from edge.config.broker import Login
from edge.mqtt.loopback import Loopback
from edge.mqtt.session import ClientSettings, Message, Session, Will
from edge.mqtt.stats import Stats, log

WRITE_RETRY = 0.01  # seconds between attempts to write to a full socket that `select` only reads


class Client:
    """A connection to the broker that is restored when lost, and never blocks the caller's loop.

    Call `wait`, `receive` and `maintain` in turn. `session` is set while the client is connected
    and its subscriptions are answered, and `problem` says why the last attempt or connection ended.
    Writing a byte to `waker`, as a signal handler or another thread may, ends a `wait`.

    `auxiliary` holds the filters that bring no readings, such as those of commands. For a login
    without a status topic, `will(n)` may give the will of the connection that follows n others.
    """

    def __init__(
        self,
        login: Login,
        filters: Sequence[str],
        max_payload: int,
        stats: Stats,
        settings: ClientSettings | None = None,
        will: Callable[[int], Will] | None = None,
    ) -> None:
        self.session: Session | None = None
        self.problem = ""
        self.behind = False  # whether the last `receive` ran out of time before it had read all
        self.auxiliary: Collection[str] = ()
        self._wakeups, self.waker = socket.socketpair()
        self._wakeups.setblocking(False)
        self.waker.setblocking(False)
        self._login = login
        self._filters = list(filters)
        self._max_payload = max_payload
        self._stats = stats
        self._will, self._connections = will, 0
        self._settings = settings or ClientSettings()
        self._open: Session | None = None  # like `session`, but also during the handshake
        self._attempts: SimpleQueue[Session | OSError] = SimpleQueue()  # from `_connect`'s thread
        self._retry_at: float | None = 0.0  # None while connecting or connected
        self._retry_delay = self._settings.first_retry
        self._connected_at = 0.0
        self._warned_idle = False
        self._loopback = Loopback(self._settings.confirm_within)
        self._said_online = False
        self._logged_warning = ""
        self._recheck_at = self._sample_at = 0.0
        self._evictions = 0  # successive connections that the broker accepted and soon closed

    @property
    def listening(self) -> bool:
        """Whether the broker has granted a subscription that can bring readings."""
        if not self.session:
            return False
        refused = self.session.refused
        return not refused or bool(set(self._filters).difference(self.auxiliary, refused))

    @property
    def confirming(self) -> bool:
        """Whether a message of the client's own is on its way back, and not yet overdue."""
        return self._loopback.waiting

    @property
    def warning(self) -> str:
        """What the broker's access rules seem to deny on this connection, if anything."""
        found = []
        if self.session and self.session.refused:
            filters = ", ".join(self.session.refused)
            found.append(f"the broker refused the subscription to {filters}; see its access rules")
        if self.session and (topics := ", ".join(self._loopback.overdue)):
            found.append(
                f"publishing is unconfirmed: nothing sent to {topics} has come back. The broker's "
                "access rules deny either writing there, so that the output is lost, or reading it"
            )
        return "; ".join(found)

    def wait(self, seconds: float, other: "Client | None" = None) -> None:
        """Sleep until there is something to do, here or for `other`, or at most `seconds`."""
        watched: list[socket.socket | Session] = []
        for client in (self, other) if other else (self,):
            watched.append(client._wakeups)
            if client._retry_at is not None:
                seconds = min(seconds, client._retry_at - monotonic())
        if other and other._open:
            if other._open.wait(0):
                return
            watched.append(other._open)
            if other._open.writing:
                seconds = min(seconds, WRITE_RETRY)
        if self._open:
            readable = self._open.wait(seconds, watched)
        else:
            readable = select(watched, [], [], max(0.0, seconds))[0]
        if self._wakeups in readable:
            self._wakeups.recv(4096)

    def receive(self, seconds: float) -> Iterator[list[Message]]:
        """Batches of the messages that have arrived, for at most about `seconds`."""
        deadline, self.behind = monotonic() + seconds, False
        try:
            while self._open and (messages := self._open.receive()) is not None:
                if not self.session and self._open.subscribed:
                    self._on_subscribed(self._open)
                yield self._loopback.receive(self._open, messages)
                if monotonic() > deadline:
                    self.behind = bool(self._open and self._open.wait(0))
                    return
        except OSError as error:
            self._on_lost(error)

    def discard_unread(self) -> None:
        """Connect afresh, which empties the broker's queue. How much that held is not known."""
        self._stats.drop("overload", "all messages that waited unread at the broker")
        self._on_lost(OSError("messages come faster than they can be read; connecting afresh"))

    def maintain(self) -> None:
        """Reconnect if that is due, keep the connection alive, and send the queued output."""
        if self._retry_at is not None and monotonic() >= self._retry_at:
            self._retry_at = None
            # Name lookup and the TLS handshake block, for seconds if the network is down.
            Thread(target=self._connect, args=[self._login], daemon=True).start()
        if not self._attempts.empty():
            self._adopt(self._attempts.get())
        try:
            if self.session:
                self._check_access(self.session)
            if self._open:
                self._open.keep_alive()
        except OSError as error:
            self._on_lost(error)
        self.flush()

    def flush(self) -> None:
        """Only send the queued output."""
        try:
            if self._open:
                self._open.flush()
        except OSError as error:
            self._on_lost(error)

    def reconfigure(self, login: Login, filters: Sequence[str], max_payload: int) -> None:
        """Apply new settings. The connection is kept unless the login has changed."""
        if login != self._login and self._open:
            self._disconnect()
            self._retry_at = 0.0
        self._login, self._filters, self._max_payload = login, list(filters), max_payload
        if self._open:
            self._open.max_payload = max_payload
            self._open.resubscribe(self._filters)

    def publish_status(self) -> None:
        """Publish `online` on the will's topic if the client is `listening`, and else `offline`."""
        self._said_online = self.listening
        if self.session and (topic := self._login.will):
            self._loopback.expect(topic)
            self.session.publish(topic, b"online" if self.listening else b"offline", retain=True)

    def confirm_next(self, topic: str) -> None:
        """Call before publishing on `topic`. Now and then, it checks that the message gets out."""
        if self.session and monotonic() >= self._sample_at:
            self._sample_at = monotonic() + self._settings.recheck_interval
            self._loopback.sample(self.session, topic)

    def close(self) -> None:
        self._disconnect()
        self._wakeups.close()
        self.waker.close()

    def _connect(self, login: Login) -> None:
        try:
            will = self._will(self._connections) if self._will else None
            session = Session(login, self._filters, self._max_payload, self._settings, will)
            session.connect()
            self._connections += 1
            self._attempts.put(session)
        # Any failure must reach the loop, or it would never try again.
        except Exception as error:
            self._attempts.put(error if isinstance(error, OSError) else OSError(error))
        with suppress(OSError):
            self.waker.send(b"\0")

    def _adopt(self, attempt: Session | OSError) -> None:
        """Take the outcome of `_connect`, during which the settings may have changed."""
        if isinstance(attempt, OSError):
            self._on_lost(attempt)
        elif attempt.login != self._login:
            attempt.close()
            self._retry_at = 0.0
        else:
            self._open = attempt
            attempt.max_payload = self._max_payload
            attempt.resubscribe(self._filters)

    def _disconnect(self) -> None:
        if self.session:
            if self._login.will:  # the broker sends no will after a clean disconnect
                self.session.publish(self._login.will, b"offline", retain=True)
            if self.session.will:
                self.session.publish_with_receipt(*self.session.will)
            self.session.disconnect()
        if self._open:
            self._open.close()
        self.session = self._open = None

    def _check_access(self, session: Session) -> None:
        """Keep the status true, retry what the broker denies, and log it."""
        now = monotonic()
        self._loopback.expire(session)
        if recheck := now >= self._recheck_at:
            self._recheck_at = now + self._settings.recheck_interval
            session.retry_refused()
        unheard = self._login.will in self._loopback.overdue
        if self.listening != self._said_online or (recheck and unheard):
            self.publish_status()
        if (warning := self.warning) != self._logged_warning and (warning or not self.confirming):
            self._logged_warning = warning
            log.warning("%s", warning or "the broker no longer denies anything")
        idle = self._said_online and not (self._warned_idle or self._stats.counts["messages"])
        has_inputs = idle and set(self._filters).difference(self.auxiliary)
        if has_inputs and now > self._connected_at + self._settings.warn_idle_after:
            self._warned_idle = True
            log.warning("subscribed, nothing received; check the topics and access rules")

    def _on_subscribed(self, session: Session) -> None:
        self.session, self.problem, self._connected_at = session, "", monotonic()
        self._loopback = Loopback(self._settings.confirm_within)
        self._sample_at, self._recheck_at = 0.0, monotonic() + self._settings.recheck_interval
        self.publish_status()  # only now, so that `online` means that the gateway is listening
        self._stats.counts["connections"] += 1
        self._stats.warn("connected", f"connected to {self._login.address}", logging.INFO)

    def _on_lost(self, error: OSError) -> None:
        now, settings = monotonic(), self._settings
        stable = self.session and now - self._connected_at > settings.stable_after
        if stable:
            self._retry_delay = settings.first_retry
        evicted = self.session and not stable and isinstance(error, ConnectionError)
        self._evictions = self._evictions + 1 if evicted else 0
        cause = self._explain(error)
        self.problem = f"{self._login.address}: {cause}"
        self._stats.warn(cause[:20], self.problem)
        if self._open:
            self._open.close()
        self.session = self._open = None
        self._retry_at = now + self._retry_delay * random.uniform(0.5, 1)
        self._retry_delay = min(2 * self._retry_delay, settings.longest_retry)

    def _explain(self, error: OSError) -> str:
        """The likely cause of `error`, and what the user can do about it."""
        # Under MQTT 3.1.1 such a broker closes the connection and gives no reason.
        or_retain = ""
        if self._login.retain and self._login.will:
            or_retain = ' (or, if the broker refuses retained messages, set "retain: false")'
        if self._evictions > 1:
            return (
                f'dropped repeatedly: is another client using the id "{self._login.client_id}"? '
                'Give each gateway its own "name"' + or_retain
            )
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                f"the broker's certificate is not trusted ({error.verify_message}); "
                "check tls.ca, the host name and this machine's date"
            )
        dropped = isinstance(error, ConnectionResetError | BrokenPipeError | ssl.SSLError)
        if self.session or not dropped:
            return str(error.strerror or error)
        if not self._login.tls:
            return f"closed before answering; if this port expects TLS, use mqtts://{or_retain}"
        reason = getattr(error, "reason", None) or "connection closed"
        return (
            f"TLS failed ({reason.lower().replace('_', ' ')}); "
            "does this port speak TLS, and does it want another client certificate?" + or_retain
        )
