import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.service.wire import Wire

PINGRESP = b"\xd0\x00"
sizes = st.sampled_from([0, 1, 120, 125, 128, 16_380, 17_000, 17_001, 30_000])
messages = st.tuples(st.binary(min_size=1, max_size=9), sizes.map(bytes), st.booleans())


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(messages, max_size=5), st.lists(st.integers(1, 9) | st.integers(1, 9999)))
def test_messages_survive_any_cutting_of_the_stream(sent, cuts):
    near, far = socket.socketpair()
    with near, far:
        near.setblocking(False)
        reader, writer = Wire(near, 17_000), Wire(far, 0)
        for message in sent:
            writer.publish(*message)
            writer.send(PINGRESP)
        stream, received = bytes(writer.unsent), []
        while stream:
            cut = cuts.pop() if cuts else 9999
            far.sendall(stream[:cut])
            stream = stream[cut:]
            received += reader.receive()
        assert reader.receive() is None
    assert [m if m[1] is not None else None for m in received] == [
        m if len(m[1]) <= 17_000 else None for m in sent
    ]
    assert reader.for_paho == PINGRESP * len(sent)


def test_a_length_that_never_ends_is_not_mqtt():
    near, far = socket.socketpair()
    with near, far, pytest.raises(ConnectionError, match="does not speak MQTT"):
        far.sendall(b"\xff" * 64)
        Wire(near, 100).receive()
