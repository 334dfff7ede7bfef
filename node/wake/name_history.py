"""Which conversation had an automatic name at which time, and what changes when the name passes to another."""

import json

from agent_comm.crypto.encoding import dumps
from agent_comm.node.mail import store
from agent_comm.node.spool.database import Row, Snapshot, Transaction

MAX_CONVERSATIONS = 200
# What an agent registers about itself, and the values of a new one
_DETAILS = {"capabilities": "[]", "metadata": "{}", "transport": "sqlite", "device": None}


def name_of(db: Snapshot, client: str, thread: str) -> str | None:
    """The name that a conversation had last."""
    name: str | None = db.value(
        "SELECT agent FROM window_history WHERE thread = ? AND thread != '' AND client = ? ORDER BY id DESC",
        *(thread, client),
    )
    return name


def begin(tx: Transaction, name: str, client: str, thread: str, *, same_window: bool) -> bool:
    """Records that a conversation has the name, and returns whether it takes over from another.

    A window keeps its details through /clear, a resumed conversation gets its own back, and any other starts bare.
    """
    last = _latest(tx, name)
    if last and last["thread"] == thread and (thread or same_window):
        return False
    own = tx.value(
        "SELECT details FROM window_history WHERE agent = ? AND thread = ? AND thread != '' ORDER BY id DESC",
        *(name, thread),
    )
    # The server opened the window without knowing its thread, and now a hook has told it.
    only_learns_thread = last is not None and same_window and not last["thread"]
    if last and only_learns_thread:
        tx.execute("UPDATE window_history SET thread = ? WHERE id = ?", thread, last["id"])
    else:
        if last:
            _end(tx, last, keep_details=same_window)
        tx.execute(
            """INSERT INTO window_history (agent, client, thread, after_seq)
            SELECT ?, ?, ?, ifnull(max(seq), 0) FROM messages""",
            *(name, client, thread),
        )
        _keep_latest(tx, name, MAX_CONVERSATIONS)
    if own:
        _set_details(tx, name, json.loads(own))
    return not only_learns_thread


def _latest(db: Snapshot, name: str) -> Row | None:
    return db.row("SELECT * FROM window_history WHERE agent = ? ORDER BY id DESC LIMIT 1", name)


def _end(tx: Transaction, conversation: Row, *, keep_details: bool) -> None:
    name = conversation["agent"]
    details = tx.rows(f"SELECT {', '.join(_DETAILS)} FROM agents WHERE name = ?", name)[0]
    tx.execute("UPDATE window_history SET details = ? WHERE id = ?", dumps(dict(details)), conversation["id"])
    store.end_leases(tx, name)
    if not keep_details:
        _set_details(tx, name, _DETAILS)
        tx.execute("DELETE FROM agent_statuses WHERE agent = ?", name)


def _set_details(tx: Transaction, name: str, details: dict[str, str | None]) -> None:
    columns = ", ".join(f"{column} = ?" for column in _DETAILS)
    tx.execute(f"UPDATE agents SET {columns} WHERE name = ?", *(details[column] for column in _DETAILS), name)


def _keep_latest(tx: Transaction, name: str, count: int) -> None:
    tx.execute(
        """DELETE FROM window_history WHERE agent = ?1
        AND id NOT IN (SELECT id FROM window_history WHERE agent = ?1 ORDER BY id DESC LIMIT ?2)""",
        *(name, count),
    )
