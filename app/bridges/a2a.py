"""`bridge --a2a`: each message becomes a task, and each sender's conversation one context."""

import asyncio
import contextlib
import os
import uuid
from pathlib import Path
from typing import Any

from agent_comm.bridges import a2a_files
from agent_comm.bridges.a2a_wire import A2AClient, Declined, Throttled, mapping, mappings
from agent_comm.bridges.target import Failed, Target, Unretryable
from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import files
from agent_comm.node.errors import InvalidInput
from agent_comm.node.mail import responder
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.responder import Reply
from agent_comm.node.spool.database import Spool

_RUNNING = ("submitted", "working")
_INTERRUPTED = ("input_required", "auth_required")
_IN_PARTS = ("body", "payload_data", "attachments")
_FIRST_POLL_SECONDS = 0.2
# OpenClaw allows 30 requests a minute.
_MAX_POLL_SECONDS = 5.0
# For a task's id to come, and then for the answer to its cancellation
_STOP_SECONDS = 5.0


def read_token(file: str | None) -> str:
    """The bearer token, from a file or a variable. On the command line, other users could read it."""
    try:
        text = files.read_text(Path(file).expanduser()) if file else os.getenv("AGENT_COMM_A2A_TOKEN", "")
    except (OSError, UnicodeDecodeError) as error:
        raise InvalidInput(f"Cannot read the token file: {error}. Save the token alone, as UTF-8 text.") from None
    token = text.strip().strip("\"'").removeprefix("Bearer ").strip()
    if (file and not token) or not all("!" <= character <= "~" for character in token):
        raise InvalidInput(f"{file or 'AGENT_COMM_A2A_TOKEN'} must hold the token alone: one word of ASCII.")
    return token


