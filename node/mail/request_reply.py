"""Request-reply: taking the reply to one message, and leaving the rest of the inbox alone."""

from collections.abc import Sequence
from dataclasses import replace

from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import queries, store
from agent_comm.node.mail.delivery import DEAD, Delivery, Status, addressed, overall
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Snapshot, Spool


class NoReply(AgentCommError):
    """The wait for a reply ended without one. The code is `timeout` or `undelivered`."""


def timed_out(id: str, seconds: float) -> NoReply:
    cause = f"No reply to {id} came within {seconds:g} s. The message stands, and a later reply will be in your inbox."
    return NoReply(cause, code="timeout")


def check_answerable(id: str, statuses: Sequence[Status]) -> None:
    """Raises NoReply if every delivery of the question has failed, expired or been cancelled."""
    if statuses and all(status in (*DEAD, "cancelled") for status in statuses):
        ended = "was cancelled" if (status := overall(statuses)) == "cancelled" else status
        cause = f"The message {id} {ended}, so no reply will come. See: agent-comm status {id}"
        raise NoReply(cause, code="undelivered")


def take_reply(spool: Spool, agent: str, id: str) -> Message | None:
    """Leases the reply to a message if it has come, and raises NoReply if none can. The caller acknowledges it.

    A reply that another reader has leased comes with attempt 0, so that the caller cannot release that lease.
    """
    store.expire_due(spool)
    with spool.read() as db:
        name = registry.local_name(db, agent)
        if _reply(db, id, name) is None:
            check_answerable(id, [delivery.status for delivery in addressed(queries.deliveries(db, id))])
            return None
    with spool.write() as tx:
        if (reply := _reply(tx, id, name)) is None:
            return None
        leased = store.change(tx, reply, lambda d: d.lease(tx.now, tx.settings.lease_seconds))
        return queries.load(Directory(tx), reply if leased else replace(reply, attempt=0))


def _reply(db: Snapshot, id: str, agent: str) -> Delivery | None:
    """The first reply to a message. Of a question only its answer counts, and no other mail in its conversation."""
    asked = queries.header(db, id)
    if asked is None or not asked["is_question"]:
        return queries.first_reply(db, id, agent)
    if (closed := queries.closed_question(db, asked["seq"])) and closed["reason"]:
        raise NoReply(f"The question {id} is closed, so no reply will come: {closed['reason']}", code="undelivered")
    return queries.recorded_answer(db, asked["seq"], agent)
