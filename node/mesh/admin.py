"""What a person does to a mesh once in it: revoke a node, pin its address, or leave."""

from collections.abc import Iterable

from agent_comm.crypto.encoding import Json
from agent_comm.crypto.records import Record
from agent_comm.node import names
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import InvalidInput
from agent_comm.node.mail import outbox, routing
from agent_comm.node.mesh import copies, identity, keyring, pairing, roster, store
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.membership import Revocation
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.spool.database import Snapshot, Spool


def find_peer(db: Snapshot, given: str) -> str:
    """The id of the peer that is given by name, by `name~idprefix` or by id."""
    directory, text = Directory(db), names.fold(given)
    known = text == directory.id or (text in directory.peers and directory.peers[text].admitted)
    node = text if known else routing.resolve_node(directory, text)
    if node in (LOCAL, directory.id):
        raise InvalidInput(f"{directory.name} is this node. Name another, or to take this one out: agent-comm leave")
    return node


def revocation(current: Roster, keys: Keyring, node: str, keep: Iterable[str] | None = None) -> Record:
    """Signs a revocation that keeps these of the node's admissions, or all that are known here. Others are void."""
    known = (admission.record.id for admission in current.membership.signed_by[node])
    return Revocation.sign(keys.identity, current.mesh, node, known if keep is None else keep)


def revoke(spool: Spool, given: str, *, with_invited: bool = False) -> Json:
    """Takes a node out of the mesh for good. In the result, `kept` are the nodes that are in only by its admission."""
    with spool.write() as tx:
        before, node, keys = Roster(tx), find_peer(tx, given), identity.load_keys(tx)
        pairing.require_member(before, "revoke")
        keeping_none = revocation(before, keys, node, ())
        independent = before.with_records([keeping_none]).nodes
        if not with_invited:
            record = revocation(before, keys, node)
        elif before.me in independent:
            record = keeping_none
        else:
            # A node does not void the admissions by which it joined.
            chain = identity.join_chain(tx, before)
            keep = [r.id for r in before.membership.records() if r.signer == node and r.to_wire() in chain]
            record = revocation(before, keys, node, keep)
        after = roster.merge(tx, [Record.from_wire(record.to_wire())])
        return {
            "success": True,
            "name": before.name(node),
            "id": node,
            "voided": sorted(map(before.name, before.peers - after.peers - {node})),
            "kept": sorted(map(before.name, after.peers - independent)),
        }


def replace_identity(spool: Spool) -> str:
    """Gives this node a new id and no mesh, since a revocation is for good, and returns the id. Its mail stays."""
    with spool.write() as tx:
        identity.check_spool(tx)
        roster.reset(tx, "")
        node = keyring.stage_identity(tx.home).id
        tx.set_meta("node", node)
        tx.set_meta("epoch", identity.nonce())
        copies.forget(tx)
        tx.set_meta(outbox.PREVIOUS_IDENTITY, str(tx.value(store.NEWEST_MESSAGE)))
    with spool.write() as tx:
        identity.load_keys(tx)
        identity.anchor_self(tx)
    return node


def set_url(spool: Spool, given: str, url: str | None) -> Json:
    """Pins an address to try before those on a peer's card. It is a hint: the peer must still prove who it is."""
    with spool.write() as tx:
        node = find_peer(tx, given)
        tx.execute(store.SET_PINNED_URL, url, node)
        roster.touch(tx)
        return {"success": True, "name": Directory(tx).node_name(node), "url": url}
