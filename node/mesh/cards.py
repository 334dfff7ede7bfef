"""A node's signed, versioned statement about itself: how to reach it, what to seal to, and which agents it has."""

import contextlib
import json
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from agent_comm.crypto import keys
from agent_comm.crypto.encoding import Fields, Json, b64, dumps, unb64
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.records import MAX_RECORD_BYTES, Record
from agent_comm.node import names, urls, validation
from agent_comm.node.agents import profiles, registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.settings import Limits
from agent_comm.node.spool.database import Snapshot

CARD = "card"
MAX_URLS = 16

_METADATA_DEPTH = 128


@dataclass(frozen=True)
class Card:
    record: Record
    version: int
    name: str
    epoch: str
    run: str
    key: bytes
    urls: tuple[str, ...]
    hub: bool
    limit: int
    nats: bool

    def outranks(self, other: "Card | None") -> bool:
        return other is None or (self.version, self.record.id) > (other.version, other.record.id)

    def agents(self) -> list["Listed"]:
        """An entry that cannot be read is left out, and spoils nothing else."""
        found = []
        for entry in self.record.fields.values("agents"):
            with contextlib.suppress(AgentCommError):
                found.append(_listed(Fields(entry)))
        return found


class Listed(NamedTuple):
    """An agent on a card: its aliases, then the columns of remote_agents."""

    aliases: list[str]
    name: str
    spelling: str
    status: str
    last_seen: float
    transport: str
    device: str | None
    capabilities: str
    metadata: str
    profile: str
    source: bool


def _listed(agent: Fields) -> Listed:
    status, spelling = agent.text("status"), names.display_name(agent.text("name"))
    return Listed(
        aliases=[names.canonical(alias) for alias in agent.texts("aliases")],
        name=names.canonical(agent.text("key", spelling)),
        spelling=spelling,
        status=status if status in registry.STATUSES else "idle",
        last_seen=agent.number("last_seen", 0),
        transport=agent.text("transport", "sqlite"),
        device=agent.text("device", "") or None,
        capabilities=dumps(agent.texts("capabilities")),
        metadata=validation.json_object(agent.object("metadata").raw, "The metadata", _METADATA_DEPTH)[1],
        profile=agent.text("profile", profiles.DEFAULT, maximum=64),
        source=agent.flag("source"),
    )


@lru_cache(maxsize=1024)
def parse(record: Record) -> Card:
    fields = record.fields
    key = unb64(fields.text("key"))
    if record.kind != CARD or len(key) != keys.KEY_BYTES:
        raise Refused("The record is not a card with an encryption key.")
    fields.values("agents")
    usable = []
    for url in fields.texts("urls")[:MAX_URLS]:
        with contextlib.suppress(AgentCommError):
            usable.append(urls.base_url(url))
    return Card(
        record=record,
        version=fields.integer("version"),
        name=names.canonical(fields.text("name")),
        epoch=fields.text("epoch", maximum=64),
        run=fields.text("run", ""),
        key=key,
        urls=tuple(usable),
        hub=fields.flag("hub"),
        limit=fields.integer("limit", Limits().request_bytes),
        nats=fields.flag("nats"),
    )


def describe(db: Snapshot, keyring: Keyring, most_bytes: int = MAX_RECORD_BYTES - 16384) -> Json:
    """What this node's card should say now, but for its mesh and version. If not all agents fit, the latest do."""
    agents, used = [], 0
    sources, aliases = {row[0] for row in db.rows("SELECT name FROM signal_sources")}, dict[str, list[str]]()
    for alias, name in db.rows("SELECT alias, name FROM aliases WHERE node = '' ORDER BY alias"):
        aliases.setdefault(name, []).append(alias)
    for agent in sorted(registry.local_agents(Directory(db)), key=lambda a: -a.last_seen):
        entry = {
            "name": agent.spelling,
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
        if used > most_bytes:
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
        "agents": sorted(agents, key=lambda entry: str(entry["name"])),
    }


def sign(keyring: Keyring, mesh: str, version: int, description: Json) -> Record:
    return Record.sign(keyring.identity, CARD, {"mesh": mesh, "version": version, **description})


def says(card: Card | None, description: Json, *, ignoring_last_seen: bool = False) -> bool:
    def form(source: Json) -> Json:
        picked = {name: source.get(name) for name in description}
        if ignoring_last_seen:
            picked["agents"] = [{**agent, "last_seen": 0} for agent in picked["agents"] or []]
        return picked

    return card is not None and form(card.record.fields.raw) == form(description)
