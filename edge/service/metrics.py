"""The Prometheus endpoint, which the `metrics` key turns on.

Nothing is counted for it. At each scrape the gateway's loop copies what it already knows, between
two steps, and another thread formats and sends the copy. So a slow client holds up only itself.
"""

import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from threading import BoundedSemaphore, Lock, Thread
from typing import Any, get_args

from edge.config.settings import Config, Endpoint
from edge.errors import InputError
from edge.events import EventKind, Severity
from edge.mqtt.outputs.readings import QUALITY_NAMES
from edge.service.gateway import Gateway
from edge.service.loop_calls import LoopCalls
from edge.service.retained_states import DRIFT_SCORE, QUALITY, SCORE, Outcome

SEVERITY_NAMES = [severity.name.lower() for severity in Severity]
COUNTS = {
    "messages": "MQTT messages received",
    "ignored": "Messages that were not meant for this gateway",
    "frames": "Frames processed",
    "events": "Starts and ends of episodes",
    "connections": "Connections made to the broker",
    "reloads": "Reloads of the configuration and bundle",
    "reloads_refused": "Reloads that were refused",
}


@dataclass(frozen=True)
class MetricsSettings:
    """Bounds on what scrapes can cost. Times are in seconds."""

    assets: int = 100
    """This many assets have series of their own, those with the most severe episodes first."""
    clients: int = 16
    """Connections that are served at once. Any more are closed."""
    timeout: float = 5.0
    """The longest wait for a client, or for the gateway's loop."""
    gap: float = 0.1
    """The least time between two scrapes, so that a flood of them leaves the loop its time."""


@dataclass(frozen=True)
class _Asset:
    """What is known of one asset."""

    name: str
    last: Outcome
    episodes: list[tuple[str, str]]  # the kind and present severity of each that is open
    muted: bool

    @property
    def severity(self) -> int:
        """That of its worst open episode, as 1 to 3, or 0."""
        return max((Severity[name.upper()] for _, name in self.episodes), default=0)


@dataclass(frozen=True)
class _Snapshot:
    """A copy of what the loop knows, which another thread may read."""

    counts: dict[str, int]
    drops: dict[str, int]
    info: dict[str, str]
    connected: bool
    waiting: int
    events_waiting: int
    assets: list[_Asset]


def require_prometheus(config: Config) -> None:
    """Raise `InputError` if metrics are configured, and their library is not installed."""
    if config.metrics:
        try:
            import prometheus_client  # noqa: F401
        except ImportError:
            raise InputError(
                '"metrics" needs prometheus-client. In Softgauge\'s folder, run: '
                'pip install ".[metrics]"'
            ) from None


class MetricsServer:
    """Serves `/metrics` at the address in the gateway's configuration, if it has one."""

    def __init__(
        self, gateway: Gateway, calls: LoopCalls, settings: MetricsSettings | None = None
    ) -> None:
        self._gateway, self._calls = gateway, calls
        self._settings = settings or MetricsSettings()
        self._clients = BoundedSemaphore(self._settings.clients)
        self._turn = Lock()
        self._scraped_at = 0.0
        self._listener: socket.socket | None = None
        require_prometheus(gateway.config)
        self._listen(gateway.config.metrics)

    @contextmanager
    def reconfiguring(self, config: Config) -> Iterator[None]:
        """Moves to the address in `config`, and back if that or the block raises an error."""
        before = self._gateway.config.metrics
        if config.metrics == before:
            yield
            return
        require_prometheus(config)
        try:
            self._listen(config.metrics)
            yield
        except (InputError, OSError):
            self._listen(before)
            raise

    def close(self) -> None:
        if listener := self._listener:
            self._listener = None
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)  # ends the thread's wait in `accept`
            listener.close()

    def _listen(self, endpoint: Endpoint | None) -> None:
        self.close()  # first, since the new address may overlap the old one
        if not endpoint:
            return
        family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
        try:
            self._listener = socket.create_server((endpoint.host, endpoint.port), family=family)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise InputError(f"metrics: cannot listen on {endpoint}: {cause}") from None
        Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def _accept(self, listener: socket.socket) -> None:
        handler = _handler_class(self._scrape, self._settings.timeout)

        def serve(link: socket.socket, address: object) -> None:
            try:
                with suppress(OSError), link:
                    handler(link, address, None)
            finally:
                self._clients.release()

        while self._listener is listener:
            try:
                link, address = listener.accept()
            except OSError:
                time.sleep(self._settings.gap)  # a lasting error must not make this loop spin
                continue
            if self._clients.acquire(blocking=False):
                Thread(target=serve, args=[link, address], daemon=True).start()
            else:
                link.close()

    def _scrape(self) -> list[Any]:
        """Prometheus's metric families. Raises `TimeoutError` if the loop does not answer."""
        with self._turn:
            time.sleep(max(0.0, self._scraped_at + self._settings.gap - time.monotonic()))
            try:
                snapshot = self._calls.submit(self._snapshot).result(self._settings.timeout)
                shown = sorted(snapshot.assets, key=lambda asset: -asset.severity)
                return [*_of_gateway(snapshot), *_of_assets(shown[: self._settings.assets])]
            finally:
                self._scraped_at = time.monotonic()

    def _snapshot(self) -> _Snapshot:
        gateway = self._gateway
        pipeline, states = gateway.pipeline, gateway.states
        bundle = pipeline.bundle
        return _Snapshot(
            counts=dict(gateway.stats.counts),
            drops=dict(gateway.drops),
            info={
                "gateway": gateway.config.name,
                "bundle": bundle.fingerprint[:12],
                "bundle_date": bundle.date or "",
            },
            connected=gateway.client.session is not None,
            waiting=len(pipeline.framer),
            events_waiting=gateway.events_waiting,
            assets=[
                _Asset(
                    name,
                    states.last(row),
                    [(start["kind"], start["severity"]) for start in states.episodes(row, name)],
                    pipeline.muted(row),
                )
                for name, row in pipeline.assets.index.items()
                if states.serves(name)
            ],
        )


