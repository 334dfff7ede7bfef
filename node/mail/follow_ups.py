"""What a worker needs to know of the other mail in a conversation that it is working on."""

from typing import Literal

from agent_comm.node.agents import access
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.mail import messages, queries
from agent_comm.node.mail.delivery import IN_TRANSIT
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Spool

Whereabouts = Literal["arrived", "in_transit", "lost"]


def is_part_of_handoff(message: Message) -> bool:
    """Whether it is a notice of the handoff whose id is its conversation, or has the files of one of its commands."""
    data = message.payload_data or {}
    return data.get("handoff_id") == message.conversation_id and (message.notice or "files_of" in data)


def is_announcement(message: Message) -> bool:
    """Whether a message only says that something has happened, and so asks for no reply."""
    return message.notice or is_part_of_handoff(message)


def any_open(spool: Spool, agent: str, conversation: str) -> bool:
    """Whether any mail waits, or has been polled and may come back."""
    with spool.read() as db:
        return bool(queries.open_in_conversation(db, agent, conversation))


def urgent(spool: Spool, agent: str, conversation: str) -> set[str]:
    """The ids of the urgent messages that wait, from senders that may start a worker and so may interrupt it."""
    with spool.read() as db:
        return {
            id
            for id, origin, sender, priority, status in queries.open_in_conversation(db, agent, conversation)
            if (messages.PRIORITIES[priority], status) == ("urgent", "queued")
            and access.may_start_worker(db, agent, AgentRef(origin, sender))
        }


def find(spool: Spool, agent: str, id: str) -> Message | None:
    """A message that the agent was sent, unless a clean-up has removed its text."""
    with spool.read() as db:
        delivery = queries.inbox_delivery(db, id, agent)
        return queries.load(Directory(db), delivery) if delivery and queries.has_text(db, delivery.message) else None


def answers_own_question(spool: Spool, agent: str, message: Message) -> bool:
    """Whether a message replies to mail that the agent sent of its own accord, and not as a reply."""
    with spool.read() as db:
        parent = queries.header(db, message.reply_to) if message.reply_to else None
    return bool(parent and (parent["origin"], parent["sender"]) == (LOCAL, agent) and not parent["reply_to"])


def whereabouts(spool: Spool, agent: str, conversation: str, sha256: str) -> Whereabouts:
    """Where a file is that the agent meant to send in a conversation. One that it never sent counts as lost."""
    with spool.read() as db:
        statuses = {d.reported for d in queries.sent_with_file(db, agent, conversation, sha256)} if sha256 else set()
    return "arrived" if statuses & {"queued", "acked"} else "in_transit" if statuses & set(IN_TRANSIT) else "lost"
