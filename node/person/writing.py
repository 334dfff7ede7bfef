"""What a person writes. This is the only source of `from_person`, so only the page and a terminal may call it."""

from dataclasses import replace

from agent_comm.node import validation
from agent_comm.node.agents import absence, persons
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import attachments, choices, messages, queries, questions
from agent_comm.node.mail import store as mail_store
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mail.send import Sent, Submission
from agent_comm.node.person import inbox, store
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

DISMISSED = "The person dismissed it without an answer."


def send(spool: Spool, person: str | None, draft: Draft) -> Sent:
    """Sends as a person. A reply also marks what it answers as read."""
    with attachments.staged(spool, [draft]) as (ready,), spool.write() as tx:
        return _send(tx, persons.chosen(tx, person), ready)


def _send(tx: Transaction, person: str, draft: Draft) -> Sent:
    sent = Submission(tx, from_person=True).accept(person, draft)
    replied_to = [messages.checked_id(draft.reply_to)] if draft.reply_to else []
    if inbox.acknowledge(tx, person, replied_to) and tx.value(store.SHOWS_PERMISSION_REQUEST, *replied_to):
        # The asker is blocked on the very prompt that this answers, so that is nothing to warn of.
        sent.warning = absence.for_outsider(sent.warning)
    return sent


def answer(
    spool: Spool, id: str, text: str, person: str | None = None, draft: Draft | None = None, *, by_number: bool = True
) -> Sent:
    """Replies to a message in a person's inbox. For a question, `text` may name a choice in any case, or `by_number`.

    `draft` has any further options of the reply, such as its files.
    """
    draft = draft or Draft("", "")
    if not validation.text(text, "The answer").strip() and not (draft.attachments or draft.files):
        raise InvalidInput("The answer is empty. Give one of the choices, or any text.")
    with attachments.staged(spool, [draft]) as (ready,), spool.write() as tx:
        asked = _received(tx, id, person)
        if asked.notice:
            raise InvalidInput(f"{quote(id)} is a notice from this node, which reads no replies.")
        to = Directory(tx).full_address(asked.origin, asked.sender)
        body = choices.meant(choices.read(queries.choices(tx, asked.message)), text, by_number=by_number)
        return _send(tx, asked.agent, replace(ready, to=to, body=body, reply_to=id))


def dismiss(spool: Spool, id: str, person: str | None = None) -> None:
    """Closes a question without an answer. Its delivery fails, so its asker need not wait for the deadline."""
    with spool.write() as tx:
        asked = _received(tx, id, person)
        if not queries.choices(tx, asked.message):
            raise InvalidInput(f"{quote(id)} is no question. Reading it is enough: agent-comm inbox {id.strip()}")
        questions.check_open(tx, asked)
        # Others who were asked may still answer.
        if len(queries.deliveries(tx, id.strip())) == 1:
            tx.execute(mail_store.CLOSE_QUESTION, asked.message, None, DISMISSED)
        mail_store.change(tx, asked, lambda d: d.dismiss(DISMISSED))


def _received(db: Snapshot, id: str, person: str | None) -> Delivery:
    """A message's delivery to a person, who need not be named unless several on this node received it."""
    id, readers = messages.checked_id(id), persons.local(db)
    if person or not readers:
        readers = [persons.chosen(db, person)]
    deliveries = queries.deliveries(db, id)
    found = [d for d in deliveries if any(d.is_for(LOCAL, name) for name in readers)]
    if not deliveries:
        raise AgentCommError(f"This node has no message {quote(id)}. See: agent-comm inbox", code="unknown_message")
    if not found:
        cause = f"The message {quote(id)} was not sent to {' or '.join(readers)}."
        raise AgentCommError(f"{cause} See: agent-comm inbox", code="wrong_agent")
    if len(found) > 1:
        cause = f"Several persons received it. Say who you are: {', '.join(d.agent for d in found)}."
        raise AgentCommError(cause, code="ambiguous_address")
    return found[0]
