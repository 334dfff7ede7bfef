"""Registering this node's agents, recording that they are alive, and listing them with those of other nodes."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import liveness, names, validation
from agent_comm.node.agents import activity, persons, profiles, store
from agent_comm.node.agents.capabilities import MAX_CHARACTERS, SLOTS, checked_slots, slots_in
from agent_comm.node.agents.directory import LOCAL, Directory, canonical_name
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.names import POSTMASTER
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction

TRANSPORTS = ("sqlite", "file", "http")
STATUSES = ("active", "idle", "offline")
# These keys of an agent's JSON are for members' devices alone.
WINDOW_KEYS = activity.WindowState._fields
_GROUPS = {"live": ("active", "idle"), "online": ("active", "idle"), "all": STATUSES, "any": STATUSES}
_STATUS_WORDS = {**{status: (status,) for status in STATUSES}, **_GROUPS}

ACTIVE_SECONDS = 300.0
IDLE_SECONDS = 3600.0
# Every node stores every agent, so each must stay small.
MAX_BYTES = 8192
# Sends and polls count as signs of life, but need not each cost a write.
_TOUCH_SECONDS = 30.0
# The start of the `meta` key that marks a name which may have sent mail and is not registered
_FORMER = "former:"


@dataclass(frozen=True, slots=True)
class Agent:
    node: str
    name: str
    display_name: str
    address: str
    status: str
    last_seen: float
    transport: str
    device: str | None
    capabilities: list[str]
    metadata: Json
    profile: str
    guest: bool = False
    window: activity.WindowState | None = None
    """Of a remote agent, only members know it."""

    def can(self, capability: str) -> bool:
        return names.fold(capability) in map(names.fold, self.capabilities)

    def minna_calls(self) -> list[Json]:
        """The tool calls that would record this agent in Minna Memory."""
        entity = f"agent:{self.display_name}"
        facts = {
            "capabilities": ",".join(self.capabilities),
            "transport": self.transport,
            "device": self.device or "local",
            "status": self.status,
        }
        calls = [{"tool": "memory_store", "args": {"entity": entity, "attribute": k, "value": facts[k]}} for k in facts]
        return [{"tool": "memory_add_entity", "args": {"name": entity, "entity_type": "concept"}}, *calls]

    def window_facts(self) -> Json:
        return (self.window or activity.WindowState())._asdict()

    def to_dict(self) -> Json:
        return {
            "agent_id": self.display_name,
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
    """The canonical name of an agent that acts on this node, given its full address or any name that it has had."""
    persons.check_not_reserved(db, name := inbox_name(db, agent))
    return name


def inbox_name(db: Snapshot, agent: object) -> str:
    """As `local_name`, for a name that is only spoken of, and so may be a person's."""
    if isinstance(agent, str) and "@" in agent and "@" in (agent := names.without_mention(agent)):
        name, _, node = agent.partition("@")
        if LOCAL not in Directory(db).nodes_named(names.fold(node)):
            cause = f"{quote(agent)} is not on this node, which is called {db.meta('name')}."
            raise InvalidInput(f"{cause} Act as an agent of this node, or run this on that one.", code="invalid_name")
        agent = name
    return canonical_name(db, LOCAL, names.canonical(agent))


def registered_name(db: Snapshot, agent: str) -> str:
    """As `local_name`, for an agent that must be in the registry."""
    name = local_name(db, agent)
    if _cached_row(db, name) is None:
        raise _unregistered(db, agent)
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
    slots: int | None = None,
) -> Agent:
    """Registers an agent, or updates it. What is left out stays as it was."""
    with spool.write() as tx:
        return update(tx, agent, capabilities, transport, device, metadata, relay_url, profile, slots)


