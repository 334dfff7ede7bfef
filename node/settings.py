"""Defaults and limits, and the optional config.toml and variables that change them."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from agent_comm.node import files, validation
from agent_comm.node.errors import AgentCommError, InvalidInput, quote

T = TypeVar("T")

MIB = 1024 * 1024
DAY = 86400.0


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
class DiscoverySettings:
    """The [discovery] table of config.toml."""

    tailscale: bool = True
    mdns: bool = True


@dataclass(frozen=True)
class TrustSettings:
    """The [trust] table of config.toml: messages an hour."""

    guest_per_hour: int = 60
    known_per_hour: int = 300


@dataclass(frozen=True)
class WakingSettings:
    """The [waking] table of config.toml."""

    per_hour: int = 60


@dataclass(frozen=True)
class SecretsSettings:
    """The [secrets] table of config.toml."""

    max_age_days: float = math.inf
    warn_days: float = 7.0


@dataclass(frozen=True)
class StateSettings:
    """The [state] table of config.toml."""

    wait_seconds: float = 7.0


@dataclass(frozen=True)
class PulseSettings:
    """The [pulse] table of config.toml."""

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
    """The [nats] table of config.toml."""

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


# Each table's defaults. The empty name stands for the keys above the first table.
DEFAULTS: dict[str, object] = {
    "": Settings(),
    "limits": Limits(),
    "discovery": DiscoverySettings(),
    "trust": TrustSettings(),
    "waking": WakingSettings(),
    "secrets": SecretsSettings(),
    "state": StateSettings(),
    "pulse": PulseSettings(),
    "nats": NatsSettings(),
}
TABLES = tuple(filter(None, DEFAULTS))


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
            cause = bad_syntax(text, error)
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
            raise AgentCommError(describe(text, place, value), code="bad_config")
        changes[name] = value
    return type(defaults)(**{**vars(defaults), **changes})


def convert(defaults: object, name: str, value: object, what: str) -> Any:
    default = getattr(defaults, name)
    if name == "transport":
        return validation.choice(value, what, ("sqlite", "file"))
    if name == "servers" and isinstance(value, list):
        return " ".join(validation.text(entry, what) for entry in value)
    if isinstance(default, str):
        return validation.text(value, what).strip()
    if isinstance(default, bool):
        return validation.flag(value, what)
    if isinstance(default, int):
        return validation.integer(value, what, minimum=1)
    if value == default == float("inf"):
        return value
    unit = DAY if name.endswith("_days") else 3600 if name.endswith("_hours") else 1
    return validation.positive(value, what, maximum=validation.MAX_SECONDS / unit)


def mistakes(path: Path) -> list[str]:
    """Everything that is wrong with the file, in its order. Each names its line, its key and the remedy."""
    if not path.exists():
        return []
    try:
        text, document = read(path)
    except AgentCommError as error:
        return [error.message]
    plain, tables = split(document)
    found = list(entries(DEFAULTS[""], plain, ()))
    for spelling, given in tables.items():
        found += entries(DEFAULTS[fold(spelling)], given, (spelling,))
    wrong = {place: value for place, _, value in found if value is None or isinstance(value, InvalidInput)}
    return [describe(text, place, wrong[place]) for place in sorted(wrong, key=lambda place: _lines(text)[place])]


def check(path: Path) -> None:
    """For a program that runs unattended, and would otherwise meet a mistake hours after it was started."""
    if found := mistakes(path):
        raise AgentCommError("\n".join(found), code="bad_config")


def describe(text: str, place: Place, error: InvalidInput | None) -> str:
    """Without an error, the key is unknown."""
    return f"config.toml, line {_lines(text)[place]}: {error.message if error else _unknown(text, place)}"


def _unknown(text: str, place: Place) -> str:
    import tomllib

    table, name = ["", *map(fold, place)][-2:]
    shown = quote(".".join(place))
    if name in DEFAULTS and name and not table:
        return f"{shown} is a table. Write [{name}] on a line of its own, and its settings below it."
    if not table and isinstance(tomllib.loads(text)[place[0]], dict):
        return f"There is no table {shown}. {_nearest(name, list(TABLES), 'tables')}"
    for other, defaults in DEFAULTS.items():
        if name in keys_of(defaults):
            return f"There is no setting {shown}. Move {name} {f'below [{other}]' if other else 'above every [table]'}."
    return f"There is no setting {shown}. {_nearest(name, keys_of(DEFAULTS[table]), 'settings there')}"


def _nearest(name: str, known: list[str], kind: str) -> str:
    import difflib

    near = difflib.get_close_matches(name, known, 1)
    return f"Did you mean {near[0]}?" if near else f"The {kind} are: {', '.join(known)}."


@lru_cache(maxsize=1)
def _lines(text: str) -> dict[Place, int]:
    """tomllib gives no positions. A key starts just after the longest beginning of the file that parses without it."""
    import tomllib

    lines, start = text.split("\n"), 1
    found: dict[Place, int] = {}
    for end in range(1, len(lines) + 1):
        try:
            document = tomllib.loads("\n".join(lines[:end]))
        except ValueError:
            continue
        for name, value in document.items():
            for place in [(name,), *((name, key) for key in (value if isinstance(value, dict) else ()))]:
                found.setdefault(place, start)
        start = end + 1
    return found


def bad_syntax(text: str, error: Exception) -> str:
    """It names the line's key, and never its value, which may be a password."""
    lines = text.rstrip("\n").split("\n")
    cause, _, position = str(error).partition(" (at ")
    number = min(int(at[1]), len(lines)) if (at := re.match(r"line (\d+)", position)) else len(lines)
    key = re.match(r"\s*(\[[\w. -]+\]?|[\w.-]+(?=\s*[=:]|\s+\S))", lines[number - 1])
    if cause.startswith(("Cannot overwrite", "Cannot declare")):
        cause, remedy = "It is set twice", "Remove one of the two."
    else:
        remedy = "Write [table] or key = value, with a point in a fraction, and text between 'straight quotes'."
    return f"config.toml, line {number}: {quote(key[1]) if key else 'This'} is not valid TOML. {cause}. {remedy}"
