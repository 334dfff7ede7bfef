"""The files of a handoff. They are ordinary mail in its conversation, committed with the command that they belong to.

Such a command takes its message's id as its own. A node of any release keeps an event's id, so the tie survives a
leader that knows nothing of files.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import access
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import InvalidInput
from agent_comm.node.mail import messages, queries, routing, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.progress import Progress, no_progress
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction
from agent_comm.node.team import permissions
from agent_comm.node.team.events import REASSIGN, Event
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.store import Log

if TYPE_CHECKING:
    from agent_comm.node.attachments.finding import Given
    from agent_comm.node.attachments.sandbox import Sandbox
    from agent_comm.node.attachments.staging import Staging

# The commands that take files, and the type of their mail, which wakes the same agents as their notice
_TYPES = {"offer": "offer", "pass": "offer", "reopen": "offer", REASSIGN: "offer", "submit": "request"}
COMMANDS = tuple(_TYPES)


@contextlib.contextmanager
def staged(
    spool: Spool, paths: "Sequence[Given] | None", sandbox: "Sandbox | None" = None, progress: Progress = no_progress
) -> Iterator["Staging | None"]:
    """A command's `files`, or None if there are no paths. Run the command inside the block."""
    if not paths:
        yield None
        return
    # Imported here, since hooks load this package and few commands have files.
    from agent_comm.node.mail import attachments

    with attachments.staged(spool, [Draft("", "", attachments=paths)], sandbox, progress) as (draft,):
        yield draft.files


def with_message_id(tx: Transaction, command: Event) -> Event:
    if command.action not in _TYPES:
        raise InvalidInput(f"Files go with {', '.join(_TYPES)}, and not with {command.action}. Send them as mail.")
    return replace(command, id=messages.new_id(tx.now))


def _has_files(event: Event) -> bool:
    return event.action in _TYPES and event.has_files


def recipients(after: Handoff, event: Event) -> list[AgentRef]:
    """Who gets an event's files: those whose turn it is in the state that follows it."""
    if event.action == "submit":
        return [after.creator]
    return after.candidates.copy() or ([after.owner] if after.owner else [])


def mail(tx: Transaction, id: str, command: Event, to: list[AgentRef], files: "Staging") -> list[str]:
    """Stores the one message that takes a command's files to all its recipients, and returns any warning."""
    directory = Directory(tx)
    if not (reachable := [ref for ref in to if permissions.is_admitted(directory, ref.node)]):
        raise InvalidInput(f"Nobody is left to get the files of this {command.action}. Run it without them.")
    draft = Draft(
        directory.full_address(*reachable[0]),
        f"These files belong to my {command.shown_action} of the handoff {id}.",
        f"Handoff: files of {command.shown_action}",
        payload_type="context_share",
        payload_data={"handoff_id": id, "files_of": command.action},
        conversation_id=id,
        # A handoff has no TTL, so its files last as long as mail between nodes may.
        ttl_hours=tx.settings.limits.remote_ttl_days * 24,
        id=command.id,
        message_type=_TYPES[command.action],
        files=files,
    )
    targets = routing.Recipients([routing.Destination(*ref) for ref in reachable])
    sent = send.Submission(tx, forward=False).accept(command.by.agent, draft, targets)
    return [sent.warning] if sent.warning else []


def _message(db: Snapshot, id: str, event: Event) -> Row | None:
    """The message of an event, if it is here. One of that id from another sender or conversation does not count."""
    header = queries.header(db, event.id)
    is_its = header and (header["origin"], header["sender"], header["conversation_id"]) == (*event.by, id)
    return header if is_its else None


def _status(db: Snapshot, id: str, event: Event, to: list[AgentRef], agent: str | None) -> str:
    """Where an event's files are for a local agent. None is the node's owner, who has what any local agent has."""
    readers = [ref.agent for ref in to if ref.node == LOCAL and agent in (None, ref.agent)]
    is_sender = event.by.node == LOCAL and agent in (None, event.by.agent)
    if header := _message(db, id, event):
        deliveries = queries.deliveries(db, event.id)
        if is_sender or any(d.is_for(LOCAL, reader) for d in deliveries for reader in readers):
            return "here" if queries.manifest(db, header["seq"]) else "removed"
    if event.by.node != LOCAL and any(access.admits(db, reader, event.by, None, (id, event.id)) for reader in readers):
        return "on_the_way"
    return "not_sent"


def listing(directory: Directory, log: Log[Handoff], pending: Sequence[Event], agent: str | None) -> list[Json]:
    """The files of each event and pending command that has any, oldest first."""
    db, state, found = directory.db, Handoff(), []
    for event in (*log.events, *pending):
        state.apply(event)
        if _has_files(event):
            status = _status(db, log.id, event, recipients(state, event), agent)
            entry: Json = {"move": event.shown_action, "by": directory.full_address(*event.by), "message_id": event.id}
            entry["status"] = status
            if status == "here" and (header := queries.header(db, event.id)):
                files = queries.attachments(db, header["seq"], queries.manifest(db, header["seq"]) or "[]")
                entry["attachments"] = [each.to_dict() for each in files]
            found.append(entry)
    return found


def notice_text(db: Snapshot, log: Log[Handoff], event: Event, reader: AgentRef) -> str:
    """What the notice of a log's newest event says of its files to one of their recipients, or nothing."""
    if not (_has_files(event) and reader in (to := recipients(log.state, event))):
        return ""
    # A local command's mail is stored after its notice, in the same commit.
    if event.by.node == LOCAL or _status(db, log.id, event, to, reader.agent) == "here":
        return f"They are in the message {event.id}."
    if not access.admits(db, reader.agent, event.by, None, (log.id, event.id)):
        return "Your access rules refuse them."
    return f"They are on their way, and will come as the message {event.id}."


def left_behind(log: Log[Handoff], command: Event) -> list[str]:
    """A warning if a command without files gives the work to an agent that did not get its earlier files."""
    state = Handoff()
    for event in log.events:
        state.apply(event)
        if _has_files(event) and not set(command.whom) <= {event.by, *recipients(state, event)}:
            return ["Files that were sent with this handoff earlier do not follow it. Send on those that are needed."]
    return []
