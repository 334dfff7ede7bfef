"""Routing: from an address as it was typed to the inboxes that it means. It writes nothing."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from agent_comm.node import names, release, validation
from agent_comm.node.agents import absence, access, capabilities, persons, profiles, registry, secrets
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory, is_url
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import groups, messages, pooling, queries
from agent_comm.node.names import POOL, POSTMASTER
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Snapshot


@dataclass(frozen=True, slots=True)
class Destination:
    node: str
    agent: str
    warning: str | None = None


@dataclass(frozen=True, slots=True)
class Recipients:
    targets: list[Destination]
    space: groups.SpaceRef | None = None


@dataclass(frozen=True, slots=True)
class Route:
    """Where a local agent's message goes, and what its sender should be told about that."""

    targets: list[Destination]
    space: groups.SpaceRef | None
    shown: str
    warnings: list[str]
    peer: str
    """One of the other nodes of the mesh that it goes to, if any."""
    for_relay: bool
    recipient: absence.Recipient | None
    """The sole recipient, to check for absence. None if there are several, or if there is a warning already."""


def normalise(address: object) -> str:
    """One address in the form in which it is resolved. It may be written as a list of one, or as `@bob`."""
    return _normalised(_single(address))


def as_written(address: object) -> str:
    """One address with its letter case kept, for an agentspool relay, which tells `Bob` from `bob`."""
    return names.without_mention(_single(address))


def _single(address: object) -> str:
    if isinstance(address, list | tuple) and address:
        if len(address) > 1:
            raise _several(address)
        (address,) = address
    return validation.text(address, "The recipient")


@lru_cache(maxsize=256)
def _normalised(text: str) -> str:
    if len(text) > 1024 or not text.strip():
        raise InvalidInput(f"The recipient cannot be {quote(text)}. Give an address such as bob or bob@desk.")
    address = "@".join(part.strip() for part in names.without_mention(names.fold(text)).split("@"))
    # A capability may have a comma in it.
    if (
        not address.startswith(("cap:", POOL))
        and len(listed := [part for part in address.split(",") if part.strip()]) > 1
    ):
        raise _several(listed)
    return address


def _several(listed: Sequence[object]) -> InvalidInput:
    shown = quote(", ".join(str(address).strip() for address in listed))
    return InvalidInput(
        f"Only one address can go here, and {shown} is {len(listed)}. Repeat this for each, or to mail a group use "
        "#space or *."
    )


def names_one(address: str) -> bool:
    """Whether an address names one agent, rather than a group, a capability or a pool."""
    return not address.startswith(("*", "#", "cap:", POOL))


def resolve(directory: Directory, address: str, sender: str, answered: AgentRef | None = None) -> Recipients:
    """The inboxes that a normalised address means. `answered` wrote the message that is being replied to."""
    if address == "*":
        return Recipients(_everyone(directory, sender))
    if address.startswith("#"):
        space, members = groups.addressing().resolve(directory, address, sender)
        return Recipients([Destination(*member) for member in members], space)
    if address.startswith("cap:"):
        return Recipients([_capable(directory, address.removeprefix("cap:").strip(), sender)])
    if pooling.is_pool(address):
        return Recipients([resolve_pool(directory, address)])
    return Recipients([resolve_one(directory, address, answered)])


def resolve_one(directory: Directory, address: str, answered: AgentRef | None = None) -> Destination:
    """The inbox that an address like `bob` or `bob@desk` means."""
    name, at, node = address.partition("@")
    agent = names.canonical(name, "The recipient")
    if answered is not None:
        origin, author = answered
        if author == directory.canonical_name(origin, agent) and _means_origin(directory, agent, node, origin):
            return _at(directory, origin, agent, has_written=True)
    return _at(directory, resolve_node(directory, node), agent) if at else _bare(directory, agent)


def resolve_pool(directory: Directory, address: str) -> Destination:
    """The queue that an address like `pool:build` or `pool:build@hub` means."""
    node, pool = pool_node(directory, address), pooling.pool_name(address)
    known, capability = capabilities.by_capability(directory.db), pool.removeprefix(POOL)
    if capability in known:
        return Destination(node, pool)
    hint = names.suggest(capability, ((each, quote(POOL + each)) for each in known))
    return Destination(node, pool, f"No agent has the capability {quote(capability)}. The task waits for one.{hint}")


def pool_node(directory: Directory, address: str) -> str:
    """The node that a pool's address names. Raises unless it can hold pools for this one."""
    _check_member(directory)
    _, at, name = address.partition("@")
    node = resolve_node(directory, name) if at else LOCAL
    if node and not directory.peers[node].member:
        cause = f"{directory.node_name(node)} is a guest, and only a member holds pools."
        raise AgentCommError(f"{cause} Name another node, or none.", code="not_allowed")
    if node and not directory.peers[node].supports(release.POOLS):
        cause = f"{directory.node_name(node)} runs a release that holds no pools. Upgrade it."
        raise AgentCommError(cause, code="unsupported")
    return node


