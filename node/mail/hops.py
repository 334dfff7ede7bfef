"""How deep mail is that joins a conversation without `reply_to`, so that agents that answer each other so are halted.

A reply is one deeper than the message that it names. Mail that names only its conversation is taken to answer what
its sender last heard there, and is one deeper than that. So depth grows only while mail goes round:

- One sender's stream hears nothing new, and stays at one depth, as does each stage that passes a stream on.
- A reply to the sender's own message is a result that it asked for, and not something that it answers.
- Neither is a result that other agents' replies have passed back, nor a report from an agent that answers the sender.
- A task answers only a task, since whoever feeds a pool also hears from its workers.
- Mail that the sender leaves unread is not heard, unless it is known to read what others write back.
- A person's message starts the count again. So does an older node's, since a ring through it looks like its stream.
"""

from collections.abc import Sequence

from agent_comm.node.agents.directory import LOCAL
from agent_comm.node.mail import queries
from agent_comm.node.mail.queries import ConversationEntry
from agent_comm.node.spool.database import Snapshot

# How many messages at either end of a conversation are looked at, which bounds the work of a send
WINDOW = 32
# How far back an answer is looked for. Many workers' reports may stand between two results of one.
_ANSWER_WINDOW = 1000


def depth(db: Snapshot, conversation: str, sender: str, is_task: bool) -> int:
    """The depth of a local agent's next message in a conversation, if that names no message that it answers."""
    latest = queries.entries(db, conversation, sender, WINDOW, newest_first=True)
    heard = [entry for entry in latest if entry.is_received and (entry.is_task or not is_task)]
    # A ring that forks leaves each agent far behind with its reading, so there the unread mail must count.
    if heard and not heard[0].is_read:
        start = queries.entries(db, conversation, sender, WINDOW, newest_first=False)
        if not (_reads_answers(start) or _reads_answers(latest[::-1])):
            heard = [entry for entry in heard if entry.is_read]
    if not heard:
        found = next((entry.depth for entry in latest if entry.is_own and not (entry.reply_to or is_task)), 0)
    # The search for a result costs more, so it waits until the depth begins to matter.
    elif heard[0].depth >= db.settings.limits.reply_depth // 2 and _is_result(db, conversation, sender, heard[0]):
        found = 0
    else:
        found = heard[0].depth + 1
    return min([found, *(since + 1 for since, entry in enumerate(latest) if entry.from_person)])


def _reads_answers(oldest_first: Sequence[ConversationEntry]) -> bool:
    """Whether the agent has read something that came after a message of its own."""
    first = next((entry.seq for entry in oldest_first if entry.is_own), None)
    return first is not None and any(
        entry.is_received and entry.is_read and entry.seq > first for entry in oldest_first
    )


def _is_result(db: Snapshot, conversation: str, agent: str, heard: ConversationEntry) -> bool:
    """Whether a message comes of work that the agent asked for, and so its next one is a new request."""
    if heard.is_task:
        return False
    if heard.reply_to and _may_lead_to(db, heard.reply_to, agent):
        return True
    return queries.has_answered(db, conversation, heard.seq, agent, _ANSWER_WINDOW)


def _may_lead_to(db: Snapshot, id: str, agent: str) -> bool:
    """Whether a chain of replies goes back to a local agent's message, or to one that only other nodes have."""
    for _ in range(db.settings.limits.reply_depth):
        if (parent := queries.header(db, id)) is None or (parent["origin"], parent["sender"]) == (LOCAL, agent):
            return True
        if not (id := parent["reply_to"]):
            break
    return False
