"""Reading config.toml into the dataclasses of settings.py, and naming the line, key and remedy of each mistake."""

import math
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from agent_comm.node import files, times, validation
from agent_comm.node.errors import AgentCommError, InvalidInput, quote

T = TypeVar("T")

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
    kinds = str, bool, int, float, tuple
    return [name for name, value in vars(defaults).items() if type(value) in kinds and name != "text"]


def convert(defaults: object, name: str, value: object, what: str) -> Any:
    """Checks a setting's value, and converts it to the type of its default."""
    default = getattr(defaults, name)
    if name == "transport":
        return validation.choice(value, what, ("sqlite", "file"))
    if name == "servers" and isinstance(value, list):
        return " ".join(validation.text(entry, what) for entry in value)
    if isinstance(default, tuple):
        entries = (validation.text(entry, what).strip() for entry in (value if isinstance(value, list) else [value]))
        return tuple(filter(None, entries))
    if isinstance(default, str):
        return validation.text(value, what).strip()
    if isinstance(default, bool):
        return validation.flag(value, what)
    if isinstance(default, int):
        return validation.integer(value, what, minimum=1)
    if value == default == math.inf:
        return value
    unit = times.UNIT_SECONDS.get(name.rpartition("_")[2], 1)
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
