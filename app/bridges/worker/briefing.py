"""Choosing what a turn's prompt must say, from what the session has been told so far."""

from dataclasses import dataclass

from agent_comm.bridges.worker import prompts
from agent_comm.bridges.worker.records import Record
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.mail import follow_ups, messages, responder
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Spool
from agent_comm.node.team.assignments import Assignment, Instruction


@dataclass(frozen=True, slots=True)
class Task:
    """What one turn is for."""

    message: Message
    record: Record
    work: Assignment | None
    reply_to: Message | None
    """The message that the turn's answer replies to, if it is sent as a reply."""

    @property
    def is_mail(self) -> bool:
        return not follow_ups.is_announcement(self.message)

    @property
    def active(self) -> Assignment | None:
        """Its handoff, if that is the worker's to finish."""
        return self.work if self.work and self.work.is_active else None

    @property
    def news(self) -> list[Instruction]:
        return self.active.instructions_after(self.record.told) if self.active else []

    @property
    def files(self) -> list[Attachment]:
        own = self.message.attachments if self.is_mail else []
        return [*(file for each in self.news for file in each.files), *own]


def task(spool: Spool, agent: str, message: Message, record: Record, work: Assignment | None) -> Task:
    """A reply to the session's own question is no new request, so the answer goes to whoever asked for the work."""
    reply_to = None if follow_ups.is_announcement(message) else message
    if reply_to and follow_ups.answers_own_question(spool, agent, message):
        asker = follow_ups.find(spool, agent, record.asker)
        if work and work.is_active:
            reply_to = None
        elif asker and responder.author(spool, asker) != responder.author(spool, message):
            reply_to = asker
    elif reply_to:
        record.asker = message.id
    return Task(message, record, work, reply_to)


def prompt(spool: Spool, agent: str, task: Task, *, branch: str | None, notes: list[str], lost_history: bool) -> str:
    record, parts = task.record, []
    if not record.is_introduced:
        with spool.read() as db:
            parts.append(prompts.introduction(Directory(db).full_address(LOCAL, agent)))
        parts += [prompts.worktree(branch)] if branch else []
    parts += [prompts.LOST_HISTORY] * lost_history
    if record.prompted == task.message.id:
        parts.append(prompts.REPEAT)
    elif record.is_mid_turn:
        parts.append(prompts.CUT_OFF)
    if task.active:
        parts += prompts.handoff(task.active, task.news, whole=not record.told)
    elif task.work and record.told:
        parts.append(prompts.HANDED_IN)
    earlier = (follow_ups.find(spool, agent, id) for id in record.interrupted if id != task.message.id)
    parts += [prompts.interrupted(message) for message in earlier if message]
    parts += [prompts.mail(task.message)] if task.is_mail else []
    parts += [prompts.about_branch(notes)] if notes else []
    if task.active:
        parts.append(prompts.for_proof())
    elif task.reply_to:
        may_be_silent = bool(task.message.reply_to) or messages.is_group(task.message.to_agent)
        parts.append(prompts.for_reply(task.reply_to, may_be_silent=may_be_silent))
    return "\n\n".join(parts)
