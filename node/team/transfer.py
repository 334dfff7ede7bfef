"""Queueing a log's events for another node, and the claim that says which node leads it."""

from typing import Any

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.mesh.events import NotYet, post
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import events, permissions, store
from agent_comm.node.team.events import node_ref
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log

LOG = "team.log"
COPY = "team.copy"
CLAIM = "team.home"

_PART_CHARACTERS = 64_000


def send_events(
    tx: Transaction, log: Log[Any], node: str, kind: str, start: int, end: int, fetch_id: str | None = None
) -> None:
    """Queues a range of a log's events, in parts of limited size."""
    own_id = tx.meta("node")
    while start < end:
        part: list[Json] = []
        size = 0
        while start + len(part) < end and size < _PART_CHARACTERS:
            part.append(log.events[start + len(part)].to_wire(own_id, tx.now))
            size += len(dumps(part[-1]))
        data = {"log": log.id, "type": log.state.KIND, "epoch": tx.meta("epoch"), "start": start, "events": part}
        if start:
            data["previous"] = log.events[start - 1].id
        if log.term:
            data["term"] = log.term
        since = events.since(log.events[start : start + len(part)], tx.now)
        start += len(part)
        if fetch_id:
            data |= {"answers": fetch_id, "more": start < end}
        post(tx, node, kind, data, stream=log.id, since=since)


def send_claim(tx: Transaction, log: Log[Any], node: str) -> None:
    data = {"log": log.id, "home": log.leader or tx.meta("node"), "term": log.term, "last": log.events[-1].id}
    if takeover := log.takeover:
        data["takeover"] = takeover.id
    post(tx, node, CLAIM, data, stream=log.id)


def redirect(tx: Transaction, id: str, node: str) -> bool:
    """Names the leader to a node that takes this one for it. Returns False if the node may not know of the log."""
    if (log := store.get(tx, id)) is None or log.leader == LOCAL:
        return False
    directory, is_open = Directory(tx), isinstance(log.state, Space) and log.state.open
    if not (
        (is_open and not permissions.is_guest(directory, node)) or any(ref.node == node for ref in log.state.agents())
    ):
        return False
    if log.next_leader == LOCAL and not log.ended:
        raise NotYet("This node is about to lead it.")
    permissions.check_releases(directory, log, [node_ref(node)])
    send_claim(tx, log, node)
    return True
