"""What a tool is, and which tools a toolset has."""

import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.mcp import schemas, toolsets
from agent_comm.mcp.session import AgentSession
from agent_comm.node import validation
from agent_comm.node.spool.database import Spool
from agent_comm.transports.mailbox.base import LocalMailbox

# Clients cut a call at about 60 s.
MAX_WAIT_SECONDS = 50.0


@dataclass(frozen=True)
class Call:
    """One use of a tool."""

    session: AgentSession
    request: object

    @property
    def spool(self) -> Spool:
        return self.session.spool

    @property
    def mailbox(self) -> LocalMailbox:
        return self.session.mailbox


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    run: Callable[..., Any]
    """Given the Call and the arguments by name; returns the result. It runs in a thread unless it is async."""
    arguments: dict[str, Json] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    read_only: bool = False
    spool_read_only: bool = False
    """It changes nothing in the spool, though it may write elsewhere."""
    destructive: bool = True
    """It can delete or replace what someone stored."""
    idempotent: bool = False
    """Repeating a call changes nothing more."""
    open_world: bool = False
    """It can pass content to other agents, or reach a server outside the mesh."""
    local_only: bool = False
    """Withheld from the holder of a token."""
    always_asks: bool = False
    """`install` never approves it ahead."""
    verbatim: bool = False
    """Its result is someone's own data, which `--compact` leaves as it is."""

    @property
    def actor(self) -> str | None:
        """The argument that names who acts. A server bound to an agent fills it in, and lets it name no other."""
        return next((name for name in ("from_agent", "agent_id") if name in self.arguments), None)

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.run)

    def schema(self, *, bound: bool) -> Json:
        required = [name for name in self.required if not (bound and name == self.actor)]
        properties = {name: schemas.published(schema) for name, schema in self.arguments.items()}
        return {"type": "object", "properties": properties, **({"required": required} if required else {})}


def toolset_names(names: str) -> tuple[str, ...]:
    """The checked names in a comma-separated list of toolsets."""
    words = names.replace(",", " ").split() or [""]
    return tuple(dict.fromkeys(validation.choice(word, "A toolset", toolsets.NAMES) for word in words))


def load(names: str) -> list[Tool]:
    wanted = toolset_names(names)
    return [tool for name in wanted for tool in importlib.import_module(f"{toolsets.__name__}.{name}").TOOLS]
