"""Keeping a person's mail from programs, and mail from recipients who are not to have it yet.

On a person's node, a message to or from that person is *private*, unless a local agent received it too. A tool or an
SDK call is given its text and files only if it acts as the agent that sent it. Its deliveries are not secret.

Mail that is not due, or was cancelled unread, is *kept back* in the same way from each agent but its sender.
"""

from agent_comm.node.agents import persons, registry
from agent_comm.node.mail import queries
from agent_comm.node.spool.database import Snapshot

# Stands for the node's owner, at the command line or on the signed-in page. No agent can have this name.
OWNER = "/owner"

# Who reads: OWNER, a local agent by any of its names, or None for a program that has not said which agent it is
Reader = str | None


def screened(db: Snapshot, reader: Reader) -> str | None:
    """The canonical name under which a reader is kept from private mail, or None if nothing need be kept from it."""
    if reader == OWNER or not persons.reserved(db):
        return None
    return "" if reader is None else registry.local_name(db, reader)


def agent_of(db: Snapshot, reader: Reader) -> str | None:
    """The canonical name of a reader that is an agent."""
    return None if reader is None or reader == OWNER else registry.inbox_name(db, reader)


def is_withheld(db: Snapshot, seq: int, reader: Reader) -> bool:
    if (agent := agent_of(db, reader)) and queries.is_kept_back(db, seq, agent):
        return True
    name = screened(db, reader)
    return name is not None and queries.is_private(db, seq, name)
