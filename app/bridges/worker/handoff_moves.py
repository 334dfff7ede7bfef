"""When a worker accepts, declines, blocks or takes up a handoff. results.py hands the work in."""

import logging
from collections.abc import Callable
from functools import lru_cache

from agent_comm.bridges.target import logging_refusal
from agent_comm.bridges.worker.admission import Admission, Deferred
from agent_comm.bridges.worker.records import Record
from agent_comm.node.agents import access
from agent_comm.node.home import typed
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import assignments, handoffs
from agent_comm.node.team.assignments import Assignment
from agent_comm.node.team.events import MAX_NOTE_CHARACTERS

log = logging.getLogger(__name__)


class AwaitingNode(Deferred):
    """One handoff waits for another node, perhaps for days. Other conversations are not affected."""


def cut(text: str, limit: int = MAX_NOTE_CHARACTERS, ending: str = "… (cut)") -> str:
    return text if len(text) <= limit else text[: limit - len(ending)] + ending


class Moves:
    def __init__(self, spool: Spool, agent: str, admission: Admission) -> None:
        self._spool, self._agent, self._admission = spool, agent, admission

    def assignment(self, conversation: str) -> Assignment | None:
        return assignments.of(self._spool, self._agent, conversation)

    def watcher(self, conversation: str) -> Callable[[], Assignment | None]:
        """A cheap way to follow a handoff's state and owner: it replays the log only when that has changed."""
        at_revision = lru_cache(maxsize=1)(lambda _: self.assignment(conversation))
        return lambda: at_revision(assignments.revision(self._spool, conversation))

    def take_on(self, work: Assignment) -> Assignment | None:
        """Accepts or declines an offer, and returns the handoff as it then is. Raises Deferred if it must wait."""
        id = work.id
        if (work.is_offered or work.is_active) and not work.is_allowed:
            self._run("decline", id, access.REFUSAL)
            return None
        if work.is_offered and not work.waits_for:
            # Work that this worker could not start is left to its rivals.
            self._admission.check_turns()
            if work.has_rivals:
                self._admission.check_agent()
            self._run("accept", id)
            work = self.assignment(id) or work
        if work.waits_for:
            cause = f"Waiting for {work.waits_for}."
            raise AwaitingNode(cause, lambda: not ((now := self.assignment(id)) and now.waits_for))
        return work

    def block(self, id: str, reason: str) -> None:
        log.warning("Blocked %s. To read why: %s", id, typed(self._spool.home, "handoff", "show", id))
        self._run("block", id, cut(reason))

    def block_for_outage(self, id: str, cause: str) -> None:
        if self._is_own(id, "accepted"):
            self.block(id, f"{cause} The work starts by itself once that is mended.")

    def unblock(self, id: str) -> None:
        """Call it only once the agent is at work, or each try during an outage would add an accept and a block."""
        if self._is_own(id, "blocked"):
            self._run("accept", id)

    def _is_own(self, id: str, state: str) -> bool:
        return bool((work := self.assignment(id)) and work.is_active and work.state == state)

    def _run(self, command: str, id: str, note: str | None = None) -> None:
        # Another agent's command may have overtaken this one. A notice of that is then on its way.
        with logging_refusal():
            handoffs.run(self._spool, command, id, self._agent, note=note)


def starts_turn(notice: Message, work: Assignment, record: Record) -> bool:
    """Whether a notice in a handoff's conversation starts a turn. Most only repeat what another has said."""
    # An update can cross the submission on its way, and is then a late correction.
    if not (work.is_active or (work.is_submitted and record.tried and work.is_allowed)):
        return False
    return record.tried != work.latest or record.trigger == notice.id or _was_not_taken(work, record)


def _was_not_taken(work: Assignment, record: Record) -> bool:
    """Whether finished work is open again with nothing new said, as when its home refused it or was replaced."""
    is_idle = work.state == "accepted" and not record.is_due
    return is_idle and record.tried == work.latest != record.taken_up_again


def note_start(record: Record, work: Assignment, trigger: Message) -> None:
    """Records that a turn on the handoff's instructions begins, so that no further notice starts another."""
    if _was_not_taken(work, record):
        record.taken_up_again, record.trigger = work.latest, trigger.id
    elif record.tried != work.latest:
        record.tried, record.trigger = work.latest, trigger.id
