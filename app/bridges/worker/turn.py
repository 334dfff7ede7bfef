"""One running turn: its time limit, its permission requests, its last step, and its interruption."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from agent_comm.bridges.acp.session import Session
from agent_comm.bridges.acp.turns import Answer, ToolCall
from agent_comm.bridges.target import Unretryable
from agent_comm.bridges.worker import permissions, prompts
from agent_comm.bridges.worker.options import Options
from agent_comm.bridges.worker.records import Record
from agent_comm.node.agents.activity import Activity
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool.database import Spool

log = logging.getLogger(__name__)

# A wait for the person stops the turn's clock, so this is what ends a model that keeps asking.
MAX_DENIALS = 20


class Turn:
    def __init__(self, spool: Spool, agent: str, options: Options, record: Record, purpose: str) -> None:
        self.folder = options.folder
        self.interruption: str | None = None
        """Why the turn was told to stop."""
        self.is_withdrawn = False
        """Whether that was because its message is no longer wanted."""
        self.has_acted = False
        self._spool, self._agent, self._options, self._record = spool, agent, options, record
        self._purpose = purpose
        self._step = f"Starting {options.program.name}"
        self._asking: list[str] = []
        self._denials = 0
        self._denials_before = 0
        """How many of them came before the latest prompt."""
        self._to_tell: list[str] = []
        self._seconds_left = options.turn_seconds
        self._timeout: asyncio.Timeout | None = None
        self._interrupted = asyncio.Event()

    @property
    def state(self) -> tuple[Activity, str]:
        """Its activity and last step."""
        return ("blocked", f"Waiting for permission to {self._asking[0]}") if self._asking else ("working", self._step)

    def step(self, text: str) -> None:
        self._step, self.has_acted = text, True

    def interrupt(self, why: str) -> None:
        self.interruption = self.interruption or why
        self._interrupted.set()

    def withdraw(self) -> None:
        self.is_withdrawn = True
        self.interrupt("its message was cancelled")

    async def run(self, session: Session, prompt: str, files: Sequence[Attachment]) -> Answer:
        """Prompts the agent, and again after a denial that came with the person's words or that ended its turn."""
        self._step = "Thinking"
        try:
            async with asyncio.timeout(self._seconds_left) as self._timeout:
                answer = await self._prompt(session, prompt, files)
                # ACP has no way to give a reason with a denial.
                while (self._to_tell or self._was_ended_by_denial(answer)) and not self.interruption:
                    prompt, self._to_tell = prompts.after_denials(self._to_tell), []
                    answer = await self._prompt(session, prompt, ())
                return answer
        except TimeoutError:
            raise Unretryable(
                f"{self._options.program.name} did not finish within {self._options.turn_seconds:g} s (the bridge's "
                "--timeout), and was stopped. Its session is kept, so more mail in this conversation lets it go on."
            ) from None
        finally:
            self._timeout = None
            # What the person wrote must outlast an interruption or a crash.
            for text in self._to_tell:
                self._record.tell(text)

    def _was_ended_by_denial(self, answer: Answer) -> bool:
        """Codex offers no way to deny a command or an edit but to cancel the turn."""
        return answer.stop_reason == "cancelled" and self._denials_before < self._denials < MAX_DENIALS

    async def _prompt(self, session: Session, prompt: str, files: Sequence[Attachment]) -> Answer:
        async def interrupt_when_told() -> None:
            await self._interrupted.wait()
            await session.interrupt()

        if self.interruption:
            return Answer("", "cancelled")
        self._denials_before = self._denials
        watching = asyncio.create_task(interrupt_when_told())
        try:
            return await session.prompt(prompt, files, self)
        finally:
            watching.cancel()

    async def permit(self, call: ToolCall) -> bool:
        self.has_acted = True
        readable = [Path(folder) for folder in self._record.file_folders]
        policy, conversation = self._options.policy, self._record.conversation
        verdict = await permissions.decide(
            self._spool, self._agent, policy, call, self.folder, readable, self._waiting, conversation, self._purpose
        )
        if not verdict.allowed:
            self._denials += 1
            log.info("Denied a request to %s in %s. %s", verdict.summary, conversation, verdict.reason)
            self._record.remark(f"The agent was not allowed to {verdict.summary}. {verdict.reason}".strip())
            if verdict.words:
                self._to_tell.append(prompts.denial(verdict.summary, verdict.words))
        return verdict.allowed

    @contextlib.contextmanager
    def _waiting(self, summary: str) -> Iterator[None]:
        """Shows the turn as blocked, and stops its clock. Raises if the person is not to be asked again."""
        if self._denials >= MAX_DENIALS:
            raise AgentCommError(f"{MAX_DENIALS} requests had been denied in this turn.", code="limit_exceeded")
        now = asyncio.get_running_loop().time
        if self._timeout and not self._timeout.expired() and (deadline := self._timeout.when()) is not None:
            self._seconds_left = deadline - now()
            self._timeout.reschedule(None)
        self._asking.append(summary)
        try:
            yield
        finally:
            self._asking.remove(summary)
            if self._timeout and not self._timeout.expired() and not self._asking:
                self._timeout.reschedule(now() + self._seconds_left)
