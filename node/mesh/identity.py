"""This node itself: its keys, name, epoch and card, and the mesh that it founds.

The anchor is keys/node.json. It repeats the node's id, name, mesh and admissions, so that they outlast a lost spool.
"""

import math
import os
import socket

from agent_comm.crypto.encoding import Json
from agent_comm.node import names
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home
from agent_comm.node.mail.store import readdress_signals
from agent_comm.node.mesh import cards, feed_writer, keyring, recovery, roster
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.membership import MEMBER, Admission
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.spool.database import Snapshot, Spool, Transaction


def nonce() -> str:
    return os.urandom(8).hex()


def default_name(anchor: Json) -> str:
    return names.derive(str(anchor.get("name") or socket.gethostname().partition(".")[0]), "node")


def adopt(spool: Spool) -> None:
    """Ties a new spool to its home's keys, which it makes if need be. A node that lost its spool keeps its mesh."""
    with spool.write() as tx:
        if tx.meta("node"):
            return
        node = keyring.ensure(tx.home).id
        anchor = keyring.read_anchor(tx.home)
        anchor = anchor if anchor.get("node") == node else {}
        tx.set_meta("node", node)
        tx.set_meta("epoch", nonce())
        tx.set_meta("name", default_name(anchor))
        if _serves_another_spool(tx):
            return
        tx.set_meta("mesh", str(anchor.get("mesh") or ""))
        roster.merge(tx, Roster(tx).news_in(anchor.get("admissions") or []))
        anchor_self(tx)


def _serves_another_spool(db: Snapshot) -> bool:
    served = db.home.path / str(keyring.read_anchor(db.home).get("spool") or db.home.spool)
    return served.exists() and not served.samefile(db.home.spool)


def join_chain(db: Snapshot, current: Roster) -> list[Json]:
    """The chain of admissions by which this node joined. Others may have admitted it again since then."""
    anchor = keyring.read_anchor(db.home)
    kept = (anchor.get("node"), anchor.get("mesh")) == (current.me, current.mesh) and anchor.get("admissions")
    return kept if kept and isinstance(kept, list) else _chain(current)


def _chain(current: Roster) -> list[Json]:
    return [record.to_wire() for record in current.membership.chain(current.me)]


def anchor_self(tx: Transaction, *, joined: bool = False) -> None:
    """Brings the anchor up to date. Only a join replaces its chain of admissions."""
    current = Roster(tx)
    anchor = {"node": current.me, "name": tx.meta("name"), "spool": _spool_name(tx.home), "mesh": current.mesh}
    keyring.write_anchor(tx.home, anchor | {"admissions": _chain(current) if joined else join_chain(tx, current)})


def _spool_name(home: Home) -> str:
    return str(home.spool.relative_to(home.path) if home.spool.is_relative_to(home.path) else home.spool)


def assign_spool(keys_of: Home, to: Home) -> None:
    """Makes one home's keys serve the spool of the home that they are about to be moved to."""
    keyring.write_anchor(keys_of, keyring.read_anchor(keys_of) | {"spool": _spool_name(to)})


def check_spool(db: Snapshot) -> None:
    if _serves_another_spool(db):
        raise AgentCommError(
            f"The home {db.home.path} already serves another spool than {db.home.spool}, and two spools cannot be one "
            "node. Unset AGENT_COMM_DB_PATH, or give this spool a home of its own with AGENT_COMM_HOME.",
            code="wrong_spool",
        )


def load_keys(db: Snapshot) -> Keyring:
    """This node's keys. Refuses a spool and a home that do not belong together."""
    check_spool(db)
    return keyring.load(db.home, db.meta("node"))


def check_renaming(db: Snapshot) -> None:
    if Roster(db).peers:
        raise AgentCommError(
            f"This node was admitted to its mesh as {db.meta('name')}, which fixes its name. To change it: agent-comm "
            "leave, then init and join again.",
            code="already_in_mesh",
        )


def set_name(tx: Transaction, name: str) -> None:
    """Changes this node's name, and the stored addresses that hold it."""
    readdress_signals(tx, tx.meta("name"), name)
    tx.set_meta("name", name)


def rename(tx: Transaction, name: str) -> None:
    key = names.canonical(name, "A node's name")
    if key == tx.meta("name"):
        return
    check_renaming(tx)
    check_spool(tx)
    set_name(tx, key)
    roster.reset(tx, "")
    anchor_self(tx)


def ensure_mesh(tx: Transaction, keys: Keyring) -> None:
    """Founds a mesh, unless this node has one."""
    if not tx.meta("mesh"):
        founding = Admission.sign(keys.identity, "", keys.identity.id, tx.meta("name"), MEMBER, nonce())
        roster.reset(tx, founding.id)
        roster.merge(tx, [founding])
    anchor_self(tx)


def publish(tx: Transaction, keys: Keyring, above: int = 0) -> None:
    """Brings this node's feeds and card up to date. A new epoch's outrank the number `above`."""
    current = Roster(tx)
    if not current.inside:
        return
    feed_writer.write(tx, current, keys, above)
    card, description = current.cards.get(current.me), cards.describe(tx, keys, lists_agents=current.lists_agents)
    if above or not cards.matches(card, description):
        version = max(above, card.version if card else 0) + 1
        roster.merge(tx, [cards.sign(keys, current.mesh, version, cards.with_agents(tx, description))], current)


def publish_delay(db: Snapshot, current: Roster, keys: Keyring) -> float:
    """How long after the last `publish` the next is due: 0 for news, and infinity if there is nothing to say."""
    if not current.inside:
        return math.inf
    description = cards.describe(db, keys, lists_agents=current.lists_agents)
    return feed_writer.delay(db, current) if cards.matches(current.cards.get(current.me), description) else 0


def start_epoch(tx: Transaction, keys: Keyring, above: int = 0) -> None:
    """Starts a new epoch after a restore. Peers then resend what is still open, and this node asks about its mail."""
    tx.set_meta("epoch", nonce())
    recovery.own_node_restored(tx)
    roster.touch(tx)
    # Peers may hold still later cards. A version from the clock outranks them all at once.
    publish(tx, keys, max(above, int(tx.now * 1000)))
    # Whatever the feeds have lost is now accounted for.
    tx.set_meta(feed_writer.LAST_ENDS, "")
