"""Meeting a record that this node has signed and does not know: it was restored by hand, or its home was copied.

The answer to both is a new epoch, on a card that outranks the record. A copy that is running answers in kind. So after
a few rounds each knows of the other, says so on its card, and slows down. Neither gives up: whichever is left has the
highest card again within one round.
"""

from agent_comm.node.mesh import identity
from agent_comm.node.mesh.cards import COPIED_WARNING
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.spool.database import Snapshot, Transaction

# Restored this often within an hour, a node is really two copies.
_MAX_RESTORES = 3
_WINDOW_SECONDS = 3600.0
_ROUND_SECONDS = 20.0
# A running copy would have answered several times by then.
_QUIET_SECONDS = 180.0

# Keys of `meta`: the times of the last few new epochs, and the version that the next round must outrank
_RESTORES, _RIVAL = "restores", "rival"


def outrank(tx: Transaction, keys: Keyring, version: int, *, is_copied: bool = False) -> None:
    """Answers an unknown record of this node's, now or in the next round. `is_copied` is what the record says."""
    if is_copied or len(_recent(tx)) >= _MAX_RESTORES:
        tx.set_meta("warning", COPIED_WARNING)
    tx.set_meta(_RIVAL, str(max(version, int(tx.meta(_RIVAL) or 0))))
    step(tx, keys)


def is_due(db: Snapshot) -> bool:
    """Whether `step` has something to do."""
    is_copied = db.meta("warning") == COPIED_WARNING
    if not is_copied:
        return bool(db.meta(_RIVAL))
    waited = min((abs(db.now - at) for at in _recent(db)), default=_WINDOW_SECONDS)
    return waited >= (_ROUND_SECONDS if db.meta(_RIVAL) else _QUIET_SECONDS)


def step(tx: Transaction, keys: Keyring) -> None:
    """Outranks the rival once it is time, or ends the warning once the copy has gone quiet."""
    if not is_due(tx):
        return
    if rival := tx.meta(_RIVAL):
        tx.set_meta(_RESTORES, " ".join(map(str, (*_recent(tx)[-_MAX_RESTORES:], tx.now))))
        tx.set_meta(_RIVAL, "")
        identity.start_epoch(tx, keys, above=int(rival))
    else:
        forget(tx)
        tx.set_meta("warning", "")


def forget(tx: Transaction) -> None:
    tx.set_meta(_RESTORES, "")
    tx.set_meta(_RIVAL, "")


def _recent(db: Snapshot) -> list[float]:
    return [at for at in map(float, db.meta(_RESTORES).split()) if abs(db.now - at) < _WINDOW_SECONDS]
