"""Reading a conversation, a page at a time. It leases nothing."""

import itertools
from collections.abc import Callable

from agent_comm.crypto.encoding import MAX_INTEGER
from agent_comm.node import validation
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.mail import messages, peeks, queries
from agent_comm.node.mail.messages import Message, Page
from agent_comm.node.mail.privacy import OWNER, Reader, agent_of, screened
from agent_comm.node.spool.database import Snapshot, Spool


def page(
    spool: Spool,
    id: str,
    limit: int | None = None,
    after: str | None = None,
    *,
    until: str | None = None,
    from_end: bool = False,
    visible_to: str | None = None,
    reader: Reader = OWNER,
    fits: Callable[[Message], bool] = lambda message: True,
) -> Page:
    """Up to `limit` messages, oldest first, after the message `after` and up to the message `until`.

    The page is taken from the start of that range or `from_end`, and ends before the first message that `fits` turns
    down. With `visible_to`, it holds only what that local agent or person sent or received. It leaves out what
    privacy.py keeps from the `reader`.
    """
    limit = MAX_INTEGER if limit is None else validation.integer(limit, "The limit", minimum=1)
    id = messages.checked_id(id, "The conversation id")

    def read(db: Snapshot) -> Page:
        viewer, directory = visible_to and registry.inbox_name(db, visible_to), Directory(db)

        def seq_of(message: str) -> int:
            if (seq := queries.seq_in_conversation(db, id, messages.checked_id(message, "after"), viewer)) is None:
                raise not_in_conversation(message)
            return seq

        first, last = seq_of(after) if after else 0, seq_of(until) if until else MAX_INTEGER
        kept_from = screened(db, reader), agent_of(db, reader)
        seqs = queries.conversation_page(db, id, viewer, first, last, limit + 1, from_end, *kept_from)
        found = list(itertools.takewhile(fits, (queries.load_by_seq(directory, seq, viewer) for seq in seqs[:limit])))
        beyond = queries.header_by_seq(db, seqs[len(found)])["id"] if len(seqs) > len(found) else None
        return Page(id, found[::-1] if from_end else found, beyond)

    return peeks.noted(spool, visible_to or reader, read, lambda found: [message.id for message in found.messages])


def not_in_conversation(id: str) -> InvalidInput:
    return InvalidInput(f'The message {quote(id)} is not in this conversation. Pass a result\'s "next".')


def conversation_of(spool: Spool, id: str) -> str | None:
    with spool.read() as db:
        header = queries.header(db, messages.checked_id(id))
    return header["conversation_id"] if header else None
