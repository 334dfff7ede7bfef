"""Authorization: who may start a log, run a command, move a log, see a space, or post in one."""

import contextlib
import copy
from collections.abc import Iterable
from typing import Any

from agent_comm.node import names, release
from agent_comm.node.agents import trust
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.events import NotYet
from agent_comm.node.names import POSTMASTER
from agent_comm.node.spool.database import Snapshot
from agent_comm.node.team import screening, store
from agent_comm.node.team.events import LEAD, MOVE, NODE_ACTIONS, REPLACE, Event, node_ref, not_allowed
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log, State

# The same words whether or not there is such a space
OUTSIDER = "The destination knows no such space with both the sender and the recipient in it."
# Why a log has ended on a node that has left its mesh or was revoked
CUT_OFF = "This node is no longer in a mesh with its home."
_ANSWERS = ("accept", "decline")


def is_guest(directory: Directory, node: str) -> bool:
    if node == LOCAL:
        return directory.db.meta("role") == "guest"
    return node not in directory.peers or not directory.peers[node].member


def is_admitted(directory: Directory, node: str) -> bool:
    return node == LOCAL or (node in directory.peers and directory.peers[node].admitted)


def check_start(directory: Directory, creator: AgentRef, kind: str) -> None:
    """Raises unless an agent is trusted to start a log. The leader checks this, and each follower when first sent it.

    A guest node judges its own agents as the others will, so that the refusal comes at once.
    """
    guest = is_guest(directory, creator.node)
    tier = trust.score(directory.db, *creator, kind="guest" if guest else None).tier
    if tier < trust.MEMBER:
        address, act = directory.full_address(*creator), "create a space" if kind == Space.KIND else "offer a handoff"
        raise not_allowed(
            f"{address}{', on a guest node,' * guest} has {trust.name(tier)} at {directory.name}, and needs "
            f"{trust.name(trust.MEMBER)} to {act}. Ask another agent to do it, or see: agent-comm trust show {address}"
        )


def supports_moves(directory: Directory, node: str) -> bool:
    return node == LOCAL or (node in directory.peers and directory.peers[node].supports(release.MOVES))


def check_releases(directory: Directory, log: Log[Any], agents: list[AgentRef]) -> None:
    """Raises, naming the nodes to upgrade, unless the nodes of these agents could follow a log that has moved."""
    nodes = {ref.node for ref in agents if is_admitted(directory, ref.node)}
    if old := sorted(directory.node_name(node) for node in nodes if not supports_moves(directory, node)):
        cause = f"An older agent-comm cannot follow a {log.state.KIND} whose home moves or whose agents are replaced."
        raise AgentCommError(f"{cause} Upgrade {', '.join(old)}, and restart the relay there.", code="unsupported")


def has_context(directory: Directory, node: str) -> bool:
    """Whether a node is in the mesh, and knows notes and earlier posts."""
    return is_admitted(directory, node) and (node == LOCAL or directory.peers[node].supports(release.CONTEXT))


def without_context(directory: Directory, nodes: Iterable[str]) -> str:
    """The names of those nodes in the mesh that are too old for notes and earlier posts, or empty text."""
    old = {node for node in nodes if is_admitted(directory, node) and not has_context(directory, node)}
    return ", ".join(sorted(map(directory.node_name, old)))


def check_notes_home(directory: Directory, log: Log[Space], coming: str | None = None) -> None:
    """Raises, naming the node to upgrade, unless the node that leads a space, or is to, keeps shared context."""
    if old := without_context(directory, [coming] if coming is not None else [log.leader, log.next_leader or LOCAL]):
        cause = "An older agent-comm cannot be the home of a space with notes, or of one that shares its earlier posts."
        raise AgentCommError(f"{cause} Upgrade {old}, and restart the relay there.", code="unsupported")


