"""What a tool is. Schemas are written out flat, since some clients reject `anyOf`, `$ref` and null types."""

import importlib
import inspect
import json
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agent_comm.crypto.encoding import MAX_INTEGER, Json
from agent_comm.mcp import toolsets
from agent_comm.node import values
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.spool import Spool

if TYPE_CHECKING:
    from agent_comm.mcp.session import AgentSession

# Clients cut a call at about 60 s.
MOST_WAIT_SECONDS = 50.0

TEXT: Json = {"type": "string"}
NUMBER: Json = {"type": "number"}
INTEGER: Json = {"type": "integer"}
BOOLEAN: Json = {"type": "boolean"}
OBJECT: Json = {"type": "object"}
TEXTS: Json = {"type": "array", "items": TEXT}


def described(schema: Json, description: str) -> Json:
    return {**schema, "description": description}


def one_of(*choices: str) -> Json:
    return {**TEXT, "enum": list(choices)}


@dataclass(frozen=True)
class Call:
    """One use of a tool."""

    session: "AgentSession"
    request: object

    @property
    def spool(self) -> Spool:
        return self.session.spool


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    run: Callable[..., Any]
    """Given the Call and the arguments by name; returns the result. It runs in a thread unless it is async."""
    arguments: dict[str, Json] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    actor: str | None = None
    """The argument that names who acts. A server bound to an agent fills it in, and lets it name no other."""
    read_only: bool = False
    local_only: bool = False
    """Withheld from the holder of a token."""
    always_asks: bool = False
    """`install` never approves it ahead."""

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.run)

    def schema(self, *, bound: bool) -> Json:
        required = [name for name in self.required if not (bound and name == self.actor)]
        return {"type": "object", "properties": self.arguments, **({"required": required} if required else {})}

    def read(self, given: Json, agent: str | None) -> Json:
        """Models send null for what they leave out, and numbers and lists as text."""
        if "params" in given and "params" not in self.arguments:
            inner = given["params"] or {}
            given = {**values.json_object(inner, "params", 256)[0], **{k: v for k, v in given.items() if k != "params"}}
        for name in given.keys() - self.arguments.keys():
            raise InvalidInput(
                f"{self.name} has no argument {quote(name)}. It takes: {', '.join(self.arguments) or 'none'}.",
                code="unknown_argument",
            )
        read = {name: _typed(self.arguments[name], value, name) for name, value in given.items()}
        read = {name: value for name, value in read.items() if value is not None}
        if agent and self.actor and not read.get(self.actor):
            read[self.actor] = agent
        if missing := [name for name in self.required if name not in read]:
            raise InvalidInput(f"{self.name} needs: {', '.join(missing)}.", code="missing_argument")
        return read


def _typed(schema: Json, value: Any, name: str) -> Any:
    kind = schema["type"]
    if value is None or (value == "" and kind != "string"):
        return None
    if kind == "string":
        return values.text(value, name)
    if kind == "number":
        return values.number(value, name)
    if kind == "integer":
        # Whatever takes a count caps it, so none is too large.
        return values.integer(min(value, MAX_INTEGER) if isinstance(value, int) else value, name)
    if kind == "boolean":
        return values.flag(value, name)
    if kind == "array" and isinstance(value, str) and value.lstrip().startswith("["):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            raise InvalidInput(f'{name} must be a list, such as ["a", "b"].') from None
    return value


def toolset_names(names: str) -> tuple[str, ...]:
    """Those in a comma-separated list."""
    known = tuple(sorted(module.name for module in pkgutil.iter_modules(toolsets.__path__)))
    words = names.replace(",", " ").split() or [""]
    return tuple(dict.fromkeys(values.choice(word, "A toolset", known) for word in words))


def load(names: str) -> list[Tool]:
    wanted = toolset_names(names)
    return [tool for name in wanted for tool in importlib.import_module(f"{toolsets.__name__}.{name}").TOOLS]
