"""Replacing this node's encryption key, on request or when it is old, and forgetting the keys before it."""

from agent_comm.node.mesh import identity, keyring, roster
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.settings import DAY, KeySettings
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

# The `meta` key that holds a key's id and when it was first seen in use. A file's own time does not outlast a copy.
_SINCE = "key_since"


def rotate(spool: Spool) -> str:
    """Replaces the encryption key, publishes the new one on a card, and returns its id."""
    with spool.write() as tx:
        return _rotate(tx)


def _rotate(tx: Transaction) -> str:
    identity.load_keys(tx)
    keyring.rotate(tx.home, tx.now)
    keys = identity.load_keys(tx)
    tx.set_meta(_SINCE, f"{keys.current.id} {tx.now}")
    _keys_changed(tx)
    identity.publish(tx, keys)
    return keys.current.id


def _age(db: Snapshot, keys: Keyring) -> float | None:
    """The current key's age. None if that is yet to be noted, or the clock has since been set far back."""
    id, _, since = db.meta(_SINCE).partition(" ")
    return db.now - float(since) if id == keys.current.id and float(since) < db.now + DAY else None


def is_due(db: Snapshot, keys: Keyring) -> bool:
    """Whether `step` has something to do."""
    age, settings = _age(db, keys), db.settings.table("keys", KeySettings())
    return age is None or (settings.rotate and age >= settings.rotate_days * DAY)


def step(tx: Transaction) -> None:
    """Notes when a key came into use, or replaces one that is old enough."""
    keys = identity.load_keys(tx)
    if _age(tx, keys) is None:
        tx.set_meta(_SINCE, f"{keys.current.id} {tx.now}")
    elif is_due(tx, keys):
        _rotate(tx)


def forget_retired(tx: Transaction) -> None:
    """Forgets the keys that no mail can still be sealed to."""
    if keyring.forget_retired(tx.home, tx.now - (tx.settings.limits.remote_ttl_days + 1) * DAY):
        _keys_changed(tx)


def _keys_changed(tx: Transaction) -> None:
    tx.set_meta("keys", identity.nonce())
    roster.touch(tx)