def update(
    tx: Transaction,
    agent: str,
    capabilities: str | Iterable[str] | None = None,
    transport: str | None = None,
    device: str | None = None,
    metadata: Json | str | None = None,
    relay_url: str | None = None,
    profile: str | None = None,
    slots: int | None = None,
) -> Agent:
    """As `register`, inside the caller's transaction."""
    name = ensure_registered(tx, agent, implicit=False)
    changes: dict[str, str] = {}
    if capabilities is not None:
        changes["capabilities"] = dumps(capability_list(capabilities))
    if transport:
        changes["transport"] = validation.choice(transport, "The transport", TRANSPORTS)
    elif tx.settings.transport == "file" and not relay_url and not tx.value(store.HTTP_METADATA, name):
        # Pools on other nodes go by this, and give such an agent no tasks.
        changes["transport"] = "file"
    if profile:
        changes["profile"] = validation.choice(profile, "The profile", tuple(profiles.PROFILES))
    if device:
        changes["device"] = validation.label(device, "The device")
    if metadata not in (None, ""):
        changes["metadata"] = validation.json_object(metadata, "The metadata", tx.settings.limits.json_depth)[1]
    added: Json = {} if slots is None else {SLOTS: checked_slots(slots)}
    if relay_url:
        if changes.setdefault("transport", "http") != "http":
            raise InvalidInput("A relay's URL is for the transport http. Leave out one of the two.")
        added["relay_url"] = checked_url(relay_url)
    if added:
        kept = changes.get("metadata") or tx.rows(store.AGENT, name)[0]["metadata"]
        changes["metadata"] = dumps(json.loads(kept) | added)
    if changes.get("transport", "http") != "http":
        # Or the URL would come back into force when the agent next registers over /api/v1.
        tx.execute(store.DROP_RELAY_URL, name)
    if changes:
        store.update_agent(tx, name, **changes)
    row = tx.rows(store.AGENT, name)[0]
    relay_of(tx, name)  # raises if the metadata has a bad `relay_url`
    if len((row["capabilities"] + row["metadata"]).encode()) > MAX_BYTES:
        cause = f"An agent's capabilities and metadata may take {MAX_BYTES:,} bytes."
        raise InvalidInput(f"{cause} Send longer things as mail.", code="limit_exceeded")
    return _local(Directory(tx), row)


def slots(db: Snapshot, name: str) -> int:
    """How many tasks a local agent takes at once."""
    row = db.row(store.AGENT, name)
    return slots_in(row and json.loads(row["metadata"]).get(SLOTS))


def relay_of(db: Snapshot, name: str) -> str | None:
    """The URL to which a local agent's mail is forwarded, if it collects it at another relay."""
    metadata = db.value(store.HTTP_METADATA, name)
    url = metadata and json.loads(metadata).get("relay_url")
    return checked_url(url) if url else None


def checked_url(given: object) -> str:
    from agent_comm.node import urls

    return urls.base_url(given).removesuffix("/api/v1")


def capability_list(given: str | Iterable[str]) -> list[str]:
    if isinstance(given, dict) or not isinstance(given, Iterable):
        raise InvalidInput('Capabilities must be a list of words, such as ["code", "research"].')
    words = given.split(",") if isinstance(given, str) else [validation.text(word, "A capability") for word in given]
    checked = [validation.label(word, "A capability", MAX_CHARACTERS) for word in words if word.strip()]
    return list({names.fold(word): word for word in checked}.values())


def ensure_registered(tx: Transaction, agent: str, *, implicit: bool) -> str:
    """Registers the agent if need be, marks it as seen and returns its canonical name. `implicit`: it only sends."""
    name = local_name(tx, agent)
    if implicit and needs_touch(tx, name) is False:
        return name
    if name == POSTMASTER:
        raise InvalidInput(f"The name {POSTMASTER} is kept for notices. Choose another.", code="invalid_name")
    if needs_touch(tx, name) is None:
        persons.check_not_human(Directory(tx), name)
        tx.execute(store.DELETE_META_FLAG, store.WAS_CALLER + name)
    display_name = names.display_name(names.without_mention(agent).partition("@")[0])
    tx.execute(store.REGISTER, name, display_name, implicit, tx.now)
    touch(tx, name)
    return name


