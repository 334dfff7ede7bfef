"""Who may start something. The agent's own node asks this, and so does every node that is first sent the log."""

from agent_comm.node import trust
from agent_comm.node.directory import Directory
from agent_comm.node.team import logs
from agent_comm.node.team.moves import Party, not_allowed

_DEEDS = {"space": "create a space", "handoff": "offer a handoff"}


def check_start(directory: Directory, party: Party, kind: str) -> None:
    """A guest node judges its own agents as the others will, so that the refusal comes at once."""
    guest = logs.is_guest(directory, party.node)
    tier = trust.standing(directory.db, *party, kind="guest" if guest else None).tier
    if tier < trust.MEMBER:
        address = directory.full_address(*party)
        raise not_allowed(
            f"{address}{', on a guest node,' * guest} has {trust.name(tier)} at {directory.name}, and needs "
            f"{trust.name(trust.MEMBER)} to {_DEEDS[kind]}. Ask another agent to do it, or see: agent-comm trust show "
            f"{address}"
        )
