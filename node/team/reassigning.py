"""Reassigning: the creator takes a handoff from whoever has it, and offers it to another agent.

In the log it is a `cancel` and a `reopen`, both marked `take`. So a node of any release follows it to the same state.
"""

from dataclasses import replace

from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import commands, permissions
from agent_comm.node.team.events import Event, not_allowed
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.store import Log


def check(directory: Directory, state: Handoff, command: Event) -> None:
    if command.by != state.creator:
        actor = directory.full_address(*command.by)
        raise not_allowed(f"{actor} cannot reassign this handoff: only its creator can. Its owner can pass it on.")
    if not command.whom:
        raise InvalidInput("Name the agent to reassign it to, with --to.")
    if state.state == "closed":
        raise AgentCommError("This handoff is closed. To have it done again, reopen it with --to.", code="wrong_state")
    if command.whom == (state.owner,) and state.state != "cancelled":
        cause = f"{directory.full_address(*command.whom[0])} owns this handoff already."
        raise AgentCommError(f"{cause} Name another agent, or update or reopen it.", code="wrong_state")


def begin(tx: Transaction, log: Log[Handoff], command: Event) -> Event | None:
    """Takes the work back, and returns the command that offers it anew. None if that would only be a repeat."""
    directory = Directory(tx)
    state = permissions.expected_state(directory, log)
    check(directory, state, command)
    says_more = command.note or command.baton or command.sets_deadline or command.has_files
    if not (state.owner or says_more or log.ended) and set(state.candidates) == set(command.whom):
        return None
    if state.is_under_way:
        commands.run(tx, log, Event("cancel", command.by, note=command.note, person=command.person, take=True))
    return replace(command, action="reopen", take=True)
