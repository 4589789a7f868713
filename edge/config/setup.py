"""Loads a gateway's configuration and its bundle (the trained models), and checks they agree."""

from dataclasses import replace
from pathlib import Path

from edge.bundle import Bundle, load_bundle
from edge.config.document import MAX_PROBLEMS
from edge.config.inputs import Input, SensorSettings
from edge.config.settings import Config, load_config
from edge.errors import InputError, suggestion
from edge.sensor import Sensor


def bundle_folder_of(file: Path) -> Path:
    """The folder from which a gateway with this configuration loads its bundle."""
    return _bundle_folder(file, load_config(file))


def _bundle_folder(file: Path, config: Config) -> Path:
    if config.bundle is None:
        raise InputError(f'{file}: "bundle" is missing: the folder that "softgauge train" wrote')
    return config.bundle


def load_setup(file: Path, folder: Path | None = None) -> tuple[Config, Bundle]:
    """Load both, and apply the configuration's timing settings to the bundle's sensors.

    A `steady` sensor reports only changes, so it is not `awaited`: the gateway does not wait for
    its next reading. `stale_after` is the number of seconds for which a reading stays valid.
    A bundle in `folder` is loaded in place of the one that the configuration names.
    """
    config = load_config(file)
    bundle = load_bundle(folder or _bundle_folder(file, config))

    names = [sensor.name for sensor in bundle.inputs]
    known = {*names, *(alias for each in config.sensors.values() for alias in each.alias)}
    unknown = [("sensors", name) for name in config.sensors if name not in names]
    for index, source in enumerate(config.inputs):
        if isinstance(source, Input):
            named = [source.sensor] if source.sensor else source.fields
            unknown += [(f"inputs[{index}]", name) for name in named if name not in known]
    if unknown:
        raise InputError(
            "\n".join(
                f'{file}: {key}: the bundle has no sensor "{name}"'
                + (suggestion(name, names) or "; its sensors are in sensor_map.yaml")
                for key, name in unknown[:MAX_PROBLEMS]
            )
        )

    def with_timing(sensor: Sensor) -> Sensor:
        settings = config.sensors.get(sensor.name, SensorSettings())
        awaited = sensor.awaited if settings.steady is None else not settings.steady
        stale_after = settings.stale_after or sensor.stale_after
        return replace(sensor, awaited=awaited, stale_after=stale_after)

    physical = tuple(map(with_timing, bundle.physical))
    virtual = tuple(map(with_timing, bundle.virtual))
    return config, replace(bundle, physical=physical, virtual=virtual)
