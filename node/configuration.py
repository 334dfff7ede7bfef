"""Checking all of config.toml, and saying where a mistake is. Sending and reading load this only to report one."""

import difflib
import re
import tomllib
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from agent_comm.node import secrets, settings, trust, waking
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.fleet.cluster import Cluster
from agent_comm.node.settings import Limits, Place, Settings


@dataclass(frozen=True)
class Sources:
    """The [discovery] table of config.toml."""

    tailscale: bool = True
    mdns: bool = True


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


# One for each of settings.TABLES, and the empty name for the keys that stand before any table.
DEFAULTS: dict[str, object] = {
    "": Settings(),
    "limits": Limits(),
    "discovery": Sources(),
    "trust": trust.Rates(),
    "waking": waking.WakingSettings(),
    "secrets": secrets.Policy(),
    "state": StateSettings(),
    "pulse": PulseSettings(),
    "nats": Cluster(),
}


def mistakes(path: Path) -> list[str]:
    """Everything that is wrong with the file, in its order. Each names its line, its key and the remedy."""
    if not path.exists():
        return []
    try:
        text, document = settings.read(path)
    except AgentCommError as error:
        return [error.message]
    plain, tables = settings.split(document)
    found = list(settings.entries(DEFAULTS[""], plain, ()))
    for spelling, given in tables.items():
        found += settings.entries(DEFAULTS[settings.fold(spelling)], given, (spelling,))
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
    table, name = ["", *map(settings.fold, place)][-2:]
    shown = quote(".".join(place))
    if name in DEFAULTS and name and not table:
        return f"{shown} is a table. Write [{name}] on a line of its own, and its settings below it."
    if not table and isinstance(tomllib.loads(text)[place[0]], dict):
        return f"There is no table {shown}. {_nearest(name, list(settings.TABLES), 'tables')}"
    for other, defaults in DEFAULTS.items():
        if name in settings.keys_of(defaults):
            return f"There is no setting {shown}. Move {name} {f'below [{other}]' if other else 'above every [table]'}."
    return f"There is no setting {shown}. {_nearest(name, settings.keys_of(DEFAULTS[table]), 'settings there')}"


def _nearest(name: str, known: list[str], kind: str) -> str:
    near = difflib.get_close_matches(name, known, 1)
    return f"Did you mean {near[0]}?" if near else f"The {kind} are: {', '.join(known)}."


@lru_cache(maxsize=1)
def _lines(text: str) -> dict[Place, int]:
    """tomllib gives no positions. A key starts just after the longest beginning of the file that parses without it."""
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