class A2A(Target):
    stops_when_cancelled = False

    def __init__(self, spool: Spool, agent: str, url: str, token: str) -> None:
        self._spool = spool
        self._agent = agent
        self._client = A2AClient(url, token, spool.settings.limits.request_bytes)
        self._task_ids: dict[str, asyncio.Future[str]] = {}
        """By message that is being answered: the id of its task, once the agent has given it."""
        self.description = f"the A2A agent at {self._client.url}"

    async def close(self) -> None:
        await self._client.close()

    async def check(self) -> None:
        """Asks for a task that does not exist, which tests the endpoint and the token, and starts no work."""
        with contextlib.suppress(Declined):
            await self._client.task(str(uuid.uuid4()))

    def _key(self, *parts: object) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_URL, dumps([str(self._client.url), self._agent, *parts])))

    async def answer(self, message: Message, folder: Path) -> Reply | None:
        self._task_ids[message.id] = asyncio.get_running_loop().create_future()
        try:
            return await self._answer(message, folder)
        finally:
            del self._task_ids[message.id]

    async def stop(self, message: Message, answering: asyncio.Task[Reply | None]) -> None:
        task_id = self._task_ids[message.id]
        either: list[asyncio.Future[Any]] = [task_id, answering]
        await asyncio.wait(either, timeout=_STOP_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if answering.done():
            return
        if not task_id.done():
            raise Failed("The A2A agent has not said which task it is.")
        answering.cancel()
        known = responder.load_note(self._spool, context_key := self._context_key(message))
        responder.save_note(self._spool, context_key, known | {"taskId": None})
        try:
            async with asyncio.timeout(_STOP_SECONDS):
                await self._client.cancel(task_id.result())
        except TimeoutError:
            raise Failed(f"The A2A agent did not answer the cancellation within {_STOP_SECONDS:g} s.") from None

    def _note_task(self, message: Message, id: object) -> None:
        if id and not self._task_ids[message.id].done():
            self._task_ids[message.id].set_result(str(id))

    def _context_key(self, message: Message) -> str:
        """With the sender in the key, nobody enters another's context by naming their conversation."""
        return self._key("thread", *responder.author(self._spool, message), message.conversation_id)

    async def _answer(self, message: Message, folder: Path) -> Reply | None:
        context_key = self._context_key(message)
        task_key = self._key("mail", message.id)
        note = responder.load_note(self._spool, task_key)
        failures = note.get("failures", 0)
        result = await self._resume(note.get("task")) or await self._start(message, context_key, failures)
        if _state(result) in _RUNNING:
            self._note_task(message, result.get("id"))
            responder.save_note(self._spool, task_key, {"failures": failures, "task": str(result.get("id"))})
            result = await self._follow(result)
        state = _state(result)
        waiting = result.get("id") if state in _INTERRUPTED else None
        responder.save_note(self._spool, context_key, {"contextId": result.get("contextId"), "taskId": waiting})
        writer = a2a_files.Writer(folder, self._spool.settings.limits)
        closing = mapping(mapping(result.get("status")).get("message"))
        if "parts" in result:
            text = _text(result, writer)
        elif state == "completed":
            artifacts = [_text(artifact, writer) for artifact in mappings(result.get("artifacts"))]
            closing_text = _text(closing, writer)
            text = "\n".join(filter(None, artifacts)) or closing_text
            # Some agents answer only in the task's history.
            last = (mappings(result.get("history")) or [{}])[-1]
            if not (text or writer.count) and last.get("role") in ("ROLE_AGENT", "agent"):
                text = _text(last, writer)
        elif state in _INTERRUPTED:
            text = _text(closing, writer) or f"The task waits: {state.replace('_', ' ')}."
        else:
            text = _text(closing, writer)
            responder.save_note(self._spool, task_key, {"failures": failures + 1})
            failure = Failed if state == "failed" else Unretryable
            raise failure(f"The A2A task ended as {state[:40] or 'unknown'}{f': {text[:400]}' if text else '.'}")
        return Reply(text) if text.strip() else None

    async def _resume(self, task: str | None) -> Json | None:
        """The task that an earlier attempt left running, if the agent still has it."""
        try:
            return await self._client.task(task) if task else None
        except Declined as error:
            if not error.no_such_task:
                raise
            return None

    async def _start(self, message: Message, context_key: str, failures: int) -> Json:
        """Sends the message. Its id changes only after a known failure, so an agent that drops repeats works once."""
        parts: list[Json] = [{"text": f"Subject: {message.subject}"}] if message.subject else []
        # The SDK's agents refuse an empty text part.
        if message.body or not message.attachments:
            parts.append({"text": message.body})
        if message.payload_data:
            parts.append({"data": message.payload_data})
        parts += a2a_files.parts(message, self._spool.settings.limits)
        about = {key: value for key, value in message.to_dict().items() if key not in _IN_PARTS}
        id = self._key("task", message.id, failures)
        sent = {"messageId": id, "role": "ROLE_USER", "parts": parts, "metadata": {"agent-comm": about}}
        known = {key: value for key, value in responder.load_note(self._spool, context_key).items() if value}
        self._note_task(message, known.get("taskId"))
        try:
            return await self._client.send(sent | known)
        except Declined:
            # The agent may have forgotten the task or the context, so the next attempt names one less.
            if known:
                context = known.get("taskId") and known.get("contextId")
                responder.save_note(self._spool, context_key, {"contextId": context})
            raise

    async def _follow(self, task: Json) -> Json:
        pause = _FIRST_POLL_SECONDS
        while _state(task) in _RUNNING:
            await asyncio.sleep(pause)
            pause = min(pause * 2, _MAX_POLL_SECONDS)
            with contextlib.suppress(Throttled):
                task = await self._client.task(str(task.get("id")))
        return task


def _state(task: Json) -> str:
    """The task's state in one form: 1.0's TASK_STATE_INPUT_REQUIRED and 0.3's input-required are input_required."""
    return str(mapping(task.get("status")).get("state", "")).lower().removeprefix("task_state_").replace("-", "_")


def _text(holder: Json, writer: a2a_files.Writer) -> str:
    """The text of a message's or an artifact's parts. Its files go to the writer."""
    return "\n".join(filter(None, (_part(part, writer) for part in mappings(holder.get("parts")))))


def _part(part: Json, writer: a2a_files.Writer) -> str:
    if "text" in part:
        return str(part["text"] or "")
    if "data" in part:
        return dumps(part["data"])
    return writer.write(part)
