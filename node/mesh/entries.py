"""What a node says about its agents, in its feeds and on a card that lists them."""

import contextlib
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

import msgspec

from agent_comm.crypto import keys, schema
from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents import profiles, registry, trust
from agent_comm.node.agents.activity import ACTIVITIES
from agent_comm.node.errors import AgentCommError
from agent_comm.node.settings import MIB

# What one node may list
MAX_AGENTS = 20_000
MAX_BYTES = 16 * MIB

_METADATA_DEPTH = 128

T = TypeVar("T", bound=msgspec.Struct)
ShortText = Annotated[schema.LongText, msgspec.Meta(max_length=64)]


def _known_status(status: str) -> str:
    return status if status in registry.STATUSES else "idle"


class Entry(msgspec.Struct, rename={"display_name": "name", "name": "key"}):
    """An agent, as every node that may know of it sees it."""

    display_name: schema.Text
    status: schema.Text
    name: schema.Text | None = None
    """The canonical name. It is given only for an agent that has been renamed."""
    aliases: Annotated[tuple[schema.LongText, ...], msgspec.Meta(max_length=256)] = ()
    last_seen: schema.Number = 0
    transport: schema.Text = "sqlite"
    device: schema.Text = ""
    capabilities: tuple[schema.LongText, ...] = ()
    metadata: Json = {}
    profile: ShortText = profiles.DEFAULT
    source: bool = False

    def __post_init__(self) -> None:
        self.display_name = names.display_name(self.display_name)
        self.name = names.canonical(self.display_name if self.name is None else self.name)
        self.aliases = tuple(map(names.canonical, self.aliases))
        self.status = _known_status(self.status)
        validation.json_object(self.metadata, "The metadata", _METADATA_DEPTH)


class Seen(msgspec.Struct):
    """A listed agent's new status, or a sign of life."""

    name: schema.Text
    status: schema.Text
    last_seen: schema.Number

    def __post_init__(self) -> None:
        self.status = _known_status(self.status)


class Details(msgspec.Struct):
    """What only members are told of an agent."""

    name: schema.Text
    activity: ShortText | None = None
    folder: schema.LongText | None = None
    repo: schema.LongText | None = None
    branch: schema.LongText | None = None
    guests: tuple[schema.Text, ...] = ()
    """The restricted guests that may know of the agent."""

    def __post_init__(self) -> None:
        self.activity = self.activity if self.activity in ACTIVITIES else None
        self.guests = tuple(map(keys.node_id, self.guests))


class Grant(msgspec.Struct):
    """A trust tier for an agent of any node, granted for the whole mesh. Without a tier, it takes a grant back."""

    node: schema.Text
    agent: schema.Text
    version: schema.Integer
    tier: Annotated[int, msgspec.Meta(ge=trust.GUEST, le=trust.OPERATOR)] | None = None

    def __post_init__(self) -> None:
        self.node = keys.node_id(self.node)


def read_each(kind: type[T], offered: Iterable[Any]) -> list[T]:
    """Reads each object. One that is refused is left out, and spoils nothing else."""
    found = []
    for each in offered:
        with contextlib.suppress(AgentCommError):
            found.append(schema.convert(each, kind))
    return found
