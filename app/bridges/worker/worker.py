"""`bridge --acp`: each message, and each instruction of a handoff, is a turn in its conversation's session.

scheduler.py calls `answer` for each message, `watch` about once a second, and `settle` when a conversation falls quiet.
A turn passes through admission.py, briefing.py, prompting.py, turn.py and endings.py, in that order.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from agent_comm.bridges import runner, subprocesses
from agent_comm.bridges.acp import session as acp
from agent_comm.bridges.target import Failed, Target, Unavailable, Unretryable, retry_if_busy
from agent_comm.bridges.worker import briefing, handoff_moves
from agent_comm.bridges.worker.admission import Admission
from agent_comm.bridges.worker.briefing import Task
from agent_comm.bridges.worker.endings import Endings
from agent_comm.bridges.worker.handoff_moves import Moves
from agent_comm.bridges.worker.options import Options
from agent_comm.bridges.worker.prompting import Prompter
from agent_comm.bridges.worker.records import Records
from agent_comm.bridges.worker.reports import Reports, Topic
from agent_comm.bridges.worker.results import Results
from agent_comm.bridges.worker.turn import Turn
from agent_comm.bridges.worker.worktrees import Worktrees
from agent_comm.node.agents import access, persons
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.mail import follow_ups, responder
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.responder import Reply
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import assignments
from agent_comm.node.team.assignments import Assignment


@dataclass(frozen=True, slots=True)
class _Running:
    task: Task
    turn: Turn
    older_urgent: set[str]
    """The urgent mail that was already waiting, and so waits its turn."""
    assignment: Callable[[], Assignment | None]


class Worker(Target):
    is_worker = True

    def __init__(self, spool: Spool, agent: str, options: Options) -> None:
        self.options = options
        self.description = f"the coding agent {options.program.name} in {options.folder}"
        self.admission = Admission(spool, agent, options)
        self._spool, self._agent = spool, agent
        self._records = Records(spool, agent)
        self._worktrees = _worktrees(spool, agent, options)
        self._moves = Moves(spool, agent, self.admission)
        self._prompter = Prompter(spool, agent, options, self._records, self._worktrees)
        self._results = Results(spool, agent, options.place, self._records, self._moves, self._worktrees)
        self._endings = Endings(spool, agent, options.program.name, self._records, self._results)
        self._reports = Reports(spool, agent, str(options.folder))
        self._running: dict[Topic, _Running] = {}

    def check_slots(self, slots: int) -> None:
        if slots > (sessions := self.options.max_sessions):
            raise InvalidInput(
                f"{slots} slots need as many sessions. Raise --max-sessions, or give --slots {sessions}."
            )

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
        await self._prompter.sessions.close()

    def recover(self) -> list[str]:
        """Picks up what an earlier reader of the inbox left, and returns the conversations that are to be settled."""
        responder.take_back_all(self._spool, self._agent)
        assignments.remind(self._spool, self._agent)
        return self._records.unsettled()

    async def answer(self, message: Message, folder: Path) -> Reply | None:
        is_mail, sender = not follow_ups.is_announcement(message), responder.author(self._spool, message)
        with self._spool.read() as db:
            if is_mail and not access.may_start_worker(db, self._agent, sender):
                raise Unretryable(access.REFUSAL)
        work = self._moves.assignment(message.conversation_id)
        readers = responder.waiting_for(self._spool, self._agent, message) if is_mail else []
        readers += [work.creator] if work else []
        topic = Topic(message.conversation_id, message.id if is_mail else None, tuple(readers))
        try:
            work, record = work and self._moves.take_on(work), self._records.load(message.conversation_id)
            if is_mail or (work and handoff_moves.starts_turn(message, work, record)):
                return await self._work(briefing.task(self._spool, self._agent, message, record, work), topic, folder)
        except Unavailable as error:
            self._reports.waiting(topic, error.message)
            raise
        if message.notice and not work:
            runner.log_notice(self._spool.home, message)
        return None

    async def _work(self, task: Task, topic: Topic, folder: Path) -> Reply | None:
        record, conversation = task.record, topic.conversation
        self.admission.check_turns()
        if task.instructed:
            handoff_moves.note_start(record, task.instructed, task.message)
        if task.work:
            record.is_due = True
            self._records.save(record)
        turn = Turn(self._spool, self._agent, self.options, record, task.purpose)
        # The message itself is queued again if its lease lapses, as it may while the machine sleeps.
        older_urgent = follow_ups.urgent(self._spool, self._agent, conversation) | {task.message.id}
        self._running[topic] = _Running(task, turn, older_urgent, self._moves.watcher(conversation))
        try:
            self.admission.check_agent()
            with self.admission.counted(lambda: turn.has_acted):
                answer = await self._prompter.run(task, turn)
        except Unavailable as error:
            self.admission.note_outage(error)
            self._moves.block_for_outage(conversation, error.message)
            raise
        except Failed as error:
            if task.instructed:
                record.failure = error.message
            await retry_if_busy(lambda: self._records.save(record))
            raise
        finally:
            del self._running[topic]
        self.admission.note_recovery()
        if turn.is_withdrawn:
            # The end of its process also ends the commands that it left running.
            self._prompter.sessions.end(conversation)
            await self._endings.withdrawn(task)
            return None
        if answer.stop_reason == "cancelled" and turn.interruption:
            return await self._endings.interrupted(task, answer, turn.interruption, folder)
        if task.active:
            await retry_if_busy(lambda: self._moves.unblock(conversation))
        return await self._endings.finished(task, answer, folder)

    async def stop(self, message: Message, answering: asyncio.Task[Reply | None]) -> None:
        """Lets the turn end in order, so that its record and worktree are whole for the conversation's next one."""
        for running in self._running.values():
            if running.task.message.id == message.id:
                running.turn.withdraw()
        await asyncio.wait([answering])

    def watch(self) -> None:
        """Interrupts the turns that a cancellation or urgent mail has overtaken, and reports on the rest."""
        for topic, running in self._running.items():
            work = running.assignment() if running.task.active else None
            if work and work.is_called_off:
                running.turn.interrupt("the handoff was called off")
            elif follow_ups.urgent(self._spool, self._agent, topic.conversation) - running.older_urgent:
                running.turn.interrupt("urgent mail came")
            elif work and work.state == "blocked" and running.turn.has_acted:
                self._moves.unblock(work.id)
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
        record, sessions = self._records.load(conversation), self._prompter.sessions
        if record.is_due:
            # An agent that failed may still be writing.
            await sessions.ended()
            if not await asyncio.to_thread(self._results.hand_in, record):
                return False
        work = self._moves.assignment(conversation)
        if not self._results.reaches_worktree(record) or (work and work.is_active):
            return True
        if record.bundle and (where := self._results.whereabouts(record)) != "arrived":
            return where == "lost"
        if not work and sessions.is_warm(conversation):
            return False
        sessions.end(conversation)
        await sessions.ended()
        await asyncio.to_thread(self._results.remove_worktree, record)
        return True


def _worktrees(spool: Spool, agent: str, options: Options) -> Worktrees | None:
    if not options.uses_worktrees:
        return None
    with spool.read() as db:
        address = Directory(db).full_address(LOCAL, agent)
    return Worktrees(spool.home, agent, address, options.folder, takes_settings=options.policy.mode == "all")
