"""Listening to the inputs without being the gateway, for `check` and `record`."""

import secrets
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from datetime import tzinfo
from time import monotonic

from edge.config.settings import Config
from edge.mqtt.vocabulary import Vocabulary
from edge.service.connection import Connection
from edge.service.intake import Intake, Sink
from edge.service.supervisor import Supervisor
from edge.service.tally import Tally

TURN = 0.25  # seconds


class Listener:
    def __init__(
        self, config: Config, vocabulary: Vocabulary, zone: tzinfo | None, sink: Sink, tally: Tally
    ) -> None:
        self.tally = tally
        self.intake = Intake(config, vocabulary, zone, sink, self.tally, {})
        # With the gateway's own id or will it would evict a running gateway, or call it offline.
        login = config.login()
        login = replace(login, client_id=f"{login.client_id}-{secrets.token_hex(3)}", will=None)
        self.connection = Connection(login, self.intake.filters, config.limits.payload, self.tally)

    def turns(self) -> Generator[float, None, None]:
        """Feeds the sink until a signal stops it, and yields the monotonic time now and then."""
        with closing(self.connection) as connection, Supervisor(connection.bell) as supervisor:
            while not supervisor.stop_asked:
                connection.wait(TURN)
                for messages in connection.receive(TURN):
                    self.intake.feed(messages)
                connection.tend()
                supervisor.feed_watchdog(monotonic())
                yield monotonic()