def resolve_node(directory: Directory, text: str) -> str:
    """The id of the one node in the mesh with that name; LOCAL for this one."""
    nodes = directory.nodes_named(text)
    if len(nodes) == 1:
        return nodes[0]
    if nodes:
        choices = ", ".join(directory.node_name(node) for node in nodes)
        raise AgentCommError(f"Several nodes are named {quote(text)}. Use one of: {choices}.", code="ambiguous_address")
    name, _, prefix = text.partition("~")
    for peer in directory.peers.values():
        if peer.name == name and peer.id.startswith(prefix):
            raise _gone(directory, peer.id)
    known = [directory.name, *(peer.name for peer in directory.peers.values() if peer.admitted)]
    raise AgentCommError(
        f"No node named {quote(text)} is in this mesh.{names.suggest(name, ((n, n) for n in known))} "
        "See: agent-comm peers",
        code="unknown_node",
    )


def _means_origin(directory: Directory, agent: str, node: str, origin: str) -> bool:
    """Whether a reply's address means the node that wrote, even if its name is now ambiguous or another's."""
    if not node:
        return not origin or directory.nodes_with(agent) != [LOCAL]
    name, _, prefix = node.partition("~")
    peer = directory.peers.get(origin)
    return peer is not None and peer.name == name and peer.id.startswith(prefix)


def _gone(directory: Directory, node: str) -> AgentCommError:
    """The error for a node that has left. If this node is the one that was revoked, it says that instead."""
    advice = directory.db.meta("warning") or "See: agent-comm peers"
    cause = f"The node {directory.node_name(node)} is no longer in a mesh with this one. {advice}"
    return AgentCommError(cause, code="unknown_node")


def _at(directory: Directory, node: str, agent: str, has_written: bool = False) -> Destination:
    if node and not (node in directory.peers and directory.peers[node].admitted):
        raise _gone(directory, node)
    if agent == POSTMASTER:
        return Destination(node, agent, f"Nobody reads mail to {POSTMASTER}: it only sends notices.")
    if agent == persons.HUMAN and not has_written and (person := _person_at(directory, node)):
        return Destination(*person)
    return _target(directory, node, agent, known=has_written and bool(node))


def _person_at(directory: Directory, node: str) -> AgentRef | None:
    """The person that `human@NODE` means, unless an agent there has that name. Raises if all persons are elsewhere."""
    everyone = persons.of_mesh(directory)
    if not everyone or directory.profile(node, directory.canonical_name(node, persons.HUMAN)):
        return None
    if person := persons.only(directory, [ref for ref in everyone if ref.node == node]):
        return person
    listed = " or ".join(directory.full_address(*ref) for ref in everyone)
    raise AgentCommError(f"No person is on {directory.node_name(node)}. Write to {listed}.", code="unknown_agent")


def _target(directory: Directory, node: str, name: str, *, known: bool = False) -> Destination:
    agent = directory.canonical_name(node, name)
    profile = directory.profile(node, agent)
    if profile is None and not known:
        warning = f"No agent {name} is registered on {directory.node_name(node)}. The mail will wait."
        if node and directory.db.meta("restricted"):
            warning = f"No agent {name} on {directory.node_name(node)} is shared with this node. The mail may fail."
        return Destination(node, agent, warning + _suggestion(directory.db, node, name))
    return Destination(node, agent, None if profiles.of(profile).reads else f"{name} only sends, and reads no mail.")


@cached
def _suggestion(db: Snapshot, node: str, name: str) -> str:
    """Suggests for a full address that nobody has: a like name on that node, or else that name on another."""
    directory = Directory(db)
    there = ((each, f"{each}@{directory.node_name(node)}") for each in registry.display_names(db, node))
    elsewhere = (
        (name, directory.full_address(other, directory.canonical_name(other, name)))
        for other in directory.nodes_with(name)
    )
    return names.suggest(name, there) or names.suggest(name, elsewhere)


def _bare(directory: Directory, agent: str) -> Destination:
    nodes = directory.nodes_with(agent)
    if len(nodes) == 1:
        return _target(directory, nodes[0], agent)
    if nodes:
        choices = ", ".join(directory.full_address(node, directory.canonical_name(node, agent)) for node in nodes)
        cause = f"Several agents are named {quote(agent)}. Use one of: {choices}."
        raise AgentCommError(cause, code="ambiguous_address")
    if agent == persons.HUMAN and (person := persons.only(directory, persons.of_mesh(directory))):
        return Destination(*person)
    # A name that stands as the sender of a message can be answered, though its agent has deregistered.
    if agent == POSTMASTER or registry.is_former_sender(directory.db, directory.canonical_name(LOCAL, agent)):
        return _at(directory, LOCAL, agent)
    if directory.nodes_named(agent):
        raise AgentCommError(
            f"No agent named {quote(agent)}: that is a node. Name an agent on it, as in NAME@{agent}. "
            "See: agent-comm agents",
            code="unknown_agent",
        )
    if agent == persons.HUMAN:
        cause = f"No agent named {quote(agent)}, and no person has been added to this mesh."
        raise AgentCommError(f"{cause} {persons.ADD_ONE}", code="unknown_agent")
    known = (
        (other.display_name, other.address if other.node else directory.address(LOCAL, other.name))
        for other in registry.all_agents(directory)
    )
    cause = f"No agent named {quote(agent)}.{names.suggest(agent, known)} See: agent-comm agents"
    raise AgentCommError(cause, code="unknown_agent")