def _handler_class(scrape: Callable[[], list[Any]], seconds: float) -> type:
    """Defined here, since its base class is imported only when metrics are configured."""
    from prometheus_client import MetricsHandler
    from prometheus_client.registry import CollectorRegistry

    class Handler(MetricsHandler):
        """Answers one request. It is also the collector of that request's metrics."""

        timeout = seconds

        def do_GET(self) -> None:
            if self.path.partition("?")[0] not in ("/", "/metrics"):
                return self.send_error(404, "The metrics are at /metrics")
            try:
                self._families = scrape()
            except TimeoutError:
                return self.send_error(503, "The gateway is busy")
            registry = self.registry = CollectorRegistry()
            registry.register(self)
            return super().do_GET()

        def collect(self) -> list[Any]:
            return self._families

    return Handler


def _family(name: str, text: str, labels: list[str], values: Mapping[Any, float]) -> Any:
    """A counter if `name` ends in `_total`, else a gauge. `values` are by their labels' values."""
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"softgauge_{name}", f"{text}.", labels=labels)
    for key, value in values.items():
        family.add_metric([key] if isinstance(key, str) else key, value)
    return family


def _of_gateway(snapshot: _Snapshot) -> Iterator[Any]:
    for name, text in COUNTS.items():
        yield _family(f"{name}_total", text, [], {(): snapshot.counts[name]})
    yield _family("drops_total", "Messages, values and frames dropped", ["cause"], snapshot.drops)
    info = snapshot.info
    yield _family("info", "The gateway's name and bundle", [*info], {(*info.values(),): 1})
    for name, text, value in [
        ("connected", "Whether the broker is connected", snapshot.connected),
        ("frames_waiting", "Frames that wait to be processed", snapshot.waiting),
        ("events_waiting", "Events that the broker has not acknowledged", snapshot.events_waiting),
    ]:
        yield _family(name, text, [], {(): value})
    qualities = Counter(QUALITY_NAMES[int(asset.last[QUALITY])] for asset in snapshot.assets)
    by_quality = {name: qualities[name] for name in QUALITY_NAMES}
    yield _family("assets", "Assets by the quality of their last frame", ["quality"], by_quality)
    episodes = Counter(episode for asset in snapshot.assets for episode in asset.episodes)
    keys = product(get_args(EventKind), SEVERITY_NAMES)
    by_kind = {key: episodes[key] for key in keys}
    yield _family("open_episodes", "Open episodes of all assets", ["kind", "severity"], by_kind)


def _of_assets(assets: list[_Asset]) -> Iterator[Any]:
    gauges: list[tuple[str, str, Callable[[_Asset], float]]] = [
        ("score", "Anomaly score of the last frame", lambda a: a.last[SCORE]),
        ("drift_score", "Drift score of the last frame", lambda a: a.last[DRIFT_SCORE]),
        ("quality", "0 good, 1 degraded, 2 extrapolating, 3 unknown", lambda a: a.last[QUALITY]),
        ("open_episodes", "Open episodes", lambda a: len(a.episodes)),
        ("severity", "Of the worst open episode: 1 low, 2 medium, 3 high", lambda a: a.severity),
        ("muted", "Whether the asset is muted", lambda a: a.muted),
    ]
    for name, text, value in gauges:
        yield _family(f"asset_{name}", text, ["asset"], {a.name: value(a) for a in assets})
