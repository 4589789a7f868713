"""Saves what the engine has learnt, and restores it at a start. The gateway can run without it."""

from math import inf
from pathlib import Path

import numpy as np

from edge import migration
from edge.files import BackgroundWriter, set_aside
from edge.mqtt.stats import Stats, log
from edge.service.pipeline import Pipeline
from edge.service.tuning import DEFAULT_SETTINGS, ServiceSettings

FORMAT = 2


class State:
    """The state file. It is written rarely, and in a thread. With no `file`, nothing is kept."""

    def __init__(
        self, file: Path | None, stats: Stats, settings: ServiceSettings = DEFAULT_SETTINGS
    ) -> None:
        self.file = file
        self._settings = settings
        self._due = inf
        self._saved = -inf
        self._writer = BackgroundWriter(
            lambda cause: stats.warn("state", f"{file}: cannot save the state: {cause}")
        )

    def restore(self, pipeline: Pipeline) -> None:
        if not self.file:
            return
        try:
            with self.file.open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
                saved = dict(archive)
            problem = _misfit(saved, pipeline)
        except (FileNotFoundError, NotADirectoryError):
            return
        # A damaged archive can fail in a dozen ways, and none of them may stop the gateway.
        except Exception as error:
            problem = f"it cannot be read ({type(error).__name__})"
        if problem:
            log.warning("%s: set aside, since %s", self.file, problem)
            set_aside(self.file)
            return
        pipeline.assets.resume(saved["assets"].tolist(), saved["frames"].tolist(), pipeline.now)
        pipeline.engine.memory.restore(_memory(saved, pipeline))
        for number, past in enumerate(pipeline.engine.past):
            if kept := _arrays(saved, f"past{number}."):
                past.restore(kept)
        if saved["format"] == 1 and (origin := pipeline.bundle.format_1):
            engine = pipeline.engine
            migration.resume_monitor(_arrays(saved), origin, engine.monitor, engine.tolerances)
        pipeline.engine.restart()
        log.info("%s: restored the state of %d assets", self.file, len(pipeline.assets.index))

    def changed(self, now: float, *, urgent: bool) -> None:
        """Schedule a save: sooner if `urgent`, as when an episode starts or ends."""
        if urgent:
            due = max(now, self._saved + self._settings.urgent_save_interval)
        else:
            due = now + self._settings.save_interval
        self._due = min(self._due, due)

    def save_if_due(self, pipeline: Pipeline) -> None:
        if pipeline.now >= self._due and not self._writer.busy:
            self._save(pipeline)

    def close(self, pipeline: Pipeline) -> None:
        """Save any unsaved change, and wait until it is on disk."""
        self._writer.wait()
        if self._due < inf or any(past.count for past in pipeline.engine.past):
            self._save(pipeline, closing=True)
        self._writer.wait()

    def _save(self, pipeline: Pipeline, closing: bool = False) -> None:
        self._saved, self._due = pipeline.now, inf
        if not self.file:
            return
        names = pipeline.assets.names
        memory = pipeline.engine.memory.snapshot(len(names))
        arrays: dict = {
            "format": np.array(FORMAT),
            "bundle": np.array(pipeline.bundle.fingerprint),
            "assets": np.array(names, str),
            "frames": np.array(pipeline.assets.frames[: len(names)], np.int64),
            **{f"memory.{name}": array for name, array in memory.items()},
        }
        # Past estimates are large, and writing them every hour would wear an SD card.
        for number, past in enumerate(pipeline.engine.past if closing else ()):
            arrays |= {f"past{number}.{name}": array for name, array in past.snapshot().items()}
        self._writer.start(self.file, lambda stream: np.savez(stream, **arrays))


def _arrays(saved: dict[str, np.ndarray], prefix: str = "memory.") -> dict[str, np.ndarray]:
    return {key[len(prefix) :]: array for key, array in saved.items() if key.startswith(prefix)}


def _memory(saved: dict[str, np.ndarray], pipeline: Pipeline) -> dict[str, np.ndarray]:
    memory = _arrays(saved)
    if saved["format"] != 1:
        return memory
    # Arrays that format 1 has no counterpart for start at zero, as those of a new asset do.
    migrated, assets = migration.memory_arrays(memory), len(saved["assets"])
    return {
        name: migrated.get(name, np.zeros((assets, *array.shape[1:]), array.dtype))
        for name, array in pipeline.engine.memory.snapshot(0).items()
    }


def _misfit(saved: dict[str, np.ndarray], pipeline: Pipeline) -> str | None:
    def layout(memory: dict[str, np.ndarray]) -> dict[str, tuple]:
        return {name: (array.shape[1:], array.dtype) for name, array in memory.items()}

    if saved["format"] not in (1, FORMAT):
        return f"its format, {saved['format']}, is not this release's"
    if saved["bundle"] != pipeline.bundle.fingerprint:
        return "it was learnt with another bundle"
    if layout(_memory(saved, pipeline)) != layout(pipeline.engine.memory.snapshot(0)):
        return "another release wrote it"
    if len(saved["assets"]) > pipeline.engine.memory.capacity:
        return "it has more assets than limits.assets allows"
    return None
