"""Where the broker is."""

from dataclasses import dataclass
from urllib.parse import urlsplit

PORTS = {"mqtt": 1883}


@dataclass(frozen=True)
class Address:
    host: str = "localhost"
    port: int = PORTS["mqtt"]

    @classmethod
    def parse(cls, text: str) -> "Address":
        """
        >>> print(Address.parse("shed.local"))
        mqtt://shed.local:1883
        """
        if "@" in text:
            raise ValueError("the address must not hold a login")
        try:
            url = urlsplit(text if "://" in text else f"mqtt://{text}")
            if url.scheme in PORTS and url.hostname and not (url.path.strip("/") or url.query):
                url.hostname.encode("idna")
                return cls(url.hostname, url.port or PORTS[url.scheme])
        except ValueError:
            pass
        raise ValueError("expected mqtt://HOST:PORT")

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"mqtt://{host}:{self.port}"
