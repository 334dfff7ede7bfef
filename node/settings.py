"""Defaults and limits, and the optional config.toml and variables that change them."""

import math
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from agent_comm.node import files, values
from agent_comm.node.errors import AgentCommError, InvalidInput, quote

T = TypeVar("T")

MIB = 1024 * 1024
DAY = 86400.0


@dataclass(frozen=True)
class Limits:
    message_bytes: int = MIB
    metadata_bytes: int = 64 * 1024
    json_depth: int = 64
    subject_characters: int = 1000
    request_bytes: int = 8 * MIB
    stranger_request_bytes: int = 64 * 1024
    remote_ttl_days: float = 30.0
    inbox_messages: int = 1_000_000
    origin_bytes: int = 1024 * MIB
    reply_depth: int = 100


@dataclass(frozen=True)
class Settings:
    ttl_hours: float = 24.0
    lease_seconds: float = 60.0
    max_attempts: int = 3
    lock_seconds: float = 30.0
    keep_days: float = 30.0
    transport: str = "sqlite"
    limits: Limits = field(default_factory=Limits)
    tables: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Settings":
        document = _read(path)
        tables = {name: value for name, value in document.items() if isinstance(value, dict)}
        plain = {name: value for name, value in document.items() if name not in tables}
        settings = _fill(cls(tables=tables), plain, "{} in config.toml")
        for name in ("ttl_hours", "lease_seconds", "transport"):
            variable = f"AGENT_COMM_{name.upper()}"
            if value := os.environ.get(variable, "").strip().strip('"'):
                settings = _fill(settings, {name: value}, variable)
        try:
            settings = settings.with_transport(settings.transport)
        except InvalidInput as error:
            raise AgentCommError(f"{error} Check AGENT_COMM_TRANSPORT and config.toml.", code="bad_config") from None
        return replace(settings, limits=settings.table("limits", Limits()))

    def with_transport(self, name: str) -> "Settings":
        return replace(self, transport=values.choice(name, "The transport", ("sqlite", "file")))

    def table(self, name: str, defaults: T) -> T:
        """A [table] of config.toml, read into a dataclass of texts, flags and positive numbers."""
        return _fill(defaults, self.tables.get(name, {}), name + ".{} in config.toml")


def _read(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    import tomllib

    try:
        # Text copied from a web page has no-break spaces.
        return tomllib.loads(re.sub("\r\n?", "\n", files.decode(path.read_bytes())).replace("\xa0", " "))
    except (OSError, ValueError) as error:
        raise AgentCommError(
            f"Cannot read {path}: {error}. Mend it and save it as UTF-8, or remove it to get the defaults.",
            code="bad_config",
        ) from None


def _fill(defaults: T, given: dict[str, Any], where: str) -> T:
    known = {name: type(value) for name, value in vars(defaults).items()}
    known = {name: kind for name, kind in known.items() if kind in (str, bool, int, float)}
    changes: dict[str, Any] = {}
    for key, value in given.items():
        name, what = key.strip().lower().replace("-", "_"), where.format(key)
        try:
            if name not in known:
                raise InvalidInput(f"There is no setting {quote(what)}. The settings there are: {', '.join(known)}.")
            changes[name] = _convert(known[name], value, what)
        except InvalidInput as error:
            raise AgentCommError(error.message, code="bad_config") from None
    return type(defaults)(**{**vars(defaults), **changes})


def _convert(kind: type, value: object, what: str) -> object:
    if kind is str:
        return values.text(value, what).strip()
    if kind is bool:
        return values.flag(value, what)
    if kind is int:
        return values.integer(value, what, least=1)
    return values.positive(value, what, most=math.inf)
