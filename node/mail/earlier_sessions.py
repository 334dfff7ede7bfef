"""Marking a reply whose question was sent by an earlier conversation under the same automatic name."""

from dataclasses import replace

from agent_comm.node.mail import store
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Snapshot

MAX_QUOTED_CHARACTERS = 500


def mark(db: Snapshot, name: str, message: Message) -> Message:
    """A reply to what an earlier conversation sent under this name says so, and quotes what it answers."""
    if message.reply_to is None or (current := db.row(store.CURRENT_WINDOW_SESSION, name)) is None:
        return message
    question = db.row(store.WINDOW_QUESTION, MAX_QUOTED_CHARACTERS + 1, message.reply_to, name)
    if question is None or question["seq"] > current["after_seq"]:
        return message
    asker = db.value(store.WINDOW_THREAD_AT, name, question["seq"])
    if asker and asker == current["thread"]:
        return message
    text = question["start"]
    quoted = text and (text if len(text) <= MAX_QUOTED_CHARACTERS else text[: MAX_QUOTED_CHARACTERS - 1] + "…")
    return replace(message, earlier_session=True, question=quoted)
