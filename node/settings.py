"""Defaults and limits, and the optional config.toml and variables that change them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from agent_comm.node import files, values
from agent_comm.node.errors import AgentCommError, InvalidInput

T = TypeVar("T")

MIB = 1024 * 1024
DAY = 86400.0

# node/configuration.py has each one's defaults.
TABLES = ("limits", "discovery", "trust", "waking", "secrets", "state", "pulse", "nats")

# A table as the file spells it, if there is one, and a key in it.
Place = tuple[str, ...]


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
    # The file as it was read, which may hold a password.
    tables: dict[str, Any] = field(default_factory=dict, repr=False)
    text: str = field(default="", repr=False)

    @classmethod
    def load(cls, path: Path) -> "Settings":
        """Checks what every process needs. The other tables are checked when they are used."""
        settings = cls()
        if path.exists():
            text, document = read(path)
            plain, tables = split(document)
            settings = _fill(cls(tables=tables, text=text), plain, (), text)
            settings = replace(settings, limits=settings.table("limits", settings.limits))
        for name in ("ttl_hours", "lease_seconds", "transport"):
            variable = f"AGENT_COMM_{name.upper()}"
            if value := os.environ.get(variable, "").strip().strip('"'):
                try:
                    settings = replace(settings, **{name: convert(settings, name, value, variable)})
                except InvalidInput as error:
                    raise AgentCommError(error.message, code="bad_config") from None
        return settings

    def with_transport(self, name: str) -> "Settings":
        return replace(self, transport=convert(self, "transport", name, "The transport"))

    def table(self, name: str, defaults: T) -> T:
        """A [table] of config.toml, read into a dataclass of texts, flags and positive numbers."""
        for spelling, given in self.tables.items():
            if fold(spelling) == name:
                defaults = _fill(defaults, given, (spelling,), self.text)
        return defaults


def fold(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def read(path: Path) -> tuple[str, dict[str, Any]]:
    import tomllib

    try:
        # Text copied from a web page has no-break spaces.
        text = re.sub("\r\n?", "\n", files.read_text(path)).replace("\xa0", " ")
    except OSError as error:
        cause = f"Cannot read {path}: {error.strerror}. Check its permissions, or remove it to get the defaults."
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"{path}, line {line}: This is not UTF-8 text. Save the file as UTF-8."
    else:
        try:
            return text, tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            from agent_comm.node import configuration

            cause = configuration.bad_syntax(text, error)
    raise AgentCommError(cause, code="bad_config")


def split(document: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The known tables go second. An unknown one stays with the plain keys, and is refused as one."""
    tables = {name: value for name, value in document.items() if fold(name) in TABLES and isinstance(value, dict)}
    return {name: value for name, value in document.items() if name not in tables}, tables


def keys_of(defaults: object) -> list[str]:
    return [name for name, value in vars(defaults).items() if type(value) in (str, bool, int, float) and name != "text"]


def entries(defaults: object, given: dict[str, Any], table: Place) -> Iterator[tuple[Place, str, Any]]:
    """Each key's place, its name, and its value or else what is wrong with it: an InvalidInput, or None if unknown."""
    known, seen = keys_of(defaults), set()
    for key, value in given.items():
        name = fold(key)
        what = ".".join([*map(fold, table), name])
        try:
            if name in seen and name in known:
                raise InvalidInput(f"{what} is set twice. Remove one of the two.")
            result = convert(defaults, name, value, what) if name in known else None
        except InvalidInput as error:
            result = error
        seen.add(name)
        yield (*table, key), name, result


def _fill(defaults: T, given: dict[str, Any], table: Place, text: str) -> T:
    changes = {}
    for place, name, value in entries(defaults, given, table):
        if value is None or isinstance(value, InvalidInput):
            from agent_comm.node import configuration

            raise AgentCommError(configuration.describe(text, place, value), code="bad_config")
        changes[name] = value
    return type(defaults)(**{**vars(defaults), **changes})


def convert(defaults: object, name: str, value: object, what: str) -> Any:
    default = getattr(defaults, name)
    if name == "transport":
        return values.choice(value, what, ("sqlite", "file"))
    if name == "servers" and isinstance(value, list):
        return " ".join(values.text(entry, what) for entry in value)
    if isinstance(default, str):
        return values.text(value, what).strip()
    if isinstance(default, bool):
        return values.flag(value, what)
    if isinstance(default, int):
        return values.integer(value, what, least=1)
    if value == default == float("inf"):
        return value
    unit = DAY if name.endswith("_days") else 3600 if name.endswith("_hours") else 1
    return values.positive(value, what, most=values.LONGEST_SECONDS / unit)