def _check_member(directory: Directory) -> None:
    if directory.db.meta("role") == "guest":
        cause = "This node is a guest in its mesh, so its agents may address only named agents, such as bob@desk."
        raise AgentCommError(cause, code="not_allowed")


def _on_member_nodes(directory: Directory) -> list[registry.Agent]:
    _check_member(directory)
    return [agent for agent in registry.all_agents(directory) if not agent.guest]


def _everyone(directory: Directory, sender: str) -> list[Destination]:
    agents = (agent for agent in _on_member_nodes(directory) if profiles.of(agent.profile).in_broadcasts)
    targets = [Destination(a.node, a.name) for a in agents if (a.node, a.name) != (LOCAL, sender)]
    if not targets:
        raise AgentCommError("There is no other agent to send to. See: agent-comm agents", code="unknown_agent")
    if gaps := registry.gaps(directory, members_only=True):
        targets[0] = replace(targets[0], warning=f"It went only to the agents that are known. {gaps}")
    return targets


def _capable(directory: Directory, capability: str, sender: str) -> Destination:
    """Picks a live agent with the capability: another before the sender, active before idle, else at random."""
    readers = [agent for agent in _on_member_nodes(directory) if profiles.of(agent.profile).reads]
    me, db = AgentRef(LOCAL, sender), directory.db
    capable = [a for a in readers if a.can(capability) and (a.node or access.admits(db, a.name, me))]
    live = [agent for agent in capable if agent.status != "offline"]
    if not live:
        if capable:
            hint = f" Offline, but able: {', '.join(a.address for a in capable[:5])}."
        else:
            hint = names.suggest(capability, ((c, quote(f"cap:{c}")) for a in readers for c in a.capabilities))
        cause = f"No live agent has the capability {quote(capability)}.{hint} See: agent-comm agents"
        raise AgentCommError(cause, code="unknown_agent")
    best = min(live, key=lambda a: ((a.node, a.name) == (LOCAL, sender), a.status != "active", random.random()))
    return Destination(best.node, best.name)


def route(db: Snapshot, address: str, sender: str, answered: AgentRef | None) -> Route:
    """Resolves an address, and works out the route to its recipients."""
    if (names_one(address) or pooling.is_pool(address)) and (usual := _to_registered(db, address, answered)):
        return usual
    return route_to(db, address, sender, forwarded(db, resolve(Directory(db), address, sender, answered)))


@cached
def _to_registered(db: Snapshot, address: str, answered: AgentRef | None) -> Route | None:
    """The route to a registered agent or a pool. Other routes depend on mail or secrets, and cannot be cached."""
    recipients = forwarded(db, resolve(Directory(db), address, "", answered))
    (target,) = recipients.targets
    return None if target.warning or is_url(target.node) else route_to(db, address, "", recipients)


def forwarded(db: Snapshot, recipients: Recipients) -> Recipients:
    """The same recipients, with a relay's URL as the node of each local agent that collects its mail there."""
    targets = [t if t.node else replace(t, node=registry.relay_of(db, t.agent) or LOCAL) for t in recipients.targets]
    return replace(recipients, targets=targets)


def route_to(db: Snapshot, address: str, sender: str, recipients: Recipients) -> Route:
    """The route to recipients that have already been resolved."""
    directory, warnings = Directory(db), [target.warning for target in recipients.targets if target.warning]
    targets = _signable(db, sender, recipients.targets, warnings)
    first = targets[0]
    peer = next((target.node for target in targets if target.node and not is_url(target.node)), "")
    if peer and len(targets) == 1 and db.row(queries.COLLECTS_AT_RELAY, first.agent, peer):
        warnings.append(
            f"{directory.full_address(peer, first.agent)} is registered with a relay's URL, and mail from other nodes "
            "is not forwarded there: it waits on that node."
        )
    for_relay = any(is_url(target.node) for target in targets)
    only = absence.recipient(directory, first.node, first.agent) if len(targets) == 1 and not warnings else None
    shown = shown_address(directory, address, first.node, first.agent)
    return Route(targets, recipients.space, shown, warnings, peer, for_relay, only)


def shown_address(directory: Directory, address: str, node: str, agent: str) -> str:
    return address if messages.is_group(address) else directory.address(node, agent)


def _signable(db: Snapshot, sender: str, targets: list[Destination], warnings: list[str]) -> list[Destination]:
    """Drops the targets at other relays if the sender has no secret to sign with. Raises if none is left."""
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
