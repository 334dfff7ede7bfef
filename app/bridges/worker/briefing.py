"""Choosing what a turn's prompt must say, from what the session has been told so far."""

from dataclasses import dataclass
from pathlib import Path

from agent_comm.bridges.worker import prompts
from agent_comm.bridges.worker.handoff_moves import cut
from agent_comm.bridges.worker.records import Record
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.attachments import listing
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.branches import bundles
from agent_comm.node.mail import follow_ups, messages, responder
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Spool
from agent_comm.node.team.assignments import Assignment, Instruction

_PURPOSE_CHARACTERS = 120


@dataclass(frozen=True, slots=True)
class Task:
    """What one turn is for."""

    message: Message
    record: Record
    work: Assignment | None
    reply_to: Message | None
    """The message that the turn's answer replies to, if it is sent as a reply."""
    interrupted: list[Message]
    """The earlier mail that this turn is to finish as well."""

    @property
    def is_mail(self) -> bool:
        return not follow_ups.is_announcement(self.message)

    @property
    def active(self) -> Assignment | None:
        """Its handoff, if that is the worker's to finish."""
        return self.work if self.work and self.work.is_active else None

    @property
    def instructed(self) -> Assignment | None:
        """Its handoff, if the turn carries out the instructions: of an active one, or an update that came too late."""
        return self.active if self.is_mail else self.work

    @property
    def purpose(self) -> str:
        """Who asked for the work, and the start of what they wrote."""
        if self.work:
            who, what = self.work.creator_address, self.work.baton.get("objective", "")
        else:
            asked = self.reply_to or self.message
            who, what = asked.from_agent, asked.subject or asked.body
        return f"{who}: {cut(' '.join(what.split()), _PURPOSE_CHARACTERS)}"

    @property
    def news(self) -> list[Instruction]:
        return self.instructed.instructions_after(self.record.told) if self.instructed else []

    @property
    def ids(self) -> list[str]:
        """Of the instructions and the message that its prompt has."""
        return [*(each.id for each in self.news), self.message.id]

    @property
    def _file_lists(self) -> list[list[Attachment]]:
        own = [self.message.attachments] if self.is_mail else []
        return [files for files in (*(each.files for each in self.news), *own) if files]

    @property
    def files(self) -> list[Attachment]:
        return [file for files in self._file_lists for file in files]

    @property
    def file_folders(self) -> list[str]:
        return [folder for files in self._file_lists if (folder := listing.summary(files).folder)]

    @property
    def bundles(self) -> list[Path]:
        """The branches that its handoff has brought, oldest first."""
        instructions = self.work.instructions if self.work else []
        return [path for each in instructions if (path := bundles.find(each.files))]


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
    ids = [] if work and work.is_called_off else record.interrupted
    interrupted = [found for id in ids if id != message.id and (found := follow_ups.find(spool, agent, id))]
    return Task(message, record, work, reply_to, interrupted)


def prompt(spool: Spool, agent: str, task: Task, branch: str | None) -> str:
    record, parts = task.record, []
    if not record.is_introduced:
        with spool.read() as db:
            parts.append(prompts.introduction(Directory(db).full_address(LOCAL, agent)))
        parts += [prompts.worktree(branch)] if branch else []
    parts += record.untold
    if task.message.id in record.prompted:
        parts.append(prompts.REPEAT)
    else:
        parts += [prompts.CUT_OFF] if record.is_mid_turn else []
        parts += [prompts.GIVEN_BEFORE] if any(id in record.prompted for id in task.ids) else []
    parts += _about_handoff(task)
    parts += [prompts.interrupted(message) for message in task.interrupted]
    parts += [prompts.mail(task.message)] if task.is_mail else []
    if task.active:
        parts.append(prompts.FOR_PROOF)
    elif task.instructed:
        parts.append(prompts.FOR_CREATOR)
    elif task.reply_to:
        may_be_silent = bool(task.message.reply_to) or messages.is_group(task.message.to_agent)
        parts.append(prompts.for_reply(task.reply_to, may_be_silent=may_be_silent))
    return "\n\n".join(parts)


def _about_handoff(task: Task) -> list[str]:
    if task.instructed:
        parts = prompts.handoff(task.instructed, task.news, whole=not task.record.told)
        return parts if parts or task.is_mail else [prompts.STILL_OPEN]
    if task.work and task.work.is_called_off:
        return [prompts.CALLED_OFF]
    return [prompts.HANDED_IN] if task.work and task.record.told else []
