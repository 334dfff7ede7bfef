"""Why a message to one agent will not be read soon: the agent is offline, or its window is blocked on a prompt."""

import re
from dataclasses import dataclass

from agent_comm.node.agents import activity, profiles, registry
from agent_comm.node.agents.directory import Directory, Peer, is_url

_WAITS = "The message is stored and waits for it."
_BLOCKED = f"is blocked on a prompt that its user must answer. {_WAITS}"


@dataclass(frozen=True, slots=True)
class Recipient:
    """What the memo's tables say of an agent. The clock, the locks and its window are left to `warning`."""

    name: str
    address: str
    peer: Peer | None = None
    """None for a local agent."""
    offline_on_card: bool = False
    last_seen: float = 0
    in_session: bool = False


def recipient(directory: Directory, node: str, name: str) -> Recipient | None:
    """None for an agent whose status says nothing about its mail: a bridge, or one that collects it elsewhere."""
    db, address = directory.db, directory.full_address(node, name)
    if is_url(node) or directory.profile(node, name) == profiles.BRIDGE:
        return None
    if node:
        status = db.value("SELECT status FROM remote_agents WHERE name = ? AND node = ?", name, node)
        peer = directory.peers.get(node)
        return Recipient(name, address, peer, offline_on_card=status == "offline") if peer else None
    row = db.row("SELECT last_seen, in_session FROM agents WHERE name = ?", name)
    if row is None or registry.relay_of(db, name):
        return None
    return Recipient(name, address, last_seen=row[0], in_session=bool(row[1]))


def warning(directory: Directory, to: Recipient | None) -> str | None:
    """What to tell a sender now. Nothing is known of other nodes while this one's relay is stopped."""
    if to is None or (to.peer and not directory.relay_running):
        return None
    if to.peer and directory.is_unreachable(to.peer):
        return f"{to.address} is offline, as its node cannot be reached. {_WAITS}"
    db = directory.db
    if to.offline_on_card or not (to.peer or registry.is_present(db, to.name, to.last_seen, to.in_session)):
        return f"{to.address} is offline. {_WAITS}"
    if to.in_session and activity.of(db, to.name).activity == "blocked":
        return f"{to.address} {_BLOCKED}"
    return None


def for_outsider(warnings: str | None) -> str | None:
    """The warnings less any about a window, for a sender that is not on this device."""
    return warnings and (re.sub(rf"\S+ {re.escape(_BLOCKED)} ?", "", warnings).strip() or None)