def needs_touch(db: Snapshot, name: str) -> bool | None:
    """Whether the agent's last sign of life is outdated, or None if it is not registered."""
    row = _cached_row(db, name)
    if row is None:
        return None
    is_old: bool = abs(db.now - row["last_seen"]) > _TOUCH_SECONDS
    return is_old or bool(row["in_session"] and not liveness.is_live(db.home, name))


@cached
def _cached_row(db: Snapshot, name: str) -> Row | None:
    return store.agent(db, LOCAL, name)


def touch(tx: Transaction, name: str) -> bool:
    """Records a sign of life, and returns whether the agent is registered."""
    # A window without a server cannot read mail, so its agent stays offline whatever is done under its name.
    has_process = liveness.is_live(tx.home, name) or activity.lacks_server(tx, name)
    tx.ring(doorbell.RELAY)
    return store.update_agent(tx, name, last_seen=tx.now, in_session=has_process)


def attach(spool: Spool, agent: str) -> liveness.LivenessLock:
    """Registers an agent that is live for as long as this process holds the returned lock."""
    with spool.write() as tx:
        name = local_name(tx, agent)
        # The name's last window may have died in the middle of a turn.
        if not liveness.is_live(tx.home, name) and activity.of(tx, name).activity != "idle":
            store.update_window(tx, name, activity=None)
        return hold(tx, agent)


def hold(tx: Transaction, agent: str) -> liveness.LivenessLock:
    """Takes an agent's liveness lock, and registers it."""
    lock = liveness.LivenessLock(tx.home, local_name(tx, agent))
    try:
        ensure_registered(tx, agent, implicit=False)
    except BaseException:
        lock.close()
        raise
    return lock


def heartbeat(tx: Transaction, agent: str) -> str:
    name = local_name(tx, agent)
    if not touch(tx, name):
        raise _unregistered(tx, agent)
    return name


def deregister(spool: Spool, agent: str) -> None:
    """Takes an agent out of the registry. Its mail stays."""
    with spool.write() as tx:
        if not forget(tx, local_name(tx, agent)):
            raise _unregistered(tx, agent)


def forget(tx: Transaction, name: str) -> bool:
    tx.ring(doorbell.RELAY)
    remember_former(tx, name)
    return tx.execute(store.DELETE_AGENT, name).rowcount > 0


def remember_former(tx: Transaction, name: str) -> None:
    """Marks a name that may be the sender of local mail although it is not registered."""
    tx.execute(store.ADD_META_FLAG, _FORMER + name)


def is_former_sender(db: Snapshot, name: str) -> bool:
    """Whether a deregistered name sent mail that is still kept. The mark spares a typo a scan of all messages."""
    return bool(db.meta(_FORMER + name) and db.row(store.HAS_SENT, name))


def display_names(db: Snapshot, node: str) -> list[str]:
    return [name for (name,) in db.rows(store.DISPLAY_NAMES, node)]


def _unregistered(db: Snapshot, agent: str) -> AgentCommError:
    hint = names.suggest(agent.partition("@")[0], ((name, name) for name in display_names(db, LOCAL)))
    cause = f"No agent named {quote(agent)} is registered on this node.{hint}"
    return AgentCommError(f"{cause} See: agent-comm agents", code="unknown_agent")


def local_agents(directory: Directory) -> list[Agent]:
    return [_local(directory, row) for row in directory.db.rows(store.LOCAL_AGENTS)]


def find_local(directory: Directory, name: str) -> tuple[Agent, bool] | None:
    """A local agent and whether it is live by a process, or None if it is not registered."""
    row = directory.db.row(store.AGENT, name)
    return None if row is None else (_local(directory, row), bool(row["in_session"]))


