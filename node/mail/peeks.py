"""Noting that a recipient has read waiting mail without a poll, in its conversation or its status.

A reader has had such mail, so a cancel cannot end it as `cancelled`.
"""

from collections.abc import Callable
from typing import TypeVar

from agent_comm.crypto.encoding import dumps
from agent_comm.node.agents import persons
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import queries, store
from agent_comm.node.mail.privacy import Reader, agent_of
from agent_comm.node.spool.database import Snapshot, Spool, stall_timeout
from agent_comm.node.spool.errors import TRANSIENT

# Reading goes on while the spool is stuck or full, even though the note is then lost.
_STALL_SECONDS = 1.0

T = TypeVar("T")


def noted(spool: Spool, reader: Reader, read: Callable[[Snapshot], T], ids_in: Callable[[T], list[str]]) -> T:
    """Reads, and notes the messages whose text that has given. It writes only for the reader's own unpolled mail."""
    while True:
        with spool.read() as db:
            found, agent = read(db), agent_of(db, reader)
            if not agent or agent in persons.reserved(db):
                return found
            unnoted = [id for (id,) in db.rows(queries.UNPEEKED, agent, dumps(ids_in(found)))]
        # If one of them has been cancelled meanwhile, its text must not be given after all.
        if not unnoted or _note(spool, unnoted):
            return found


def _note(spool: Spool, deliveries: list[int]) -> bool:
    try:
        with stall_timeout(_STALL_SECONDS), spool.write() as tx:
            return tx.execute_uncached(store.NOTE_PEEKED, (dumps(deliveries),)).rowcount == len(deliveries)
    except AgentCommError as error:
        if error.code not in TRANSIENT:
            raise
        return True
