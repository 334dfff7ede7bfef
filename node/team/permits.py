"""Who may start something. The agent's own node asks this, and so does every node that is first sent the log."""

from agent_comm.node.directory import Directory
from agent_comm.node.team import logs
from agent_comm.node.team.moves import Party, not_allowed

_DEEDS = {"space": "create a space", "handoff": "offer a handoff"}


def check_start(directory: Directory, party: Party, kind: str) -> None:
    if logs.is_guest(directory, party.node):
        raise not_allowed(
            f"{directory.full_address(*party)} is on a guest node, so it cannot {_DEEDS[kind]}. Ask an agent on a "
            "member node to do it."
        )
