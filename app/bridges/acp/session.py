"""One conversation with a coding agent: a process of its own, and a session that outlives that process."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from agent_comm.bridges import subprocesses
from agent_comm.bridges.acp import sdk
from agent_comm.bridges.acp.program import Program
from agent_comm.bridges.acp.turns import Answer, Observer
from agent_comm.bridges.target import Failed, Unavailable
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.errors import quote

if TYPE_CHECKING:
    from agent_comm.bridges.acp.client import Client
    from agent_comm.bridges.acp.running_turn import Turn

log = logging.getLogger(__name__)

CANCEL_SECONDS = 5.0
RESUME_PAUSES = (0.0, 0.5, 2.0)
"""The seconds before each try to resume a session."""

_CANCEL_AGAIN_SECONDS = 1.0


class Session:
    def __init__(self, client: "Client", id: str, not_resumed: str | None, name: str, max_bytes: int) -> None:
        self.id = id
        self.not_resumed = not_resumed
        """Why the session that was asked for could not be resumed, so that this is a new one."""
        self._client, self._name, self._max_bytes = client, name, max_bytes
        self._running: tuple[Turn, asyncio.Task[Answer]] | None = None
        self._stopping: asyncio.Task[None] | None = None

    @classmethod
    async def open(
        cls,
        program: Program,
        folder: Path,
        tools: Sequence[str],
        resume: str | None,
        *,
        max_bytes: int,
    ) -> "Session":
        """Starts the agent and has it work in `folder`, with the MCP server whose command line is `tools`.

        `resume` is given up only if the agent says that it cannot have it, or fails on it in every try and yet opens a
        new session. After an error it is as good as before.
        """
        await sdk.load()
        from agent_comm.bridges.acp.client import NoSuchSession

        not_resumed = None
        for pause in RESUME_PAUSES if resume else ():
            assert resume
            await asyncio.sleep(pause)
            try:
                async with _started(program, folder) as client:
                    try:
                        await client.resume_session(resume, tools)
                    except NoSuchSession as error:
                        id = await client.new_session(tools)
                        return cls(client, id, error.message, program.name, max_bytes)
                    return cls(client, resume, None, program.name, max_bytes)
            except Failed as error:
                not_resumed = error.message
                log.info("A try to resume a session failed: %s", not_resumed)
        async with _started(program, folder) as client:
            return cls(client, await client.new_session(tools), not_resumed, program.name, max_bytes)

    @property
    def is_alive(self) -> bool:
        return self._client.is_alive

    async def prompt(self, text: str, files: Sequence[Attachment], observer: Observer) -> Answer:
        """Runs one turn, for as long as it takes. Cancelling this cancels the turn.

        An error closes the session, so that the next try has a fresh process, which also sees a new log-in.
        """
        from agent_comm.bridges.acp.running_turn import Turn
        from agent_comm.bridges.acp.updates import Updates

        assert self._running is None, "A session runs one turn at a time."
        turn = Turn(self.id, Updates(self._name, self._max_bytes), observer)
        # A task of its own, since the agent's reply to a cancelled turn must still be awaited.
        task = asyncio.create_task(self._client.prompt(turn, text, files))
        self._running, self._stopping = (turn, task), None
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            await self.interrupt()
            raise
        finally:
            self._running = None
        if self._stopping:
            await subprocesses.to_the_end(self._stopping)
            return Answer(turn.updates.answer, "cancelled")
        if task.exception():
            await self.close()
        return task.result()

    async def interrupt(self) -> None:
        """Makes a running `prompt` return `cancelled`, and ends the process if the agent does not stop in time."""
        if self._running:
            turn, task = self._running
            if self._stopping is None and not (task.done() and not task.exception()):
                self._stopping = asyncio.create_task(self._stop(turn, task))
            if self._stopping:
                await subprocesses.to_the_end(self._stopping)

    async def close(self) -> None:
        """Ends the agent and all that it started. The session can be resumed later."""
        try:
            await self.interrupt()
        finally:
            await self._client.close()

    async def _stop(self, turn: "Turn", task: asyncio.Task[Answer]) -> None:
        try:
            async with asyncio.timeout(CANCEL_SECONDS):
                while not task.done():
                    # Said again, because an agent may miss a cancellation that comes just after the prompt.
                    await self._client.cancel(self.id)
                    await turn.end()
                    await asyncio.wait([task], timeout=_CANCEL_AGAIN_SECONDS)
        except TimeoutError:
            log.warning("%s did not stop its turn within %g s, so its process is ended.", self._name, CANCEL_SECONDS)
            await self._client.kill("did not stop its turn")
            await asyncio.wait([task])
        if task.exception():
            await self._client.close()


async def check(program: Program, folder: Path) -> str:
    """Returns the agent's name and version if it could take a prompt, and raises Unavailable if not. Sends none."""
    await sdk.load()
    try:
        async with _started(program, folder) as client:
            await client.check_login()
            await client.new_session(())
    except Failed as error:
        raise Unavailable(error.message) from None
    await client.close()
    return client.title


@contextlib.asynccontextmanager
async def _started(program: Program, folder: Path) -> AsyncIterator["Client"]:
    """A new process of the agent, which is left running unless the block fails."""
    from agent_comm.bridges.acp.client import Client

    if not folder.is_dir():
        raise Unavailable(f"The folder {quote(str(folder))} does not exist. Make it, or give --cwd another.")
    client = await Client.start(program, folder.absolute())
    try:
        yield client
    except BaseException:
        await client.close()
        raise
