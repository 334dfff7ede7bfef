"""Keeping a space's notes alike on its members' nodes, and handing back the text of an edit that has lost.

- The leader takes an edit only if it follows the note's present version, and sends the result to the members' nodes.
- A higher version replaces a lower one. So a leader that is new or was restored catches up from the members' copies.
  If it meets two texts under one version, it gives its own the next, so that no edit of the other passes for current.
- A guest cannot vouch for a copy, so it takes whatever its leader sends.
- A node keeps its agent's edit until it sees a version that has taken it, or that shows that it has lost.

Every item is in the stream of the space's log, and so follows the events and the claim that it depends on.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from agent_comm.node import validation
from agent_comm.node.agents import rate_limits
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.events import DONE, EventReceipt, post
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Snapshot, Transaction
from agent_comm.node.team import notices, permissions, screening, store, transfer
from agent_comm.node.team.events import Event, not_allowed
from agent_comm.node.team.note_state import MAX_NAMES, MAX_NOTES, Edit, Note
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log

if TYPE_CHECKING:
    from agent_comm.node.team import wire

NOTE = "team.note"
EDIT = "team.edit"


def check(directory: Directory, log: Log[Space], edit: Edit) -> None:
    """Raises unless a member's edit is allowed, whichever version it follows."""
    screening.check_command(directory, log, Event(EDIT, edit.by))
    live, named = directory.db.rows(store.COUNT_OTHER_NOTES, log.id, edit.name)[0]
    if edit.text is not None and live >= MAX_NOTES:
        raise AgentCommError(f"A space holds {MAX_NOTES} notes. Delete one first.", code="limit_exceeded")
    if named >= MAX_NAMES:
        cause = f"A space's notes may have {MAX_NAMES:,} names in its life."
        raise AgentCommError(f"{cause} Use the name of a deleted one.", code="limit_exceeded")


def conflict(directory: Directory, note: Note) -> str:
    """Says what an edit that does not follow this version has missed."""
    if not note.version:
        return f"The note {note.name} does not exist."
    author = directory.full_address(*note.by)
    if note.text is None:
        return f"The note {note.name} was deleted by {author}."
    return f"The note {note.name} is at version {note.version}, by {author}."


def submit(tx: Transaction, log: Log[Space], edit: Edit) -> None:
    """Takes a local agent's edit, which follows this node's version, or keeps it as pending and asks the leader."""
    if log.leader == LOCAL:
        tx.execute(store.DELETE_EDIT, log.id, edit.name, edit.by.agent)
        _take(tx, log, edit)
    else:
        store.save_edit(tx, log.id, edit)
        _request(tx, log, edit)


def _take(tx: Transaction, log: Log[Space], edit: Edit) -> None:
    note = store.note(tx, log.id, edit.name)
    _publish(tx, log, note.after(edit, edit.by.node or tx.meta("node"), validation.iso(tx.now)))


def _request(tx: Transaction, log: Log[Space], edit: Edit) -> None:
    tx.execute(store.DROP_QUEUED_EDIT, log.leader, log.id, EDIT, edit.name, edit.by.agent)
    post(tx, log.leader, EDIT, {"space": log.id, **edit.to_wire()}, stream=log.id)


def _publish(tx: Transaction, log: Log[Space], note: Note) -> None:
    _keep(tx, log, note)
    for (node,) in tx.rows(store.NOTE_READERS, log.id):
        _send(tx, log, node, note)


def _send(tx: Transaction, log: Log[Space], node: str, note: Note) -> None:
    """Queues a version in the place of any earlier one that still waits for the node."""
    tx.execute(store.DROP_QUEUED_NOTE, node, log.id, NOTE, note.name)
    post(tx, node, NOTE, {"space": log.id, **note.to_wire(tx.meta("node"))}, stream=log.id)


def send_all(tx: Transaction, log: Log[Space], node: str) -> None:
    """Sends a node every note, and the leader then the pending edits."""
    tx.execute(store.DROP_QUEUED_ITEMS, node, log.id, NOTE)
    for note in store.notes(tx, log.id):
        post(tx, node, NOTE, {"space": log.id, **note.to_wire(tx.meta("node"))}, stream=log.id)
    if node == log.leader:
        for edit in store.pending_edits(tx, log.id):
            _request(tx, log, edit)


def decide_pending(tx: Transaction, log: Log[Space]) -> None:
    """Decides the edits that waited for another leader. Taking one may refuse another."""
    while waiting := store.pending_edits(tx, log.id):
        try:
            if waiting[0].by not in log.state.members:
                raise not_allowed("You are no longer a member.")
            check(Directory(tx), log, waiting[0])
        except AgentCommError as error:
            _refuse(tx, log, waiting[0], error.message)
        else:
            submit(tx, log, waiting[0])


