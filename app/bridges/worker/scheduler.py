"""A worker's loop: several conversations at once, and in each one message at a time, in order.

Mail of a conversation that is being worked on stays queued. It costs no attempt if the bridge dies, and the session's
own tools can take it, as they must when they wait for an answer.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from agent_comm.bridges.runner import MAX_PAUSE_SECONDS, Runner, end_all
from agent_comm.bridges.target import Unavailable, is_storage_error
from agent_comm.bridges.worker.admission import Deferred
from agent_comm.bridges.worker.handoff_moves import AwaitingNode
from agent_comm.bridges.worker.worker import Worker
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import inbox
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.errors import TRANSIENT

log = logging.getLogger(__name__)

# What pauses this many conversations holds up all, such as a missing log-in. No mail of others is then looked at.
MAX_PAUSED = 100
# Each check reads a handoff's log, so those that await a node take turns.
_CHECKS_A_LOOK = 5
_FIRST_SETTLE_SECONDS = 0.5


class _Unsettled(NamedTuple):
    due_at: float
    pause: float


class Scheduler(Runner):
    def __init__(self, spool: Spool, agent: str, worker: Worker) -> None:
        super().__init__(spool, agent, worker, timeout=None, pause=worker.options.pause_seconds)
        self._worker = worker
        self._is_once = False
        self._outage: Unavailable | None = None
        # All by conversation. One that is paused or awaits a node has a test of whether its mail may be taken again.
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._paused: dict[str, Callable[[], bool]] = {}
        self._awaiting: dict[str, Callable[[], bool]] = {}
        self._unsettled: dict[str, _Unsettled] = {}
        self._settling: str | None = None
        """The conversation whose task runs no turn, and so does not count against the sessions."""

    def is_busy(self) -> bool:
        return bool(self._tasks)

    async def once(self) -> None:
        """Works until no mail is left that can be taken. A conversation that fails or must wait is not tried again."""
        self._is_once = True
        await self.forever()
        if self._outage:
            raise self._outage

    async def forever(self) -> None:
        self._unsettled = dict.fromkeys(self._worker.recover(), _Unsettled(0, 0))
        async with self._leases.kept(), self._doorbell() as wait:
            try:
                while await self._look() or not self._is_once:
                    await wait(self._tasks.values(), None)
            finally:
                await end_all(self._tasks.values())

    async def _look(self) -> bool:
        """Starts what can be started, and returns whether anything runs."""
        try:
            for conversation in [conversation for conversation, task in self._tasks.items() if task.done()]:
                if conversation == self._settling:
                    self._settling = None
                self._tasks.pop(conversation).result()
            self._end_waits()
            self._start_turns()
            self._start_settling()
            self._worker.watch()
        except AgentCommError as error:
            if self._is_once or error.code not in TRANSIENT:
                raise
            log.warning("%s Mail waits; trying again in %g s.", error, self._pause)
            await asyncio.sleep(self._pause)
        return bool(self._tasks)

    def _end_waits(self) -> None:
        self._paused = {each: is_over for each, is_over in self._paused.items() if not is_over()}
        for conversation in list(self._awaiting)[:_CHECKS_A_LOOK]:
            if not (is_over := self._awaiting.pop(conversation))():
                self._awaiting[conversation] = is_over

    def _has_room(self) -> bool:
        turns = len(self._tasks.keys() - {self._settling})
        return turns < self._worker.options.max_sessions and len(self._paused) < MAX_PAUSED

    def _start_turns(self) -> None:
        while self._takes_mail and self._has_room():
            if not (message := self._leases.take([*self._tasks, *self._paused, *self._awaiting])):
                return
            self._tasks[message.conversation_id] = asyncio.create_task(self._answer(message))

    def _start_settling(self) -> None:
        """Settles the conversation that has been due longest, however many turns run or wait."""
        if self._settling is None and (free := self._unsettled.keys() - {*self._tasks, *self._awaiting}):
            conversation = min(free, key=self._unsettled.__getitem__)
            due_at, pause = self._unsettled[conversation]
            if due_at <= time.monotonic():
                self._settling = conversation
                self._tasks[conversation] = asyncio.create_task(self._settle(conversation, pause))

    async def _answer(self, message: Message) -> None:
        conversation = message.conversation_id
        self._unsettled[conversation] = _Unsettled(0, 0)
        try:
            await self._work_on(message, self._try_later)
        except Deferred as error:
            log.info("%s waits. %s", message.id, error)
            waits = self._awaiting if isinstance(error, AwaitingNode) else self._paused
            waits[conversation] = error.is_over
        except Unavailable as error:
            log.warning("%s waits. %s", message.id, error)
            self._outage = error
            self._pause_mail(conversation, self._worker.admission.may_retry)
        except AgentCommError as error:
            if is_storage_error(error):
                # The lease may not have been ended, and later mail must not overtake the message.
                self._pause_mail(conversation, lambda: self._give_back(message))
            raise
        else:
            self._worker.clear_step(conversation)
            await self._settle(conversation, 0)
        finally:
            self._leases.drop(message)

    def _give_back(self, message: Message) -> bool:
        self._nack(message, "The worker's spool was busy or full.")
        return True

    def _release(self, message: Message, cause: Unavailable) -> None:
        inbox.release(self._spool, self._agent, [message], cause.message)

    def _try_later(self, message: Message, reason: str) -> None:
        """Pauses the whole conversation, so that its later mail does not overtake this message."""
        self._nack(message, reason)
        self._pause_mail(message.conversation_id)

    def _pause_mail(self, conversation: str, is_ready: Callable[[], bool] = lambda: True) -> None:
        until = time.monotonic() + self._pause
        self._paused[conversation] = lambda: not self._is_once and time.monotonic() >= until and is_ready()

    async def _settle(self, conversation: str, last_pause: float) -> None:
        is_settled = False
        try:
            is_settled = await self._worker.settle(conversation)
        except AgentCommError as error:
            log.warning("The work of %s is not handed in or cleared away yet. %s", conversation, error)
        except Exception:
            # One odd conversation must not end the bridge for all the others.
            log.exception("The bridge failed on the work of %s", conversation)
        if is_settled:
            del self._unsettled[conversation]
        else:
            pause = min(max(last_pause * 2, _FIRST_SETTLE_SECONDS), MAX_PAUSE_SECONDS)
            self._unsettled[conversation] = _Unsettled(time.monotonic() + pause, pause)
