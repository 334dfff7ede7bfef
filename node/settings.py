"""Every setting and its default. The optional config.toml changes them, and so do three environment variables."""

import math
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from agent_comm.node import files, validation
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.home import variable

T = TypeVar("T")


MIB = 1024 * 1024
DAY = 86400.0


@dataclass(frozen=True)
class Limits:
    """The [limits] table of config.toml."""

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
            text, top, tables = read(path, DEFAULTS)
            settings = fill(cls(tables=tables, text=text), top, (), text, DEFAULTS)
            settings = replace(settings, limits=settings.table("limits", settings.limits))
        for name in ("ttl_hours", "lease_seconds", "transport"):
            if value := variable(what := f"AGENT_COMM_{name.upper()}"):
                try:
                    settings = replace(settings, **{name: convert(settings, name, value, what)})
                except InvalidInput as error:
                    raise AgentCommError(error.message, code="bad_config") from None
        return settings

    def with_transport(self, name: str) -> "Settings":
        return replace(self, transport=convert(self, "transport", name, "The transport"))

    def table(self, name: str, defaults: T) -> T:
        """A [table] of config.toml, read into a dataclass of texts, flags and positive numbers."""
        for heading, given in self.tables.items():
            if fold(heading) == name:
                defaults = fill(defaults, given, (heading,), self.text, DEFAULTS)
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


def mistakes(path: Path) -> list[str]:
    """Everything that is wrong with the file, in its order. Each names its line, its key and the remedy."""
    return find_mistakes(path, DEFAULTS) if path.exists() else []


def check(path: Path) -> None:
    """Raises if the file has any mistake, which a program that runs unattended would otherwise meet hours later."""
    if found := mistakes(path):
        raise AgentCommError("\n".join(found), code="bad_config")


# The dataclass of defaults for each table, by its name. The empty name stands for the keys above the first table.
Schema = dict[str, object]
# A table as the file spells it, if there is one, and a key in it
Place = tuple[str, ...]


def fold(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def read(path: Path, schema: Schema) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The text, the top keys and the known tables. An unknown table counts as a top key, and is refused as one."""
    import tomllib

    try:
        # Text copied from a web page has no-break spaces.
        text = re.sub("\r\n?", "\n", files.read_text(path)).replace("\xa0", " ")
        top = tomllib.loads(text)
    except OSError as error:
        cause = f"Cannot read {path}: {error.strerror}. Check its permissions, or remove it to get the defaults."
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"{path}, line {line}: This is not UTF-8 text. Save the file as UTF-8."
    except (ValueError, RecursionError) as error:
        cause = _bad_syntax(text, error)
    else:
        known = [name for name, value in top.items() if fold(name) in filter(None, schema) and isinstance(value, dict)]
        return text, top, {name: top.pop(name) for name in known}
    raise AgentCommError(cause, code="bad_config")


def fill(defaults: T, given: dict[str, Any], table: Place, text: str, schema: Schema) -> T:
    """The dataclass `defaults` with the values given in one table. Raises at the first mistake."""
    values, wrong = _checked(defaults, given, table)
    for place, cause in wrong.items():
        raise AgentCommError(_describe(text, place, cause, schema), code="bad_config")
    return type(defaults)(**vars(defaults) | values)


def find_mistakes(path: Path, schema: Schema) -> list[str]:
    try:
        text, top, tables = read(path, schema)
    except AgentCommError as error:
        return [error.message]
    wrong = _checked(schema[""], top, ())[1]
    for heading, given in tables.items():
        wrong |= _checked(schema[fold(heading)], given, (heading,))[1]
    return [_describe(text, place, wrong[place], schema) for place in sorted(wrong, key=lambda at: _lines(text)[at])]


def _checked(defaults: object, given: dict[str, Any], table: Place) -> tuple[dict[str, Any], dict[Place, str]]:
    """A table's good values by name, and the cause of each mistake by place. An unknown key has an empty cause."""
    known, seen, values, wrong = _keys_of(defaults), set(), {}, {}
    for key, value in given.items():
        name = fold(key)
        what = ".".join([*map(fold, table), name])
        try:
            if name in known and name not in seen:
                values[name] = convert(defaults, name, value, what)
            else:
                wrong[*table, key] = f"{what} is set twice. Remove one of the two." if name in known else ""
        except InvalidInput as error:
            wrong[*table, key] = error.message
        seen.add(name)
    return values, wrong


def _keys_of(defaults: object) -> list[str]:
    return [name for name, value in vars(defaults).items() if type(value) in (str, bool, int, float) and name != "text"]


def convert(defaults: object, name: str, value: object, what: str) -> Any:
    """Checks a setting's value, and converts it to the type of its default."""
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
    if value == default == math.inf:
        return value
    unit = validation.UNIT_SECONDS.get(name.rpartition("_")[2], 1)
    return validation.positive(value, what, maximum=validation.MAX_SECONDS / unit)


def _describe(text: str, place: Place, cause: str, schema: Schema) -> str:
    return f"config.toml, line {_lines(text)[place]}: {cause or _unknown(text, place, schema)}"


def _unknown(text: str, place: Place, schema: Schema) -> str:
    import tomllib

    table, name = ["", *map(fold, place)][-2:]
    shown = quote(".".join(place))
    if name in schema and name and not table:
        return f"{shown} is a table. Write [{name}] on a line of its own, and its settings below it."
    if not table and isinstance(tomllib.loads(text)[place[0]], dict):
        return f"There is no table {shown}. {_nearest(name, list(filter(None, schema)), 'tables')}"
    for other, defaults in schema.items():
        if name in _keys_of(defaults):
            return f"There is no setting {shown}. Move {name} {f'below [{other}]' if other else 'above every [table]'}."
    return f"There is no setting {shown}. {_nearest(name, _keys_of(schema[table]), 'settings there')}"


def _nearest(name: str, known: list[str], kind: str) -> str:
    import difflib

    near = difflib.get_close_matches(name, known, 1)
    return f"Did you mean {near[0]}?" if near else f"The {kind} are: {', '.join(known)}."


@lru_cache(maxsize=1)
def _lines(text: str) -> dict[Place, int]:
    """The line of each key: the one after the longest start of the file that parses without it. tomllib gives none."""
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


def _bad_syntax(text: str, error: Exception) -> str:
    """Describes a syntax error by the line's key, and never its value, which may be a password."""
    lines = text.rstrip("\n").split("\n")
    cause, _, position = str(error).partition(" (at ")
    number = min(int(at[1]), len(lines)) if (at := re.match(r"line (\d+)", position)) else len(lines)
    key = re.match(r"\s*(\[[\w. -]+\]?|[\w.-]+(?=\s*[=:]|\s+\S))", lines[number - 1])
    if cause.startswith(("Cannot overwrite", "Cannot declare")):
        cause, remedy = "It is set twice", "Remove one of the two."
    else:
        remedy = "Write [table] or key = value, with a point in a fraction, and text between 'straight quotes'."
    return f"config.toml, line {number}: {quote(key[1]) if key else 'This'} is not valid TOML. {cause}. {remedy}"
