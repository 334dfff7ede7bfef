"""Replacing a node that is gone: its agents' places and their unconfirmed mail go to their namesakes on another."""

from collections.abc import Iterator
from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node import liveness, names
from agent_comm.node.agents import persons
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import dead_letters, pooling, queries, routing
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.spool.database import Spool, Transaction
from agent_comm.node.team import commands, moves, permissions, store
from agent_comm.node.team.events import REPLACE, Event, node_ref
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log

# Each list in the result is cut to this. The counts are whole.
MAX_LISTED = 200


def replace_node(spool: Spool, old: str, new: str, *, expired: bool = False) -> Json:
    """Does all of it that can be done now, and says what is left and why. A repeat does only what was left."""
    with spool.write() as tx:
        directory = Directory(tx)
        gone, node = _find_gone(directory, old), moves.find_node(directory, new)
        lists: dict[str, list[Json]] = {key: [] for key in ("sent", "not_sent", "replaced", "not_replaced")}
        counts = dict.fromkeys(lists, 0)

        def note(outcome: str, entry: Json) -> None:
            key = f"not_{outcome}" if "reason" in entry else outcome
            counts[key] += 1
            if counts[key] <= MAX_LISTED:
                lists[key].append(entry)

        # Places come first, since a post is sent on only to a member.
        for log in store.naming_node(tx, gone):
            for entry in _pass_places(tx, log, gone, node):
                note("replaced", entry)
        for delivery in dead_letters.stranded(tx, gone):
            note("sent", _send_on(tx, directory, delivery, node, expired))
        result: Json = {"success": True, "old": directory.node_name(gone), "new": directory.node_name(node)}
        result |= {**lists, "counts": counts}
        if ((lists["sent"] and node != LOCAL) or lists["replaced"]) and not directory.relay_running:
            result["warning"] = liveness.waits_for_relay(tx.home)
        return result


def _find_gone(directory: Directory, given: str) -> str:
    """The id of a former peer. Its name may be that of a node in the mesh by now."""
    text = names.fold(given)
    name, _, prefix = text.partition("~")
    found = [p for p in directory.peers.values() if p.id == text or (p.name == name and p.id.startswith(prefix))]
    gone = [peer.id for peer in found if not peer.admitted]
    if len(gone) == 1:
        return gone[0]
    if gone:
        choices = ", ".join(f"{name}~{node[:8]}" for node in gone)
        cause = f"Several former nodes are named {quote(given)}."
        raise AgentCommError(f"{cause} Use one of: {choices}.", code="ambiguous_address")
    if found:
        revoke = " or ".join(f"agent-comm peers revoke {directory.node_name(peer.id)}" for peer in found)
        raise InvalidInput(f"{found[0].name} is still in the mesh, and may yet take its mail. First run: {revoke}")
    cause = f"This node has had no peer named {quote(given)}, so it has nothing to pass on."
    raise AgentCommError(f"{cause} Run this on the nodes that knew it.", code="unknown_node")


def _successor(directory: Directory, old: AgentRef, node: str) -> AgentRef:
    agent = old.agent
    if pooling.is_pool(agent):
        return AgentRef(routing.resolve_pool(directory, directory.full_address(node, agent)).node, agent)
    ref = AgentRef(node, directory.canonical_name(node, agent))
    if persons.was_at(directory.db, *old) and not persons.is_at(directory.db, *ref):
        cause = f"{agent} was a person, and {directory.node_name(node)} has no person of that name."
        raise AgentCommError(f"{cause} Run there: agent-comm person add {agent}", code="unknown_person")
    if directory.profile(*ref) is None:
        cause = f"No agent {agent} is known on {directory.node_name(node)}."
        raise AgentCommError(f"{cause} Register it there, and repeat this.", code="unknown_agent")
    return ref


def _pass_places(tx: Transaction, log: Log[Any], gone: str, node: str) -> Iterator[Json]:
    directory = Directory(tx)
    if log.is_finished or not permissions.takes_part(directory, log, LOCAL):
        return
    if log.ended and not permissions.can_be_taken_over(directory, log):
        return
    about = {"space": f"#{log.state.name}"} if isinstance(log.state, Space) else {"handoff_id": log.id}
    state = permissions.expected_state(directory, log)
    for old in dict.fromkeys(state.replaceable() + state.agents()):
        if old.node != gone:
            continue
        entry = about | {"agent": directory.full_address(*old)}
        try:
            if not log.ended and old in state.agents():
                home = directory.node_name(log.leader)
                raise AgentCommError(f"Its home, {home}, has not dropped it yet. Repeat this later.", code="pending")
            new = _successor(directory, old, node)
            commands.run(tx, log, Event(REPLACE, node_ref(LOCAL), (old, new)))
        except AgentCommError as error:
            yield entry | {"reason": error.message}
        else:
            yield entry | {"to": directory.full_address(*new), "pending": log.leader != LOCAL}


def _send_on(tx: Transaction, directory: Directory, delivery: Delivery, node: str, expired: bool) -> Json:
    entry = {"message_id": queries.header_by_seq(tx, delivery.message)["id"]}
    try:
        new, arrived = _successor(directory, AgentRef(delivery.node, delivery.agent), node), delivery.had_arrived
        _check_post(directory, delivery.message, new)
        dead_letters.send_on(tx, delivery, new, expired=expired)
    except AgentCommError as error:
        return entry | {"to": directory.full_address(delivery.node, delivery.agent), "reason": error.message}
    return entry | {"to": directory.full_address(*new), "status": delivery.status, "had_arrived": arrived}


def _check_post(directory: Directory, message: int, reader: AgentRef) -> None:
    """Raises if a message is a post in a space that the reader is not in, since its node would refuse it."""
    post = directory.db.row(store.POST, message)
    if post and (log := store.get(directory.db, post["space"], Space)) and reader not in log.state.members:
        cause = f"It is a post, and {directory.full_address(*reader)} is not a member of #{log.state.name}."
        raise AgentCommError(f"{cause} Repeat this once it is.", code="not_a_member")
