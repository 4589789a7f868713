"""The dashboard's connection to the broker, and all that it remembers of the messages.

It receives the state and events of every asset, but the readings of only a few, since those are
nearly all of a fleet's traffic. They are the assets that were viewed lately, and then those that
most need attention, whose charts are the likeliest to be opened next.
"""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from threading import Event, Lock, Thread
from time import monotonic
from typing import NamedTuple, Self

import orjson

from edge.config.settings import Config
from edge.config.topics import ROOT
from edge.mqtt.overview import FILTERS, AssetState, Episode, GatewayState, Overview, read_episode
from edge.mqtt.remote import visitor
from edge.mqtt.session import Session
from trainer.dashboard.settings import DashboardSettings
from trainer.dashboard.trends import FrameBuffer, Trends

POLL_SECONDS = 0.05
CONNECTING = "connecting"


class AssetId(NamedTuple):
    """Two gateways may each have an asset of the same name."""

    gateway: str
    name: str

    @property
    def readings_topic(self) -> str:
        return f"{ROOT}/{self.gateway}/{self.name}/readings"


class EndedEpisode(NamedTuple):
    """An episode that ended while the dashboard was running."""

    asset: AssetId
    start: Episode
    end_time: float


@dataclass(frozen=True)
class Snapshot:
    """What is known at one moment. Without the broker, that is no gateway and no asset."""

    connected: bool
    problem: str  # why it is not connected, or what the broker denies
    gateways: dict[str, GatewayState]  # by name, worst first
    assets: list[AssetState]  # worst first
    ended: list[EndedEpisode]  # latest first

    @property
    def unheard(self) -> int:
        """How many assets of the online gateways have no state here."""
        online = (each for each in self.gateways.values() if each.online)
        return sum(max(each.asset_count - len(each.assets), 0) for each in online)


class Feed:
    """Listens in a thread of its own, inside `with`. Any thread may call its methods."""

    def __init__(self, config: Config, settings: DashboardSettings) -> None:
        self._settings = settings
        filters = [*FILTERS, f"{ROOT}/+/+/events"]
        self._client = visitor(config, filters)
        self._client.auxiliary = filters  # or it would warn that no readings come on them
        self._thread = Thread(target=self._run, name="feed", daemon=True)
        self._stopping = Event()
        self._lock = Lock()  # guards all that follows
        self._session: Session | None = None
        self._problem = CONNECTING
        self._overview = Overview()
        self._buffers: dict[AssetId, FrameBuffer] = {}  # of the followed assets
        self._viewed: deque[AssetId] = deque(maxlen=settings.viewed_assets)
        self._choose_at = 0.0
        self._starts: dict[tuple[AssetId, str], Episode] = {}  # by asset and episode id
        self._ended: deque[EndedEpisode] = deque(maxlen=settings.recent_episodes)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self._client.close()

    def snapshot(self) -> Snapshot:
        with self._lock:
            if not self._session:
                return Snapshot(False, self._problem, {}, [], [])
            gateways = {each.name: each for each in self._overview.gateways()}
            return Snapshot(True, self._problem, gateways, self._overview.ranked(), [*self._ended])

    def view(self, asset: AssetId) -> Trends | None:
        """The asset's recent frames. If it is not followed, it is from now on."""
        with self._lock:
            if asset in self._viewed:
                self._viewed.remove(asset)
            self._viewed.appendleft(asset)
            if asset not in self._buffers:
                self._choose_at = 0.0
                return None
            return self._buffers[asset].trends()

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                self._client.maintain()
                self._client.wait(POLL_SECONDS)
                with self._lock:
                    self._step()
        finally:
            # Should this thread fail, the pages must not go on showing what it last heard.
            self._session, self._problem = None, "the dashboard has stopped listening; restart it"

    def _step(self) -> None:
        client = self._client
        self._check_session()
        for messages in client.receive(POLL_SECONDS):
            for message in messages:
                self._take(*message)
        self._check_session()
        self._problem = client.warning if client.session else client.problem or CONNECTING
        if self._session:
            self._overview.ping(self._session)
        if self._session and monotonic() >= self._choose_at:
            self._choose_at = monotonic() + self._settings.refresh_seconds
            self._overview.ask_again(self._session)
            assets = self._overview.ranked()
            self._follow(self._session, assets)
            for each in assets:
                for episode in each.episodes:
                    self._remember(AssetId(each.gateway, each.name), episode)

    def _check_session(self) -> None:
        """Forget the states when a connection is lost, and renew the subscriptions on the next."""
        before, self._session = self._session, self._client.session
        if before and not self._session:
            self._overview = Overview()
        if self._session and not before:
            self._choose_at = monotonic() + self._settings.refresh_seconds
            for asset in self._buffers:
                self._session.watch(asset.readings_topic)

    def _take(self, topic: str, payload: bytes | None, retained: bool) -> None:
        match topic.split("/"):
            case [_, gateway, name, "readings"] if payload:
                if buffer := self._buffers.get(AssetId(gateway, name)):
                    buffer.take(payload)
            case [_, gateway, name, "events"] if payload:
                with suppress(ValueError, TypeError, LookupError, OverflowError):
                    self._take_event(AssetId(gateway, name), orjson.loads(payload))
            case _:
                self._overview.take(topic, payload, retained)

    def _take_event(self, asset: AssetId, event: dict) -> None:
        episode = read_episode(event)
        if event["state"] == "start":
            self._remember(asset, episode)
        elif start := self._starts.pop((asset, episode.episode), None):
            self._ended.appendleft(EndedEpisode(asset, start, episode.time))

    def _remember(self, asset: AssetId, start: Episode) -> None:
        """Keep an episode's start, because its end event has neither its time nor its details."""
        key, settings = (asset, start.episode), self._settings
        if key not in self._starts and len(repr((asset, start))) <= settings.episode_characters:
            self._starts[key] = start
            if len(self._starts) > settings.recent_episodes:
                del self._starts[next(iter(self._starts))]

    def _follow(self, session: Session, ranked: list[AssetState]) -> None:
        """Choose whose readings to receive. Among equals, one that is followed keeps its place."""

        def priority(asset: AssetState) -> tuple[bool, int, bool]:
            followed = (asset.gateway, asset.name) in self._buffers
            return asset.present or followed, asset.attention, followed

        worst = (AssetId(a.gateway, a.name) for a in sorted(ranked, key=priority, reverse=True))
        candidates = dict.fromkeys([*self._viewed, *worst, *self._buffers])
        chosen = set(islice(candidates, self._settings.followed_assets))
        for asset in self._buffers.keys() - chosen:
            session.unwatch(asset.readings_topic)
            del self._buffers[asset]
        for asset in chosen - self._buffers.keys():
            session.watch(asset.readings_topic)
            self._buffers[asset] = FrameBuffer(self._settings)
