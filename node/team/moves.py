"""What a person does to give a space or handoff another home. No tool or SDK call reaches this."""

from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node import liveness, names
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import routing
from agent_comm.node.spool.database import Spool, Transaction
from agent_comm.node.team import commands, election, handoffs, permissions, posts, store
from agent_comm.node.team.events import MOVE, Event, node_ref
from agent_comm.node.team.store import Log


def move_space(spool: Spool, space: str, agent: str | None = None, to: str | None = None) -> Json:
    name, home, _ = posts.split_address(space)
    with spool.write() as tx:
        viewer = commands.viewer(tx, agent)
        try:
            log = posts.find_space(Directory(tx), name, home, viewer)
        except AgentCommError as error:
            if error.code != "unknown_space":
                raise
            remedy = f"To move one here, run this with --to {Directory(tx).name} on a node that has a member of it."
            raise AgentCommError(f"{error.message}\n{remedy}", code=error.code) from None
        result = _move(tx, log, to, [])
        return {"success": True, "space": posts.title(Directory(tx), log, viewer), **result}


def move_handoff(spool: Spool, id: str, agent: str | None = None, to: str | None = None) -> Json:
    with spool.write() as tx:
        directory, log, warnings = Directory(tx), handoffs.find(tx, id, commands.viewer(tx, agent)), []
        creator = log.state.creator
        if not log.is_finished and not permissions.is_admitted(directory, creator.node):
            cause = f"Its creator, {directory.full_address(*creator)}, is gone, and only a creator approves."
            replace = f"agent-comm peers replace {directory.node_name(creator.node)} NODE"
            warnings.append(f"{cause} To put the {creator.agent} of another node in its place: {replace}")
        return {"success": True, "handoff_id": log.id, **_move(tx, log, to, warnings)}


def find_node(directory: Directory, given: str) -> str:
    """The node in the mesh that is given by name, by `name~idprefix` or by id. This one is LOCAL."""
    text = names.fold(given)
    if text == directory.id:
        return LOCAL
    return text if text and permissions.is_admitted(directory, text) else routing.resolve_node(directory, text)


def _move(tx: Transaction, log: Log[Any], to: str | None, warnings: list[str]) -> Json:
    directory = Directory(tx)
    target = LOCAL if to is None else find_node(directory, to)
    permissions.check_mover(directory, log, LOCAL)
    took_over = permissions.can_be_taken_over(directory, log)
    if took_over:
        permissions.check_releases(directory, log, log.state.agents())
        if target == LOCAL:
            permissions.check_name_is_free(directory, log, LOCAL)
        election.take_over(tx, log, log.term + 1)
    if log.ended or target != _destination(tx, log):
        commands.run(tx, log, Event(MOVE, node_ref(LOCAL), (node_ref(target),)))
    pending = target != log.leader or any(command.action == MOVE for command in store.pending(tx, log))
    if pending and log.leader != LOCAL and not directory.is_online(directory.peers[log.leader]):
        home = directory.node_name(log.leader)
        cause = f"Its home, {home}, is not online, and the move waits for it."
        warnings.append(f"{cause} If it is gone for good, run agent-comm peers revoke {home}, and then this again.")
    if (pending or took_over) and not directory.relay_running:
        warnings.append(liveness.waits_for_relay(tx.home))
    result = {"home": directory.node_name(log.leader), "to": directory.node_name(target), "pending": pending}
    return result | {"took_over": took_over} | ({"warning": " ".join(warnings)} if warnings else {})


def _destination(tx: Transaction, log: Log[Any]) -> str:
    """The node that will lead a log once the moves that this node knows of are done."""
    asked = [command.whom[0].node for command in store.pending(tx, log) if command.action == MOVE]
    return asked[-1] if asked else log.leader if log.next_leader is None else log.next_leader
