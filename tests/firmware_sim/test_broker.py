import socket
import threading

import pytest

from firmware_sim.broker import embedded_broker
from firmware_sim.network import Message, Network


def test_the_embedded_broker_carries_messages_on_loopback_and_then_is_gone():
    heard = []
    with embedded_broker() as address, Network(address) as network:
        listener = network.listen("listener", ["plant/#"], heard.append)
        device = network.add("device")
        assert network.wait_for(lambda: listener.ready and device.ready, 10)
        assert device.send(Message("plant/a", b"1.5"))
        assert network.wait_for(lambda: heard, 10)
    assert heard == [Message("plant/a", b"1.5")]
    assert address.host == "127.0.0.1"
    assert "broker" not in [thread.name for thread in threading.enumerate()]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address.host, address.port))
