"""What every bridge does with a message: lease, renew while the target works, then reply and ack, or nack.

Nothing else runs on its event loop, so the mailbox is called without a thread. A stop can therefore never fall
between taking a lease and recording it in `Leases`.
"""

import asyncio
import contextlib
import functools
import logging
import math
import signal
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from agent_comm.bridges import reply_files, subprocesses
from agent_comm.bridges.leases import Leases
from agent_comm.bridges.target import (
    BUSY_TRIES,
    Failed,
    Target,
    Unavailable,
    Unretryable,
    refusal_is_final,
    retry_if_busy,
    unexpected_failure,
)
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, typed
from agent_comm.node.mail import inbox, notices, responder
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.responder import Reply
from agent_comm.node.mail.send import Sent
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.errors import TRANSIENT, Busy
from agent_comm.transports.mailbox.sqlite import SqliteMailbox

log = logging.getLogger(__name__)

MAX_PAUSE_SECONDS = 60.0
_CHECK_SECONDS = 60.0
# The refusals of files that name nothing on this device, so that the sender may read them
_TOLD_TO_SENDER = ("unsupported", "limit_exceeded", "disk_full")
T = TypeVar("T")


@dataclass
class Counts:
    processed: int = 0
    replied: int = 0
    failed: int = 0


class _Withdrawn(Exception):
    """The work was stopped, since its message is no longer wanted."""


