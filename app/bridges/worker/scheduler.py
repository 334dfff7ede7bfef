"""A worker's loop: several conversations at once, and in each one message at a time, in order.

Mail of a conversation that is being worked on stays queued. It costs no attempt if the bridge dies, and the session's
own tools can take it, as they must when they wait for an answer.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from agent_comm.bridges.runner import MAX_PAUSE_SECONDS, Runner
from agent_comm.bridges.target import Unavailable, is_storage_error
from agent_comm.bridges.worker.admission import Deferred
from agent_comm.bridges.worker.worker import Worker
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import inbox, responder
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.queries import Among
from agent_comm.node.spool.database import Spool

log = logging.getLogger(__name__)

# While this many conversations are set aside, no mail of others is looked at.
MAX_PARKED = 100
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
        # All by conversation. A parked one has a test of whether its mail may be taken again.
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._parked: dict[str, Callable[[], bool]] = {}
        self._unsettled: dict[str, _Unsettled] = {}

    async def once(self) -> None:
        """Works until no mail is left that can be taken. A conversation that fails or must wait is not tried again."""
        self._is_once = True
        await self.forever()
        if self._outage:
            raise self._outage

    async def forever(self) -> None:
        responder.take_back_all(self._spool, self._agent)
        self._unsettled = dict.fromkeys(self._worker.records.unfinished(), _Unsettled(0, 0))
        with self._renewing(), inbox.bell(self._spool, self._agent) as bell:
            ring = asyncio.create_task(bell.wait_async())
            try:
                while await self._look() or not self._is_once:
                    await asyncio.wait([ring, *self._tasks.values()], return_when=asyncio.FIRST_COMPLETED)
                    ring = asyncio.create_task(bell.wait_async()) if ring.done() else ring
            finally:
                for task in (tasks := [ring, *self._tasks.values()]):
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _look(self) -> bool:
        """Starts what can be started, and returns whether anything runs."""
        try:
            for conversation in [conversation for conversation, task in self._tasks.items() if task.done()]:
                self._tasks.pop(conversation).result()
            self._parked = {each: is_over for each, is_over in self._parked.items() if not is_over()}
            self._start_turns()
            self._start_settling()
            self._worker.watch()
        except AgentCommError as error:
            if self._is_once or not is_storage_error(error):
                raise
            log.warning("%s Mail waits; trying again in %g s.", error, self._pause)
            await asyncio.sleep(self._pause)
        return bool(self._tasks)

    def _has_room(self) -> bool:
        return len(self._tasks) < self._worker.options.max_sessions

    def _start_turns(self) -> None:
        while self._has_room() and len(self._parked) < MAX_PARKED:
            others = Among([*self._tasks, *self._parked], inside=False)
            if not (taken := inbox.poll(self._spool, self._agent, 1, among=others)):
                return
            message = self._held[taken[0].id] = taken[0]
            self._tasks[message.conversation_id] = asyncio.create_task(self._answer(message))

    def _start_settling(self) -> None:
        for conversation, (due_at, pause) in self._unsettled.items():
            if due_at <= time.monotonic() and conversation not in self._tasks and self._has_room():
                self._tasks[conversation] = asyncio.create_task(self._settle(conversation, pause))

    async def _answer(self, message: Message) -> None:
        conversation = message.conversation_id
        self._unsettled[conversation] = _Unsettled(0, 0)
        try:
            await self._work_on(message, self._try_later)
        except Deferred as error:
            log.info("%s waits. %s", message.id, error)
            self._parked[conversation] = error.is_over
        except Unavailable as error:
            log.warning("%s waits. %s", message.id, error)
            self._outage = error
            self._park(conversation, self._worker.admission.may_retry)
        else:
            self._worker.clear_step(conversation)
            await self._settle(conversation, 0)
        finally:
            self._held.pop(message.id, None)

    def _release(self, message: Message, cause: Unavailable) -> None:
        inbox.release(self._spool, self._agent, [message], cause.message)

    def _try_later(self, message: Message, reason: str) -> None:
        """Pauses the whole conversation, so that its later mail does not overtake this message."""
        self._nack(message, reason)
        self._park(message.conversation_id)

    def _park(self, conversation: str, is_ready: Callable[[], bool] = lambda: True) -> None:
        until = time.monotonic() + self._pause
        self._parked[conversation] = lambda: not self._is_once and time.monotonic() >= until and is_ready()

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
