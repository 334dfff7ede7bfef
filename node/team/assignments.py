"""A handoff as a worker sees it: whose turn it is, what it was asked to do, and whether it may start.

A worker starts on an offer to it alone as soon as the offer's files are here, even if the home is asleep. With rivals
it waits until the home has confirmed its accept, or two of them would do the work.
"""

from dataclasses import dataclass

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import access
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.mail import queries
from agent_comm.node.spool.database import Snapshot, Spool
from agent_comm.node.team import deadlines, handoff_files, notices, permissions, screening, store
from agent_comm.node.team.events import Event
from agent_comm.node.team.handoff_state import Handoff

_INSTRUCTING = ("offer", "pass", "reopen", "update")
# `remind` looks at this many of the latest handoffs.
_MAX_REMINDED = 1000


@dataclass(frozen=True, slots=True)
class Instruction:
    """An event by which another agent gave the worker the work, or said more about it."""

    id: str
    move: str
    address: str
    note: str
    changed: Json
    """The fields of the baton that it set."""
    files: list[Attachment]


@dataclass(frozen=True, slots=True)
class Assignment:
    """A handoff as it will be once its home has taken the worker's pending commands."""

    id: str
    state: str
    creator: AgentRef
    creator_address: str
    baton: Json
    instructions: list[Instruction]
    is_offered: bool
    is_active: bool
    """Whether the worker owns it, and has neither handed it in nor been called off."""
    is_submitted: bool
    """Whether the worker has handed it in, and the creator has yet to approve or reopen it."""
    is_called_off: bool
    """Whether it was cancelled, or is not the worker's."""
    is_allowed: bool
    """Whether all who gave instructions may start a worker."""
    has_rivals: bool
    due: str
    """How far off its deadline is, in words. Empty if it has none."""
    waits_for: str | None
    """What must happen before work on it can start."""

    @property
    def latest(self) -> str:
        """The id of the latest instruction."""
        return self.instructions[-1].id

    def instructions_after(self, id: str) -> list[Instruction]:
        ids = [instruction.id for instruction in self.instructions]
        return self.instructions[ids.index(id) + 1 :] if id in ids else self.instructions


def of(spool: Spool, agent: str, conversation: str) -> Assignment | None:
    """The handoff that a conversation belongs to, if there is one that another agent has offered to this one."""
    me = AgentRef(LOCAL, agent)
    with spool.read() as db:
        log = store.get(db, conversation, Handoff)
        if not log or me not in log.state.agents() or log.state.creator == me or screening.is_withheld(db, log, agent):
            return None
        directory = Directory(db)
        state, read = permissions.expected_state(directory, log), screening.as_read_by(directory, log, agent)
        events = [event for event in read.events if _instructs(event) and event.by != me]
        files = {entry["message_id"]: entry["status"] for entry in handoff_files.listing(directory, log, (), agent)}
        is_offered = me in state.candidates and not log.ended
        is_active = state.owner == me and state.state in ("accepted", "blocked") and not log.ended
        has_rivals = me in log.state.candidates and bool(log.state.rivals(me))
        waits_for = None
        if is_active and permissions.rivals(db, log, me):
            waits_for = f"{directory.node_name(log.leader)} to say which of the candidates has the work"
        elif (is_offered or is_active) and [*files.values()][-1:] == ["on_the_way"]:
            waits_for = "the handoff's files to arrive"
        return Assignment(
            id=log.id,
            state=state.state,
            creator=state.creator,
            creator_address=directory.full_address(*state.creator),
            baton=read.state.baton,
            instructions=[_instruction(directory, event, files.get(event.id) == "here") for event in events],
            is_offered=is_offered,
            is_active=is_active,
            is_submitted=state.owner == me and state.state == "submitted",
            is_called_off=state.state == "cancelled" or state.owner != me,
            is_allowed=all(access.may_start_worker(db, agent, ref) for ref in {event.by for event in events}),
            has_rivals=has_rivals,
            due=deadlines.in_words(state.state, state.due_at, db.now),
            waits_for=waits_for,
        )


def revision(spool: Spool, conversation: str) -> tuple[object, ...]:
    """A value that stays equal while a handoff's state and owner do. Unlike `of`, it replays nothing."""
    with spool.read() as db:
        return tuple(db.row(store.REVISION, conversation) or ())


def remind(spool: Spool, agent: str) -> None:
    """Sends a notice of each handoff that waits for the agent, if the earlier ones expired or were read."""
    me = AgentRef(LOCAL, agent)
    with spool.read() as db:
        named = [log for log in store.submitted_or_naming(db, agent, _MAX_REMINDED) if me in log.state.agents()]
        quiet = [log for log in named if not queries.open_in_conversation(db, agent, log.id)]
    for log in quiet:
        if (work := of(spool, agent, log.id)) and (work.is_offered or (work.is_active and work.state == "accepted")):
            with spool.write() as tx:
                notices.send(tx, log, agent, "reminder", "This handoff still waits for you.")


def _instructs(event: Event) -> bool:
    """Whether an event is reason for a turn. A new deadline alone is not."""
    is_only_deadline = event.action == "update" and event.sets_deadline and not (event.note or event.baton)
    return event.action in _INSTRUCTING and not is_only_deadline


def _instruction(directory: Directory, event: Event, has_files: bool) -> Instruction:
    files = _attachments(directory.db, event.id) if has_files else []
    address = directory.full_address(*event.by)
    return Instruction(event.id, event.shown_action, address, event.note, event.baton, files)


def _attachments(db: Snapshot, id: str) -> list[Attachment]:
    seq = queries.deliveries(db, id)[0].message
    return queries.attachments(db, seq, queries.manifest(db, seq) or "[]")
