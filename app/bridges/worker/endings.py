"""What the end of a turn leaves in its conversation's record, and who gets its answer."""

import asyncio
from functools import partial
from pathlib import Path

from agent_comm.bridges.acp.turns import Answer
from agent_comm.bridges.target import logging_refusal, retry_if_busy
from agent_comm.bridges.worker import prompts
from agent_comm.bridges.worker.briefing import Task
from agent_comm.bridges.worker.records import Records
from agent_comm.bridges.worker.results import Results, not_sent, with_remarks
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import responder
from agent_comm.node.mail.responder import Reply
from agent_comm.node.spool.database import Spool

_STOPPED_EARLY = {
    "max_tokens": "reached its model's limit on tokens",
    "max_turn_requests": "reached its limit on requests in one turn",
    "refusal": "refused to go on",
}


class Endings:
    def __init__(self, spool: Spool, agent: str, program_name: str, records: Records, results: Results) -> None:
        self._spool, self._agent, self._name = spool, agent, program_name
        self._records, self._results = records, results

    async def interrupted(self, task: Task, answer: Answer, why: str, folder: Path) -> Reply | None:
        """Ends a turn that was told to stop. Its message is acknowledged, and the next prompt has it again."""
        record, trouble = task.record, f"This turn was interrupted, because {why}."
        record.is_mid_turn = False
        if task.is_mail:
            record.interrupted.append(task.message.id)
        if task.instructed:
            # Unless a later turn ends, the work is not whole.
            record.failure = trouble
        # A question takes one answer, which this is not.
        is_question = task.reply_to and task.reply_to.choices
        reply = None if is_question else await self._reply(task, _text(answer), trouble, folder)
        await retry_if_busy(lambda: self._records.save(record))
        return reply

    async def withdrawn(self, task: Task) -> None:
        """Ends a turn whose message is no longer wanted. Nobody is answered, and the next prompt says so."""
        record = task.record
        record.is_mid_turn = False
        record.tell(prompts.WITHDRAWN)
        if task.instructed:
            record.failure = "A turn was stopped, because its message was cancelled."
        await retry_if_busy(lambda: self._records.save(record))

    async def finished(self, task: Task, answer: Answer, folder: Path) -> Reply | None:
        record, text, trouble = task.record, _text(answer), ""
        record.end_turn()
        if answer.stop_reason != "end_turn":
            trouble = f"{self._name} {_STOPPED_EARLY.get(answer.stop_reason, 'ended its turn early')}."
        if task.instructed:
            record.told, record.trigger = task.instructed.latest, ""
            if text:
                is_follow_up = record.answers and task.is_mail
                record.add_answer(
                    f"After the message from {task.message.from_agent}:\n{text}" if is_follow_up else text
                )
            record.failure = trouble or ("" if record.answers else f"{self._name} ended its turn without an answer.")
        reply = await self._reply(task, text, trouble, folder)
        await retry_if_busy(lambda: self._records.save(record))
        if text:
            copy = Reply(with_remarks(text, [trouble]), ttl_hours=self._results.ttl_hours)
            await self._answer_interrupted(task, copy)
        return reply

    async def _reply(self, task: Task, text: str, trouble: str, folder: Path) -> Reply | None:
        if not task.reply_to:
            return None
        record, commits = task.record, ""
        if not task.work:
            try:
                commits = await asyncio.to_thread(self._results.pack, record, folder)
            except AgentCommError as error:
                commits = not_sent(error)
        body = with_remarks(text, [trouble, *record.remarks, commits])
        # An open handoff keeps them for its creator.
        if not task.active:
            record.remarks = []
        return Reply(body, to=task.reply_to, ttl_hours=self._results.ttl_hours) if body else None

    async def _answer_interrupted(self, task: Task, reply: Reply) -> None:
        """The turn has dealt with the interrupted mail too, so each of its senders and questions gets the answer."""
        answered = {responder.author(self._spool, task.reply_to)} if task.reply_to else set()
        for message in task.interrupted:
            if (author := responder.author(self._spool, message)) not in answered or message.choices:
                answered.add(author)
                with logging_refusal():
                    await retry_if_busy(partial(responder.follow_up, self._spool, self._agent, message, reply))


def _text(answer: Answer) -> str:
    return "" if prompts.is_no_reply(answer.text) else answer.text
