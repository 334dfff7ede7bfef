"""`bridge --acp`: each message, and each instruction of a handoff, is a turn in its conversation's session."""

import asyncio
import functools
from dataclasses import dataclass
from pathlib import Path

from agent_comm.bridges import runner, subprocesses
from agent_comm.bridges.acp import session as acp
from agent_comm.bridges.acp.turns import Answer
from agent_comm.bridges.target import Failed, Target, Unavailable, Unretryable, is_storage_error
from agent_comm.bridges.worker import briefing, prompts
from agent_comm.bridges.worker.admission import Admission, Deferred
from agent_comm.bridges.worker.briefing import Task
from agent_comm.bridges.worker.options import Options
from agent_comm.bridges.worker.records import Record, Records
from agent_comm.bridges.worker.reports import Reports, Topic
from agent_comm.bridges.worker.results import Results, not_sent, with_remarks
from agent_comm.bridges.worker.sessions import Sessions
from agent_comm.bridges.worker.turn import Turn
from agent_comm.bridges.worker.worktrees import Worktree, Worktrees
from agent_comm.install import launch
from agent_comm.node.agents import access, persons
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.attachments import listing
from agent_comm.node.branches import bundles
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import follow_ups, responder
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.responder import Reply
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import assignments
from agent_comm.node.team.assignments import Assignment

_STOPPED_EARLY = {
    "max_tokens": "reached its model's limit on tokens",
    "max_turn_requests": "reached its limit on requests in one turn",
    "refusal": "refused to go on",
}
_MAY_PASS = ("git_timeout", "git_failed", "branch_checked_out")
_NEEDS_WORKTREE = (
    "This handoff brings a branch, and the worker has no folder of its own to check it out in. Its device's owner "
    "must start the bridge with --worktree. Then update the handoff."
)


@dataclass(frozen=True, slots=True)
class _Running:
    task: Task
    turn: Turn
    older_urgent: set[str]
    """The urgent mail that was already waiting, and so waits its turn."""


