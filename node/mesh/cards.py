"""A node's signed, versioned statement about itself: how to reach it, what to seal to, and what it understands.

A node of the first release reads no feeds. While a mesh has one, cards list their node's agents too.
"""

import contextlib
import json
from typing import Annotated, Any
from weakref import WeakValueDictionary

import msgspec

from agent_comm.crypto import keys, schema
from agent_comm.crypto.encoding import Json, b64
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.records import MAX_RECORD_BYTES, Record
from agent_comm.node import names, urls
from agent_comm.node.agents import registry
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import entries, own_agents, store
from agent_comm.node.mesh.entries import Entry, ShortText
from agent_comm.node.mesh.feeds import PUBLIC, Position
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.release import DIRECTORY, FEATURES, FIRST_VERSION, VERSION
from agent_comm.node.settings import Limits
from agent_comm.node.spool.database import Snapshot

CARD = "card"
MAX_URLS = 16
COPIED_WARNING = (
    "Another device is running a copy of this node, so mail may reach either. On the copy, stop the relay and delete "
    "the keys folder, then run: agent-comm leave"
)

_MAX_AGENT_BYTES = MAX_RECORD_BYTES - 16384


class Card(msgspec.Struct, frozen=True, weakref=True, rename={"agent_entries": "agents"}):
    record: Record
    version: schema.Integer
    name: schema.Text
    epoch: ShortText
    """Changes when the node is restored from a backup."""
    key: bytes
    run: schema.Text = ""
    """Changes when the node's relay starts."""
    urls: tuple[schema.LongText, ...] = ()
    hub: bool = False
    limit: schema.Integer = Limits().request_bytes
    nats: bool = False
    release: ShortText = FIRST_VERSION
    features: Annotated[tuple[ShortText, ...], msgspec.Meta(max_length=64)] = ()
    copied: bool = False
    """The node has noticed that a copy of it is running."""
    agent_entries: list[Any] = []
    feed: Position | None = None
    """If it lists agents: the position of the public feed that says the same."""
    omitted: schema.Integer = 0
    """How many agents it leaves out."""

    @property
    def has_feeds(self) -> bool:
        return DIRECTORY in self.features

    @property
    def lists_agents(self) -> bool:
        return self.feed is not None or not self.has_feeds

    @property
    def may_be_cut(self) -> bool:
        """Whether it is so full that its node, which would not say so, may have left agents out."""
        return not self.has_feeds and len(self.record.text.encode()) > _MAX_AGENT_BYTES - registry.MAX_BYTES

    def outranks(self, other: "Card | None") -> bool:
        return other is None or (self.version, self.record.id) > (other.version, other.record.id)

    def agents(self) -> list[Entry]:
        return entries.read_each(Entry, self.agent_entries)


# Those that some Roster still holds. A card may take megabytes, so none outlasts its successor.
_parsed = WeakValueDictionary[Record, Card]()


def parse(record: Record) -> Card:
    return _parsed.get(record) or _parsed.setdefault(record, _parse(record))


def _parse(record: Record) -> Card:
    card = schema.convert(record.content | {"record": record}, Card)
    if record.kind != CARD or len(card.key) != keys.KEY_BYTES:
        raise Refused("The record is not a card with an encryption key.")
    usable = []
    for url in card.urls[:MAX_URLS]:
        with contextlib.suppress(AgentCommError):
            usable.append(urls.base_url(url))
    return msgspec.structs.replace(card, name=names.canonical(card.name), urls=tuple(usable))


def describe(db: Snapshot, keyring: Keyring, *, lists_agents: bool = False) -> Json:
    """What this node's card should say now, but for its mesh, version and agents."""
    feed = db.row(store.FEED_POSITION, keyring.identity.id, PUBLIC) if lists_agents else None
    return {
        "name": db.meta("name"),
        "epoch": db.meta("epoch"),
        "run": db.meta("run"),
        "key": b64(keyring.current.public),
        "urls": json.loads(db.meta("urls") or "[]"),
        "hub": bool(db.meta("hub")),
        "limit": db.settings.limits.request_bytes,
        "nats": bool(db.meta("nats")) or None,
        "release": VERSION,
        "features": list(FEATURES),
        "copied": db.meta("warning") == COPIED_WARNING or None,
        "feed": feed and list(feed),
    }


def with_agents(db: Snapshot, description: Json) -> Json:
    """The description with the agents that it calls for: the latest that fit."""
    if description["feed"] is None:
        return description
    agents, room = [], _MAX_AGENT_BYTES
    for text in own_agents.latest_first(db):
        if (room := room - len(text.encode()) - 1) < 0:
            break
        agents.append(json.loads(text))
    return description | {"agents": agents, "omitted": own_agents.count(db) - len(agents) or None}


def sign(keyring: Keyring, mesh: str, version: int, description: Json) -> Record:
    said = {name: value for name, value in description.items() if value is not None}
    return Record.sign(keyring.identity, CARD, {"mesh": mesh, "version": version, **said})


def matches(card: Card | None, description: Json) -> bool:
    """Whether a card still says what `describe` returned."""
    return card is not None and all(card.record.content.get(name) == value for name, value in description.items())
