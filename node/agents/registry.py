"""The agents on this node, and those that other nodes' cards list."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import liveness, names, validation
from agent_comm.node.agents import activity, profiles
from agent_comm.node.agents.directory import Directory, agent_key
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.names import POSTMASTER
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Row, Snapshot, Spool, SpoolReader, Transaction

TRANSPORTS = ("sqlite", "file", "http")
STATUSES = ("active", "idle", "offline")
# These keys of an agent's JSON are for this device alone.
WINDOW_KEYS = ("activity", "folder", "repo", "branch")
_STATUS_WORDS = {
    **{status: (status,) for status in STATUSES},
    **dict.fromkeys(("live", "online"), ("active", "idle")),
    **dict.fromkeys(("all", "any"), STATUSES),
}

ACTIVE_SECONDS = 300.0
IDLE_SECONDS = 3600.0
# Every agent travels on its node's card, so each must stay small.
MAX_BYTES = 8192
# Sends and polls count as signs of life, but need not each cost a write.
_TOUCH_SECONDS = 30.0
_FORMER = "former:"


@dataclass(frozen=True, slots=True)
class Agent:
    node: str
    name: str
    spelling: str
    address: str
    status: str
    last_seen: float
    transport: str
    device: str | None
    capabilities: list[str]
    metadata: Json
    profile: str
    guest: bool = False
    window: "activity.State | None" = None
    """Only a local agent has one, and no card carries it."""

    def can(self, capability: str) -> bool:
        return names.fold(capability) in map(names.fold, self.capabilities)

    def minna_calls(self) -> list[Json]:
        """The tool calls that would record this agent in Minna Memory."""
        entity = f"agent:{self.spelling}"
        facts = {
            "capabilities": ",".join(self.capabilities),
            "transport": self.transport,
            "device": self.device or "local",
            "status": self.status,
        }
        return [
            {"tool": "memory_add_entity", "args": {"name": entity, "entity_type": "concept"}},
            *(
                {"tool": "memory_store", "args": {"entity": entity, "attribute": k, "value": v}}
                for k, v in facts.items()
            ),
        ]

    def window_facts(self) -> Json:
        return {key: self.window and getattr(self.window, key) for key in WINDOW_KEYS}

    def to_dict(self) -> Json:
        return {
            "agent_id": self.spelling,
            "capabilities": self.capabilities,
            "transport": self.transport,
            "device": self.device,
            "status": self.status,
            "last_seen": validation.iso(self.last_seen),
            "metadata": self.metadata,
            "address": self.address,
            **self.window_facts(),
            **({} if self.profile == profiles.DEFAULT else {"profile": self.profile}),
            **({"guest": True} if self.guest else {}),
        }


def local_name(db: Snapshot, agent: object) -> str:
    """The key of an agent that acts on this node. Its full address and each name that it has had name it."""
    if isinstance(agent, str) and "@" in agent and "@" in (agent := names.without_mention(agent)):
        name, _, node = agent.partition("@")
        if "" not in Directory(db).nodes_named(names.fold(node)):
            raise InvalidInput(
                f"{quote(agent)} is not on this node, which is called {db.meta('name')}. Act as an agent of this "
                "node, or run this on that one.",
                code="invalid_name",
            )
        agent = name
    return agent_key(db, "", names.canonical(agent))


def registered_name(db: Snapshot, agent: str) -> str:
    """As `local_name`, for an agent that must be in the registry."""
    name = local_name(db, agent)
    if _last_sign(db, name) is None:
        raise _unregistered(agent)
    return name


def register(
    spool: Spool,
    agent: str,
    capabilities: str | Iterable[str] | None = None,
    transport: str | None = None,
    device: str | None = None,
    metadata: Json | str | None = None,
    relay_url: str | None = None,
    profile: str | None = None,
) -> Agent:
    """What is left out stays as it was."""
    with spool.write() as tx:
        return update(tx, agent, capabilities, transport, device, metadata, relay_url, profile)


def update(
    tx: Transaction,
    agent: str,
    capabilities: str | Iterable[str] | None,
    transport: str | None,
    device: str | None,
    metadata: Json | str | None,
    relay_url: str | None = None,
    profile: str | None = None,
) -> Agent:
    name = ensure_registered(tx, agent, implicit=False)
    changes: dict[str, str] = {}
    if capabilities is not None:
        changes["capabilities"] = dumps(capability_list(capabilities))
    if transport:
        changes["transport"] = validation.choice(transport, "The transport", TRANSPORTS)
    if profile:
        changes["profile"] = profiles.checked(profile)
    if device:
        changes["device"] = validation.label(device, "The device")
    if metadata not in (None, ""):
        changes["metadata"] = validation.json_object(metadata, "The metadata", tx.settings.limits.json_depth)[1]
    if relay_url:
        if changes.setdefault("transport", "http") != "http":
            raise InvalidInput("A relay's URL is for the transport http. Leave out one of the two.")
        kept = changes.get("metadata") or tx.value("SELECT metadata FROM agents WHERE name = ?", name)
        changes["metadata"] = dumps({**json.loads(kept), "relay_url": checked_url(relay_url)})
    if changes.get("transport", "http") != "http":
        # Or the URL would come back into force when the agent next registers over /api/v1.
        tx.execute("UPDATE agents SET metadata = json_remove(metadata, '$.relay_url') WHERE name = ?", name)
    for column, value in changes.items():
        tx.execute(f"UPDATE agents SET {column} = ? WHERE name = ?", value, name)
    row = tx.rows("SELECT * FROM agents WHERE name = ?", name)[0]
    relay_of(tx, name)
    if len((row["capabilities"] + row["metadata"]).encode()) > MAX_BYTES:
        raise InvalidInput(
            f"An agent's capabilities and metadata may take {MAX_BYTES:,} bytes. Send longer things as mail.",
            code="limit_exceeded",
        )
    return _local(Directory(tx), row)


def relay_of(db: Snapshot, name: str) -> str | None:
    """The URL to which a local agent's mail is forwarded, if it collects it at another relay."""
    metadata = db.value("SELECT metadata FROM agents WHERE name = ? AND transport = 'http'", name)
    url = metadata and json.loads(metadata).get("relay_url")
    return checked_url(url) if url else None


