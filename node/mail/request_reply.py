"""Waiting for the reply to one message, and leaving the rest of the inbox alone."""

from dataclasses import replace

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import inbox, status, store
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.send import Sent
from agent_comm.node.spool.database import Snapshot, Spool


def wait_length(seconds: object) -> float:
    return validation.number(seconds, "The wait in seconds")


def _reply(db: Snapshot, agent: str, id: str) -> Delivery | None:
    # A message that joins the conversation that the question started answers it too.
    found = store.find(
        db,
        """m.seq IN (SELECT seq FROM messages WHERE reply_to = ?1
            UNION ALL SELECT seq FROM conversations WHERE conversation = ?1) AND ifnull(m.reply_to, ?1) = ?1
        AND m.id != ?1 AND NOT m.notice AND NOT m.cleaned AND d.node = '' AND d.agent = ?2 ORDER BY m.seq LIMIT 1""",
        *(id, registry.local_name(db, agent)),
    )
    return found[0] if found else None


def _dead_end(db: Snapshot, id: str) -> Delivery | None:
    deliveries = store.find(db, "m.id = ?", id)
    return deliveries[0] if deliveries and all(d.status in ("failed", "expired") for d in deliveries) else None


def is_over(spool: Spool, agent: str, id: str) -> bool:
    """Whether a reply is there, or none can come."""
    store.expire_due(spool)
    with spool.read() as db:
        return _reply(db, agent, id) is not None or _dead_end(db, id) is not None


def take_reply(spool: Spool, agent: str, id: str) -> Message | None:
    """Leases the reply. The caller acknowledges it once it has been passed on.

    One that another reader has leased comes with attempt 0, so that the caller cannot give that lease back.
    """
    with spool.write() as tx:
        reply = _reply(tx, agent, id)
        if reply is None:
            return None
        leased = store.change(tx, reply, lambda d: d.lease(tx.now, tx.settings.lease_seconds))
        if not reply.attempt:
            return None
        return store.load(Directory(tx), reply if leased else replace(reply, attempt=0))


def await_reply(spool: Spool, agent: str, id: str, seconds: float) -> Message | None:
    with inbox.bell(spool, agent) as bell:
        over = bell.until(lambda: is_over(spool, agent, id), seconds)
    return take_reply(spool, agent, id) if over else None


def no_reply(spool: Spool, id: str, seconds: float) -> AgentCommError:
    """Why there is none."""
    with spool.read() as db:
        dead = _dead_end(db, id)
    return unanswered(id, dead.status if dead else None, seconds)


def unanswered(id: str, status: str | None, seconds: float) -> AgentCommError:
    if status in ("failed", "expired"):
        return AgentCommError(
            f"The message {id} {status}, so no reply will come. See: agent-comm status {id}", code="undelivered"
        )
    return AgentCommError(
        f"No reply to {id} came within {seconds:g} s. The message stands, and a later reply will be in your inbox.",
        code="timeout",
    )


def outcome(spool: Spool, sent: Sent, reply: Message | None, seconds: float) -> Json:
    """A send's result after its wait, as tools and `--json` give it. A wait that ran out is no error."""
    result = sent.to_dict()
    if not seconds:
        return result
    result["status"] = status.message_status(spool, sent.id).get("status", sent.status)
    if reply is not None:
        return result | {"reply": reply.to_dict()}
    return result | {"warning": f"{sent.warning or ''} {no_reply(spool, sent.id, seconds).message}".strip()}
