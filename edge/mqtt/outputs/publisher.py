"""Hands the engine's results to each configured output."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Protocol

from edge.bundle import Bundle
from edge.config.settings import Config
from edge.engine.records import Results
from edge.mqtt.outputs.home_assistant import HomeAssistantOutput
from edge.mqtt.outputs.influx import InfluxOutput
from edge.mqtt.outputs.per_sensor import PerSensorOutput
from edge.mqtt.outputs.readings import (
    ReadingsOutput,
    frame_objects,
    sensor_names,
    silent_frame_object,
)
from edge.mqtt.session import Session


class Output(Protocol):
    """One form in which results are published."""

    def publish(self, session: Session, asset: str, frame: dict[str, Any]) -> None:
        """Publish one frame, given as the object that the `readings` topic carries."""


class Publisher:
    """Publishes each frame through every output that the configuration turns on.

    `silence` is how many seconds an asset can go without a frame before it is called unknown.
    `home_assistant` and `others` are outputs that outlast this object.
    """

    def __init__(
        self,
        config: Config,
        bundle: Bundle,
        silence: float,
        home_assistant: HomeAssistantOutput,
        others: Iterable[Output] = (),
    ) -> None:
        self._names = [sensor.name for sensor in bundle.sensors]
        self._bundle = bundle
        home_assistant.configure(config, bundle, silence)
        self._outputs: list[Output] = []
        if config.outputs.home_assistant:
            self._outputs.append(home_assistant)
        self._outputs.append(ReadingsOutput(config.prefix))
        if config.outputs.per_sensor:
            self._outputs.append(PerSensorOutput(config.prefix, self._names))
        if config.outputs.influx:
            self._outputs.append(InfluxOutput(config, self._names))
        self._outputs += others

    def publish(self, session: Session, results: Results, assets: Sequence[str]) -> None:
        """`assets` has the name of each frame's asset."""
        frames = frame_objects(results, self._names)
        for asset, frame in zip(assets, frames, strict=True):
            for output in self._outputs:
                output.publish(session, asset, frame)

    def publish_silence(
        self, session: Session, asset: str, time: float, starts: Collection[dict[str, Any]]
    ) -> None:
        """Say that all of the asset's values are unknown, since its inputs have stopped.

        `starts` are the start events of its open episodes.
        """
        frame = silent_frame_object(time, *sensor_names(self._bundle, asset), starts)
        for output in self._outputs:
            output.publish(session, asset, frame)
