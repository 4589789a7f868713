"""Which assets are served, and the row of the engine's memory that each has."""

from edge.payloads.topics import level
from edge.payloads.values import Rejected


class Assets:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.names: list[str] = []
        self.index: dict[str, int] = {}

    def admit(self, name: str) -> int:
        try:
            level(name)
        except ValueError as problem:
            raise Rejected("asset_name", f"the asset {problem}") from None
        if len(self.names) == self.capacity:
            raise Rejected("asset_limit", f"no room for {name!r}; raise limits.assets")
        self.index[name] = len(self.names)
        self.names.append(name)
        return self.index[name]
