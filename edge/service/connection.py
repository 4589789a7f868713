"""A connection that comes back by itself and never blocks its owner's loop."""

import logging
import random
import select
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

from edge.service.session import Login, Session
from edge.service.tally import Tally
from edge.service.wire import Message

FIRST_RETRY = 0.25
LONGEST_RETRY = 4.0
SETTLED = 30.0  # a connection that ends sooner than this does not reset the back-off
FAREWELL = 0.7  # seconds allowed for the last messages to leave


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
            _, outcome = self._dialled.get()
            if isinstance(outcome, OSError):
                self._lose(outcome)
            else:
                self._open = outcome
        try:
            if self._open:
                self._open.tend()
        except OSError as error:
            self._lose(error)
        if self.session and self.session.forbidden:
            self.session.forbidden = False
            self._tally.warn("forbidden", "the broker refused a subscription; see its access rules")

    def hang_up(self) -> None:
        """Say `offline`, since a clean end sends no will, and go even if the broker is frozen."""
        if session := self.session:
            if self.login.will:
                session.publish(self.login.will, "offline", qos=1, retain=True)
            session.wire.send(b"\xe0\x00")  # DISCONNECT; paho's would close before it is sent
            until = time.monotonic() + FAREWELL
            # Closing with input unread would reset the link, and lose what the broker has not read.
            with suppress(OSError):
                while time.monotonic() < until:
                    session.wire.flush()
                    self.wait(until - time.monotonic())
                    session.receive()
        if self._open:
            self._open.wire.close()
        self.session = self._open = None

    def close(self) -> None:
        self.hang_up()
        self._ear.close()
        self.bell.close()

    def _dial(self, login: Login) -> None:
        session = Session(login, self._filters, self.max_payload)
        try:
            session.dial()
            self._dialled.put((login, session))
        except OSError as error:
            self._dialled.put((login, error))
        with suppress(OSError):
            self.bell.send(b"\0")

    def _greet(self, session: Session) -> None:
        # Whoever sees `online` knows that the gateway is listening.
        if self.login.will:
            session.publish(self.login.will, "online", qos=1, retain=True)
        self.session, self.problem, self._since = session, "", time.monotonic()
        self._tally.counts["connections"] += 1
        self._tally.warn("connected", f"connected to {self.login.address}", logging.INFO)

    def _lose(self, error: OSError) -> None:
        now = time.monotonic()
        if self.session and now - self._since > SETTLED:
            self._delay = FIRST_RETRY
        if self._open:
            self._open.wire.close()
        self.session = self._open = None
        self.problem = f"{self.login.address}: {error.strerror or error}"
        self._tally.warn(f"broker {type(error)}", self.problem)
        self._retry_at = now + self._delay * random.uniform(0.5, 1)
        self._delay = min(2 * self._delay, LONGEST_RETRY)
