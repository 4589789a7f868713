"""A connection that comes back by itself and never blocks its owner's loop."""

import logging
import random
import select
import socket
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

from edge.config.broker import Login
from edge.service.session import Session
from edge.service.tally import Tally, log
from edge.service.wire import Message

FIRST_RETRY = 0.25
LONGEST_RETRY = 4.0
SETTLED = 10.0  # seconds after which a connection counts as having worked
NOTHING_HEARD = 60.0  # seconds after which an empty subscription is worth a word
LAST_WORDS = 0.2  # seconds before DISCONNECT: amqtt drops what it has not yet passed on
FAREWELL = 0.5  # seconds after it, for the last messages to leave


class Connection:
    """Call `wait`, `receive` and `tend` in turn. `session` is set while the broker is there."""

    def __init__(self, login: Login, filters: Sequence[str], max_payload: int, tally: Tally):
        self.login = login
        self.max_payload = max_payload
        self.session: Session | None = None
        self.problem = ""  # why the last attempt or connection ended
        # Writing to `bell` ends a wait: the dialling thread and signals do.
        self._ear, self.bell = socket.socketpair()
        self._ear.setblocking(False)
        self.bell.setblocking(False)
        self._filters = list(filters)
        self._tally = tally
        self._open: Session | None = None  # set from the handshake on
        self._dialled: SimpleQueue[tuple[Login, Session | OSError]] = SimpleQueue()
        self._retry_at: float | None = 0.0  # None while dialling or connected
        self._delay = FIRST_RETRY
        self._since = 0.0
        self._doubted = False  # whether an empty subscription has been reported
        self._evictions = 0  # successive connections that were accepted and soon closed

    def wait(self, seconds: float) -> None:
        """Sleep until there is something to do, or at most `seconds`."""
        if self._retry_at is not None:
            seconds = min(seconds, self._retry_at - time.monotonic())
        wires: list[Any] = [self._open.wire] if self._open else []
        writing = [wire for wire in wires if wire.unsent]
        readable, _, _ = select.select([self._ear, *wires], writing, [], max(0.0, seconds))
        if self._ear in readable:
            self._ear.recv(4096)

    def receive(self, seconds: float) -> Iterator[list[Message]]:
        """What has arrived, read by read, for at most about `seconds`."""
        until = time.monotonic() + seconds
        try:
            while self._open and (messages := self._open.receive()) is not None:
                if not self.session and self._open.subscribed:
                    self._greet(self._open)
                yield messages
                if time.monotonic() > until:
                    return
        except OSError as error:
            self._lose(error)

    def tend(self) -> None:
        if self._retry_at is not None and time.monotonic() >= self._retry_at:
            self._retry_at = None
            # Name lookup and the TLS handshake block, for seconds if the network is down.
            Thread(target=self._dial, args=[self.login], daemon=True).start()
        if not self._dialled.empty():
            login, outcome = self._dialled.get()
            if isinstance(outcome, OSError):
                self._lose(outcome)
            elif login != self.login:
                outcome.wire.close()
                self._retry_at = 0.0
            else:
                self._open = outcome
                outcome.resubscribe(self._filters)
        try:
            if self._open:
                self._open.tend()
        except OSError as error:
            self._lose(error)
        if self.session and self.session.forbidden:
            self.session.forbidden = False
            self._tally.warn("forbidden", "the broker refused a subscription; see its access rules")
        unheard = self.session and not (self._doubted or self._tally.counts["messages"])
        if unheard and time.monotonic() > self._since + NOTHING_HEARD:
            self._doubted = True
            log.warning("subscribed, nothing received; check the topics and access rules")

    def change(self, login: Login, filters: Sequence[str], max_payload: int) -> None:
        """Stays connected unless the login is another."""
        if login != self.login and self._open:
            self._hang_up()
            self._retry_at = 0.0
        self.login, self._filters, self.max_payload = login, list(filters), max_payload
        if self._open:
            self._open.wire.max_payload = max_payload
            self._open.resubscribe(self._filters)

    def announce(self, status: bytes = b"online") -> None:
        if self.session and self.login.will:
            self.session.wire.publish(self.login.will.encode(), status, retain=True)

    def close(self) -> None:
        self._hang_up()
        self._ear.close()
        self.bell.close()

    def _hang_up(self) -> None:
        """Say `offline`, since a clean end sends no will, and go even if the broker is frozen."""
        if session := self.session:
            self.announce(b"offline")
            with suppress(OSError):
                self._linger(session, LAST_WORDS)
                session.wire.send(b"\xe0\x00")  # DISCONNECT; paho's would close before it is sent
                self._linger(session, FAREWELL)
        if self._open:
            self._open.wire.close()
        self.session = self._open = None

    def _linger(self, session: Session, seconds: float) -> None:
        """Closing with input unread would reset the link, and lose what the broker has not read."""
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            session.wire.flush()
            self.wait(until - time.monotonic())
            session.receive()

    def _dial(self, login: Login) -> None:
        session = Session(login, self._filters, self.max_payload)
        try:
            session.dial()
            self._dialled.put((login, session))
        # Whatever went wrong, the loop must hear of it, or it would never dial again.
        except Exception as error:
            self._dialled.put((login, error if isinstance(error, OSError) else OSError(error)))
        with suppress(OSError):
            self.bell.send(b"\0")

    def _greet(self, session: Session) -> None:
        self.session, self.problem, self._since = session, "", time.monotonic()
        self.announce()  # only now, so that whoever sees `online` knows the gateway is listening
        self._tally.counts["connections"] += 1
        self._tally.warn("connected", f"connected to {self.login.address}", logging.INFO)

    def _lose(self, error: OSError) -> None:
        now = time.monotonic()
        settled = self.session and now - self._since > SETTLED
        if settled:
            self._delay = FIRST_RETRY
        evicted = self.session and not settled and isinstance(error, ConnectionError)
        self._evictions = self._evictions + 1 if evicted else 0
        cause = self._cause(error)
        self.problem = f"{self.login.address}: {cause}"
        self._tally.warn(cause[:20], self.problem)
        if self._open:
            self._open.wire.close()
        self.session = self._open = None
        self._retry_at = now + self._delay * random.uniform(0.5, 1)
        self._delay = min(2 * self._delay, LONGEST_RETRY)

    def _cause(self, error: OSError) -> str:
        if self._evictions > 1:
            return (
                f'dropped repeatedly: is another client using the id "{self.login.client_id}"? '
                'Give each gateway its own "name"'
            )
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                f"the broker's certificate is not trusted ({error.verify_message}); "
                "check tls.ca, the host name and this machine's date"
            )
        dropped = isinstance(error, ConnectionResetError | BrokenPipeError | ssl.SSLError)
        if self.session or not dropped:
            return str(error.strerror or error)
        if not self.login.tls:
            return "closed before answering; if this port expects TLS, use mqtts://"
        reason = getattr(error, "reason", None) or "connection closed"
        return (
            f"TLS failed ({reason.lower().replace('_', ' ')}); "
            "does this port speak TLS, and does it want another client certificate?"
        )
