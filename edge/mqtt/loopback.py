"""A loopback test of publishing: the client listens for its own messages.

Under MQTT 3.1.1 a broker acknowledges a message that its access rules forbid, and discards it. Only
a message that comes back shows that publishing works.
"""

from math import inf
from time import monotonic

from edge.mqtt.session import Message, Session


class Loopback:
    """The test on one session. A topic is `overdue` if nothing comes back in `timeout` seconds."""

    def __init__(self, timeout: float) -> None:
        self.overdue: list[str] = []
        self._timeout = timeout
        self._deadlines: dict[str, float] = {}  # by topic, until a message comes back on it
        self._sampled = ""  # the topic that `sample` last subscribed to

    @property
    def waiting(self) -> bool:
        """Whether a message is expected that is not yet overdue."""
        return len(self._deadlines) > len(self.overdue)

    def expect(self, topic: str) -> None:
        """Call before publishing on a topic that the session is subscribed to."""
        self._deadlines.setdefault(topic, monotonic() + self._timeout)

    def sample(self, session: Session, topic: str) -> None:
        """Call before publishing on any other topic. It is subscribed to until a message is back.

        It replaces the previous sample, and stays overdue if that one was.
        """
        deadline = self._deadlines.pop(self._sampled, inf)
        if deadline < inf:
            session.unwatch(self._sampled)
        self.overdue = [topic if each == self._sampled else each for each in self.overdue]
        self._sampled, self._deadlines[topic] = topic, min(deadline, monotonic() + self._timeout)
        session.watch(topic)

    def receive(self, session: Session, messages: list[Message]) -> list[Message]:
        """Note what has come back. Returns the messages without those of the sampled topic."""
        if self._deadlines:
            for topic, _, retained in messages:
                if not retained and topic in self._deadlines:
                    del self._deadlines[topic]
                    self.overdue = [each for each in self.overdue if each != topic]
                    if topic == self._sampled:
                        session.unwatch(topic)
        return [message for message in messages if message[0] != self._sampled]

    def expire(self, session: Session) -> None:
        """Update `overdue`, unless the answers may still be waiting behind other messages."""
        if self.waiting and not (session.congested or session.wait(0)):
            now = monotonic()
            self.overdue = [topic for topic, deadline in self._deadlines.items() if now >= deadline]
