"""The live sessions of a worker, each with its agent's process: at most so many, and none idle for long."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from agent_comm.bridges.acp.session import Session


class Sessions:
    def __init__(self, limit: int, idle_seconds: float) -> None:
        self._limit, self._idle_seconds = limit, idle_seconds
        self._in_use = 0
        # The longest idle comes first.
        self._idle: dict[str, tuple[Session, asyncio.TimerHandle]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def is_warm(self, conversation: str) -> bool:
        return conversation in self._idle

    @contextlib.asynccontextmanager
    async def use(self, conversation: str, open: Callable[[], Awaitable[Session]]) -> AsyncIterator[Session]:
        """The conversation's session, which is opened if need be. An error in the block ends its process."""
        if self.is_warm(conversation) and not self._idle[conversation][0].is_alive:
            self.end(conversation)
        session = self._take(conversation) if self.is_warm(conversation) else None
        self._in_use += 1
        try:
            if session is None:
                while self._idle and self._in_use + len(self._idle) > self._limit:
                    self.end(next(iter(self._idle)))
                await self.ended()
                session = await open()
            yield session
        except BaseException:
            if session is not None:
                self._close(session)
            raise
        else:
            timer = asyncio.get_running_loop().call_later(self._idle_seconds, self.end, conversation)
            self._idle[conversation] = session, timer
        finally:
            self._in_use -= 1

    def _take(self, conversation: str) -> Session:
        session, timer = self._idle.pop(conversation)
        timer.cancel()
        return session

    def end(self, conversation: str) -> None:
        """Begins to end the process of an idle session. The session can be resumed in another."""
        if self.is_warm(conversation):
            self._close(self._take(conversation))

    def _close(self, session: Session) -> None:
        self._closing.add(task := asyncio.create_task(session.close()))
        task.add_done_callback(self._closing.discard)

    async def ended(self) -> None:
        """Waits for the processes that are being ended."""
        if self._closing:
            await asyncio.wait(self._closing)

    async def close(self) -> None:
        for conversation in list(self._idle):
            self.end(conversation)
        await self.ended()