def takes_part(directory: Directory, log: Log[Any], node: str) -> bool:
    """Whether a node's owner may move a log. Any member could revoke its leader, so this asks little more."""
    its_own = node == log.next_leader or any(ref.node == node for ref in log.state.participants())
    return node == log.leader or (its_own and not is_guest(directory, node))


def check_mover(directory: Directory, log: Log[Any], node: str) -> None:
    if not takes_part(directory, log, node):
        who = "a member of it" if isinstance(log.state, Space) else "its creator, an owner or a candidate"
        cause = f"{directory.node_name(node)}{', a guest,' * is_guest(directory, node)} may not do this."
        raise not_allowed(f"{cause} Run it on the home of this {log.state.KIND}, or on a member node that has {who}.")


def can_be_taken_over(directory: Directory, log: Log[Any]) -> bool:
    """Whether a log's leader is gone. If it was this node that went, the log goes on without it."""
    return log.ended not in (None, CUT_OFF) and not is_admitted(directory, log.leader)


def remedy_for_ended(directory: Directory, log: Log[Any]) -> str:
    if not can_be_taken_over(directory, log):
        return "Start a new one."
    where = "" if takes_part(directory, log, LOCAL) else " on a member node that takes part"
    return f"To carry on with it, a person runs{where}: agent-comm {log.state.KIND} move {log.id}"


def check_target(directory: Directory, node: str) -> None:
    if is_guest(directory, node):
        name = directory.node_name(node)
        raise not_allowed(f"{name} is not a member of the mesh, and only a member can take over. See: agent-comm peers")


def check_name_is_free(directory: Directory, log: Log[Any], node: str) -> None:
    """Raises if a node is known to lead another space of this one's name, from which no address could tell it."""
    if isinstance(log.state, Space):
        for other in store.spaces_named(directory.db, names.canonical(log.state.name)):
            if other.id != log.id and other.leader == node and other.state.members and not other.ended:
                cause = f"{directory.node_name(node)} is the home of another #{log.state.name}."
                raise AgentCommError(f"{cause} This one needs another home.", code="conflict")


def check_rules(directory: Directory, log: Log[Any], event: Event) -> None:
    """Raises unless the log's state allows an event, whoever's node it is."""
    if not event.is_by_node:
        log.state.check(event, event.guest, directory.full_address)
    elif event.action == REPLACE:
        old, new = event.whom
        if old not in log.state.replaceable() or new.agent == event.by.agent:
            cause = f"{directory.full_address(*old)} has no place in this {log.state.KIND} that another could take."
            raise AgentCommError(cause, code="wrong_state")
        if isinstance(log.state, Space):
            log.state.check_successor(old, new, directory.full_address)


def check_command(directory: Directory, log: Log[Any], command: Event) -> None:
    """Raises unless a command may be appended. A follower passes its log with the state that it expects."""
    if command.is_by_node:
        _check_node_command(directory, log, command)
    check_rules(directory, log, command)
    if command.is_by_node:
        check_releases(directory, log, [AgentRef(log.leader, ""), *log.state.agents(), *command.whom])
    elif log.needs_moves and command.action != "remove":
        check_releases(directory, log, [command.by, *command.whom])
    check_deadline(directory, log, command)
    screening.check_command(directory, log, command)


def check_deadline(directory: Directory, log: Log[Any], command: Event) -> None:
    """Raises, naming the nodes to upgrade, if a deadline would be lost on the home or on one who is to meet it."""
    state = log.state
    if not isinstance(state, Handoff) or command.no_deadline or (command.due_at is None and state.due_at is None):
        return
    agents = [*command.whom]
    if command.sets_deadline or command.action == "reopen":
        after = copy.deepcopy(state)
        after.apply(command)
        agents = [node_ref(log.leader), *after.candidates, *filter(None, [after.owner])]
    peers = (directory.peers.get(node) for node in {ref.node for ref in agents} - {LOCAL})
    old = [peer.id for peer in peers if peer and peer.admitted and not peer.supports(release.DEADLINES)]
    if old:
        remedy = f"Upgrade {', '.join(sorted(map(directory.node_name, old)))}, and restart the relay there"
        without = "leave the deadline out" if state.due_at is None else "have the creator set --deadline none"
        raise AgentCommError(f"An older agent-comm knows no deadlines. {remedy}, or {without}.", code="unsupported")


