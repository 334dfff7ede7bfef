"""Getting a conversation's work back to whoever asked for it, and removing its worktree afterwards. All of it blocks.

The rules:
- A handoff is submitted or blocked once no more mail of its conversation waits, so that a correction which came during
  the work is part of the submission.
- Its commits go to its creator: with the submission, and otherwise as mail. In other conversations they go with
  the reply.
- A worktree is removed only when the node of that recipient has confirmed a bundle of all its commits.
"""

import contextlib
import hashlib
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from agent_comm.bridges import reply_files
from agent_comm.bridges.target import is_storage_error
from agent_comm.bridges.worker import prompts
from agent_comm.bridges.worker.records import Record, Records
from agent_comm.bridges.worker.worktrees import Worktrees
from agent_comm.node.attachments.finding import Contents
from agent_comm.node.branches import bundles
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import follow_ups, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import handoff_files, handoffs
from agent_comm.node.team.assignments import Assignment
from agent_comm.node.team.events import MAX_NOTE_CHARACTERS

log = logging.getLogger(__name__)

_WHOLE_ANSWER = "answer.md"
_CUT_OFF = "The work was cut off, and its mail has failed or expired since."


def with_remarks(text: str, remarks: list[str]) -> str:
    """An agent's text, and after it the bridge's own remarks in brackets."""
    return "\n\n".join(filter(None, [text, *(f"[{remark}]" for remark in remarks if remark)]))


def not_sent(error: AgentCommError) -> str:
    return f"The commits were not sent, and stay on the worker's device. {error.message}"


def _cut(text: str, limit: int = MAX_NOTE_CHARACTERS, ending: str = "… (cut)") -> str:
    return text if len(text) <= limit else text[: limit - len(ending)] + ending


def _fitted(answer: str, limit: int, folder: Path) -> str:
    """An answer within a limit. One that must be cut is also written whole into the folder."""
    if len(answer) > limit:
        (folder / _WHOLE_ANSWER).write_bytes(answer.encode())
    return _cut(answer, limit, f"… (cut; the whole answer is in {_WHOLE_ANSWER})")


def _contents(folder: Path) -> list[Contents]:
    return [Contents(folder)] if reply_files.has_files(folder) else []


@contextlib.contextmanager
def _unless_refused() -> Iterator[None]:
    """Logs a refusal by the node, which would only be repeated."""
    try:
        yield
    except AgentCommError as error:
        if is_storage_error(error):
            raise
        log.warning("%s", error)


class Results:
    def __init__(self, spool: Spool, agent: str, records: Records, worktrees: Worktrees | None) -> None:
        self._spool, self._agent, self._records, self._worktrees = spool, agent, records, worktrees
        self.ttl_hours = spool.settings.limits.remote_ttl_days * 24
        """Work is costly and whoever asked for it may be away for days, so it waits as long as any mail can."""

    def whereabouts(self, record: Record) -> follow_ups.Whereabouts:
        """Where the latest bundle is."""
        return follow_ups.whereabouts(self._spool, self._agent, record.conversation, record.bundle)

    def pack(self, record: Record, folder: Path, *, again: bool = False) -> str:
        """Writes a bundle of the commits, unless they have been sent and not `again`, and returns what it holds."""
        if not (self._worktrees and record.has_worktree):
            return ""
        since = None if again or self.whereabouts(record) == "lost" else record.head
        if (packed := self._worktrees.pack(record.conversation, folder, since)) is None:
            return ""
        with (folder / bundles.NAME).open("rb") as file:
            record.head, record.bundle = packed.head, hashlib.file_digest(file, "sha256").hexdigest()
        self._records.save(record)
        return packed.text

    def hand_in(self, record: Record, work: Assignment) -> None:
        """Submits or blocks a handoff. Unless it is submitted, its creator gets the work as mail."""
        answer = "\n\n".join(record.answers)
        reason = self._why_blocked(record) if work.is_active else None
        if work.is_active and work.state == "accepted" and not reason:
            try:
                self._submit(record, answer)
            except AgentCommError as error:
                if is_storage_error(error):
                    raise
                reason = f"The work is done, but could not be submitted. {error.message}"
                self._mail(record, work, answer)
        else:
            is_in_note = bool(reason) and len(answer) < MAX_NOTE_CHARACTERS and reason == prompts.why_blocked(answer)
            self._mail(record, work, "" if is_in_note else answer)
        if reason:
            self.block(work, with_remarks(reason, record.remarks))
        record.is_due, record.answers, record.failure, record.remarks = False, [], "", []
        self._records.save(record)

    def _why_blocked(self, record: Record) -> str | None:
        if record.failure:
            return record.failure
        return _CUT_OFF if record.is_mid_turn or not record.answers else prompts.why_blocked(record.answers[-1])

    def _submit(self, record: Record, answer: str) -> None:
        with reply_files.empty_folder(self._spool) as folder:
            note = _cut("\n".join(filter(None, [self.pack(record, folder, again=True), *record.remarks])))
            proof = _fitted(answer, MAX_NOTE_CHARACTERS, folder)
            with handoff_files.staged(self._spool, _contents(folder)) as files:
                handoffs.run(
                    self._spool, "submit", record.conversation, self._agent, note=note, proof=proof, files=files
                )
        log.info("Submitted %s.", record.conversation)

    def _mail(self, record: Record, work: Assignment, answer: str) -> None:
        """Sends the creator the new commits and an answer, if there are any. What cannot go stays in the worktree."""
        # A character may take four bytes, and the remarks need room too.
        limit = self._spool.settings.limits.message_bytes // 5

        def send_text(text: str, remark: str, files: list[Contents]) -> None:
            if body := with_remarks(text, [remark]):
                draft = Draft(work.creator_address, body, "Handoff: work", conversation_id=work.id, attachments=files)
                send.send(self._spool, self._agent, replace(draft, ttl_hours=self.ttl_hours))

        with _unless_refused(), reply_files.empty_folder(self._spool) as folder:
            try:
                send_text(_fitted(answer, limit, folder), self.pack(record, folder), _contents(folder))
            except AgentCommError as error:
                if is_storage_error(error):
                    raise
                send_text(_cut(answer, limit), not_sent(error), [])

    def block(self, work: Assignment, reason: str) -> None:
        log.warning("Blocked %s. To read why: agent-comm handoff show %s", work.id, work.id)
        self.run("block", work, _cut(reason))

    def run(self, command: str, work: Assignment, note: str | None = None) -> None:
        """Runs a command that another agent's may have overtaken, in which case a notice of that is on its way."""
        with _unless_refused():
            handoffs.run(self._spool, command, work.id, self._agent, note=note)

    def remove_worktree(self, record: Record) -> None:
        """Call it only when the latest bundle, if there is one, has arrived."""
        if not self._worktrees:
            return
        if self._worktrees.remove(record.conversation, record.head or None):
            record.has_worktree = False
            self._records.save(record)
        else:
            log.warning("The worktree of %s is kept, since it has work that was not sent back.", record.conversation)
