"""`bridge --a2a`: each message becomes a task, and each sender's conversation one context.

An A2A agent need not know a repeated message, so one that it may have had is not sent again:
- A note is stored before each send, and the task's id as soon as it is known. A later attempt follows that task.
- If the id never came, a later attempt searches for the task.
- If the task is not found, or has been forgotten, the message fails. Only a `retry` sends it again.
- It is sent again unasked only if the agent turned it away, says that its task failed, or declares that it drops
  repeats.
"""

import asyncio
import contextlib
import os
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from agent_comm.bridges import a2a_files
from agent_comm.bridges.a2a_wire import A2AClient, Declined, GatewayError, Throttled, has_message, mapping, mappings
from agent_comm.bridges.target import Failed, Target, Unavailable, Unretryable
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
# An agent may list a task only some time after it has taken the message.
_SEARCH_SECONDS = 30.0


@dataclass(frozen=True, slots=True)
class _Progress:
    """What has been done about one message. It is stored as a bridge's note."""

    failures: int = 0
    """How many of its tasks are over without a result. Each gives the next send a new id."""
    task: str | None = None
    sent_to: Json | None = None
    """The `contextId` and `taskId`, if any, of a send whose answer has not come."""
    asked: str | None = None
    """With a `taskId`, the `_status_mark` of that task before the send."""
    given_up: bool = False
    """The message has failed, so only a `retry` can have brought it back."""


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
        result = await self._outcome(message, context_key)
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
            cause = f"The A2A task ended as {state[:40] or 'unknown'}{f': {text[:400]}' if text else '.'}"
            afresh = _Progress(self._progress(message).failures + 1)
            if state != "failed":
                raise self._give_up(message, cause, afresh)
            self._save(message, afresh)
            raise Failed(cause)
        return Reply(text) if text.strip() else None

    def _progress(self, message: Message) -> _Progress:
        return _Progress(**responder.load_note(self._spool, self._key("mail", message.id)))

    def _save(self, message: Message, progress: _Progress) -> None:
        responder.save_note(self._spool, self._key("mail", message.id), asdict(progress))

    def _give_up(self, message: Message, cause: str, for_retry: _Progress) -> Unretryable:
        """Fails the message before it stores the note for a `retry`, which a restart would otherwise act on."""
        error = Unretryable(cause)
        responder.give_up(self._spool, self._agent, message, error.message)
        self._save(message, for_retry)
        return error

    def _message_id(self, message: Message, progress: _Progress) -> str:
        return self._key("task", message.id, progress.failures)

    async def _outcome(self, message: Message, context_key: str) -> Json:
        """The agent's answer, or the message's task once that has ended or waits for input."""
        progress, result = self._progress(message), None
        if not (id := progress.task or await self._search(message, progress)):
            result = await self._send(message, context_key, progress)
            if "parts" in result:
                return result
            id = str(result.get("id"))
        self._save(message, _Progress(progress.failures, id))
        self._note_task(message, id)
        result, pauses = result or await self._fetch(id), _pauses()
        while result and _state(result) in _RUNNING:
            await asyncio.sleep(next(pauses))
            with contextlib.suppress(Throttled):
                result = await self._fetch(id)
        if result is None:
            cause = f"The A2A agent no longer knows this message's task, and may have done the work. {_remedy(message)}"
            raise self._give_up(message, cause, _Progress(progress.failures + 1))
        return result

    async def _fetch(self, id: str) -> Json | None:
        """A task, or None if the agent does not know it."""
        try:
            return await self._client.task(id)
        except Declined as error:
            if not error.no_such_task:
                raise
            return None

    async def _search(self, message: Message, progress: _Progress) -> str | None:
        """The task of a send whose answer never came. None if the message may be sent. Raises if neither is known."""
        if (sent_to := progress.sent_to) is None:
            return None
        id, pauses = self._message_id(message, progress), _pauses()
        deadline = time.monotonic() + _SEARCH_SECONDS
        while True:
            task: Json = {}
            if asking := sent_to.get("taskId"):
                task = await self._fetch(asking) or {}
                if task and (_state(task) not in _INTERRUPTED or _status_mark(task) != progress.asked):
                    return str(asking)
            elif found := await self._client.task_with(id, sent_to.get("contextId")):
                return found
            # A task that has the message may go on showing its question until the agent's next step.
            if not has_message(task, id):
                if progress.given_up or (await self._client.endpoint()).drops_repeats:
                    return None
                if time.monotonic() >= deadline:
                    cause = "The A2A agent may have had this message, but its answer was lost and no task was found."
                    raise self._give_up(message, f"{cause} {_remedy(message)}", replace(progress, given_up=True))
            await asyncio.sleep(next(pauses))

    async def _send(self, message: Message, context_key: str, progress: _Progress) -> Json:
        parts: list[Json] = [{"text": f"Subject: {message.subject}"}] if message.subject else []
        # The SDK's agents refuse an empty text part.
        if message.body or not message.attachments:
            parts.append({"text": message.body})
        if message.payload_data:
            parts.append({"data": message.payload_data})
        parts += a2a_files.parts(message, self._spool.settings.limits)
        about = {key: value for key, value in message.to_dict().items() if key not in _IN_PARTS}
        id = self._message_id(message, progress)
        sent = {"messageId": id, "role": "ROLE_USER", "parts": parts, "metadata": {"agent-comm": about}}
        # An agent that is down must show it now: a send that fails cannot always be told from one that arrived.
        await self._client.endpoint(anew=True)
        known = {key: value for key, value in responder.load_note(self._spool, context_key).items() if value}
        asking = await self._fetch(known["taskId"]) if "taskId" in known else None
        if not (asking and _state(asking) in _INTERRUPTED):
            known.pop("taskId", None)
        self._note_task(message, known.get("taskId"))
        self._save(message, _Progress(progress.failures, None, known, _status_mark(asking) if asking else None))
        try:
            return await self._client.send(sent | known)
        except GatewayError:
            raise
        except (Declined, Unavailable) as error:
            self._save(message, progress)
            # The agent may have forgotten the task or the context, so the next attempt names one less.
            if known and isinstance(error, Declined):
                context = known.get("taskId") and known.get("contextId")
                responder.save_note(self._spool, context_key, {"contextId": context})
            raise


def _pauses() -> Iterator[float]:
    pause = _FIRST_POLL_SECONDS
    while True:
        yield pause
        pause = min(pause * 2, _MAX_POLL_SECONDS)


def _remedy(message: Message) -> str:
    return f"It was not sent again. To send it all the same: agent-comm retry {message.id}"


def _status_mark(task: Json) -> str:
    """A short text that changes whenever the task's status does."""
    status = mapping(task.get("status"))
    return str(uuid.uuid5(uuid.NAMESPACE_URL, ascii(status.get("timestamp") or status)))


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