def _check_node_command(directory: Directory, log: Log[Any], command: Event) -> None:
    check_mover(directory, log, command.by.node)
    if command.action not in NODE_ACTIONS or command.take:
        raise not_allowed("A node may send commands only for its own agents.")
    if command.action == LEAD and command.by.node != log.next_leader:
        raise not_allowed(f"This {log.state.KIND} is not moving to {directory.node_name(command.by.node)}.")
    if command.action == MOVE and command.whom[0].node != log.leader:
        check_target(directory, command.whom[0].node)
        check_name_is_free(directory, log, command.whom[0].node)
        if isinstance(log.state, Space) and (log.state.shares_posts or directory.db.row(store.NOTE_NAMES, log.id)):
            check_notes_home(directory, log, command.whom[0].node)
    if command.action == REPLACE:
        old, new = command.whom
        check_target(directory, command.by.node)
        check_target(directory, new.node)
        check_name_is_free(directory, log, log.leader)
        if is_admitted(directory, old.node):
            raise not_allowed(f"{directory.node_name(old.node)} is still in the mesh as {directory.name} knows it.")


def expected_state(directory: Directory, log: Log[State]) -> State:
    """A log's state once the leader has accepted the pending commands, so that one can follow another offline."""
    state = store.replay(type(log.state), log.events)
    for command in store.pending(directory.db, log):
        with contextlib.suppress(AgentCommError):
            if not command.is_by_node:
                state.check(command, is_guest(directory, LOCAL), directory.full_address)
            state.apply(command)
    return state


def rivals(db: Snapshot, log: Log[Handoff], ref: AgentRef) -> list[AgentRef]:
    """The agents that may yet beat a local agent's pending accept. With any, it must not start on the work."""
    answers = [each.action for each in store.pending(db, log) if each.by == ref and each.action in _ANSWERS]
    is_open = answers[-1:] == ["accept"] and "accept" in log.state.commands_of(ref)
    return log.state.rivals(ref) if is_open else []


def sees(directory: Directory, log: Log[Space], agent: str | None) -> bool:
    """Whether a local agent may see a space. None is the node's owner, who also sees those that the node leads."""
    if agent is None and log.leader == LOCAL and log.state.members:
        return True
    if agent and screening.is_withheld(directory.db, log, agent):
        agent = POSTMASTER  # which is in no space, and so sees what any outsider does
    viewers = [agent] if agent else [*(ref.agent for ref in log.state.agents() if ref.node == LOCAL), ""]
    invitation_only = is_guest(directory, LOCAL) or log.ended is not None
    return any(log.state.visible_to(AgentRef(LOCAL, name), invitation_only) for name in viewers)


def check_sender(directory: Directory, id: str, version: int, sender: AgentRef, recipient: str = "") -> Log[Space]:
    """Returns a space if an agent of another node, which knew `version` of its events, may post or be present in it."""
    if (log := store.get(directory.db, id, Space)) is None:
        raise NotYet(OUTSIDER)
    space, behind, reader = log.state, version > len(log.events), AgentRef(LOCAL, recipient)
    # A member's last posts may be overtaken by the event that says it has left.
    was_member = sender in space.members or version < space.left.get(sender, 0)
    may_send = was_member or (behind and space.may_join(sender, is_guest(directory, sender.node)))
    may_read = not recipient or reader in space.members or (behind and reader in expected_state(directory, log).members)
    if may_send and may_read and not log.ended:
        return log
    # A sender that is ahead of a copy whose leader is gone may know of a new leader.
    may_grow = not log.ended or not is_admitted(directory, log.leader)
    raise NotYet(OUTSIDER) if behind and may_grow else AgentCommError(OUTSIDER, code="not_a_member")
