"""Showing a caller its tasks. A reply is acknowledged once it has been shown, and a question once it is answered."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from agent_comm.crypto.encoding import dumps
from agent_comm.node import validation
from agent_comm.node.a2a import callers, store, tasks
from agent_comm.node.a2a.callers import Caller
from agent_comm.node.a2a.tasks import Reply, Task
from agent_comm.node.agents.directory import Directory
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import queries
from agent_comm.node.mail import store as mail_store
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Spool

MAX_PAGE_SIZE = 100


@dataclass(frozen=True, slots=True)
class Listing:
    """The tasks that match, latest news first. `rest` are those after the page that has been had."""

    total: int
    rest: list[Task]


def get(spool: Spool, caller: Caller, id: str) -> Task:
    mail_store.expire_due(spool)
    with spool.read() as db:
        callers.check_admitted(db, caller)
        return tasks.find(db, caller, id)


def listed(
    spool: Spool, caller: Caller, context_id: str = "", state: str = "", since: float = 0, page_token: str = ""
) -> Listing:
    after = _place_of(page_token) if page_token else None
    mail_store.expire_due(spool)
    with spool.read() as db:
        seqs = db.rows(store.TASKS, caller.name, context_id.strip() or None)
        found = [tasks.load(db, caller, seq) for (seq,) in seqs]
    found = [task for task in found if state in ("", task.standing.state) and task.standing.since >= since]
    found.sort(key=_place, reverse=True)
    return Listing(len(found), [task for task in found if after is None or _place(task) < after])


def page_size(given: int) -> int:
    return validation.integer(given, "The pageSize", minimum=1, maximum=MAX_PAGE_SIZE)


def _place(task: Task) -> tuple[float, int]:
    return task.standing.since, task.seq


def page_token(last: Task) -> str:
    return "_".join(map(repr, _place(last)))


def _place_of(token: str) -> tuple[float, int]:
    since, _, seq = token.partition("_")
    try:
        return float(since), int(seq)
    except ValueError:
        raise InvalidInput(f"The pageToken {quote(token)} is not valid. Give a nextPageToken, or none.") from None


def mail(spool: Spool, delivery: Delivery) -> Message:
    """One of a task's messages, with its text."""
    with spool.read() as db:
        return queries.load(Directory(db), delivery)


def note_shown(spool: Spool, replies: Sequence[Reply]) -> None:
    """Records that the caller is being given these. It can ask for them again, so a lost answer loses nothing."""
    results = [r.delivery.id for r in replies if not r.is_question and r.delivery.status != "acked"]
    asked = [r.delivery.id for r in replies if r.is_question and not r.was_shown]
    if not (results or asked):
        return
    # A full disk must not keep the caller from its result. The next look tries again.
    with contextlib.suppress(AgentCommError), spool.write() as tx:
        tx.execute(mail_store.NOTE_PEEKED, dumps(asked))
        for id in results:
            mail_store.change(tx, queries.delivery(tx, id), Delivery.read)


def file(spool: Spool, caller: Caller, task_id: str, sha256: str) -> Attachment:
    """A file of one of the agent's messages in a task."""
    for reply in get(spool, caller, task_id).replies:
        for each in mail(spool, reply.delivery).attachments:
            if each.sha256 == sha256:
                return each
    raise AgentCommError("The task has no such file. Take the URL from GetTask.", code="no_attachments")