def receive_edit(tx: Transaction, origin: str, id: str, item: "wire.NoteEdit") -> None:
    """Decides on an edit of a follower's agent. The version that the follower then gets tells it the outcome."""
    edit, log = item.checked(origin), store.get(tx, item.space, Space)
    if log is not None and transfer.redirect(tx, log.id, origin):
        return
    if log is None or log.leader != LOCAL or edit.by not in log.state.members:
        raise not_allowed("Its home knows no such space with this agent as a member.")
    if (note := store.note(tx, log.id, edit.name)).edit not in edit.bases:
        _send(tx, log, origin, note)
        return
    permissions.check_notes_home(Directory(tx), log)
    check(Directory(tx), log, edit)
    rate_limits.check(tx, *edit.by, urgent=False)
    _take(tx, log, edit)


def edit_answered(tx: Transaction, outcome: EventReceipt) -> None:
    log = store.get(tx, outcome.data["space"], Space) if outcome.status != DONE else None
    if log is not None and outcome.node == log.leader:
        for edit in store.pending_edits(tx, log.id, outcome.data["name"]):
            if edit.id == outcome.data["id"]:
                why = " ".join((outcome.error or "").split())
                _refuse(tx, log, edit, f"{Directory(tx).node_name(log.leader)} refused it: {why}")


def receive_note(tx: Transaction, origin: str, id: str, item: "wire.NoteCopy") -> None:
    """Takes a version from the leader or, as the leader, a follower's copy."""
    directory, log = Directory(tx), store.get(tx, item.space, Space)
    if log is None or log.leader not in (origin, LOCAL):
        return
    theirs = item.checked(directory.id)
    ours = store.note(tx, log.id, theirs.name)
    if (theirs.version, theirs.edit) == (ours.version, ours.edit):
        return
    # The notes of two leaders may each be within the limit.
    if tx.rows(store.COUNT_OTHER_NOTES, log.id, ours.name)[0][1] >= 2 * MAX_NAMES:
        raise AgentCommError("The space has too many notes.", code="limit_exceeded")
    if log.leader == origin:
        if theirs.version > ours.version or permissions.is_guest(directory, LOCAL):
            _keep(tx, log, theirs)
    elif permissions.is_guest(directory, origin):
        if any(ref.node == origin for ref in log.state.members):
            _send(tx, log, origin, ours)
    elif theirs.version >= ours.version:
        _publish(tx, log, theirs if theirs.version > ours.version else ours.renumbered())


def _keep(tx: Transaction, log: Log[Space], note: Note) -> None:
    """Stores a version, and settles the local agents' edits that it has taken, beaten or undone."""
    directory, old = Directory(tx), store.note(tx, log.id, note.name)
    store.save_note(tx, log.id, note)
    if (own := old.writers.get(directory.id)) and note.lacks(own, directory.id):
        # Others may have built on the edit since, and their nodes may be gone. So the agent gets the latest text.
        undone = Edit(old.name, AgentRef(LOCAL, own.agent), own.edit, (), old.text)
        _refuse(tx, log, undone, f"Its home was restored or replaced, and lost it. {conflict(directory, note)}")
    for edit in store.pending_edits(tx, log.id, note.name):
        if note.has_taken(edit, directory.id):
            tx.execute(store.DELETE_EDIT, log.id, edit.name, edit.by.agent)
            tx.ring(doorbell.inbox(edit.by.agent))
        elif note.edit not in edit.bases:
            _refuse(tx, log, edit, conflict(directory, note))


def hand_back(tx: Transaction, log: Log[Space], reason: str) -> None:
    """Gives up the pending edits of a space that has ended."""
    for edit in store.pending_edits(tx, log.id):
        _refuse(tx, log, edit, f"The space has ended before its home answered. {reason}")


def _refuse(tx: Transaction, log: Log[Space], edit: Edit, reason: str) -> None:
    """Tells an agent that its edit has lost, and gives it the text, in the notice and as its unsaved text."""
    agent, note = edit.by.agent, store.note(tx, log.id, edit.name)
    # A newer edit of the agent's may still be pending.
    if not _has_other_pending(tx, log, edit):
        store.save_edit(tx, log.id, replace(edit, refusal=reason))
        tx.execute(store.TRIM_REFUSED_EDITS, log.id, agent, MAX_NOTES)
        tx.execute(store.DROP_QUEUED_EDIT, log.leader, log.id, EDIT, edit.name, agent)
    about = {"note": edit.name, "version": 0 if note.text is None else note.version}
    if edit.text is None:
        notices.send(tx, log, agent, "unsaved", f"Your deletion of the note {edit.name} failed. {reason}", about=about)
        return
    body = f"Your text for the note {edit.name} was not saved. {reason} This notice's payload has it."
    advice = " Read the note, merge, and write again." * (edit.by in log.state.members and not log.ended)
    notices.send(tx, log, agent, "unsaved", body + advice, about=about | {"text": edit.text})


def _has_other_pending(db: Snapshot, log: Log[Space], edit: Edit) -> bool:
    return any(own.by == edit.by and own.id != edit.id for own in store.pending_edits(db, log.id, edit.name))
