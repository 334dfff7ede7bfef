"""Getting a conversation's work back to whoever asked for it, and removing its worktree afterwards. All of it blocks.

The rules:
- A handoff is submitted or blocked once no more mail of its conversation waits, so that a correction which came during
  the work is part of the submission.
- Its commits go to its creator: with the submission, and otherwise as mail. In other conversations they go with
  the reply.
- A worktree is removed only when the node of that recipient has confirmed a bundle of all its commits.
"""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path

from agent_comm.bridges import reply_files
from agent_comm.bridges.target import is_storage_error, logging_refusal
from agent_comm.bridges.worker import prompts
from agent_comm.bridges.worker.handoff_moves import Moves, cut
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
_OTHER_FOLDER = "Its bridge now runs with another --cwd or --worktree."


def with_remarks(text: str, remarks: list[str]) -> str:
    """An agent's text, and after it the bridge's own remarks in brackets."""
    return "\n\n".join(filter(None, [text, *(f"[{remark}]" for remark in remarks if remark)]))


def not_sent(error: AgentCommError) -> str:
    return f"The commits were not sent, and stay on the worker's device. {error.message}"


def _fitted(answer: str, limit: int, folder: Path) -> str:
    """An answer within a limit. One that must be cut is also written whole into the folder."""
    if len(answer) > limit:
        (folder / _WHOLE_ANSWER).write_bytes(answer.encode())
    return cut(answer, limit, f"… (cut; the whole answer is in {_WHOLE_ANSWER})")


def _contents(folder: Path) -> list[Contents]:
    return [Contents(folder)] if reply_files.has_files(folder) else []


def _why_blocked(record: Record, work: Assignment) -> str | None:
    if record.failure:
        return record.failure
    if record.is_mid_turn or not record.answers:
        return _CUT_OFF
    # A turn that ends unblocks the handoff. If it is still blocked, the mail of the last one never reached the agent.
    return prompts.why_blocked(record.answers[-1]) or (_CUT_OFF if work.state == "blocked" else None)


class _Overtaken(Exception):
    """Mail of the conversation came while its commits were being packed."""


class Results:
    def __init__(
        self, spool: Spool, agent: str, place: str, records: Records, moves: Moves, worktrees: Worktrees | None
    ) -> None:
        self._spool, self._agent, self._place = spool, agent, place
        self._records, self._moves, self._worktrees = records, moves, worktrees
        self.ttl_hours = spool.settings.limits.remote_ttl_days * 24
        """Work is costly and whoever asked for it may be away for days, so it waits as long as any mail can."""

    def whereabouts(self, record: Record) -> follow_ups.Whereabouts:
        """Where the latest bundle is."""
        return follow_ups.whereabouts(self._spool, self._agent, record.conversation, record.bundle)

    def reaches_worktree(self, record: Record) -> bool:
        """Whether the conversation has a worktree, and the bridge still runs with the flags that made it."""
        return record.has_worktree and record.place == self._place

    def pack(self, record: Record, folder: Path, *, again: bool = False) -> str:
        """Writes a bundle of the commits, unless they have been sent and not `again`, and returns what it holds.

        Save the record before the bundle is sent.
        """
        if not record.has_worktree:
            return ""
        if not (self._worktrees and self.reaches_worktree(record)):
            raise AgentCommError(_OTHER_FOLDER, code="no_repository")
        since = None if again or self.whereabouts(record) == "lost" else record.head
        if (packed := self._worktrees.pack(record.conversation, folder, since)) is None:
            return ""
        with (folder / bundles.NAME).open("rb") as file:
            record.head, record.bundle = packed.head, hashlib.file_digest(file, "sha256").hexdigest()
        return packed.text

    def hand_in(self, record: Record) -> bool:
        """Submits or blocks a handoff. Unless it is submitted, its creator gets the work as mail. False if not yet."""
        work, answer = self._moves.assignment(record.conversation), "\n\n".join(record.answers)
        if work and work.is_active:
            try:
                self._finish(record, work, answer)
            except _Overtaken:
                return False
        elif work:
            # Of a late update, no block can tell.
            remarks = [record.failure, *record.remarks] if work.is_submitted else []
            self._mail(record, work, with_remarks(answer, remarks))
        record.is_due, record.answers, record.failure, record.remarks = False, [], "", []
        self._records.save(record)
        return True

    def _finish(self, record: Record, work: Assignment, answer: str) -> None:
        if not (reason := _why_blocked(record, work)):
            try:
                return self._submit(record, answer)
            except AgentCommError as error:
                if is_storage_error(error):
                    raise
                reason = f"The work is done, but could not be submitted. {error.message}"
        is_in_note = len(answer) < MAX_NOTE_CHARACTERS and reason == prompts.why_blocked(answer)
        self._mail(record, work, "" if is_in_note else answer)
        return self._moves.block(work.id, with_remarks(reason, record.remarks))

    def _submit(self, record: Record, answer: str) -> None:
        with reply_files.empty_folder(self._spool) as folder:
            note = cut("\n".join(filter(None, [self.pack(record, folder, again=True), *record.remarks])))
            proof = _fitted(answer, MAX_NOTE_CHARACTERS, folder)
            self._records.save(record)
            with handoff_files.staged(self._spool, _contents(folder)) as files:
                if follow_ups.any_open(self._spool, self._agent, record.conversation):
                    raise _Overtaken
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

        with logging_refusal(), reply_files.empty_folder(self._spool) as folder:
            try:
                commits = self.pack(record, folder)
                self._records.save(record)
                if commits and not answer and (cause := follow_ups.find(self._spool, self._agent, record.asker)):
                    commits = f"The latest request in this conversation came from {cause.from_agent}. {commits}"
                send_text(_fitted(answer, limit, folder), commits, _contents(folder))
            except AgentCommError as error:
                if is_storage_error(error):
                    raise
                send_text(cut(answer, limit), not_sent(error), [])

    def remove_worktree(self, record: Record) -> None:
        """Call it only when the latest bundle, if there is one, has arrived."""
        assert self._worktrees
        if self._worktrees.remove(record.conversation, record.head or None):
            record.has_worktree = False
            self._records.save(record)
        else:
            log.warning("The worktree of %s is kept, since it has work that was not sent back.", record.conversation)
