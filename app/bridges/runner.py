"""What every bridge does with a message: lease, renew while the target works, then reply and ack, or nack.

Nothing else runs on its event loop, so the mailbox is called without a thread. A stop can therefore never fall
between taking a lease and recording it in `_held`.
"""

import asyncio
import contextlib
import functools
import logging
import signal
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from agent_comm.bridges import reply_files
from agent_comm.bridges.target import (
    BUSY_TRIES,
    Failed,
    Target,
    Unavailable,
    Unretryable,
    refusal_is_final,
    retry_if_busy,
)
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import inbox, responder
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


class Runner:
    def __init__(
        self, spool: Spool, agent: str, target: Target, *, timeout: float | None = 600, pause: float = 5
    ) -> None:
        self.counts = Counts()
        self._takes_mail = True
        self._spool = spool
        self._mailbox = SqliteMailbox(spool)
        self._agent = agent
        self._target = target
        self._timeout = timeout
        self._pause = pause
        self._held: dict[str, Message] = {}
        self._renewal_seconds = min(spool.settings.lease_seconds / 4, 60)
        self._renewed_at = time.monotonic()

    def is_busy(self) -> bool:
        return bool(self._held)

    def stop_taking_mail(self) -> None:
        self._takes_mail = False

    async def once(self) -> None:
        """Answers the mail that waits now. Failures are nacked only at the end, so each message is tried once."""
        failures: list[tuple[Message, str]] = []
        with self._renewing():
            try:
                # This ends lapsed leases, so that their messages are counted.
                inbox.has_mail(self._spool, self._agent)
                for _ in range(inbox.count_waiting(self._spool, self._agent, exactly=True)):
                    await self._next(lambda message, reason: failures.append((message, reason)))
            finally:
                for message, reason in failures:
                    self._nack(message, reason)

    async def forever(self) -> None:
        """Answers mail until it is cancelled. It backs off while the target or the spool is unavailable."""
        pause = self._pause
        answer_next = functools.partial(self._next, functools.partial(self._nack, delay=pause))
        with self._renewing():
            while True:
                try:
                    await self._mailbox.wait_for_mail(self._agent, answer_next, MAX_PAUSE_SECONDS)
                    pause = self._pause
                except AgentCommError as error:
                    if not isinstance(error, Unavailable) and error.code not in TRANSIENT:
                        raise
                    self._held.clear()
                    log.warning("%s Mail waits; trying again in %g s.", error, pause)
                    await asyncio.sleep(pause)
                    pause = max(self._pause, min(pause * 2, MAX_PAUSE_SECONDS))

    async def _next(self, try_later: Callable[[Message, str], None]) -> bool:
        """Leases and handles one message. False if there was none."""
        # A target that never waits, such as the echo, would otherwise keep a stop from being heard.
        await asyncio.sleep(0)
        if not (self._takes_mail and (taken := self._mailbox.take(self._agent, 1))):
            return False
        self._held[taken[0].id] = taken[0]
        await self._work_on(taken[0], try_later)
        return True

    async def _work_on(self, message: Message, try_later: Callable[[Message, str], None]) -> None:
        """Handles a held message, and ends its lease whatever the outcome. Raises Unavailable if it was given back."""
        try:
            await self._handle(message)
        except asyncio.CancelledError:
            # An error must not take the stop's place. The lease then runs out by itself.
            with contextlib.suppress(AgentCommError):
                self._nack(message, "The bridge was stopped while it worked on this.")
            raise
        except Unavailable as error:
            self._renew()
            self._release(self._held.pop(message.id), error)
            raise
        except Failed as error:
            # A lease that has lapsed could not be ended with its cause.
            self._renew()
            self.counts.failed += 1
            log.warning("%s from %s, attempt %d: %s", message.id, message.from_agent, message.attempt, error)
            if isinstance(error, Unretryable):
                responder.give_up(self._spool, self._agent, self._held.pop(message.id), error.message)
            else:
                try_later(message, error.message)
        else:
            self.counts.processed += 1
            del self._held[message.id]

    def _release(self, message: Message, cause: Unavailable) -> None:
        self._mailbox.release(self._agent, [message])

    async def _handle(self, message: Message) -> None:
        if message.notice and not self._target.is_worker:
            log_notice(message)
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
                lambda: responder.answer(self._spool, self._agent, message, reply, self._renew_if_due)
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
            log.exception("The bridge failed on %s", message.id)
            raise Failed(f"The bridge failed unexpectedly ({type(error).__name__}). See its log.") from None

    def _nack(self, message: Message, reason: str, delay: float = 0) -> None:
        self._held.pop(message.id, None)
        self._mailbox.nack(self._agent, message.id, reason, message.attempt, delay)

    def _renew(self) -> None:
        self._renewed_at = time.monotonic()
        try:
            if self._held:
                responder.keep_leases(self._spool, self._agent, self._held.values())
                # This keeps the agent shown as active.
                inbox.has_mail(self._spool, self._agent)
        except AgentCommError as error:
            log.warning("%s", error)

    def _renew_if_due(self, *_: object) -> None:
        """Called while a reply's files are copied, which holds up the event loop and may outlast a lease."""
        if time.monotonic() - self._renewed_at >= self._renewal_seconds:
            self._renew()

    @contextlib.contextmanager
    def _renewing(self) -> Iterator[None]:
        async def renew() -> None:
            while True:
                await asyncio.sleep(self._renewal_seconds)
                self._renew()

        task = asyncio.create_task(renew())
        try:
            yield
        finally:
            task.cancel()


def log_notice(notice: Message) -> None:
    # A notice's body may quote mail, so it stays out of the log.
    log.warning("%s. To read this notice: agent-comm status %s", notice.subject, notice.id)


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
