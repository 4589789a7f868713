"""A node that reads some sensors of one asset and publishes them."""

from collections.abc import Sequence

import numpy as np
import orjson

from firmware_sim.incidents import Asset
from firmware_sim.network import Message, Network


class Device:
    def __init__(self, network: Network, name: str, asset: Asset, sensors: Sequence[str]) -> None:
        self.asset = asset
        self._sensors = sensors
        self._columns = [asset.truth.names.index(sensor) for sensor in sensors]
        self._link = network.add(name)

    def report(self, row: int) -> bool:
        """Publish that row, and say whether anything went out."""
        values = self.asset.sensed[row, self._columns].tolist()
        pairs = zip(self._sensors, values, strict=True)
        readings = {sensor: value for sensor, value in pairs if not np.isnan(value)}
        if not readings:
            return False
        payload = orjson.dumps({"time": float(self.asset.truth.times[row]), **readings})
        return self._link.send(Message(f"plant/{self.asset.name}", payload))
