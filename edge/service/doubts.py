"""Tells of the doubts about each asset's sensors, and saves them for a restart with any bundle.

The doubts are the engine's lasting values: see `edge.memory.Memory`. They are few and seldom
change, so the file is small, and is written only when they have changed. The corrections that
commissioning has learnt for new assets are lasting values too.
"""

from math import inf
from pathlib import Path

import orjson

from edge.files import BackgroundWriter, set_aside
from edge.memory import Lasting
from edge.mqtt.stats import Stats, log
from edge.mqtt.values import Rejected
from edge.service.pipeline import Pipeline
from edge.service.tuning import DEFAULT_SETTINGS, ServiceSettings

FORMAT = 2
BLOCK = 4096  # bytes that a disk writes besides, however small the file


class DoubtLog:
    """Logs each doubt about a physical sensor that lowers an estimate's quality, and its end."""

    def __init__(self) -> None:
        self._logged: dict[str, set[str]] = {}  # by asset, the sensors
        self._lasting: dict[int, Lasting] = {}

    def look_again(self) -> None:
        """Call it for a new bundle, to whose estimates the same doubts may matter differently."""
        self._lasting = {}

    def log_changes(self, pipeline: Pipeline, lasting: dict[int, Lasting]) -> None:
        """`lasting` is the pipeline's, as it stands."""
        assets, before, self._lasting = pipeline.assets, self._lasting, lasting
        changed = (row for row, values in self._lasting.items() if values != before.get(row))
        for name in sorted({assets.names[row] for row in changed} | self._logged.keys()):
            doubts = pipeline.engine.doubts(assets.index[name]) if name in assets.index else []
            logged, present = self._logged.pop(name, set()), {each.sensor: each for each in doubts}
            for sensor in sorted(logged - present.keys()):
                log.info("%s: no estimate is in doubt any more because of %s", name, sensor)
            for sensor in sorted(present.keys() - logged):
                log.warning("%s: %s", name, present[sensor].message)
            if present:
                self._logged[name] = set(present)


class DoubtFile:
    """With no `file`, doubts last only as long as the process."""

    def __init__(
        self, file: Path | None, stats: Stats, settings: ServiceSettings = DEFAULT_SETTINGS
    ) -> None:
        self._file, self._settings = file, settings
        self._writer = BackgroundWriter(
            lambda cause: stats.warn("doubts", f"{file}: cannot save the doubts: {cause}")
        )
        self._saved: dict[str, Lasting] = {}
        self._unserved: dict[str, Lasting] = {}  # of assets for which there was no room
        self._due = -inf

    def restore(self, pipeline: Pipeline) -> None:
        """Replaces the engine's doubts with the saved ones, which are never older."""
        if not self._file:
            return
        try:
            content = orjson.loads(self._file.read_bytes())
            if content["format"] != FORMAT:
                raise ValueError
            pipeline.engine.memory.adopt(self._by_row(content["assets"], pipeline))
            self._saved = content["assets"]
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError, TypeError, LookupError, AttributeError):
            log.warning("%s: set aside, since it cannot be read", self._file)
            set_aside(self._file)

    def save_if_due(self, pipeline: Pipeline, lasting: dict[int, Lasting]) -> None:
        """`lasting` is the pipeline's, as it stands."""
        if pipeline.now >= self._due and not self._writer.busy:
            self._save(pipeline, lasting)

    def close(self, pipeline: Pipeline) -> None:
        """Saves any change, and waits until it is on disk."""
        self._writer.wait()
        self._save(pipeline, pipeline.lasting())
        self._writer.wait()

    def _by_row(self, saved: dict[str, Lasting], pipeline: Pipeline) -> dict[int, Lasting]:
        assets, rows = pipeline.assets, {}
        for name, values in saved.items():
            try:
                if name not in assets.index:
                    assets.admit(name, pipeline.now)
                rows[assets.index[name]] = values
            except Rejected:
                self._unserved[name] = values
        return rows

    def _save(self, pipeline: Pipeline, lasting: dict[int, Lasting]) -> None:
        if not self._file:
            return
        names = pipeline.assets.names
        doubts = self._unserved | {names[row]: values for row, values in lasting.items()}
        if doubts != self._saved or self._writer.failed:
            self._saved, content = doubts, orjson.dumps({"format": FORMAT, "assets": doubts})
            self._writer.start(self._file, lambda stream: stream.write(content))
            wait = (len(content) + BLOCK) / self._settings.doubt_bytes_per_second
            self._due = pipeline.now + wait
