"""Allowing a node to read this one, and ending that. Only the command line calls these."""

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.mesh import peer_queries
from agent_comm.node.spool.database import Spool, Transaction
from agent_comm.node.supervision import grants, store
from agent_comm.node.supervision.channel import CHANNEL


def allow(spool: Spool, given: str) -> Json:
    with spool.write() as tx:
        node = grants.other_node(tx, given)
        grants.check_pair(Directory(tx), node)
        return _set(tx, node, allowed=True)


def deny(spool: Spool, given: str) -> Json:
    """Ends a grant. The node's open queries are refused, even those whose answer is in the outbox."""
    with spool.write() as tx:
        node, directory = grants.other_node(tx, given), Directory(tx)
        refusal = grants.not_supervised(directory.node_name(LOCAL), directory.node_name(node))
        peer_queries.refuse_all(tx, CHANNEL, node, refusal)
        return _set(tx, node, allowed=False)


def _set(tx: Transaction, node: str, *, allowed: bool) -> Json:
    directory = Directory(tx)
    changed = bool(tx.row(store.IS_SUPERVISOR, node)) != allowed
    if changed:
        tx.execute(store.SET_SUPERVISOR, node, allowed, tx.now)
    # It is told even if nothing has changed, which mends a list that a restore of this node has made wrong.
    if grants.are_members(directory, node):
        grants.announce(tx, node, allowed)
    return {"success": True, "name": directory.node_name(node), "id": node, "allowed": allowed, "changed": changed}
