"""A `Bridge` as a target. Its methods block, so they run in other threads than the runner's event loop."""

import asyncio
import contextlib
import logging
import queue
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from agent_comm.bridges import subprocesses
from agent_comm.bridges.bridge import Bridge, BridgeResult
from agent_comm.bridges.target import Failed, Target, Unavailable, Unretryable, unexpected_failure
from agent_comm.message_types import MessageV2, from_message
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.responder import Reply

log = logging.getLogger(__name__)

# On Windows, Ctrl+C does not interrupt a wait for a lock, and is noticed only when that ends.
_WAIT_SECONDS = 0.5
T = TypeVar("T")


class Calls:
    """An executor that has no threads of its own: each thread that is to make calls lends itself through `serve`."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()

    async def make(self, call: Callable[[], T]) -> T:
        result: Future[T] = Future()
        self._waiting.put((result, call))
        return await asyncio.wrap_future(result)

    def serve(self) -> None:
        """Makes calls until `close`. A KeyboardInterrupt or SystemExit in one is raised here, and leaves it open."""
        while entry := self._next():
            result, call = entry
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(call())
                except Exception as error:
                    result.set_exception(error)
        # For the next thread
        self.close()

    def _next(self) -> tuple[Future[Any], Callable[[], Any]] | None:
        while True:
            with contextlib.suppress(queue.Empty):
                return self._waiting.get(timeout=_WAIT_SECONDS)

    def close(self) -> None:
        self._waiting.put(None)


class InProcess(Target):
    keeps_conversations = False

    def __init__(self, bridge: Bridge, calls: Calls) -> None:
        self._bridge, self._calls = bridge, calls
        self._forwarding: dict[str, MessageV2] = {}
        """By id, the messages that are with `forward`, and that `cancel` has not been called for."""
        self.description = type(bridge).__name__

    async def answer(self, message: Message, folder: Path) -> Reply | None:
        if not await self._calls.make(self._is_available):
            raise Unavailable(f"{self.description} is not available.")
        given = self._forwarding[message.id] = from_message(message)
        vars(given)["reply_dir"] = folder
        try:
            return await self._calls.make(lambda: self._forward(message, given))
        except asyncio.CancelledError:
            await subprocesses.to_the_end(self._cancel(message))
            raise
        finally:
            self._forwarding.pop(message.id, None)

    async def stop(self, message: Message, answering: asyncio.Task[Reply | None]) -> None:
        """A thread cannot be ended from outside, so the message keeps its slot until `forward` returns."""
        if message.id in self._forwarding:
            await self._cancel(message)
            await asyncio.wait([answering])

    async def _cancel(self, message: Message) -> None:
        try:
            if given := self._forwarding.pop(message.id, None):
                await asyncio.to_thread(self._bridge.cancel, given)
        except Exception:
            log.exception("%s.cancel failed on %s", self.description, message.id)

    def _is_available(self) -> bool:
        try:
            return bool(self._bridge.is_available())
        except Exception:
            log.exception("%s.is_available failed", self.description)
            return False

    def _forward(self, message: Message, given: MessageV2) -> Reply | None:
        try:
            result: object = self._bridge.forward(given)
        except Exception as error:
            # Even an OSError or an AgentCommError is the bridge's own, and says nothing about this node.
            raise unexpected_failure(message, error) from None
        if not isinstance(result, BridgeResult):
            raise Unretryable(f"{self.description}.forward returned {type(result).__name__}, and not a BridgeResult.")
        if not result.success:
            raise (Failed if result.retry else Unretryable)(str(result.error or "The bridge gave no reason."))
        text = result.reply_text or ""
        if not (str(text).strip() or result.payload_type or result.payload_data):
            return None
        return Reply(text, result.payload_type, result.payload_data)
