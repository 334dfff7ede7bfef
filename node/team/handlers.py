"""Spaces, handoffs and presence. docs/internals/protocol-teamwork.md specifies the items."""

from agent_comm.node.mesh.events import Handler, PeerNews
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import event_store, follower, leader, presence
from agent_comm.node.team.space_state import Space


def _peer_changed(tx: Transaction, node: str, news: PeerNews) -> None:
    if news == "gone":
        leader.peer_gone(tx, node)
        follower.peer_gone(tx, node)
    elif news == "restored":
        leader.peer_restored(tx, node)
        follower.peer_restored(tx, node)
        for log in event_store.find(tx, Space, "ended IS NULL"):
            presence.repeat(tx, log, node)
    else:
        leader.peer_met(tx, node)


HANDLERS = {
    follower.REQUEST: Handler(leader.take_request, follower.request_answered),
    follower.FETCH: Handler(leader.take_fetch),
    leader.LOG: Handler(follower.take_log, leader.log_answered, _peer_changed),
    presence.KIND: Handler(presence.receive),
}
