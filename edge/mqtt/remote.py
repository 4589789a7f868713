"""Talking to running gateways through their broker: reading their state, and sending commands."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from math import inf
from time import monotonic

import orjson

from edge.config.settings import Config
from edge.config.topics import ROOT, level
from edge.errors import InputError, UnansweredError
from edge.mqtt import overview
from edge.mqtt.client import Client
from edge.mqtt.session import Message
from edge.mqtt.stats import Stats

PATIENCE = 4.0  # seconds, for the broker and the gateway together
STATS_PATIENCE = 5.5  # a gateway's stats come this often, and show that it lives if no ping does
REPLY_TIME = 1.0  # seconds after which a gateway's retained state may explain a missing reply
QUIET = 0.3  # seconds without a retained message, after which the broker has sent them all
POLL_INTERVAL = 0.05


def visitor(
    config: Config,
    filters: Sequence[str],
    max_payload: int = overview.MAX_PAYLOAD,
    stats: Stats | None = None,
) -> Client:
    """A client that can run beside the gateway.

    With the gateway's own id or will it would evict a running gateway, or call it offline.
    """
    login = config.login()
    login = replace(login, client_id=f"{login.client_id}-{secrets.token_hex(3)}", will=None)
    return Client(login, filters, max_payload, stats or Stats())


def read_overview(config: Config) -> list[overview.GatewayState]:
    """All that is retained on the broker, worst first."""
    found, quiet_at = overview.Overview(), None
    with closing(visitor(config, overview.FILTERS)) as client:
        for messages in _listen(config, client, STATS_PATIENCE):
            for message in messages:
                found.take(*message)
            unconfirmed = client.session and found.ping(client.session)
            if quiet_at is None or any(retained for _, _, retained in messages):
                quiet_at = monotonic() + QUIET
            if monotonic() > quiet_at and config.retain and client.session:
                if not (found.ask_again(client.session) or unconfirmed):
                    break
                quiet_at = monotonic() + QUIET
    return found.gateways()


def gateway_of(config: Config, asset: str) -> str:
    """The configuration's own gateway, unless it lacks the asset and another has it."""
    gateways = read_overview(config) if config.retain else ()
    having = [each.name for each in gateways if asset in (state.name for state in each.assets)]
    if not having or config.name in having:
        return config.name
    if len(having) > 1:
        raise InputError(f'{" and ".join(having)} each have "{asset}"; choose one with --gateway')
    return having[0]


def send_command(config: Config, gateway: str, command: str, asset: str, **keys: object) -> str:
    """The gateway's reply. Raises `InputError` if it refuses, or does not answer."""
    try:
        prefix, request = f"{ROOT}/{level(gateway)}", secrets.token_hex(8)
    except ValueError as problem:
        raise InputError(f"the gateway {problem}") from None
    known, sent_at, offline = overview.Overview(), inf, False
    filters = [f"{prefix}/{each}" for each in ("status", "state", "reply")]
    with closing(visitor(config, filters)) as client:
        for messages in _listen(config, client, PATIENCE):
            for topic, payload, retained in messages:
                offline = payload == b"offline" if topic == filters[0] else offline
                if not known.take(topic, payload, retained) and (reply := _reply(payload, request)):
                    if not reply[0]:
                        raise InputError(f"{gateway}: {reply[1]}")
                    return reply[1]
            if sent_at == inf and client.session:
                content = orjson.dumps({"asset": asset, "id": request, **keys})
                client.session.publish(f"{prefix}/{command}", content)
                sent_at = monotonic()
            if monotonic() > sent_at + REPLY_TIME:
                if offline:
                    raise UnansweredError(f'the gateway "{gateway}" is offline')
                for state in known.gateways():
                    _check_allowed(state, "mute" if command == "unmute" else command)
    cause = (
        "is it running? See the broker's access rules too"
        if known.gateways()
        else "is that its name?"
    )
    raise UnansweredError(f'the gateway "{gateway}" does not answer; {cause}')


def _listen(config: Config, client: Client, seconds: float) -> Iterator[list[Message]]:
    """Batches of messages, which may be empty, from when the client is connected."""
    deadline, messages = monotonic() + seconds, []
    while monotonic() < deadline and not client.problem:
        client.maintain()
        client.wait(POLL_INTERVAL)
        messages += [message for batch in client.receive(POLL_INTERVAL) for message in batch]
        if client.session and client.session.refused:
            raise UnansweredError(client.warning)
        if client.session:
            yield messages
            messages = []
    if config.username and not config.login().password and client.problem:
        raise UnansweredError(f'{client.problem}; no password was found, so see "password_file"')
    if not client.session:
        raise UnansweredError(client.problem or f"{config.broker}: the broker does not answer")


def _reply(payload: bytes | None, request: str) -> tuple[bool, str] | None:
    with suppress(ValueError, TypeError, LookupError):
        if (reply := orjson.loads(payload or b""))["id"] == request:
            return bool(reply["ok"]), str(reply["message"])
    return None


def _check_allowed(gateway: overview.GatewayState, command: str) -> None:
    if gateway.bundle and command not in gateway.commands:
        raise InputError(
            f'{gateway.name}: "{command}" is not among its configuration\'s "commands"'
        )
