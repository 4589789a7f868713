"""Finds a sensor by the name that a device uses, and converts its values to readings."""

from collections.abc import Callable, Mapping, Sequence
from math import isfinite, isnan

from edge.config.inputs import SensorSettings
from edge.config.json_path import text_of
from edge.config.topics import MAX_NAME
from edge.engine.records import UNAVAILABLE
from edge.mqtt.values import LARGEST, SWITCH, Rejected, to_number
from edge.sensor import Sensor

MAX_SENSORS = 2000  # bounds the memory of a lookup that grows


class SensorLookup:
    """Gives each sensor a column: its index in `names`, which starts with `sensors`.

    `columns` maps names and aliases to columns, and `adjusted` holds the columns that have settings
    such as a scale or a range. If the lookup `grows`, `learn` gives columns to new names.
    """

    def __init__(
        self, sensors: Sequence[Sensor], settings: Mapping[str, SensorSettings], grows: bool = False
    ) -> None:
        self.grows = grows
        self.names = list(dict.fromkeys([*(sensor.name for sensor in sensors), *settings]))
        own = {name: column for column, name in enumerate(self.names)}
        aliases = {alias: own[name] for name, each in settings.items() for alias in each.alias}
        self.columns = own | aliases
        self.adjusted = {own[name]: each for name, each in settings.items()}
        # A stray `true` must not become a temperature of 1, so only states take such words.
        self._numeric = {own[sensor.name] for sensor in sensors if sensor.kind != "state"}
        self._steady = {own[sensor.name] for sensor in sensors if not sensor.awaited}
        self._words = {
            column: {word.lower(): number for word, number in each.words.items()}
            for column, each in self.adjusted.items()
        }

    def learn(self, name: str, value: object, report: Callable[[str, str], None]) -> int | None:
        """The column for a new name, if the value shows it to be a sensor's."""
        try:
            if not isfinite(self.reading(-1, value)):
                return None
        except Rejected:
            return None
        if not (0 < len(name) <= MAX_NAME and name.isprintable()):
            report("sensor_name", f"a name must be 1 to {MAX_NAME} printable characters")
        elif len(self.names) >= MAX_SENSORS:
            report("sensor_limit", f"there are already {MAX_SENSORS:,} sensors")
        else:
            self.columns[name] = len(self.names)
            self.names.append(name)
        return self.columns.get(name)

    def reading(self, column: int, value: object) -> float:
        """A number in the history's unit, NaN if it is missing, or UNAVAILABLE.

        Raises `Rejected` if the value is no number, or is outside the sensor's range.
        """
        if isinstance(value, str | bool):
            word = text_of(value).strip().lower()
            if word in self._words.get(column, ()):
                return self._words[column][word]
            if word in SWITCH and column not in self._numeric:
                return SWITCH[word]
        number = to_number(value)
        if isnan(number) and column in self._steady:
            return UNAVAILABLE  # its last value could otherwise be held for hours
        if not isfinite(number) or not (settings := self.adjusted.get(column)):
            return number
        number = number * settings.scale + settings.offset
        if not (settings.min <= number <= settings.max and abs(number) <= LARGEST):
            raise Rejected("out_of_range", f"{number:g} is outside its min and max")
        return number
