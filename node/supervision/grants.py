"""Who may read whom. A grant is kept and judged by the node that is read, by the reader's id, between members only.

The reader is told of it by an event, so that it can list the nodes that it may read. That gives it no right.
"""

from collections.abc import Sequence

from msgspec import Struct

from agent_comm.crypto.encoding import Json
from agent_comm.crypto.schema import convert
from agent_comm.node import names, release, validation
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.mesh import admin, events
from agent_comm.node.spool.database import Snapshot, SpoolReader, Transaction
from agent_comm.node.supervision import store

GRANT = "supervise.grant"
NOT_SUPERVISED = "not_supervised"


class _Grant(Struct):
    allowed: bool


def are_members(directory: Directory, node: str) -> bool:
    """Whether both this node and another are members of the mesh."""
    return directory.db.meta("role") == "member" and node in directory.peers and directory.peers[node].member


def check_pair(directory: Directory, node: str) -> None:
    """Raises unless this node and another could supervise one another."""
    peer, name = directory.peers.get(node), directory.node_name(node)
    if peer is None or not peer.admitted:
        raise AgentCommError(
            f"{name} is no longer in a mesh with this node. See: agent-comm peers", code="unknown_node"
        )
    if not are_members(directory, node):
        guest = directory.name if peer.member else name
        cause = f"{guest} is a guest in this mesh, and a guest neither supervises nor is supervised."
        raise AgentCommError(f"{cause} Only a node that was invited without --guest can.", code="not_allowed")
    # Until its card has come, nothing is known of its release. An older one then refuses each event.
    if peer.release is not None and not peer.supports(release.SUPERVISION):
        raise unsupported(name)


def unsupported(name: str) -> AgentCommError:
    return AgentCommError(f"{name} runs an agent-comm without supervision. Upgrade it there.", code="unsupported")


def not_supervised(owner: str, reader: str) -> AgentCommError:
    remedy = f"To allow it, run on {owner}: agent-comm supervise allow {reader}"
    return AgentCommError(f"{owner} does not let {reader} read its conversations. {remedy}", code=NOT_SUPERVISED)


def check_supervisor(db: Snapshot, node: str) -> None:
    """Raises unless a node may read this one now."""
    directory = Directory(db)
    if not (db.row(store.IS_SUPERVISOR, node) and are_members(directory, node)):
        raise not_supervised(directory.node_name(LOCAL), directory.node_name(node))


def supervised(directory: Directory) -> list[str]:
    """The nodes that have said that this one may read them, by name."""
    nodes = (node for node, _ in directory.db.rows(store.SUPERVISED) if are_members(directory, node))
    return sorted(nodes, key=directory.node_name)


def chosen(db: Snapshot, given: Sequence[str], *, everyone: bool = False) -> list[str]:
    """The nodes to read, each once: those that are named, and with `everyone` LOCAL and all that allow it.

    A node that is named is asked even if it has not said that it allows this one, since its word may be on the way.
    """
    directory = Directory(db)
    named = [_find(directory, part) for text in given for part in text.split(",")]
    return list(dict.fromkeys([LOCAL, *supervised(directory), *named] if everyone else named))


def one_node(db: Snapshot, given: str) -> str:
    """The id of the node that is named, or LOCAL."""
    if "," in given:
        raise InvalidInput("Only one node can go here. Repeat the command for each.")
    return _find(Directory(db), given)


def other_node(db: Snapshot, given: str) -> str:
    if (node := one_node(db, given)) == LOCAL:
        remedy = "supervise runs on the node that is to be read, and names the node that reads."
        raise InvalidInput(f"{db.meta('name')} is this node. Name another: {remedy}")
    return node


def _find(directory: Directory, given: str) -> str:
    text = names.without_mention(names.fold(validation.text(given, "The node")))
    if text == directory.id or directory.nodes_named(text) == [LOCAL]:
        return LOCAL
    return admin.find_peer(directory.db, text)


def listing(spool: SpoolReader) -> Json:
    """`supervisors` may read this node, and this node may read the `supervised`."""
    with spool.read() as db:
        directory = Directory(db)
        return {
            key: [_shown(directory, node, since) for node, since in db.rows(query) if are_members(directory, node)]
            for key, query in (("supervisors", store.SUPERVISORS), ("supervised", store.SUPERVISED))
        }


def _shown(directory: Directory, node: str, since: float) -> Json:
    online = directory.is_online(directory.peers[node])
    return {"name": directory.node_name(node), "id": node, "online": online, "since": validation.iso(since)}


def announce(tx: Transaction, node: str, allowed: bool) -> None:
    """Tells a node whether it may read this one, unless the same word is on its way already."""
    if not tx.value(store.IS_ANNOUNCING, node, GRANT, allowed):
        events.post(tx, node, GRANT, {"allowed": allowed}, stream=GRANT)


def _receive_grant(tx: Transaction, origin: str, _: str, data: Json) -> None:
    if not convert(data, _Grant).allowed:
        tx.execute(store.DELETE_SUPERVISED, origin)
    elif are_members(Directory(tx), origin):
        tx.execute(store.ADD_SUPERVISED, origin, tx.now)
    else:
        raise AgentCommError("A guest neither supervises nor is supervised.", code="not_allowed")


def _peer_changed(tx: Transaction, node: str, news: events.PeerNews) -> None:
    """A grant ends with its node. One that is upgraded or restored may not know of its grant, so it is told again."""
    if news == "gone":
        tx.execute(store.DELETE_SUPERVISOR, node)
        tx.execute(store.DELETE_SUPERVISED, node)
    elif (allowed := tx.value(store.SUPERVISOR, node)) is not None and (allowed or news == "restored"):
        announce(tx, node, bool(allowed))


HANDLERS = {GRANT: events.Handler(_receive_grant, peer_changed=_peer_changed)}
