"""What a caller can change: it starts a task, answers the agent's question, or cancels.

The rules:
- A repeated `messageId` is the same task, for good. With other parts it is a conflict.
- A task takes a further message only as the answer to its question.
- A caller keeps MAX_TASKS tasks. New ones take the places of the oldest that have ended and whose replies were shown.
"""

import contextlib
import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.a2a import callers, store, tasks
from agent_comm.node.a2a.callers import Caller
from agent_comm.node.a2a.tasks import Task
from agent_comm.node.agents.directory import Directory
from agent_comm.node.agents.store import SIGNAL_MARK
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import attachments, cancelling, queries, send
from agent_comm.node.mail import store as mail_store
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.messages import Draft
from agent_comm.node.spool.database import Row, Spool, Transaction

MAX_TASKS = 2000
_DROPPED_AT_ONCE = 50


@dataclass(frozen=True, slots=True)
class Incoming:
    """A caller's message, not yet checked. An id that it did not give is empty."""

    message_id: str
    body: str
    data: Json | None = None
    files: Sequence[Upload] = ()
    metadata: Json | None = None
    context_id: str = ""
    task_id: str = ""


def submit(spool: Spool, caller: Caller, message: Incoming) -> Task:
    """Stores a message, and returns its task."""
    message_id = validation.label(message.message_id, "The messageId")
    context_id = message.context_id and validation.label(message.context_id, "The contextId")
    if not (message.body.strip() or message.data or message.files):
        raise InvalidInput("The message is empty. Give it a part with text, data or a file.")
    extra = {SIGNAL_MARK: True, **({"a2a": message.metadata} if message.metadata else {})}
    key = caller.derived_id("message", message_id)
    draft = Draft("", message.body, payload_data=message.data, idempotency_key=key, metadata={"extra": extra})
    draft = replace(draft, attachments=message.files, quiet=True)
    mail_store.expire_due(spool)
    _make_room(spool, caller)
    with attachments.staged(spool, [draft]) as (draft,), spool.write() as tx:
        callers.check_admitted(tx, caller)
        callers.register(tx, caller.name)
        draft.to = Directory(tx).full_address(caller.node, caller.agent)
        if first := queries.header_by_key(tx, "", caller.name, key):
            return _repeated(tx, caller, draft, first, message)
        task = tasks.find(tx, caller, message.task_id) if message.task_id else None
        if task:
            draft.reply_to, context_id = _take_question(tx, task, context_id), task.context_id
        else:
            _check_room(tx, caller)
            context_id = context_id or str(uuid.uuid4())
        draft.conversation_id = "a2a_" + caller.derived_id("context", context_id)
        seq = queries.deliveries(tx, send.Submission(tx).accept(caller.name, draft).id)[0].message
        tx.execute(store.ADD_MESSAGE, seq, caller.name, task.seq if task else seq, message_id, context_id)
        return tasks.load(tx, caller, task.seq if task else seq)


def _repeated(tx: Transaction, caller: Caller, draft: Draft, first: Row, message: Incoming) -> Task:
    """The task of a message that has come before. Its metadata may differ, as a trace's id would."""
    what = f"messageId {quote(message.message_id)}"
    if (seq := tx.value(store.TASK_OF_MESSAGE, caller.name, first["seq"])) is None:
        cause = f"The {what} was used before, and its task is no longer kept. To run it again, use a new one."
        raise AgentCommError(cause, code="conflict")
    task, metadata = tasks.load(tx, caller, seq), json.loads(tx.value(store.METADATA, first["seq"]) or "{}")
    same = replace(draft, conversation_id=first["conversation_id"], reply_to=first["reply_to"], metadata=metadata)
    is_in_place = message.context_id.strip() in ("", task.context_id) and message.task_id.strip() in ("", task.id)
    if not is_in_place or send.compose(caller.name, same, tx.settings, tx.now).digest() != first["digest"]:
        raise send.conflict(what)
    return task


def _take_question(tx: Transaction, task: Task, context_id: str) -> str:
    """Acknowledges the question that a task waits on, and returns its id."""
    if context_id not in ("", task.context_id):
        raise InvalidInput(f"The task {task.id} is in another context. Give its own contextId, or none.")
    if (question := task.standing.question) is None:
        cause = f"The task {task.id} is {task.standing.state}, and takes a message only while it needs input."
        raise AgentCommError(f"{cause} Start a new one, with the contextId and no taskId.", code="unsupported")
    mail_store.change(tx, question.delivery, Delivery.read)
    return question.id


def _make_room(spool: Spool, caller: Caller) -> None:
    """Drops the tasks whose mail was cleaned, or else a few that are done with. The search holds no write lock."""
    with spool.read() as db:
        spare = [seq for (seq,) in db.rows(store.CLEANED_TASKS, caller.name)]
        if not spare and db.value(store.COUNT_TASKS, caller.name) >= MAX_TASKS:
            kept = (tasks.load(db, caller, seq) for (seq,) in db.rows(store.TASKS, caller.name, None))
            spare = [task.seq for task in islice(filter(_is_done_with, kept), _DROPPED_AT_ONCE)]
    if spare:
        with spool.write() as tx:
            tx.execute_many(store.DROP_TASK, [(caller.name, seq) for seq in spare])


def _is_done_with(task: Task) -> bool:
    return task.has_ended and all(reply.delivery.status != "queued" for reply in task.results)


def _check_room(tx: Transaction, caller: Caller) -> None:
    if tx.value(store.COUNT_TASKS, caller.name) >= MAX_TASKS:
        cause = f"This token has {MAX_TASKS:,} tasks that are open, or whose results it has not fetched."
        raise AgentCommError(f"{cause} Get or cancel some of them first.", code="rate_limited")


def cancel(spool: Spool, caller: Caller, id: str) -> Task:
    """Withdraws a task's mail and dismisses its question. Repeating it is harmless."""
    mail_store.expire_due(spool)
    with spool.write() as tx:
        callers.check_admitted(tx, caller)
        task = tasks.find(tx, caller, id)
        if not task.has_ended:
            if question := task.standing.question:
                mail_store.change(tx, question.delivery, lambda d: d.dismiss(tasks.DISMISSED))
            for sent in task.sent:
                # An answer cannot be withdrawn, nor can mail on an older node. The task then shows what is left.
                with contextlib.suppress(AgentCommError), tx.savepoint():
                    cancelling.cancel_within(tx, sent.id, caller.name)
        return check_cancelled(tasks.load(tx, caller, task.seq))


def check_cancelled(task: Task) -> Task:
    """Raises unless a task is cancelled, or may yet be."""
    if task.standing.state == "canceled" or task.is_being_cancelled:
        return task
    why = f"it is {task.standing.state}" if task.has_ended else "its mail can no longer be withdrawn"
    raise AgentCommError(f"The task {task.id} cannot be cancelled: {why}. See: GetTask", code="not_cancelable")
