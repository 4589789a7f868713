"""Talking to running gateways through their broker: reading their state, and sending commands."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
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
        for messages in _listen(config, client):
            for topic, payload, _ in messages:
                found.take(topic, payload)
            if quiet_at is None or any(retained for _, _, retained in messages):
                quiet_at = monotonic() + QUIET
            if monotonic() > quiet_at and config.retain and client.session:
                if not found.ask_again(client.session):
                    break
                quiet_at = monotonic() + QUIET
    return found.gateways()


def gateway_of(config: Config, asset: str) -> str:
    """The gateway that serves the asset. If none or several do, it is the configuration's own."""
    serving = [
        gateway.name
        for gateway in (read_overview(config) if config.retain else ())
        if gateway.online and any(each.name == asset for each in gateway.assets)
    ]
    return serving[0] if len(serving) == 1 else config.name


def send_command(config: Config, gateway: str, command: str, asset: str, **keys: object) -> str:
    """The gateway's reply. Raises `InputError` if it refuses, or does not answer."""
    try:
        prefix, request = f"{ROOT}/{level(gateway)}", secrets.token_hex(8)
    except ValueError as problem:
        raise InputError(f"the gateway {problem}") from None
    known, sent = overview.Overview(), False
    filters = [f"{prefix}/{each}" for each in ("status", "state", "reply")]
    with closing(visitor(config, filters)) as client:
        for messages in _listen(config, client):
            for topic, payload, _ in messages:
                if not known.take(topic, payload) and (reply := _reply(payload, request)):
                    if not reply[0]:
                        raise InputError(f"{gateway}: {reply[1]}")
                    return reply[1]
            if not sent and client.session:
                content = orjson.dumps({"asset": asset, "id": request, **keys})
                client.session.publish(f"{prefix}/{command}", content)
                sent = True
            for state in known.gateways():
                _check_allowed(state, "mute" if command == "unmute" else command)
    cause = "see the broker's access rules" if known.gateways() else "is that its name?"
    raise UnansweredError(f'the gateway "{gateway}" does not answer; {cause}')


def _listen(config: Config, client: Client) -> Iterator[list[Message]]:
    """Batches of messages, which may be empty, from when the client is connected."""
    deadline, messages = monotonic() + PATIENCE, []
    while monotonic() < deadline and not client.problem:
        client.maintain()
        client.wait(POLL_INTERVAL)
        messages += [message for batch in client.receive(POLL_INTERVAL) for message in batch]
        if client.session and client.session.refused:
            raise UnansweredError(client.warning)
        if client.session:
            yield messages
            messages = []
    if not client.session:
        raise UnansweredError(client.problem or f"{config.broker}: the broker does not answer")


def _reply(payload: bytes | None, request: str) -> tuple[bool, str] | None:
    with suppress(ValueError, TypeError, LookupError):
        if (reply := orjson.loads(payload or b""))["id"] == request:
            return bool(reply["ok"]), str(reply["message"])
    return None


def _check_allowed(gateway: overview.GatewayState, command: str) -> None:
    if gateway.bundle is None:
        return  # its state may be still to come
    if command not in gateway.commands:
        raise InputError(
            f'{gateway.name}: "{command}" is not among its configuration\'s "commands"'
        )
    if not gateway.online:
        raise UnansweredError(f'the gateway "{gateway.name}" is offline')
