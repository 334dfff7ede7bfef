"""Spaces, handoffs and presence. docs/protocol-teamwork.md specifies the items."""

from agent_comm.node.mesh.events import Kind, PeerNews
from agent_comm.node.spool import Transaction
from agent_comm.node.team import following, logs, ordering, presence
from agent_comm.node.team.space import Space


def _peer_changed(tx: Transaction, node: str, news: PeerNews) -> None:
    if news == "gone":
        ordering.peer_gone(tx, node)
        following.peer_gone(tx, node)
    elif news == "restored":
        ordering.peer_restored(tx, node)
        following.peer_restored(tx, node)
        for log in logs.find(tx, Space, "ended IS NULL"):
            presence.repeat(tx, log, node)
    else:
        ordering.peer_met(tx, node)


KINDS = {
    following.REQUEST: Kind(ordering.take_request, following.request_answered),
    following.FETCH: Kind(ordering.take_fetch),
    ordering.LOG: Kind(following.take_log, ordering.log_answered, _peer_changed),
    presence.KIND: Kind(presence.receive),
}
