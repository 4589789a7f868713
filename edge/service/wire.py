"""A buffer between paho and its socket, through which readings bypass paho.

paho spends three system calls and some 20 us on each message that it receives, and as much again
on one that it sends. A PUBLISH at QoS 0 has no state: it is a length, a topic and a payload. So
those are cut from the stream and added to it here, many to a system call, and paho keeps what has
state: the handshake, subscriptions, keep-alive and QoS 1.
"""

import socket
import ssl

# A topic, a payload, and whether the broker had it retained. An oversized payload is None.
Message = tuple[bytes, bytes | None, bool]

PUBLISH = 0x30
CHUNK = 1 << 16
MAX_TOPIC = 1024

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Wire:
    """Stands in for `link` towards paho. Its own methods raise `OSError` once the link is lost."""

    def __init__(self, link: socket.socket, max_payload: int) -> None:
        self.max_payload = max_payload
        self.for_paho = bytearray()
        self.unsent = bytearray()
        self._link = link
        self._partial = b""
        self._to_skip = 0

    def receive(self) -> list[Message] | None:
        """The messages in one read, or None if there was nothing to read."""
        try:
            data = self._link.recv(CHUNK)
        except _WOULD_BLOCK:
            return None
        if not data:
            raise ConnectionResetError("the broker closed the connection")
        if self._to_skip:
            data, self._to_skip = data[self._to_skip :], max(0, self._to_skip - len(data))
        return self._split(self._partial + data)

    def publish(self, topic: bytes, payload: bytes, retain: bool = False) -> None:
        unsent = self.unsent
        unsent.append(PUBLISH | retain)
        length = 2 + len(topic) + len(payload)
        while length > 127:
            unsent.append(length & 127 | 128)
            length >>= 7
        unsent.append(length)
        unsent += len(topic).to_bytes(2)
        unsent += topic
        unsent += payload

    def flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: self._link.send(self.unsent)]
        except _WOULD_BLOCK:
            pass

    def _split(self, data: bytes) -> list[Message]:
        messages: list[Message] = []
        size, start, max_payload = len(data), 0, self.max_payload
        while start + 1 < size:
            body = start + 2
            length = data[start + 1]
            if length > 127:
                length &= 127
                shift = 7
                while body < size and data[body] > 127:
                    length |= (data[body] & 127) << shift
                    body += 1
                    shift += 7
                if shift > 21:
                    raise ConnectionError("the peer does not speak MQTT")
                if body == size:
                    break
                length |= data[body] << shift
                body += 1
            end = body + length
            if length > max_payload + MAX_TOPIC:
                messages.append((b"", None, False))
                self._to_skip = max(0, end - size)
            elif end > size:
                break
            elif data[start] & 0xF6 == PUBLISH and length > 1:
                middle = body + 2 + (data[body] << 8 | data[body + 1])
                payload = data[middle:end] if end - middle <= max_payload else None
                messages.append((data[body + 2 : middle], payload, data[start] & 1 == 1))
            else:
                self.for_paho += data[start:end]
            start = end
        self._partial = data[start:]
        return messages

    # The socket as paho sees it.

    def recv(self, size: int) -> bytes:
        if not self.for_paho:
            raise BlockingIOError
        data = bytes(self.for_paho[:size])
        del self.for_paho[:size]
        return data

    def send(self, packet: bytes) -> int:
        self.unsent += packet
        return len(packet)

    def fileno(self) -> int:
        return self._link.fileno()

    def setblocking(self, flag: bool) -> None:
        self._link.setblocking(flag)

    def close(self) -> None:
        self._link.close()
