"""How deep mail is that joins a conversation without `reply_to`, so that agents that answer each other so are halted.

A reply is one deeper than the message that it names. Mail that names only its conversation is taken to answer what
its sender last heard there, and is one deeper than that. So depth grows only while mail goes round:

- One sender's stream hears nothing new, and stays at one depth, as does each stage that passes a stream on.
- A reply to the sender's own message is a result that it asked for, and not something that it answers.
- A task answers only a task, since whoever feeds a pool also hears from its workers.
- Mail that the sender leaves unread is not heard, unless it is known to read what others write back.
- A person's message starts the count again.
"""

from collections.abc import Sequence

from agent_comm.node import release
from agent_comm.node.agents.directory import Directory
from agent_comm.node.mail import queries
from agent_comm.node.mail.queries import Turn

# How many messages at either end of a conversation are looked at, which bounds the work of a send
WINDOW = 32


def depth(directory: Directory, conversation: str, sender: str, is_task: bool) -> int:
    """The depth of a local agent's next message in a conversation, if that names no message that it answers."""
    db = directory.db
    latest = queries.turns(db, conversation, sender, WINDOW, newest_first=True)
    heard = [turn for turn in latest if turn.is_received and (turn.is_task or not is_task)]
    # A ring that forks leaves each agent far behind with its reading, so there the unread mail must count.
    if heard and not heard[0].is_read:
        start = queries.turns(db, conversation, sender, WINDOW, newest_first=False)
        if not (_reads_answers(start) or _reads_answers(latest[::-1])):
            heard = [turn for turn in heard if turn.is_read]
    if heard:
        found = _true_depth(directory, heard[0], latest) + 1
    else:
        found = next((turn.depth for turn in latest if turn.is_own and not is_task), 0)
    return min([found, *(since + 1 for since, turn in enumerate(latest) if turn.from_person)])


def _reads_answers(oldest_first: Sequence[Turn]) -> bool:
    """Whether the agent has read something that came after a message of its own."""
    first = next((turn.seq for turn in oldest_first if turn.is_own), None)
    return first is not None and any(turn.is_received and turn.is_read and turn.seq > first for turn in oldest_first)


def _true_depth(directory: Directory, heard: Turn, latest: Sequence[Turn]) -> int:
    """An older node starts the count anew, so its mail is taken to answer the last that left this node before it."""
    peer = directory.peers.get(heard.origin) if heard.origin else None
    if peer is None or peer.supports(release.HOPS):
        return heard.depth
    return max(heard.depth, next((turn.depth for turn in latest if turn.has_left and turn.seq < heard.seq), 0))