class Runner:
    """It works on up to `slots` messages at once, but on one conversation's in order. It takes `limit` in all."""

    def __init__(
        self,
        spool: Spool,
        agent: str,
        target: Target,
        *,
        timeout: float | None = 600,
        pause: float = 5,
        slots: int = 1,
        limit: float = math.inf,
    ) -> None:
        self.counts = Counts()
        self._takes_mail = True
        self._spool = spool
        self._mailbox = SqliteMailbox(spool)
        self._agent = agent
        self._target = target
        self._timeout = timeout
        self._pause = pause
        self._slots = slots
        self._left = limit
        self._leases = Leases(spool, agent)
        self._running: dict[asyncio.Task[None], Message] = {}

    def is_busy(self) -> bool:
        return bool(self._running)

    def stop_taking_mail(self) -> None:
        self._takes_mail = False

    async def once(self) -> None:
        """Answers the mail that waits now, and the tasks that follow it from a pool's queue."""
        failures: list[tuple[Message, str]] = []
        outage: Unavailable | None = None

        def try_later(message: Message, reason: str) -> None:
            """Mail is nacked only at the end, so that it is tried once. A task would block its slot until then."""
            if message.is_task:
                self._nack(message, reason, self._pause)
            else:
                failures.append((message, reason))

        try:
            async with self._working():
                # This ends lapsed leases, so that their messages are counted.
                inbox.has_mail(self._spool, self._agent)
                left = inbox.count_waiting(self._spool, self._agent, exactly=True)
                while True:
                    while left and (started := self._start_next(try_later)):
                        left -= not started.is_task
                    if not self._running:
                        break
                    await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
                    try:
                        self._collect()
                    except Unavailable as error:
                        outage, left = error, 0
        finally:
            for message, reason in failures:
                self._nack(message, reason)
        if outage:
            raise outage

    async def forever(self) -> None:
        """Answers mail until it is cancelled. It backs off while the target or the spool is unavailable."""
        pause, resume_at = self._pause, 0.0
        try_later = functools.partial(self._nack, delay=pause)
        async with self._working(), self._doorbell() as wait:
            while True:
                is_paused = time.monotonic() < resume_at
                try:
                    if self._collect():
                        pause = self._pause
                    while not is_paused and self._start_next(try_later):
                        pass
                except AgentCommError as error:
                    if not isinstance(error, Unavailable) and error.code not in TRANSIENT:
                        raise
                    # One outage fails every slot, and counts once.
                    if not is_paused:
                        log.warning("%s Mail waits; trying again in %g s.", error, pause)
                        resume_at, is_paused = time.monotonic() + pause, True
                        pause = max(self._pause, min(pause * 2, MAX_PAUSE_SECONDS))
                await wait(self._running, resume_at - time.monotonic() if is_paused else None)

    @contextlib.asynccontextmanager
    async def _working(self) -> AsyncIterator[None]:
        async with self._leases.kept():
            try:
                yield
            finally:
                await end_all(self._running)

    @contextlib.asynccontextmanager
    async def _doorbell(self) -> AsyncIterator[Callable[[Iterable[asyncio.Task[None]], float | None], Awaitable[None]]]:
        """Yields a wait that ends when mail may have come, one of some tasks is done, or some seconds have passed."""
        with inbox.bell(self._spool, self._agent) as bell:
            ring = asyncio.create_task(bell.wait_async())

            async def wait(tasks: Iterable[asyncio.Task[None]], seconds: float | None) -> None:
                nonlocal ring
                await asyncio.wait([ring, *tasks], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
                ring = asyncio.create_task(bell.wait_async()) if ring.done() else ring

            try:
                yield wait
            finally:
                await end_all([ring])

    def _start_next(self, try_later: Callable[[Message, str], None]) -> Message | None:
        """Leases a message and starts work on it, if a slot is free."""
        if not (self._takes_mail and self._left) or len(self._running) >= self._slots:
            return None
        in_order = (m for m in self._running.values() if self._target.keeps_conversations or not m.is_task)
        if message := self._leases.take([m.conversation_id for m in in_order]):
            self._running[asyncio.create_task(self._work_on(message, try_later))] = message
            self._left -= 1
        return message

    def _collect(self) -> bool:
        """Frees the slots whose work has ended, and returns whether there were any. Raises what that work raised."""
        ended = [task for task in self._running if task.done()]
        for task in ended:
            message = self._running.pop(task)
            if error := task.exception():
                self._leases.drop(message)
                raise error
        return bool(ended)

    async def _work_on(self, message: Message, try_later: Callable[[Message, str], None]) -> None:
        """Handles a held message, and ends its lease whatever the outcome. Raises Unavailable if it was given back."""
        try:
            await self._handle(message)
        except asyncio.CancelledError:
            # An error must not take the stop's place. The lease then runs out by itself.
            with contextlib.suppress(AgentCommError):
                self._nack(message, "The bridge was stopped while it worked on this.")
            raise
        except _Withdrawn:
            log.info("Dropped %s: it was cancelled, or another worker has finished it.", message.id)
            self._nack(message, None)
        except Unavailable as error:
            self._leases.renew()
            self._release(self._leases.drop(message), error)
            raise
        except Failed as error:
            # A lease that has lapsed could not be ended with its cause.
            self._leases.renew()
            self.counts.failed += 1
            log.warning("%s from %s, attempt %d: %s", message.id, message.from_agent, message.attempt, error)
            if isinstance(error, Unretryable):
                responder.give_up(self._spool, self._agent, self._leases.drop(message), error.message)
            else:
                try_later(message, error.message)
        else:
            self.counts.processed += 1
            self._leases.drop(message)

    def _release(self, message: Message, cause: Unavailable) -> None:
        self._mailbox.release(self._agent, [message])

    async def _handle(self, message: Message) -> None:
        if message.notice and (notices.is_stop(message) or not self._target.is_worker):
            log_notice(self._spool.home, message)
            self._mailbox.ack(self._agent, [message.id])
            return
        if responder.is_closed_question(self._spool, self._agent, message):
            log.info("Passed over %s from %s: the question is closed.", message.id, message.from_agent)
            self._mailbox.ack(self._agent, [message.id])
            return
        with refusal_is_final():
            responder.check_chain(self._spool, self._agent, message)
        if why := responder.rate_limit_reason(self._spool, self._agent):
            raise Unavailable(why)
        with contextlib.ExitStack() as stack:
            try:
                folder = stack.enter_context(reply_files.empty_folder(self._spool))
            except AgentCommError as error:
                raise Unavailable(error.message) from None
            reply = await self._ask(message, folder)
            if reply_files.has_files(folder):
                reply = replace(reply or Reply(""), folder=folder)
            if reply is None:
                await self._store(lambda: self._mailbox.ack(self._agent, [message.id]))
                return
            with refusal_is_final("The work was done, but its reply was refused. "):
                sent = await self._reply(message, reply, folder)
        if sent:
            self.counts.replied += 1
            if sent.for_relay:
                (sent,) = await asyncio.to_thread(self._mailbox.dispatch, [sent])
            log.info(
                "Answered %s from %s.%s", message.id, message.from_agent, f" {sent.warning}" if sent.warning else ""
            )

    async def _store(self, outcome: Callable[[], T]) -> T:
        """A worker's turn may have taken an hour, so its outcome waits longer for the spool."""
        return await retry_if_busy(outcome, BUSY_TRIES if self._target.is_worker else 1)

    async def _reply(self, message: Message, reply: Reply, own_folder: Path) -> Sent | None:
        """Replies and acks. If the files cannot go, the text goes alone and says so, and the files are kept."""
        try:
            return await self._store(
                lambda: responder.answer(self._spool, self._agent, message, reply, self._leases.renew_if_due)
            )
        except AgentCommError as error:
            if reply.folder is None or isinstance(error, Busy):
                raise
            cause = error.message if error.code in _TOLD_TO_SENDER else "The bridge's log says why."
            kept = reply_files.keep(own_folder) if reply.folder == own_folder else reply.folder
            log.warning("The files of the reply to %s were not sent, and are kept in %s. %s", message.id, kept, error)
        note = f"[This reply's files were not sent, and are kept on the bridge's device. {cause}]"
        alone = replace(reply, body=f"{reply.body}\n\n{note}" if reply.body else note, folder=None)
        return await self._store(lambda: responder.answer(self._spool, self._agent, message, alone))

    async def _ask(self, message: Message, folder: Path) -> Reply | None:
        """The target's answer, unless the message is withdrawn first."""
        answering, stop = asyncio.create_task(self._ask_in_time(message, folder)), self._leases.stop_of(message)
        either: list[asyncio.Future[Any]] = [answering, stop]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                return answering.result()
            try:
                await self._target.stop(message, answering)
            except AgentCommError as error:
                log.warning("The work on %s cannot be stopped, and may be going on. %s", message.id, error)
            raise _Withdrawn
        finally:
            await end_all([answering])

    async def _ask_in_time(self, message: Message, folder: Path) -> Reply | None:
        try:
            async with asyncio.timeout(self._timeout):
                return await self._target.answer(message, folder)
        except TimeoutError:
            late = f"No answer came within {self._timeout:g} s (the bridge's --timeout)."
            if self._target.stops_when_cancelled:
                raise Failed(late) from None
            raise Unretryable(f"{late} The work may still be going on, so it was not started again.") from None
        except AgentCommError:
            raise
        except OSError as error:
            raise Unavailable(f"{error}. Check this device's temporary folder.") from None
        except Exception as error:
            # One odd message or answer must not end the bridge for all the others.
            raise unexpected_failure(message, error) from None

    def _nack(self, message: Message, reason: str | None, delay: float = 0) -> None:
        if warning := self._mailbox.nack(self._agent, message.id, reason, self._leases.drop(message).attempt, delay):
            log.warning("Gave back %s. %s", message.id, warning)


async def end_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancels tasks, and waits for their clean-up even if it is cancelled itself."""

    async def end(ending: list[asyncio.Task[Any]]) -> None:
        for task in ending:
            task.cancel()
        await asyncio.gather(*ending, return_exceptions=True)

    # As a task of its own, this runs after the others' first steps, before which they could not clean up.
    await subprocesses.to_the_end(end(list(tasks)))


def log_notice(home: Home, notice: Message) -> None:
    # A notice's body may quote mail, so it stays out of the log.
    log.warning("%s. To read this notice: %s", notice.subject, typed(home, "status", notice.id))


async def check(target: Target) -> None:
    try:
        async with asyncio.timeout(_CHECK_SECONDS):
            await target.check()
    except TimeoutError:
        raise Unavailable(f"No answer came within {_CHECK_SECONDS:g} s. Check that the target is running.") from None
    except Failed as error:
        raise Unavailable(error.message) from None


def run(target: Target, work: Coroutine[Any, Any, None]) -> bool:
    """Runs the work and closes the target. False if a signal stopped it."""
    names = ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()

    async def main() -> bool:
        task = asyncio.create_task(work)
        # Once, since a second signal must not cut short the ending of the target's work.
        stop = functools.cache(task.cancel)
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.push_async_callback(target.close)
            for name in names:
                # A signal that is ignored, as under nohup, stays so.
                if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
                    before = signal.signal(number, lambda *_: task.get_loop().call_soon_threadsafe(stop))
                    cleanup.callback(signal.signal, number, before)
            await asyncio.wait([task])
        return not task.cancelled() and task.result() is None

    return asyncio.run(main())


def __getattr__(name: str) -> Any:
    """Programs written for agentspool import `BridgeRunner` from this module too."""
    if name != "BridgeRunner":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from agent_comm.bridges.bridge_runner import BridgeRunner

    return BridgeRunner
