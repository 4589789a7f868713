import itertools
import select
import socket

import pytest
from paho.mqtt import client

from edge.config.broker import Address, Login
from edge.service.session import KEEPALIVE, Session

CONNACK = b"\x20\x02\x00\x00"
READING = b"\x30\x04\x00\x01a1"


def test_a_broker_that_answers_no_ping_is_given_up_only_when_its_readings_stop(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        session = Session(Login(Address(*server.getsockname()), "shed"), ["a"], 100)
        session.dial()
        start, rounds = client.time_func(), itertools.count(1)

        def wait_a_keepalive():
            now = start + (KEEPALIVE + 1) * next(rounds)
            monkeypatch.setattr(client, "time_func", lambda: now)
            session.tend()

        with server.accept()[0] as broker:
            for packet in [CONNACK] + [READING] * 5:
                broker.sendall(packet)
                select.select([session.wire], [], [], 60)
                assert session.receive() is not None
                wait_a_keepalive()
            with pytest.raises(TimeoutError, match="does not answer"):
                wait_a_keepalive()
        session.wire.close()
