"""A running turn, whose requests for permission are put to its observer one at a time."""

import asyncio
import logging

from agent_comm.bridges.acp.turns import Observer, ToolCall
from agent_comm.bridges.acp.updates import Updates

log = logging.getLogger(__name__)


class Turn:
    def __init__(self, session_id: str, updates: Updates, observer: Observer) -> None:
        self.session_id, self.updates, self.observer = session_id, updates, observer
        self.step = ""
        self.is_over = False
        self._questions: set[asyncio.Task[bool]] = set()
        self._asking = asyncio.Lock()

    async def permit(self, call: ToolCall) -> bool | None:
        """The observer's verdict, or None if the turn ended first."""
        if self.is_over:
            return None
        question = asyncio.create_task(self._ask(call))
        self._questions.add(question)
        question.add_done_callback(self._questions.discard)
        try:
            await asyncio.wait([question])
        except asyncio.CancelledError:
            self._withdraw(question)
            raise
        return None if question.cancelled() or self.is_over else question.result()

    async def end(self) -> None:
        """Withdraws the open questions, and takes no more."""
        self.is_over = True
        for question in self._questions:
            self._withdraw(question)
        if self._questions:
            await asyncio.wait(self._questions)

    @staticmethod
    def _withdraw(question: asyncio.Task[bool]) -> None:
        # A second cancellation would break into the observer's clean-up.
        if not question.cancelling():
            question.cancel()

    async def _ask(self, call: ToolCall) -> bool:
        async with self._asking:
            try:
                return await self.observer.permit(call)
            except Exception:
                log.exception("A request for permission could not be decided, and is denied.")
                return False
