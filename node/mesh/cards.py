"""A node's signed, versioned statement about itself: how to reach it, what to seal to, and which agents it has."""

import contextlib
import json
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import msgspec

from agent_comm.crypto import keys, schema
from agent_comm.crypto.encoding import Json, b64, dumps
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.records import MAX_RECORD_BYTES, Record
from agent_comm.node import names, urls, validation
from agent_comm.node.agents import profiles, registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import store
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.release import FEATURES, FIRST_VERSION, VERSION
from agent_comm.node.settings import Limits
from agent_comm.node.spool.database import Snapshot

CARD = "card"
MAX_URLS = 16

_METADATA_DEPTH = 128

T = TypeVar("T")
_ShortText = Annotated[schema.LongText, msgspec.Meta(max_length=64)]


class CardAgent(msgspec.Struct, rename={"display_name": "name", "name": "key"}):
    """An agent as a card lists it."""

    display_name: schema.Text
    status: schema.Text
    name: schema.Text | None = None
    """The canonical name. A card gives it only for an agent that has been renamed."""
    aliases: tuple[schema.LongText, ...] = ()
    last_seen: schema.Number = 0
    transport: schema.Text = "sqlite"
    device: schema.Text = ""
    capabilities: tuple[schema.LongText, ...] = ()
    metadata: Json = {}
    profile: _ShortText = profiles.DEFAULT
    source: bool = False

    def __post_init__(self) -> None:
        self.display_name = names.display_name(self.display_name)
        self.name = names.canonical(self.display_name if self.name is None else self.name)
        self.aliases = tuple(map(names.canonical, self.aliases))
        self.status = self.status if self.status in registry.STATUSES else "idle"
        validation.json_object(self.metadata, "The metadata", _METADATA_DEPTH)


class Card(msgspec.Struct, frozen=True, rename={"agent_entries": "agents"}):
    record: Record
    version: schema.Integer
    name: schema.Text
    epoch: _ShortText
    """Changes when the node is restored from a backup."""
    key: bytes
    run: schema.Text = ""
    """Changes when the node's relay starts."""
    urls: tuple[schema.LongText, ...] = ()
    hub: bool = False
    limit: schema.Integer = Limits().request_bytes
    nats: bool = False
    release: _ShortText = FIRST_VERSION
    features: Annotated[tuple[_ShortText, ...], msgspec.Meta(max_length=64)] = ()
    agent_entries: list[Any] = []

    def outranks(self, other: "Card | None") -> bool:
        return other is None or (self.version, self.record.id) > (other.version, other.record.id)

    def agents(self) -> list[CardAgent]:
        return _valid(lambda entry: schema.convert(entry, CardAgent), self.agent_entries)


def _valid(read: Callable[[Any], T], entries: Iterable[Any]) -> list[T]:
    """Reads each entry. One that is refused is left out, and spoils nothing else."""
    found = []
    for entry in entries:
        with contextlib.suppress(AgentCommError):
            found.append(read(entry))
    return found


@lru_cache(maxsize=1024)
def parse(record: Record) -> Card:
    card = schema.convert(record.content | {"record": record}, Card)
    if record.kind != CARD or len(card.key) != keys.KEY_BYTES:
        raise Refused("The record is not a card with an encryption key.")
    usable = tuple(_valid(urls.base_url, card.urls[:MAX_URLS]))
    return msgspec.structs.replace(card, name=names.canonical(card.name), urls=usable)


def describe(db: Snapshot, keyring: Keyring, max_bytes: int = MAX_RECORD_BYTES - 16384) -> Json:
    """What this node's card should say now, but for its mesh and version. It lists the latest agents that fit."""
    agents, used = [], 0
    sources, aliases = {row[0] for row in db.rows(store.SIGNAL_SOURCES)}, dict[str, list[str]]()
    for alias, name in db.rows(store.LOCAL_ALIASES):
        aliases.setdefault(name, []).append(alias)
    for agent in sorted(registry.local_agents(Directory(db)), key=lambda a: -a.last_seen):
        entry = {
            "name": agent.display_name,
            "status": agent.status,
            "last_seen": max(int(agent.last_seen), 0),
            "capabilities": agent.capabilities,
            "transport": agent.transport,
            "device": agent.device,
            "metadata": agent.metadata,
            "profile": agent.profile,
            **({"source": True} if agent.name in sources else {}),
            **({"key": agent.name, "aliases": aliases[agent.name]} if agent.name in aliases else {}),
        }
        used += len(dumps(entry).encode()) + 1
        if used > max_bytes:
            break
        agents.append(entry)
    return {
        "name": db.meta("name"),
        "epoch": db.meta("epoch"),
        "run": db.meta("run"),
        "key": b64(keyring.current.public),
        "urls": json.loads(db.meta("urls") or "[]"),
        "hub": bool(db.meta("hub")),
        "limit": db.settings.limits.request_bytes,
        **({"nats": True} if db.meta("nats") else {}),
        "release": VERSION,
        "features": list(FEATURES),
        "agents": sorted(agents, key=lambda entry: str(entry["name"])),
    }


def sign(keyring: Keyring, mesh: str, version: int, description: Json) -> Record:
    return Record.sign(keyring.identity, CARD, {"mesh": mesh, "version": version, **description})


def matches(card: Card | None, description: Json, *, ignoring_last_seen: bool = False) -> bool:
    """Whether a card still says what `describe` returned."""

    def comparable(source: Json) -> Json:
        picked = {name: source.get(name) for name in description}
        if ignoring_last_seen:
            picked["agents"] = [{**agent, "last_seen": 0} for agent in picked["agents"] or []]
        return picked

    return card is not None and comparable(card.record.content) == comparable(description)
