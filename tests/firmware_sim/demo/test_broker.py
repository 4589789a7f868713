import socket
import threading

import pytest

from firmware_sim.demo.broker import embedded_broker
from firmware_sim.network import Message, Network


def test_the_embedded_broker_carries_messages_on_loopback_and_then_is_gone():
    received = []
    with embedded_broker() as address, Network(address) as network:
        listener = network.listen("listener", ["plant/#"], received.append)
        device = network.add("device")
        assert network.wait_for(lambda: listener.ready and device.ready, 10)
        assert device.send(Message("plant/a", b"1.5"))
        assert network.wait_for(lambda: received, 10)
    assert received == [Message("plant/a", b"1.5")]
    assert address.host == "127.0.0.1"
    assert "broker" not in [thread.name for thread in threading.enumerate()]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address.host, address.port))
