"""Why a message to one agent will not be read soon: the agent is offline, or its window is blocked on a prompt."""

import re
from dataclasses import dataclass

from agent_comm.node.agents import activity, profiles, registry, store
from agent_comm.node.agents.directory import Directory, Peer, is_url

_WAITS = "The message is stored and waits for it."
_BLOCKED = f"is blocked on a prompt that its user must answer. {_WAITS}"


@dataclass(frozen=True, slots=True)
class Recipient:
    """The facts about an agent that may be cached. `warning` adds the clock, the locks and its window."""

    name: str
    address: str
    peer: Peer | None = None
    """None for a local agent."""
    said_offline: bool = False
    said_blocked: bool = False
    last_seen: float = 0
    has_process: bool = False


def recipient(directory: Directory, node: str, name: str) -> Recipient | None:
    """The agent's facts. None if its status says nothing about its mail, as a bridge's or an A2A caller's does not."""
    address, row = directory.full_address(node, name), store.agent(directory.db, node, name)
    if is_url(node) or (row and row["profile"] in (profiles.BRIDGE, profiles.CALLER)):
        return None
    if node:
        details, peer = directory.db.row(store.REMOTE_DETAILS, node, name), directory.peers.get(node)
        said = bool(row and row["status"] == "offline"), bool(details and details["activity"] == "blocked")
        return Recipient(name, address, peer, *said) if peer else None
    if row is None or row["profile"] == profiles.PERSON or registry.relay_of(directory.db, name):
        return None
    return Recipient(name, address, last_seen=row["last_seen"], has_process=bool(row["in_session"]))


def warning(directory: Directory, to: Recipient | None) -> str | None:
    """The warning for a sender, if any. Nothing is known of other nodes while this one's relay is stopped."""
    if to is None or (to.peer and not directory.relay_running):
        return None
    if to.peer and directory.is_unreachable(to.peer):
        return f"{to.address} is offline, as its node cannot be reached. {_WAITS}"
    db = directory.db
    if to.said_offline or not (to.peer or registry.is_present(db, to.name, to.last_seen, to.has_process)):
        return f"{to.address} is offline. {_WAITS}"
    is_blocked = to.said_blocked and directory.is_online(to.peer) if to.peer else False
    if is_blocked or (to.has_process and activity.of(db, to.name).activity == "blocked"):
        return f"{to.address} {_BLOCKED}"
    return None


def for_outsider(warnings: str | None) -> str | None:
    """The warnings without those about a blocked window, for a sender that is not on this device."""
    return warnings and (re.sub(rf"\S+ {re.escape(_BLOCKED)} ?", "", warnings).strip() or None)
