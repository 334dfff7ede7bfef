"""Inviting a restricted guest: which agents its admission names, and whether every node would keep to that."""

from collections.abc import Iterable
from dataclasses import dataclass

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.records import MAX_ADMISSION_BYTES
from agent_comm.node.agents import access, registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.mail import routing
from agent_comm.node.mesh import feeds, membership
from agent_comm.node.mesh.cards import Card
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.spool.database import Snapshot

# What the rest of an admission may take
_OTHER_BYTES = 640


@dataclass(frozen=True)
class Share:
    sealed: Json
    """The admission's `share`."""
    addresses: list[str]
    warnings: list[str]


def resolve(db: Snapshot, current: Roster, given: Iterable[str]) -> Share:
    """The share of the agents at these addresses, each of which may be several with commas between."""
    directory, addresses, warnings = Directory(db), [], []
    by_node: dict[str, list[str]] = {}
    for text in given:
        for address in map(routing.normalise, [part for part in text.split(",") if part.strip()] or [text]):
            if not routing.names_one(address):
                raise InvalidInput(f"--share takes one agent, such as bob@desk, and {quote(address)} is not that.")
            target = routing.resolve_one(directory, address)
            if (shown := directory.full_address(target.node, target.agent)) in addresses:
                continue
            addresses.append(shown)
            by_node.setdefault(target.node or current.me, []).append(target.agent)
            if directory.profile(target.node, target.agent) is None:
                warnings.append(f"No agent {shown} is known here. The guest will see it once it registers.")
            elif target.node == LOCAL and access.bars_new_guest(db, target.agent):
                warnings.append(f"The rules of {shown} keep the guest out. See: agent-comm access show {shown}")
            elif access.is_worker(directory, ref := AgentRef(target.node, target.agent)) and (
                ref.node or not access.allows_new_guest(db, ref.agent)
            ):
                warnings.append(access.share_warning(directory, ref, f"{access.ANYONE}@GUEST"))
    also = [agent.address for agent in registry.local_agents(directory) if access.allows_new_guest(db, agent.name)]
    if also := [address for address in also if address not in addresses]:
        warnings.append(f"It will also see and reach {', '.join(also)}, whose rules allow all guests.")
    sealed = membership.seal_share(by_node)
    if len(dumps(sealed)) > MAX_ADMISSION_BYTES - _OTHER_BYTES:
        raise InvalidInput(
            f"{len(addresses)} agents are more than one invitation can name. Share fewer, then add the others on their "
            "own nodes: agent-comm access allow AGENT members '*@GUEST'",
            code="limit_exceeded",
        )
    check_mesh(current)
    return Share(sealed, addresses, warnings)


def rights(share: Share | None) -> str:
    """What a guest with this share, or with none, will be able to do."""
    cannot = "It cannot admit or revoke nodes, write to *, or see the agents' folders and activity."
    if share:
        allowing = "and any agent whose access rules allow it or all guests"
        return f"The guest will see and reach only {', '.join(share.addresses)}, {allowing}. {cannot}"
    return (
        "The guest will see every agent, with its capabilities and metadata, and may write to any that has no access "
        f"rule against it, bridges included but not workers. {cannot} To show it only some agents, invite with "
        "--share ADDRESS."
    )


def check_mesh(current: Roster, guest: str = "") -> None:
    """Raises unless every node would hide from one more restricted guest what is not shared with it."""
    if len(current.membership.restricted.keys() - {guest}) >= feeds.MAX_RESTRICTED:
        cause = f"A mesh may have {feeds.MAX_RESTRICTED} guests that were invited with --share."
        raise Refused(f"{cause} Revoke one that is no longer needed.", code="limit_exceeded")
    unknown = current.peers - current.cards.keys()
    if older := sorted(map(current.name, {*current.first_release_peers, *unknown} - {guest})):
        raise Refused(
            f"{', '.join(older)} would show the guest every agent, and let it write to them. Upgrade agent-comm there "
            "and start the relay, or revoke the node. See: agent-comm peers",
            code="unsupported",
        )


def check_joiner(current: Roster, card: Card, *, is_restricted: bool) -> None:
    """Raises if admitting the card's node would break a promise to hide agents."""
    joiner, restricted = card.record.signer, current.membership.restricted
    if not card.has_feeds and (is_restricted or restricted):
        cause = "This mesh shares only some agents with a guest, which this release of agent-comm does not understand."
        raise Refused(f"{cause} Upgrade it, and join with the same invitation.", code="unsupported")
    if is_restricted and joiner in current.peers and joiner not in restricted:
        raise Refused(
            "This node is already in the mesh with wider rights, and an invitation cannot take any away. Run "
            "agent-comm leave, then join with the same invitation.",
            code="already_in_mesh",
        )
    if is_restricted:
        check_mesh(current, joiner)
