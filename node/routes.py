"""Where a local agent's message goes, and what its sender should be told about that."""

from dataclasses import dataclass

from agent_comm.node import absence, addresses, messages, registry, secrets
from agent_comm.node.addresses import Author, Target
from agent_comm.node.directory import Directory, is_url
from agent_comm.node.errors import AgentCommError
from agent_comm.node.memo import remembered
from agent_comm.node.spool import Snapshot

_AT_RELAY = """SELECT 1 FROM remote_agents WHERE name = ? AND node = ? AND transport = 'http'
    AND json_extract(metadata, '$.relay_url') != ''"""


@dataclass(frozen=True, slots=True)
class Route:
    targets: list[Target]
    shown: str
    warnings: list[str]
    peer: str
    """One of the other nodes of the mesh that it goes to, if any."""
    for_relay: bool
    recipient: absence.Recipient | None
    """Its only one, unless a warning already says why that one will not read it."""


def find(db: Snapshot, address: str, sender: str, answered: Author | None) -> Route:
    usual = _to_registered(db, address, answered) if addresses.names_one(address) else None
    return usual or through(
        db, address, sender, forwarded(db, addresses.resolve(Directory(db), address, sender, answered))
    )


@remembered
def _to_registered(db: Snapshot, address: str, answered: Author | None) -> Route | None:
    """Any other route also depends on mail or on secrets, which the memo does not watch."""
    (target,) = forwarded(db, [addresses.resolve_one(Directory(db), address, answered)])
    return None if target.warning or is_url(target.node) else through(db, address, "", [target])


def forwarded(db: Snapshot, targets: list[Target]) -> list[Target]:
    """With the relay's URL as the node of each local agent that collects its mail at another relay."""
    return [t if t.node else Target(registry.relay_of(db, t.agent) or "", t.agent, t.warning) for t in targets]


def through(db: Snapshot, address: str, sender: str, targets: list[Target]) -> Route:
    """For targets that are already known."""
    directory, warnings = Directory(db), [target.warning for target in targets if target.warning]
    targets = _signable(db, sender, targets, warnings)
    first = targets[0]
    peer = next((target.node for target in targets if target.node and not is_url(target.node)), "")
    if peer and len(targets) == 1 and db.row(_AT_RELAY, first.agent, peer):
        warnings.append(
            f"{directory.full_address(peer, first.agent)} is registered with a relay's URL, and mail from other nodes "
            "is not forwarded there: it waits on that node."
        )
    for_relay = any(is_url(target.node) for target in targets)
    only = absence.recipient(directory, first.node, first.agent) if len(targets) == 1 and not warnings else None
    return Route(targets, shown(directory, address, first.node, first.agent), warnings, peer, for_relay, only)


def shown(directory: Directory, address: str, node: str, agent: str) -> str:
    return address if messages.is_group(address) else directory.address(node, agent)


def _signable(db: Snapshot, sender: str, targets: list[Target], warnings: list[str]) -> list[Target]:
    """A relay takes only signed mail. A group's mail goes to the rest of the group all the same."""
    distant = next((target for target in targets if is_url(target.node)), None)
    if distant is None or secrets.valid(db, sender):
        return targets
    cause = (
        f"{distant.agent} takes its mail at {distant.node}, and {sender} has no valid secret to sign it with. Get "
        f"one from that relay's owner, then: agent-comm relay import-secret {sender}"
    )
    rest = [target for target in targets if not is_url(target.node)]
    if not rest:
        raise AgentCommError(cause, code="no_secret")
    warnings.append(f"It was not sent to the agents at other relays: {cause}")
    return rest