def checked_url(given: object) -> str:
    from agent_comm.node import urls

    return urls.base_url(given).removesuffix("/api/v1")


def capability_list(given: str | Iterable[str]) -> list[str]:
    if isinstance(given, dict) or not isinstance(given, Iterable):
        raise InvalidInput('Capabilities must be a list of words, such as ["code", "research"].')
    words = given.split(",") if isinstance(given, str) else [validation.text(word, "A capability") for word in given]
    checked = [validation.label(word, "A capability", 128) for word in words if word.strip()]
    return list({names.fold(word): word for word in checked}.values())


def ensure_registered(tx: Transaction, agent: str, *, implicit: bool) -> str:
    """Makes sure that the agent is registered and counts as seen. `implicit` is for one that merely sends."""
    name = local_name(tx, agent)
    if implicit and needs_touch(tx, name) is False:
        return name
    if name == POSTMASTER:
        raise InvalidInput(f"The name {POSTMASTER} is kept for notices. Choose another.", code="invalid_name")
    tx.execute(
        """INSERT INTO agents (name, spelling, implicit, in_session, last_seen, transport, capabilities, metadata)
        VALUES (?, ?, ?, 0, ?, 'sqlite', '[]', '{}')
        ON CONFLICT (name) DO UPDATE SET implicit = implicit AND excluded.implicit""",
        *(name, names.display_name(names.without_mention(agent).partition("@")[0]), implicit, tx.now),
    )
    touch(tx, name)
    return name


def needs_touch(db: Snapshot, name: str) -> bool | None:
    """None for an agent that is not registered."""
    row = _last_sign(db, name)
    if row is None:
        return None
    return abs(db.now - row[0]) > _TOUCH_SECONDS or (bool(row[1]) and not liveness.is_live(db.home, name))


@cached
def _last_sign(db: Snapshot, name: str) -> Row | None:
    return db.row("SELECT last_seen, in_session FROM agents WHERE name = ?", name)


def touch(tx: Transaction, name: str) -> bool:
    # Whatever is done under the name of a window that has no server, it is not there to read mail.
    in_session = liveness.is_live(tx.home, name) or activity.lacks_server(tx, name)
    tx.ring(doorbell.RELAY)
    changed = tx.execute("UPDATE agents SET last_seen = ?, in_session = ? WHERE name = ?", tx.now, in_session, name)
    return changed.rowcount > 0


def attach(spool: Spool, agent: str, profile: str | None = None) -> liveness.Session:
    """Registers an agent that is there while this process lives."""
    with spool.write() as tx:
        if not liveness.is_live(tx.home, name := local_name(tx, agent)):
            activity.forget_turn(tx, name)
        session = liveness.Session(tx.home, name)
        try:
            update(tx, agent, None, None, None, None, profile=profile)
        except BaseException:
            session.close()
            raise
        return session


def heartbeat(tx: Transaction, agent: str) -> str:
    name = local_name(tx, agent)
    if not touch(tx, name):
        raise _unregistered(agent)
    return name


def deregister(spool: Spool, agent: str) -> None:
    """Its mail stays."""
    with spool.write() as tx:
        if not forget(tx, local_name(tx, agent)):
            raise _unregistered(agent)