class Worker(Target):
    is_worker = True

    def __init__(self, spool: Spool, agent: str, options: Options) -> None:
        self.options = options
        self.description = f"the coding agent {options.program.name} in {options.folder}"
        self.admission = Admission(spool, agent, options)
        self.records = Records(spool, agent)
        self._spool, self._agent = spool, agent
        self._worktrees = None
        if options.uses_worktrees:
            with spool.read() as db:
                address = Directory(db).full_address(LOCAL, agent)
            trusts = options.policy.mode == "all"
            self._worktrees = Worktrees(spool.home, agent, address, options.folder, takes_settings=trusts)
        self._results = Results(spool, agent, self.records, self._worktrees)
        self._sessions = Sessions(options.max_sessions, options.idle_seconds)
        self._reports = Reports(spool, agent, str(options.folder))
        self._running: dict[Topic, _Running] = {}

    def check_setup(self) -> None:
        program = self.options.program
        subprocesses.locate(program.words[0], program.environment, program.install_hint)
        if self._worktrees:
            self._worktrees.check()

    async def check(self) -> None:
        self.check_setup()
        self.description += f", which is {await acp.check(self.options.program, self.options.folder)}"

    def warning(self) -> str | None:
        if self.options.policy.mode not in ("ask", "edits"):
            return None
        try:
            with self._spool.read() as db:
                persons.named(Directory(db), self.options.policy.person)
        except AgentCommError as error:
            return f"Every permission request will be denied, for want of a person to ask (--person). {error.message}"
        return None

    async def close(self) -> None:
        await self._sessions.close()

    async def answer(self, message: Message, folder: Path) -> Reply | None:
        is_mail, sender = not follow_ups.is_announcement(message), responder.author(self._spool, message)
        with self._spool.read() as db:
            if is_mail and not access.may_start_worker(db, self._agent, sender):
                raise Unretryable(access.REFUSAL)
        work = self._assignment(message.conversation_id)
        told = dict.fromkeys([sender] * is_mail + ([work.creator] if work else []))
        topic = Topic(message.conversation_id, message.id if is_mail else None, tuple(told))
        try:
            work, record = work and self._take_on(work), self.records.load(message.conversation_id)
            if is_mail or (work and work.is_active and _is_cue(message, work, record)):
                return await self._work(briefing.task(self._spool, self._agent, message, record, work), topic, folder)
        except Unavailable as error:
            self._reports.waiting(topic, error.message)
            raise
        if message.notice and not work:
            runner.log_notice(message)
        return None

    def _assignment(self, conversation: str) -> Assignment | None:
        return assignments.of(self._spool, self._agent, conversation)

    def _take_on(self, work: Assignment) -> Assignment | None:
        """Accepts or declines an offer, and returns the handoff as it then is. Raises Deferred if it must wait."""
        id = work.id
        if (work.is_offered or work.is_active) and not work.is_allowed:
            self._results.run("decline", work, access.REFUSAL)
            return None
        if work.is_offered and not work.waits_for:
            # Work that this worker could not start is left to its rivals.
            self.admission.check_turns()
            if work.has_rivals:
                self.admission.check_agent()
            self._results.run("accept", work)
            work = self._assignment(id) or work
        if work.waits_for:
            raise Deferred(
                f"Waiting for {work.waits_for}.", lambda: not ((now := self._assignment(id)) and now.waits_for)
            )
        return work

    async def _work(self, task: Task, topic: Topic, folder: Path) -> Reply | None:
        record, work = task.record, task.work
        self.admission.check_turns()
        if work:
            record.is_due = True
            if task.active and record.tried != work.instructions[-1].id:
                record.tried, record.trigger = work.instructions[-1].id, task.message.id
            self.records.save(record)
        turn = Turn(self._spool, self._agent, self.options, record)
        # The message itself is queued again if its lease lapses, as it may while the machine sleeps.
        older_urgent = follow_ups.urgent(self._spool, self._agent, record.conversation) | {task.message.id}
        self._running[topic] = _Running(task, turn, older_urgent)
        try:
            self.admission.check_agent()
            answer = await self._take_turn(task, turn)
        except Unavailable as error:
            self.admission.note_outage(error)
            if (now := task.active and self._assignment(record.conversation)) and now.state == "accepted":
                self._results.block(now, f"{error.message} The work starts by itself once that is mended.")
            raise
        except Failed as error:
            record.failure = error.message * bool(task.active)
            self.records.save(record)
            raise
        finally:
            del self._running[topic]
        self.admission.note_recovery()
        return await self._conclude(task, answer, turn, folder)

    async def _take_turn(self, task: Task, turn: Turn) -> Answer:
        record, options = task.record, self.options
        worktree = await self._open_worktree(task)
        turn.folder = worktree.folder if worktree else options.folder
        lists = [each.files for each in task.news] + [task.message.attachments] * task.is_mail
        folders = (listing.summary(files).folder for files in lists if files)
        record.file_folders = list(dict.fromkeys([*record.file_folders, *filter(None, folders)]))
        open_session = functools.partial(
            acp.Session.open,
            options.program,
            turn.folder,
            launch.session_server(self._spool.home, self._agent, record.conversation),
            record.session or None,
            # An answer must leave room for our remarks.
            max_bytes=self._spool.settings.limits.message_bytes * 9 // 10,
        )
        async with self._sessions.use(record.conversation, open_session) as session:
            if lost_history := record.session not in ("", session.id):
                record.remark(f"This is a new session, which does not remember the earlier one. {session.not_resumed}")
                record.is_introduced, record.told = False, ""
            if task.active and task.active.state == "blocked":
                self._results.run("accept", task.active)
            branch, notes = (worktree.branch, list(worktree.notes)) if worktree else (None, [])
            text = briefing.prompt(
                self._spool, self._agent, task, branch=branch, notes=notes, lost_history=lost_history
            )
            before = record.prompted, record.is_mid_turn
            record.session, record.prompted, record.is_mid_turn = session.id, task.message.id, True
            self.records.save(record)
            self.admission.count_turn()
            try:
                return await turn.run(session, text, task.files)
            except Unavailable:
                # A quota can also run out half way, and then the next prompt is a repeat.
                if not turn.has_acted:
                    record.prompted, record.is_mid_turn = before
                    self.records.save(record)
                    self.admission.refund_turn()
                raise

    async def _open_worktree(self, task: Task) -> Worktree | None:
        record = task.record
        given = [bundles.find(each.files) for each in task.work.instructions] if task.work else []
        if self._worktrees is None:
            if task.active and any(given):
                raise Unretryable(_NEEDS_WORKTREE)
            return None
        if not record.has_worktree:
            # Saved first, so that no worktree is ever without its record.
            record.has_worktree = True
            self.records.save(record)
        try:
            return await asyncio.to_thread(self._worktrees.open, record.conversation, list(filter(None, given)))
        except AgentCommError as error:
            if is_storage_error(error):
                raise Unavailable(error.message) from None
            raise (Failed if error.code in _MAY_PASS else Unretryable)(error.message) from None

    async def _conclude(self, task: Task, answer: Answer, turn: Turn, folder: Path) -> Reply | None:
        """Records how a turn ended, and makes its reply."""
        record, name, trouble = task.record, self.options.program.name, ""
        text = "" if prompts.is_no_reply(answer.text) else answer.text
        record.is_mid_turn = False
        if answer.stop_reason == "cancelled" and turn.interruption:
            trouble = f"This turn was interrupted, because {turn.interruption}."
            record.interrupted += [task.message.id] * task.is_mail
        else:
            record.is_introduced, record.interrupted = True, []
            if answer.stop_reason != "end_turn":
                trouble = f"{name} {_STOPPED_EARLY.get(answer.stop_reason, 'ended its turn early')}."
            if task.active:
                record.told = task.active.instructions[-1].id
                after = f"After the message from {task.message.from_agent}:\n" * bool(record.answers and task.is_mail)
                record.answers += [after + text] * bool(text)
                record.failure = trouble or ("" if record.answers else f"{name} ended its turn without an answer.")
        reply = await self._reply(task, text, trouble, folder) if task.reply_to else None
        self.records.save(record)
        return reply

    async def _reply(self, task: Task, text: str, trouble: str, folder: Path) -> Reply | None:
        record, commits = task.record, ""
        if not task.work:
            try:
                commits = await asyncio.to_thread(self._results.pack, record, folder)
            except AgentCommError as error:
                commits = not_sent(error)
        body = with_remarks(text, [trouble, *record.remarks, commits])
        if not task.active:
            record.remarks = []
        return Reply(body, to=task.reply_to, ttl_hours=self._results.ttl_hours) if body else None

    def watch(self) -> None:
        """Interrupts the turns that urgent mail or a cancellation has overtaken, and reports on the rest."""
        for running in self._running.values():
            conversation = running.task.record.conversation
            if follow_ups.urgent(self._spool, self._agent, conversation) - running.older_urgent:
                running.turn.interrupt("urgent mail came")
            elif running.task.active and (now := self._assignment(conversation)) and now.is_called_off:
                running.turn.interrupt("the handoff was called off")
        self._reports.update({topic: running.turn for topic, running in self._running.items()})

    def clear_step(self, conversation: str) -> None:
        self._reports.clear(conversation)

    async def settle(self, conversation: str) -> bool:
        """Hands in a conversation's work and removes its worktree, as far as it is time. False if it must be repeated.

        Call it only while no message of that conversation is being answered.
        """
        if follow_ups.any_open(self._spool, self._agent, conversation):
            return False
        self.clear_step(conversation)
        record = self.records.load(conversation)
        if record.is_due and (work := self._assignment(conversation)):
            # An agent that failed may still be writing.
            await self._sessions.ended()
            await asyncio.to_thread(self._results.hand_in, record, work)
        work = self._assignment(conversation)
        if not record.has_worktree or (work and work.is_active):
            return True
        if record.bundle and (where := self._results.whereabouts(record)) != "arrived":
            return where == "lost"
        if not work and self._sessions.is_warm(conversation):
            return False
        self._sessions.end(conversation)
        await self._sessions.ended()
        await asyncio.to_thread(self._results.remove_worktree, record)
        return True


def _is_cue(notice: Message, work: Assignment, record: Record) -> bool:
    """Whether a notice starts a turn: it is the first since a new instruction, or that one's turn did not end."""
    latest = work.instructions[-1].id
    return record.tried != latest or (record.trigger == notice.id and record.told != latest)
