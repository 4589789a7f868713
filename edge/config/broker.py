"""The MQTT broker's address, the login, and TLS."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from edge.config.document import Entry, flag, path, setting

PORTS = {"mqtt": 1883, "mqtts": 8883}
MAX_PASSWORD = 65_535  # MQTT's own limit
# Stands for a credential that the running gateway has, but the check before its reload cannot see.
WITHHELD = Path("credential:")
_withheld = ContextVar("withheld", default=False)


@dataclass(frozen=True)
class Address:
    """Where the broker listens. The scheme `mqtts` means TLS."""

    host: str = "localhost"
    port: int = PORTS["mqtt"]
    scheme: str = "mqtt"

    @classmethod
    def parse(cls, text: str) -> "Address":
        """
        >>> print(Address.parse("shed.local"), Address.parse("mqtts://[::1]"))
        mqtt://shed.local:1883 mqtts://[::1]:8883
        """
        if "@" in text:
            raise ValueError(
                'the address must not hold a login; use "username" and "password_file"'
            )
        try:
            url = urlsplit(text if "://" in text else f"mqtt://{text}")
            if url.scheme in PORTS and url.hostname and not (url.path.strip("/") or url.query):
                url.hostname.encode("idna")
                return cls(url.hostname, url.port or PORTS[url.scheme], url.scheme)
        except ValueError:
            pass
        raise ValueError("expected mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS")

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


@dataclass(frozen=True)
class Login:
    """All that is needed to connect.

    Reloading the configuration reconnects if the login differs. `tls` is not compared, so that a
    renewed certificate does not break a working connection.
    """

    address: Address
    client_id: str
    username: str | None = None
    password: bytes | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = field(default=None, compare=False)
    will: str | None = None  # MQTT's last will: the topic set to "offline" on a lost connection
    retain: bool = True  # whether the broker takes retained messages


def credential(name: str) -> Path | None:
    """The file in which systemd has passed `LoadCredential=NAME:...`, if it has."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    # For ExecReload, which alone has MAINPID, systemd 252 may name a folder that it cannot enter.
    if not folder or ("MAINPID" in os.environ and not os.access(folder, os.X_OK)):
        return None
    return Path(folder, name) if Path(folder, name).exists() else None


@contextmanager
def credentials_withheld() -> Iterator[None]:
    """Within it, a configuration loads without its `credential:` files, but cannot log in."""
    token = _withheld.set(True)
    try:
        yield
    finally:
        _withheld.reset(token)


def secret_file(entry: Entry) -> Path:
    """A readable file, given by its path or as `credential:NAME`."""
    name = entry.text.removeprefix("credential:")
    file = path(entry) if name == entry.text else credential(name)
    # systemd 257 passes no credentials to ExecReload, not even the unit's own password.
    # It sets MAINPID only for such commands, and never for the gateway itself.
    if file is None and "MAINPID" in os.environ and credential("password") is None:
        return WITHHELD
    if file is None and _withheld.get():
        return WITHHELD
    if file is None:
        raise ValueError(f'systemd has passed no credential "{name}"; see LoadCredential=')
    try:
        file.open("rb").close()
    except OSError as error:
        # The text is not repeated, in case the secret itself was typed in place of its file.
        raise ValueError(f"cannot read that file: {error.strerror}") from None
    return file


def read_password(file: Path) -> bytes:
    """The file's first line."""
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        line = stream.readline(MAX_PASSWORD // 4)
    return line.removesuffix("\n").encode(errors="surrogateescape")


@dataclass(frozen=True)
class Tls:
    """The `tls` section: the authority to trust, and a client certificate, as PEM files."""

    ca: Path | None = setting(secret_file, default=None)
    certificate: Path | None = setting(secret_file, default=None)
    key: Path | None = setting(secret_file, default=None)
    verify: bool = setting(flag, default=True)

    def __post_init__(self) -> None:
        if self.key and not self.certificate:
            raise ValueError('"key" needs "certificate"')
        if (self.ca or self.certificate) and WITHHELD not in (self.ca, self.certificate, self.key):
            self.context()

    def context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except ssl.SSLError:
            raise ValueError(f"{self.ca} holds no certificate in PEM form") from None
        # Python 3.13 turns this on, and then rejects an authority with no key-usage extension,
        # such as mosquitto-tls(7) makes. The chain and the host name are verified without it.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        try:
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password=_refuse_to_prompt)
        except ssl.SSLError:
            raise ValueError(
                "the certificate and key are not a matching pair in PEM form"
            ) from None
        return context


def _refuse_to_prompt() -> str:
    raise ValueError("the key is encrypted; decrypt it with: openssl pkey -in OLD -out NEW")