def all_agents(directory: Directory) -> list[Agent]:
    """Local agents, then remote ones. These have the status that their node last gave, while that node is online."""
    agents = local_agents(directory)
    for row in directory.db.rows(store.REMOTE_AGENTS):
        peer = directory.peers[row["node"]]
        if peer.admitted:
            is_online = directory.is_online(peer)
            window = activity.WindowState(row["activity"] if is_online else None, *(row[k] for k in WINDOW_KEYS[1:]))
            agents.append(_agent(directory, peer.id, row, row["status"] if is_online else "offline", window))
    return agents


def _statuses_meant(given: str | Iterable[str] | None) -> set[str]:
    """The statuses that a filter asks for: some words, in a list or separated by commas. No word means all."""
    listed = given if isinstance(given, list | tuple | set | frozenset) else ["" if given is None else given]
    words = [word for part in listed for word in validation.text(part, "The status").replace(",", " ").split()]
    meant = (_STATUS_WORDS[validation.choice(word, "The status", tuple(_STATUS_WORDS))] for word in words)
    return set().union(*meant) or set(STATUSES)


def is_present(db: Snapshot, name: str, last_seen: float, has_process: bool) -> bool:
    """Whether a local agent is active or idle: by its process if it has one, or else by when it was last seen."""
    return liveness.is_live(db.home, name) if has_process else db.now - last_seen < IDLE_SECONDS


def status_lasts_until(agent: Agent, has_process: bool) -> float | None:
    """When the clock alone will change a local agent's status, if ever."""
    if agent.status == "active":
        return agent.last_seen + ACTIVE_SECONDS
    lapses = agent.status == "idle" and not has_process and agent.profile != profiles.PERSON
    return agent.last_seen + IDLE_SECONDS if lapses else None


def _local(directory: Directory, row: Row) -> Agent:
    db = directory.db
    present, window = is_present(db, row["name"], row["last_seen"], row["in_session"]), activity.of(db, row["name"])
    # A person is notified wherever they are, and so is never offline.
    present = present or row["profile"] == profiles.PERSON
    # A name that is used from a shell after its window has closed is live, but that window is not.
    if window.activity and not (present and row["in_session"]):
        window = window._replace(activity=None)
    status = "offline" if not present else "active" if db.now - row["last_seen"] < ACTIVE_SECONDS else "idle"
    return _agent(directory, LOCAL, row, status, window=window)


def _agent(directory: Directory, node: str, row: Row, status: str, window: activity.WindowState) -> Agent:
    address = f"{row['spelling']}@{directory.node_name(node)}"
    guest = bool(node) and not directory.peers[node].member
    details = row["transport"], row["device"], json.loads(row["capabilities"]), json.loads(row["metadata"])
    return Agent(
        node, row["name"], row["spelling"], address, status, row["last_seen"], *details, row["profile"], guest, window
    )


def list_agents(spool: Spool, capability: str | None = None, status: str | Iterable[str] | None = None) -> Json:
    """The agents that have this capability and one of these statuses, live ones first."""
    wanted, statuses = validation.text(capability or "", "The capability").strip(), _statuses_meant(status)
    with spool.read() as db:
        directory = Directory(db)
        listed, warning = sorted(all_agents(directory), key=lambda a: a.status == "offline"), gaps(directory)
    found = [a.to_dict() for a in listed if a.status in statuses and (not wanted or a.can(wanted))]
    return {"count": len(found), "agents": found, **({"warning": warning} if warning else {})}


def gaps(directory: Directory, *, members_only: bool = False) -> str | None:
    """A warning that names the peers whose agents are not all known here, if there are any."""
    peers = [p for p in directory.peers.values() if p.admitted and p.unlisted != 0 and (p.member or not members_only)]
    if not peers:
        return None
    shown = [directory.node_name(p.id) + (f" ({p.unlisted:,} left out)" if p.unlisted else "") for p in peers[:5]]
    more = f" and {len(peers) - 5:,} more nodes" if len(peers) > 5 else ""
    return f"Not all agents of {', '.join(shown)}{more} are known here. See: agent-comm doctor"
