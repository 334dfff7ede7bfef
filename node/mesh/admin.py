"""What a person does to a mesh once in it: revoke a node, pin its address, or leave."""

from agent_comm.crypto.encoding import Json
from agent_comm.crypto.records import Record
from agent_comm.node import addresses, names
from agent_comm.node.directory import Directory
from agent_comm.node.errors import InvalidInput
from agent_comm.node.mesh import identity, keyring, pairing, roster
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.membership import Revocation
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.spool import Snapshot, Spool


def find_peer(db: Snapshot, given: str) -> str:
    """By name, by `name~idprefix` or by id."""
    directory, text = Directory(db), names.fold(given)
    known = text == directory.id or (text in directory.peers and directory.peers[text].admitted)
    node = text if known else addresses.resolve_node(directory, text)
    if node in ("", directory.id):
        raise InvalidInput(f"{directory.name} is this node. Name another, or to take this one out: agent-comm leave")
    return node


def revocation(current: Roster, keys: Keyring, node: str, *, keep_invited: bool = True) -> Record:
    """Admissions that the node signs later, or that have not been heard of here, are void in any case."""
    keep = [admission.record.id for admission in current.membership.signed_by[node]] if keep_invited else []
    # Whatever happens to the others, a node does not cut off its own way in.
    own = [record.id for record in current.membership.chain(current.me) if record.signer == node]
    return Revocation.sign(keys.identity, current.mesh, node, {*keep, *own})


def revoke(spool: Spool, given: str, *, with_invited: bool = False) -> Json:
    with spool.write() as tx:
        before, node = Roster(tx), find_peer(tx, given)
        pairing.require_member(before, "revoke")
        after = roster.merge(tx, [revocation(before, identity.load_keys(tx), node, keep_invited=not with_invited)])
        invited = {admission.node for admission in before.membership.signed_by[node]}
        return {
            "success": True,
            "name": before.name(node),
            "id": node,
            "voided": sorted(map(before.name, before.peers - after.peers - {node})),
            "kept": sorted(map(before.name, invited & after.peers)),
        }


def start_afresh(spool: Spool) -> str:
    """New keys and no mesh, since a revocation is for good. Agents and mail stay. Returns the new id."""
    with spool.write() as tx:
        identity.check_spool(tx)
        roster.reset(tx, "")
        node = keyring.succeed(tx.home).id
        tx.set_meta("node", node)
        tx.set_meta("epoch", identity.nonce())
        tx.set_meta("restores", "")
    with spool.write() as tx:
        identity.load_keys(tx)
        identity.anchor_self(tx)
    return node


def set_url(spool: Spool, given: str, url: str | None) -> Json:
    """An address to try before those on the node's card. It is a hint: the node must still prove who it is."""
    with spool.write() as tx:
        node = find_peer(tx, given)
        tx.run("UPDATE peers SET pinned_url = ? WHERE id = ?", url, node)
        roster.touch(tx)
        return {"success": True, "name": Directory(tx).node_name(node), "url": url}
