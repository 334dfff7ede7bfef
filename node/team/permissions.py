"""Authorization: who may start a log, run a command, see a space, or post in one."""

import contextlib

from agent_comm.node.agents import trust
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.events import NotYet
from agent_comm.node.team import store
from agent_comm.node.team.events import not_allowed
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log, State

# The same words whether or not there is such a space
OUTSIDER = "The destination knows no such space with both the sender and the recipient in it."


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


def expected_state(directory: Directory, log: Log[State]) -> State:
    """A log's state once the leader has accepted the pending commands, so that one can follow another offline."""
    state = store.replay(type(log.state), log.events)
    for command in store.pending(directory.db, log):
        with contextlib.suppress(AgentCommError):
            state.check(command, is_guest(directory, LOCAL), directory.full_address)
            state.apply(command)
    return state


def sees(directory: Directory, log: Log[Space], agent: str | None) -> bool:
    """Whether a local agent may see a space. None is the node's owner, who sees what any local agent does."""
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
    raise NotYet(OUTSIDER) if behind and not log.ended else AgentCommError(OUTSIDER, code="not_a_member")
