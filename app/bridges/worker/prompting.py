"""Getting a task before the agent: its worktree, its session and its prompt."""

import asyncio
import copy
import functools

from agent_comm.bridges.acp.session import Session
from agent_comm.bridges.acp.turns import Answer
from agent_comm.bridges.target import Failed, Unavailable, Unretryable, is_storage_error
from agent_comm.bridges.worker import briefing, prompts
from agent_comm.bridges.worker.briefing import Task
from agent_comm.bridges.worker.options import Options
from agent_comm.bridges.worker.records import Record, Records
from agent_comm.bridges.worker.sessions import Sessions
from agent_comm.bridges.worker.turn import Turn
from agent_comm.bridges.worker.worktrees import Worktree, Worktrees
from agent_comm.install import launch
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool.database import Spool

_TRANSIENT_GIT_ERRORS = ("git_timeout", "git_failed", "branch_checked_out")
_NEEDS_WORKTREE = (
    "This handoff brings a branch, and the worker has no folder of its own to check it out in. Its device's owner "
    "must start the bridge with --worktree. Then update the handoff."
)
_OTHER_FOLDER = (
    "The bridge now runs with another --cwd or --worktree. Work that had not been sent stays in the earlier folder."
)


class Prompter:
    def __init__(
        self, spool: Spool, agent: str, options: Options, records: Records, worktrees: Worktrees | None
    ) -> None:
        self.sessions = Sessions(options.max_sessions, options.idle_seconds)
        self._spool, self._agent, self._options = spool, agent, options
        self._records, self._worktrees = records, worktrees

    async def run(self, task: Task, turn: Turn) -> Answer:
        record = task.record
        if task.active and task.bundles and not self._worktrees:
            raise Unretryable(_NEEDS_WORKTREE)
        self._follow_flags(record)
        worktree = await self._open_worktree(task)
        turn.folder = worktree.folder if worktree else self._options.folder
        before = copy.deepcopy(record)
        async with self.sessions.use(record.conversation, functools.partial(self._open, record, turn)) as session:
            if record.session not in ("", session.id):
                record.forget_session(session.not_resumed or "")
                record.tell(prompts.LOST_HISTORY)
            text = briefing.prompt(self._spool, self._agent, task, worktree.branch if worktree else None)
            record.begin_turn(session.id, task.ids, task.file_folders)
            self._records.save(record)
            try:
                return await turn.run(session, text, task.files)
            except Unavailable:
                # A quota can also run out half way, and then the next prompt is a repeat.
                self._records.save(record if turn.has_acted else before)
                raise

    def _follow_flags(self, record: Record) -> None:
        """Starts anew in another folder, where a resumed session would take the files for those that it knows."""
        if record.place not in ("", self._options.place):
            record.forget_session(_OTHER_FOLDER)
            record.tell(prompts.OTHER_FOLDER)
            record.has_worktree, record.head, record.bundle = False, "", ""
        record.place = self._options.place

    async def _open(self, record: Record, turn: Turn) -> Session:
        tools = launch.session_server(self._spool.home, self._agent, record.conversation)
        # An answer must leave room for our remarks.
        max_bytes = self._spool.settings.limits.message_bytes * 9 // 10
        return await Session.open(
            self._options.program, turn.folder, tools, record.session or None, max_bytes=max_bytes
        )

    async def _open_worktree(self, task: Task) -> Worktree | None:
        if self._worktrees is None:
            return None
        record = task.record
        if not record.has_worktree:
            # Saved first, so that no worktree is ever without its record.
            record.has_worktree = True
            self._records.save(record)
        try:
            worktree = await asyncio.to_thread(self._worktrees.open, record.conversation, task.bundles)
        except AgentCommError as error:
            if is_storage_error(error):
                raise Unavailable(error.message) from None
            raise (Failed if error.code in _TRANSIENT_GIT_ERRORS else Unretryable)(error.message) from None
        if worktree.notes:
            # They are given only once, and the agent may yet fail to start.
            record.tell(prompts.about_branch(worktree.notes))
            self._records.save(record)
        return worktree
