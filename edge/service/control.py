"""The local socket through which `activate` and `rollback` reach a running gateway.

A signal would bring no answer, and needs a process id, which may be stale. This is a Unix socket in
Linux's abstract namespace. It needs no writable folder, cannot be reached from the network, and
disappears with the process.

Such a name has no owner, and any user may take one that is free. So it ends in a random part, after
a hash of the configuration's path, and each end asks the kernel who the other is:

- The gateway serves only root and its own user, as only they could signal it.
- A command believes only root, its own user, the configuration's owner and the service's account.

A connection carries one line, `report` or `reload`, and gets one line back: a `Report` as JSON.
"""

import errno
import hashlib
import json
import os
import re
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from edge.errors import InputError
from edge.mqtt.stats import log
from edge.service.loop_calls import LoopCalls

REPORT, RELOAD, DENIED = b"report\n", b"reload\n", b"denied\n"
REQUEST_TIMEOUT = 5.0  # seconds for which a client that says nothing can hold up the next
CREDENTIALS = struct.Struct("iII")  # Linux's `struct ucred`
SERVICE_ACCOUNT = "softgauge"  # as in systemd/softgauge.service
RANDOM_BYTES = 8  # at the end of a socket's name


class _Peer(NamedTuple):
    """The ids of the other end of a connection."""

    process: int
    user: int
    group: int


@dataclass(frozen=True)
class Report:
    """What a gateway says of itself, after the reload if one was asked for."""

    process: int
    label: str  # of the bundle that it runs
    loaded_from: str | None  # the checksum of that bundle's sensor map
    refusal: str | None  # why it did not reload


class ControlSocket:
    """The gateway's end, for the configuration in `file`.

    Create it before the bundle is read. A request then waits for a gateway that is still starting,
    which might otherwise go unnoticed and run the bundle that has just been replaced.
    """

    def __init__(self, file: Path) -> None:
        self._listener: socket.socket | None = None
        if sys.platform != "linux":
            return
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{_prefix(file)}{os.urandom(RANDOM_BYTES).hex()}")
        self._listener.listen()

    def start(self, calls: LoopCalls, answer: Callable[[bool], Report]) -> None:
        """Serves requests. The loop calls `answer` for each, with whether it is to reload."""
        if self._listener:
            Thread(target=self._serve, args=[self._listener, calls, answer], daemon=True).start()

    def close(self) -> None:
        if listener := self._listener:
            self._listener = None
            listener.shutdown(socket.SHUT_RDWR)  # ends the thread's wait in `accept`
            listener.close()

    def _serve(
        self, listener: socket.socket, calls: LoopCalls, answer: Callable[[bool], Report]
    ) -> None:
        while self._listener:
            with suppress(OSError), listener.accept()[0] as link, link.makefile("rb") as lines:
                link.settimeout(REQUEST_TIMEOUT)
                if _peer(link).user not in (0, os.geteuid()):
                    link.sendall(DENIED)
                elif (request := lines.readline(64)) in (REPORT, RELOAD):
                    report = calls.submit(partial(answer, request == RELOAD)).result()
                    link.sendall(json.dumps(asdict(report)).encode() + b"\n")


def ask(file: Path, request: bytes, timeout: float) -> Report | None:
    """The answer of the gateway that runs with `file`; None if none does, or it stops meanwhile.

    Raises `TimeoutError` if it is silent for `timeout` seconds. It may still act on the request.
    Raises `InputError` if several gateways run with `file`, since only one would get the request.
    """
    if not (link := _connect(file, timeout)):
        return None
    with link, link.makefile("rb") as lines:
        try:
            with suppress(BrokenPipeError):  # a denial does not wait for the request
                link.sendall(request)
            line = lines.readline()
        except ConnectionError:
            return None
    if line == DENIED:
        raise InputError(f"{file}: its gateway runs as another user; use sudo")
    return Report(**json.loads(line)) if line else None


def _connect(file: Path, timeout: float) -> socket.socket | None:
    """A connection to the one trusted process that listens under a name for `file`."""
    pattern = f" @({_prefix(file)}[0-9a-f]{{{2 * RANDOM_BYTES}}})$".encode()
    names = re.findall(pattern, Path("/proc/net/unix").read_bytes(), re.MULTILINE)
    busy, strangers, gateways = False, set(), []
    for name in set(names):
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(timeout)
            if error := link.connect_ex(b"\0" + name):
                busy |= error == errno.EAGAIN  # its queue of connections is full
            elif _trusted(user := _peer(link).user, file):
                gateways.append(link.dup())
            else:
                strangers.add(user)
    if len(gateways) > 1:
        processes = ", ".join(map(str, sorted(_peer(link).process for link in gateways)))
        for link in gateways:
            link.close()
        raise InputError(
            f"{file}: several gateways use it, processes {processes}; stop all but one"
        )
    if gateways:
        return gateways[0]
    if busy:
        raise TimeoutError
    for user in strangers:
        log.warning("%s: ignoring a gateway of user %d, who does not own this file", file, user)
    return None


def _trusted(user: int, file: Path) -> bool:
    import pwd  # Windows has none

    with suppress(KeyError):
        if user == pwd.getpwnam(SERVICE_ACCOUNT).pw_uid:
            return True
    return user in (0, os.geteuid()) or user == file.stat().st_uid


def _peer(link: socket.socket) -> _Peer:
    peer = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    return _Peer(*CREDENTIALS.unpack(peer))


def _prefix(file: Path) -> str:
    """A hash of the path, since a name holds at most 108 bytes."""
    return f"softgauge-{hashlib.sha256(os.fsencode(file.resolve())).hexdigest()}-"
