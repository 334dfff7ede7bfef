"""This node itself: its keys, name, epoch and card, and the mesh that it founds.

The anchor is keys/node.json. It repeats the node's id, name, mesh and admissions, so that they outlast a lost spool.
"""

import os
import socket

from agent_comm.crypto.encoding import Json
from agent_comm.crypto.records import Record
from agent_comm.node import names
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home
from agent_comm.node.mail.store import readdress_signals
from agent_comm.node.mesh import cards, keyring, recovery, roster, store
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.membership import MEMBER, Admission
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

# Restored this often within an hour, a node is really two copies that each take the other's card for a restore.
_CLONE_RESTORES = 3
_CLONE_SECONDS = 3600.0
_CLONE_WARNING = (
    "Another device is running a copy of this node, so mail may reach either. On the copy, stop the relay and delete "
    "the keys folder, then run: agent-comm leave"
)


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


def publish_card(tx: Transaction, keys: Keyring, above: int = 0) -> None:
    """Signs a new card if the last one is out of date, or if another with version `above` must be outranked."""
    current = Roster(tx)
    card, description = current.cards.get(current.me), cards.describe(tx, keys)
    if current.inside and (above or not cards.matches(card, description)):
        version = max(above, card.version if card else 0) + 1
        roster.merge(tx, [cards.sign(keys, current.mesh, version, description)])


def start_epoch(tx: Transaction, keys: Keyring, above: int = 0) -> None:
    """Starts a new epoch after a restore. Peers then resend what is still open, and this node asks about its mail."""
    tx.set_meta("epoch", nonce())
    tx.execute(store.DELETE_ALL_RELAYED)
    recovery.ask_again(tx)
    roster.touch(tx)
    publish_card(tx, keys, above)


def handle_own_card(tx: Transaction, keys: Keyring, record: Record) -> None:
    """Handles a card of this node that the spool does not know: the node was restored by hand, or has a clone."""
    recent = _recent_restores(tx)
    if len(recent) >= _CLONE_RESTORES:
        # Outranking the other copy's cards for ever would flood the mesh.
        tx.set_meta("warning", _CLONE_WARNING)
        return
    tx.set_meta("restores", " ".join(map(str, (*recent, tx.now))))
    start_epoch(tx, keys, above=cards.parse(record).version)


def _recent_restores(db: Snapshot) -> list[float]:
    return [at for at in map(float, db.meta("restores").split()) if abs(db.now - at) < _CLONE_SECONDS]


def rotate_key(spool: Spool) -> str:
    """Replaces the encryption key, publishes the new one on a card, and returns its id."""
    with spool.write() as tx:
        load_keys(tx)
        keyring.rotate(tx.home, tx.now)
        keys = load_keys(tx)
        publish_card(tx, keys)
        _keys_changed(tx)
        return keys.current.id


def _keys_changed(tx: Transaction) -> None:
    tx.set_meta("keys", nonce())
    roster.touch(tx)


def forget_expired(tx: Transaction) -> None:
    """Forgets keys that no mail can still be sealed to, and the warning about a clone that has gone quiet."""
    if keyring.forget_retired(tx.home, tx.now - (tx.settings.limits.remote_ttl_days + 1) * DAY):
        _keys_changed(tx)
    if tx.meta("warning") == _CLONE_WARNING and not _recent_restores(tx):
        tx.set_meta("warning", "")
