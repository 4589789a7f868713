"""Connects the parts of a running gateway: client, router, pipeline, outputs and saved files."""

import logging
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from zoneinfo import ZoneInfo

import orjson

from edge.bundle import Bundle
from edge.config.settings import Config
from edge.engine.records import Results
from edge.errors import InputError
from edge.events import Subject, condition_of
from edge.mqtt.client import Client
from edge.mqtt.lookup import SensorLookup
from edge.mqtt.outputs.home_assistant import HomeAssistantOutput, names_topic
from edge.mqtt.outputs.publisher import Publisher
from edge.mqtt.router import CACHED_ROUTES, Router
from edge.mqtt.session import Session
from edge.mqtt.stats import Stats, log
from edge.service.doubts import DoubtFile, DoubtLog
from edge.service.echoes import EchoDetector, EchoFilter
from edge.service.journal import AssetEvent, Journal
from edge.service.mutes import Mutes
from edge.service.operator_commands import OperatorCommands
from edge.service.pipeline import Pipeline
from edge.service.reconciler import EpisodeReconciler
from edge.service.retained_states import RetainedStates
from edge.service.rolling_record import RollingRecord
from edge.service.sparkplug import SparkplugLinks, require_protobuf
from edge.service.state import State
from edge.service.tuning import ServiceSettings

MAX_ASSET_ROUTES = 100_000  # bounds the memory of the router's cache, however many assets there are


