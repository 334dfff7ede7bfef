"""Which conversation had an automatic name at which time, and what changes when the name passes to another."""

import json

from agent_comm.crypto.encoding import dumps
from agent_comm.node.agents.store import AGENT, DELETE_STATUS, update_agent
from agent_comm.node.mail.store import end_leases
from agent_comm.node.spool.database import Row, Transaction
from agent_comm.node.wake import store

MAX_CONVERSATIONS = 200
# The columns that an agent registers about itself, with their values for a new agent
_DETAILS = {"capabilities": "[]", "metadata": "{}", "transport": "sqlite", "device": None}


def begin(tx: Transaction, name: str, client: str, thread: str, *, same_window: bool) -> bool:
    """Records that a conversation has the name, and returns whether it takes over from another.

    A window keeps its details through /clear, a resumed conversation gets its own back, and any other starts bare.
    """
    last = tx.row(store.LATEST_THREAD, name)
    if last and last["thread"] == thread and (thread or same_window):
        return False
    own = tx.value(store.THREAD_DETAILS, name, thread)
    # The server opened the window without knowing its thread, and now a hook has told it.
    only_learns_thread = last is not None and same_window and not last["thread"]
    if last and only_learns_thread:
        tx.execute(store.SET_THREAD, thread, last["id"])
    else:
        if last:
            _end(tx, last, keep_details=same_window)
        tx.execute(store.ADD_THREAD, name, client, thread)
        tx.execute(store.KEEP_LATEST_THREADS, name, MAX_CONVERSATIONS)
    if own:
        saved = json.loads(own)
        update_agent(tx, name, **{column: saved[column] for column in _DETAILS})
    return not only_learns_thread


def _end(tx: Transaction, conversation: Row, *, keep_details: bool) -> None:
    """Saves the details of a conversation that loses its name, and gives back the mail that it had polled."""
    name = conversation["agent"]
    agent = tx.rows(AGENT, name)[0]
    tx.execute(store.SET_THREAD_DETAILS, dumps({column: agent[column] for column in _DETAILS}), conversation["id"])
    end_leases(tx, name)
    if not keep_details:
        update_agent(tx, name, **_DETAILS)
        tx.execute(DELETE_STATUS, name)
