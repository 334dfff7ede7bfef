"""Who may start something. The agent's own node asks this, and so does every node that is first sent the log."""

from agent_comm.node.agents import trust
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.events import NotYet
from agent_comm.node.team import event_store
from agent_comm.node.team.event_store import Log
from agent_comm.node.team.events import not_allowed
from agent_comm.node.team.space_state import Space

_DEEDS = {"space": "create a space", "handoff": "offer a handoff"}


def check_start(directory: Directory, party: AgentRef, kind: str) -> None:
    """A guest node judges its own agents as the others will, so that the refusal comes at once."""
    guest = event_store.is_guest(directory, party.node)
    tier = trust.score(directory.db, *party, kind="guest" if guest else None).tier
    if tier < trust.MEMBER:
        address = directory.full_address(*party)
        raise not_allowed(
            f"{address}{', on a guest node,' * guest} has {trust.name(tier)} at {directory.name}, and needs "
            f"{trust.name(trust.MEMBER)} to {_DEEDS[kind]}. Ask another agent to do it, or see: agent-comm trust show "
            f"{address}"
        )


# The same words whether or not there is such a space
_OUTSIDE = "The destination knows no such space with both the sender and the recipient in it."


def speaking_in(directory: Directory, id: str, version: int, sender: AgentRef, recipient: str = "") -> Log[Space]:
    log = next(iter(event_store.find(directory.db, Space, "id = ?", id)), None)
    if log is None:
        raise NotYet(_OUTSIDE)
    space, behind = log.state, version > len(log.events)
    speaks = (
        sender in space.members
        or (behind and space.may_join(sender, event_store.is_guest(directory, sender.node)))
        # Last words may be overtaken by the news that their sender has left.
        or version < space.left.get(sender, 0)
    )
    reader = AgentRef("", recipient)
    hears = (
        not recipient
        or reader in space.members
        or (behind and reader in event_store.expected(directory.db, log).members)
    )
    if speaks and hears and not log.ended:
        return log
    raise NotYet(_OUTSIDE) if behind and not log.ended else refusal()


def refusal() -> AgentCommError:
    return AgentCommError(_OUTSIDE, code="not_a_member")