def forget(tx: Transaction, name: str) -> bool:
    tx.ring(doorbell.RELAY)
    remember_former(tx, name)
    return tx.execute("DELETE FROM agents WHERE name = ?", name).rowcount > 0


def remember_former(tx: Transaction, name: str) -> None:
    """For a name that may stand as the sender of local mail without being registered."""
    tx.execute("INSERT OR IGNORE INTO meta VALUES (?, '1')", _FORMER + name)


def is_former_sender(db: Snapshot, name: str) -> bool:
    """No index has the senders, so a mistyped name must not come as far as the messages."""
    sent = "SELECT 1 FROM messages WHERE origin = '' AND sender = ? AND NOT cleaned LIMIT 1"
    return bool(db.meta(_FORMER + name) and db.row(sent, name))


def _unregistered(agent: str) -> AgentCommError:
    return AgentCommError(
        f"No agent named {quote(agent)} is registered on this node. See: agent-comm agents", code="unknown_agent"
    )


def local_agents(directory: Directory) -> list[Agent]:
    return [_local(directory, row) for row in directory.db.rows("SELECT * FROM agents ORDER BY name")]


def all_agents(directory: Directory) -> list[Agent]:
    """A remote agent is as its own node last said, while that node is online."""
    agents = local_agents(directory)
    for row in directory.db.rows("SELECT * FROM remote_agents ORDER BY name, node"):
        peer = directory.peers[row["node"]]
        if peer.admitted:
            status = row["status"] if directory.is_online(peer) else "offline"
            agents.append(_agent(directory, peer.id, row, status, guest=not peer.member))
    return agents


def statuses_meant(given: str | Iterable[str] | None) -> set[str]:
    """The statuses that a filter asks for: some words, in a list or parted by commas. No word means all."""
    listed = given if isinstance(given, list | tuple | set | frozenset) else ["" if given is None else given]
    words = [word for part in listed for word in validation.text(part, "The status").replace(",", " ").split()]
    meant = (_STATUS_WORDS[validation.choice(word, "The status", tuple(_STATUS_WORDS))] for word in words)
    return set().union(*meant) or set(STATUSES)


def is_present(db: Snapshot, name: str, last_seen: float, in_session: bool) -> bool:
    """Whether a local agent with these columns is active or idle."""
    return liveness.is_live(db.home, name) if in_session else db.now - last_seen < IDLE_SECONDS


def _local(directory: Directory, row: Row) -> Agent:
    db = directory.db
    there, window = is_present(db, row["name"], row["last_seen"], row["in_session"]), activity.of(db, row["name"])
    # A name that is used from a shell after its window has closed is live, but that window is not.
    if window.activity and not (there and row["in_session"]):
        window = replace(window, activity=None)
    status = "offline" if not there else "active" if db.now - row["last_seen"] < ACTIVE_SECONDS else "idle"
    return _agent(directory, "", row, status, window=window)


def _agent(
    directory: Directory, node: str, row: Row, status: str, guest: bool = False, window: "activity.State | None" = None
) -> Agent:
    return Agent(
        *(node, row["name"], row["spelling"], f"{row['spelling']}@{directory.node_name(node)}", status),
        *(row["last_seen"], row["transport"], row["device"], json.loads(row["capabilities"])),
        *(json.loads(row["metadata"]), row["profile"], guest, window),
    )


def list_agents(spool: Spool, capability: str | None = None, status: str | Iterable[str] | None = None) -> Json:
    """Live agents come first."""
    wanted, statuses = validation.text(capability or "", "The capability").strip(), statuses_meant(status)
    with spool.read() as db:
        listed = sorted(all_agents(Directory(db)), key=lambda agent: agent.status == "offline")
    found = [a.to_dict() for a in listed if a.status in statuses and (not wanted or a.can(wanted))]
    return {"count": len(found), "agents": found}


def list_peers(spool: SpoolReader) -> Json:
    """This node and revoked ones are left out."""
    with spool.read() as db:
        directory = Directory(db)
        hint = liveness.serve_hint(spool.home)
        stopped = None if directory.relay_running else f"This node's relay is not running. {hint}"
        listed = [
            {
                "name": directory.node_name(peer.id),
                "id": peer.id,
                "role": peer.role,
                "online": directory.is_online(peer),
                "last_error": stopped or peer.last_error,
                "hub": peer.hub,
                "via": peer.via and directory.node_name(peer.via),
                "url": peer.url,
                "last_heard": peer.last_heard and validation.iso(peer.last_heard),
            }
            for peer in directory.peers.values()
            if peer.admitted
        ]
        warning = db.meta("warning")
    return {"peers": listed, **({"warning": warning} if warning else {})}