class Gateway:
    """Everything that a running gateway does, apart from the loop that decides when.

    The loop feeds `client`'s messages to `router`, calls `step` while frames wait, and calls
    `maintain`: soon after either, at once unless all is `settled`, and by `deadline`. `now` is the
    arrival time at the start.
    """

    def __init__(
        self, config: Config, bundle: Bundle, now: float, settings: ServiceSettings
    ) -> None:
        self.config = config
        self._settings = settings
        self.stats = stats = Stats()
        self.pipeline = Pipeline(bundle, config.limits, now, settings)
        self._detector = EchoDetector(settings.echoes)
        self.sparkplug = SparkplugLinks(
            stats, lambda: self.pipeline.now, _state_file(config, "sparkplug.json")
        )
        self._journal = Journal(_state_file(config, "events.jsonl"), stats, settings)
        self._home_assistant = HomeAssistantOutput(
            _state_file(config, "home_assistant.json"), self._journal.starts_of, stats
        )
        self._mutes = Mutes(_state_file(config, "mutes.json"), stats, now)
        self.pipeline.muted_assets = self._mutes
        self.states = RetainedStates(self._journal.starts_of, self._facts, self._mutes, settings)
        self._journal.on_event = self._on_event
        self._state = State(_state_file(config, "state.npz"), stats, settings)
        self._state.restore(self.pipeline)
        self._doubts = DoubtFile(_state_file(config, "doubts.json"), stats, settings)
        self._doubts.restore(self.pipeline)
        auxiliary = self._build_router_and_publisher()
        self.client = Client(config.login(), self.router.filters, config.limits.payload, stats)
        self.client.auxiliary = auxiliary
        self._doubt_log, self._doubts_at = DoubtLog(), now
        self._episodes = EpisodeReconciler(self._journal, self._episodes_of)
        self._compare_episodes()
        self._session: Session | None = None
        self._settled = False
        self._next_shadow = 0
        self._record = RollingRecord(config, self.pipeline, stats, settings)

    @property
    def congested(self) -> bool:
        """Whether the broker is behind with our output, so that frames must wait."""
        session = self.client.session
        return (session is not None and session.congested) or self.sparkplug.congested

    @property
    def settled(self) -> bool:
        """Whether `maintain` has nothing to send or write that should not wait."""
        return self._settled and self.client.session is self._session

    @property
    def drops(self) -> dict[str, int]:
        """How much has been dropped since the start, by cause."""
        return self.stats.drops + self.pipeline.framer.drops

    @property
    def events_waiting(self) -> int:
        """The number of events that the broker has not acknowledged."""
        return len(self._journal)

    @property
    def deadline(self) -> float:
        """The arrival time by which `maintain` must be called."""
        repeat = self.pipeline.now + self._home_assistant.deadline - time.monotonic()
        parts = self._journal, self.sparkplug, self.states, self._mutes
        return min(repeat, *(part.deadline for part in parts))

    def step(self) -> int:
        """Process and publish one batch of waiting frames. Returns how many it held."""
        results, names = self.pipeline.step(), self.pipeline.assets.names
        assets = [names[row] for row in results.assets.tolist()]
        count, news = len(assets), self.pipeline.engine.take_news()
        self.stats.counts["frames"] += count
        if results.events or news or self._episodes.pending:
            self._report(results, assets, news)
        self._state.changed(self.pipeline.now, urgent=bool(results.events or news))
        results = self._mutes.masked(results, assets, self._journal.starts_of)
        self.states.record(results)
        if session := self.client.session:
            self._echoes.published(results, assets)
            self.client.confirm_next(f"{self.config.prefix}/{assets[0]}/readings")
            self._publisher.publish(session, results, assets)
        else:
            self.stats.drop("offline", "readings do not wait for the broker", count)
        return count

    def maintain(self) -> None:
        """Report silent assets, retire idle ones, deliver events, and save the state if due."""
        pipeline, session = self.pipeline, self.client.session
        if session is not self._session:
            self._on_new_session(session)
        self.sparkplug.maintain(session)
        if session and not self.congested:
            for row, when in pipeline.framer.take_silent().items():
                name = pipeline.assets.names[row]
                self._publisher.publish_silence(session, name, when, self._journal.starts_of(name))
                self.states.record_silence(row, when)
                self.stats.counts["frames"] += 1
        self._home_assistant.maintain(session)
        if pipeline.assets.overflowed and not pipeline.framer:
            for row, name in pipeline.make_room().items():
                self.states.forget(row, name)
                self._mutes.end(name)
                self._episodes.retire(name, time.time())
                self._echoes.forget(name)
                self.sparkplug.forget(name)
                self._home_assistant.forget(name)
        # Gateways that share the assets each receive the topics of all of them.
        topics = len(pipeline.assets.index) * self.config.share[1] * len(pipeline.bundle.inputs)
        self.router.route_limit = CACHED_ROUTES + min(topics, MAX_ASSET_ROUTES)
        self._episodes.end_overdue(pipeline.now, time.time())
        for name in self._mutes.over(pipeline.now):
            self._end_mute(name)
        self._journal.deliver(session, self.config.prefix, pipeline.now)
        self.states.maintain(session)
        self._mutes.save_if_due()
        self._state.save_if_due(pipeline)
        if pipeline.now >= self._doubts_at:
            self._doubts_at = pipeline.now + self._settings.doubt_interval
            lasting = pipeline.lasting()
            self._doubts.save_if_due(pipeline, lasting)
            self._doubt_log.log_changes(pipeline, lasting)
        self._record.write_if_due()
        # These hold their output until `maintain`.
        queueing = self.config.outputs.home_assistant or self.sparkplug.client or pipeline.observer
        self._settled = not (queueing or self._journal or self.congested)

    def publish_stats(self) -> None:
        if not (session := self.client.session):
            return
        pipeline, assets = self.pipeline, self.pipeline.assets.index
        first = self._next_shadow % max(1, len(assets))
        count = min(self._settings.shadow_assets, len(assets))
        shown = list(islice(cycle(assets.items()), first, first + count))
        self._next_shadow = first + self._settings.shadow_assets
        payload = {
            **self.stats.counts,
            "assets": len(assets),
            "waiting": len(pipeline.framer),
            "events_waiting": self.events_waiting,
            "drops": self.drops,
            "bundle": pipeline.bundle.fingerprint[:12],
            "bundle_date": pipeline.bundle.date,
            "doubts": {
                name: doubts for name, row in shown if (doubts := pipeline.engine.doubts(row))
            },
            "shadow": {
                name: errors for name, row in shown if (errors := pipeline.engine.shadow(row))
            },
        }
        session.publish(f"{self.config.prefix}/stats", orjson.dumps(payload))

    def reconfigure(self, config: Config, bundle: Bundle) -> None:
        """Switch to a new configuration and bundle, or raise `InputError` and change nothing."""
        if (config.name, config.state_folder) != (self.config.name, self.config.state_folder):
            raise InputError('"name" and "state" change only with a restart')
        old, login = self.pipeline, config.login()
        new = Pipeline(bundle, config.limits, old.now, self._settings)
        new.check_room(old)
        require_protobuf(config)
        self.sparkplug.flush()
        while old.framer:
            self.step()
        self.router.availability.forget()
        new.inherit(old)
        self.config, self.pipeline = config, new
        self._record.follow(config, new)
        if [s.name for s in bundle.estimated] != [s.name for s in old.bundle.estimated]:
            self._detector = EchoDetector(self._settings.echoes)
        self.client.auxiliary = self._build_router_and_publisher()
        self._compare_episodes()
        self._doubt_log.look_again()
        self._state.changed(new.now, urgent=bundle.fingerprint != old.bundle.fingerprint)
        self.client.reconfigure(login, self.router.filters, config.limits.payload)

    def close(self) -> None:
        """Publish what is waiting, disconnect, and save the journal and the state."""
        self.sparkplug.flush()
        self.pipeline.stop_waiting()
        while self.pipeline.framer and not self.congested:
            self.step()
        if self.pipeline.framer:
            self.stats.drop("shed", "the gateway is stopping", len(self.pipeline.framer))
        self._journal.save()
        self._journal.deliver(self.client.session, self.config.prefix, self.pipeline.now)
        self.publish_stats()
        self.sparkplug.close()
        self.client.close()
        self._journal.remove_acknowledged()
        self._journal.save()
        self._state.close(self.pipeline)
        self._doubts.close(self.pipeline)
        self._record.close()
        self._mutes.close()

    def _facts(self) -> dict[str, object]:
        return {"listening": self.client.listening, "drops": self.drops}

    def _report(self, results: Results, assets: list[str], news: list[tuple[int, str]]) -> None:
        """Pass the events of these frames to the journal, and the engine's news to the log."""
        names, times = self.pipeline.assets.names, results.times.tolist()
        self._episodes.before_frames(zip(assets, times, strict=True))
        events = ((names[e.asset], e.payload(names[e.asset])) for e in results.events)
        self._announce(self._mutes.passed(events))
        self._announce(self._mutes.passed(self._episodes.after_frames(assets, times)))
        for row, line in news:
            log.info("%s: %s", names[row], line)

    def _announce(self, events: list[AssetEvent]) -> None:
        self._journal.add(events)
        for name, event in events:
            line = f"{name}: {event['message']}"
            self.stats.warn(f"{event['kind']} {event['state']}", line, logging.INFO)

    def _end_mute(self, name: str) -> None:
        log.info("%s: its mute is over", name)
        still_open = {condition_of(*each) for each in self._episodes_of(name)}
        if starts := self._mutes.end(name, still_open):
            self._announce(starts)
            self._home_assistant.show_episodes(name)
        self.states.changed(name)

    def _compare_episodes(self) -> None:
        """Compare the journal's open episodes with those of a pipeline that is new."""
        pipeline = self.pipeline
        self._episodes.compare(pipeline.assets.index, pipeline.now + pipeline.framer.silence)

    def _episodes_of(self, asset: str) -> dict[Subject, int]:
        row = self.pipeline.assets.index.get(asset)
        return (
            {} if row is None or not self.config.serves(asset) else self.pipeline.open_episodes(row)
        )

    def _build_router_and_publisher(self) -> set[str]:
        """Returns the router's filters that bring no readings."""
        config, bundle = self.config, self.pipeline.bundle
        handlers: dict[str, Callable[[bytes], None]] = {
            f"{config.prefix}/status": self._on_own_status,
            f"{config.prefix}/ping": self.states.answer_ping,
        }
        run = OperatorCommands(self.pipeline, self._mutes, self._on_command, self._reply).run
        commands = [*config.commands, *["unmute"] * ("mute" in config.commands)]
        handlers |= {f"{config.prefix}/{name}": partial(run, name) for name in commands}
        self.states.configure(config, self.pipeline)
        if config.outputs.home_assistant:
            handlers[f"{config.outputs.discovery_prefix}/status"] = self._on_home_assistant_status
            handlers[names_topic(config)] = self._home_assistant.recall
        lookup = SensorLookup(bundle.inputs, config.sensors)
        zone = ZoneInfo(bundle.timezone)
        self._echoes = EchoFilter(self.pipeline, self._detector, config.sensors, self.stats)
        host = self.sparkplug.configure(config, bundle, lookup, self._echoes)
        self.router = Router(
            config,
            lookup,
            zone,
            self._echoes,
            self.stats,
            handlers,
            self.pipeline.add_retained,
            host,
            self.states,
        )
        self.router.stored = {names_topic(config)}
        self._publisher = Publisher(
            config,
            bundle,
            self.pipeline.framer.silence,
            self._home_assistant,
            self.sparkplug.outputs,
        )
        return {
            *handlers,
            *self.states.filters,
            *(topic.filter for each in config.topic_inputs for topic in each.availability),
        }

    def _on_new_session(self, session: Session | None) -> None:
        if self._session:
            self.router.availability.forget()
            self.pipeline.interrupt()
            self._home_assistant.interrupt()
        self._session = session

    def _on_home_assistant_status(self, payload: bytes) -> None:
        if payload == b"online":
            self._home_assistant.announce_again()

    def _on_own_status(self, payload: bytes) -> None:
        # A broker that was frozen may send the will of an earlier connection after our `online`.
        if payload == b"offline" and self.client.listening:
            self.client.publish_status()

    def _on_event(self, asset: str) -> None:
        self._settled = False
        self.states.changed(asset)

    def _on_command(self, asset: str) -> None:
        self._state.changed(self.pipeline.now, urgent=True)
        self.states.changed(asset)

    def _reply(self, payload: bytes) -> None:
        if session := self.client.session:
            session.publish(f"{self.config.prefix}/reply", payload)


def _state_file(config: Config, suffix: str) -> Path | None:
    """A file in the state folder, named after the gateway since several may share the folder."""
    folder = config.state_folder
    return folder / f"{config.name}.{suffix}" if folder else None
