"""Every setting and its default. The optional config.toml changes them, and so do three environment variables.

Each dataclass is one table of the file, and DEFAULTS has their names.
"""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agent_comm.node import config_file
from agent_comm.node.config_file import T
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.home import variable

MIB = 1024 * 1024
DAY = 86400.0


@dataclass(frozen=True)
class Limits:
    message_bytes: int = MIB
    attachment_bytes: int = 1024 * MIB
    attachments: int = 10_000
    metadata_bytes: int = 64 * 1024
    json_depth: int = 64
    subject_characters: int = 1000
    request_bytes: int = 8 * MIB
    stranger_request_bytes: int = 64 * 1024
    remote_ttl_days: float = 30.0
    inbox_messages: int = 1_000_000
    origin_bytes: int = 2048 * MIB
    reply_depth: int = 100
    changes_per_minute: int = 300


@dataclass(frozen=True)
class DiscoverySettings:
    tailscale: bool = True
    mdns: bool = True


@dataclass(frozen=True)
class FileSettings:
    roots: tuple[str, ...] = ()


@dataclass(frozen=True)
class TrustSettings:
    guest_per_hour: int = 60
    known_per_hour: int = 300


@dataclass(frozen=True)
class WakingSettings:
    per_hour: int = 60


@dataclass(frozen=True)
class SecretsSettings:
    max_age_days: float = math.inf
    warn_days: float = 7.0


@dataclass(frozen=True)
class KeySettings:
    rotate: bool = True
    rotate_days: float = 30.0


@dataclass(frozen=True)
class StateSettings:
    wait_seconds: float = 7.0


@dataclass(frozen=True)
class PulseSettings:
    bitcoind_url: str = ""
    bitcoind_user: str = ""
    bitcoind_password: str = field(default="", repr=False)
    bitcoind_cookie_file: str = ""
    mempool_url: str = "https://mempool.space"
    fallback: bool = True
    timeout_seconds: float = 3.0
    cache_seconds: float = 30.0


@dataclass(frozen=True)
class NatsSettings:
    servers: str = field(default="", repr=False)
    user: str = ""
    password: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    creds_file: str = ""
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    replicas: int = 3
    stream_bytes: int = 1024**3
    stream_days: float = 7.0

    @property
    def has_secret(self) -> bool:
        return bool(self.password or self.token or self.creds_file)


@dataclass(frozen=True)
class Settings:
    """The keys above the first table of config.toml, with the rest of the file."""

    ttl_hours: float = 24.0
    lease_seconds: float = 60.0
    max_attempts: int = 3
    lock_seconds: float = 30.0
    keep_days: float = 30.0
    transport: str = "sqlite"
    limits: Limits = field(default_factory=Limits)
    # The file as it was read, which may hold a password.
    tables: dict[str, Any] = field(default_factory=dict, repr=False)
    text: str = field(default="", repr=False)

    @classmethod
    def load(cls, path: Path) -> "Settings":
        """Reads the file and the variables. Only the top keys and [limits] are checked now, other tables on use."""
        settings = cls()
        if path.exists():
            text, top, tables = config_file.read(path, DEFAULTS)
            settings = config_file.fill(cls(tables=tables, text=text), top, (), text, DEFAULTS)
            settings = replace(settings, limits=settings.table("limits", settings.limits))
        for name in ("ttl_hours", "lease_seconds", "transport"):
            if value := variable(what := f"AGENT_COMM_{name.upper()}"):
                try:
                    settings = replace(settings, **{name: config_file.convert(settings, name, value, what)})
                except InvalidInput as error:
                    raise AgentCommError(error.message, code="bad_config") from None
        return settings

    def with_transport(self, name: str) -> "Settings":
        return replace(self, transport=config_file.convert(self, "transport", name, "The transport"))

    def table(self, name: str, defaults: T) -> T:
        """A [table] of config.toml, read into a dataclass of texts, lists, flags and positive numbers."""
        for heading, given in self.tables.items():
            if config_file.fold(heading) == name:
                defaults = config_file.fill(defaults, given, (heading,), self.text, DEFAULTS)
        return defaults


# Each table's defaults. The empty name stands for the keys above the first table.
DEFAULTS: dict[str, object] = {
    "": Settings(),
    "limits": Limits(),
    "discovery": DiscoverySettings(),
    "files": FileSettings(),
    "trust": TrustSettings(),
    "waking": WakingSettings(),
    "secrets": SecretsSettings(),
    "keys": KeySettings(),
    "state": StateSettings(),
    "pulse": PulseSettings(),
    "nats": NatsSettings(),
}


def mistakes(path: Path) -> list[str]:
    """Everything that is wrong with the file, in its order. Each names its line, its key and the remedy."""
    return config_file.find_mistakes(path, DEFAULTS) if path.exists() else []


def check(path: Path) -> None:
    """Raises if the file has any mistake, which a program that runs unattended would otherwise meet hours later."""
    if found := mistakes(path):
        raise AgentCommError("\n".join(found), code="bad_config")
