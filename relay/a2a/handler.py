"""A2A's operations, as the SDK's request handler. They only translate: node/a2a/ has the rules."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator
from functools import partial
from typing import Any, NoReturn, TypeVar

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils import errors
from a2a.utils.task import validate_history_length
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Scope

from agent_comm.node import advice
from agent_comm.node.a2a import callers, reading, sending
from agent_comm.node.a2a.callers import Caller
from agent_comm.node.a2a.tasks import Task
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import cancelling
from agent_comm.node.spool.doorbell import Bell
from agent_comm.relay import slow_reads
from agent_comm.relay.a2a import cards, parts, waiting
from agent_comm.relay.context import Relay
from agent_comm.relay.http.errors import for_caller

T = TypeVar("T")

_DEFAULT_PAGE_SIZE = 50
# A2A has no error for any other refusal, such as a rate limit. Those get their HTTP status.
_ERRORS: dict[str, type[errors.A2AError]] = {
    "unknown_task": errors.TaskNotFoundError,
    "not_cancelable": errors.TaskNotCancelableError,
    **dict.fromkeys(("unsupported", "already_answered", "question_closed"), errors.UnsupportedOperationError),
    **dict.fromkeys(("invalid_input", "limit_exceeded", "conflict"), errors.InvalidParamsError),
}


class Call(RequestHandler):
    """One request of an admitted caller. What it puts on `held` is freed once its response has been sent."""

    def __init__(self, relay: Relay, caller: Caller, url: str, held: contextlib.ExitStack) -> None:
        self._relay, self._spool = relay, relay.spool
        self._caller, self._url, self._held = caller, url, held
        self._refusal: AgentCommError | None = None

    async def answer(self, scope: Scope, body: bytes) -> Response:
        async def receive() -> Message:
            return {"type": "http.request", "body": body}

        response = await JsonRpcDispatcher(self, enable_v0_3_compat=True).handle_requests(Request(scope, receive))
        if self._refusal:
            raise self._refusal
        return response

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except AgentCommError as error:
            if error.code in _ERRORS:
                raise _ERRORS[error.code](advice.for_outsider(error.message)) from None
            # A stream that has begun can only end in an error event.
            self._refusal = error
            raise errors.InternalError(for_caller(error).message) from None

    async def _run(self, work: Callable[..., T], *arguments: Any) -> T:
        with self._translating():
            return await asyncio.to_thread(work, *arguments)

    async def _get(self, id: str) -> Task:
        return await self._run(reading.get, self._spool, self._caller, id)

    async def _write(self, task: Task, history_length: int | None = None) -> types.Task:
        return await self._run(parts.Writer(self._spool, self._url).task, task, history_length)

    def _take_place(self) -> Bell:
        with self._translating():
            return self._held.enter_context(waiting.place(self._relay, self._caller))

    async def _news(self, task: Task, bell: Bell) -> Task:
        """Waits until a task has changed. A receipt rings no doorbell, and is seen at the bell's next look."""
        while not (now := await self._get(task.id)).differs_from(task):
            if self._relay.stopping.is_set():
                with self._translating():
                    raise slow_reads.stopping()
            await bell.wait_async()
        return now

    async def _submit(self, params: types.SendMessageRequest) -> Task:
        if params.configuration.HasField("task_push_notification_config"):
            _no_push()
        validate_history_length(params.configuration)
        return await self._run(lambda: sending.submit(self._spool, self._caller, parts.incoming(params.message)))

    async def on_message_send(self, params: types.SendMessageRequest, context: ServerCallContext) -> types.Task:
        # The place is taken first, so that a refusal means that nothing was sent.
        bell = None if params.configuration.return_immediately else self._take_place()
        task = await self._submit(params)
        while bell and task.is_running:
            task = await self._news(task, bell)
        return await self._write(task, _history_length(params.configuration))

    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        bell = self._take_place()
        task = await self._submit(params)
        yield await self._write(task, _history_length(params.configuration))
        async for event in self._updates(task, bell):
            yield event

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        if (task := await self._get(params.id)).has_ended:
            raise errors.UnsupportedOperationError(f"The task {task.id} has ended. Fetch it with GetTask.")
        bell = self._take_place()
        yield await self._write(task)
        async for event in self._updates(task, bell):
            yield event

    async def _updates(self, task: Task, bell: Bell) -> AsyncGenerator[Event]:
        """The events until a task has ended or needs input."""
        while task.is_running:
            had, task = {reply.id for reply in task.results}, await self._news(task, bell)
            writer = parts.Writer(self._spool, self._url)
            ids: dict[str, Any] = {"task_id": task.id, "context_id": task.context_id}
            for artifact in await self._run(writer.artifacts, task, [r for r in task.results if r.id not in had]):
                yield types.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **ids)
            yield types.TaskStatusUpdateEvent(status=await self._run(writer.status, task), **ids)

    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        validate_history_length(params)
        return await self._write(await self._get(params.id), _history_length(params))

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        validate_history_length(params)
        with self._translating():
            return await slow_reads.run(self._relay, "a2a", partial(self._page, params))

    def _page(self, params: types.ListTasksRequest) -> types.ListTasksResponse:
        size = reading.page_size(params.page_size) if params.HasField("page_size") else _DEFAULT_PAGE_SIZE
        state = parts.state_name(params.status) if params.status else ""
        since = params.status_timestamp_after.ToMilliseconds() / 1000
        found = reading.listed(self._spool, self._caller, params.context_id, state, since, params.page_token)
        writer = parts.Writer(self._spool, self._url)
        page = types.ListTasksResponse(page_size=size, total_size=found.total)
        for count, task in enumerate(found.rest, 1):
            page.tasks.append(writer.task(task, _history_length(params), with_artifacts=params.include_artifacts))
            if (count == size or writer.is_full) and count < len(found.rest):
                page.next_page_token = reading.page_token(task)
                break
        return page

    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        task = await self._run(sending.cancel, self._spool, self._caller, params.id)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(cancelling.WAIT_SECONDS):
                while task.is_being_cancelled:
                    task = await self._news(task, Bell(cancelling.LOOK_SECONDS))
        with self._translating():
            return await self._write(sending.check_cancelled(task))

    async def on_get_extended_agent_card(
        self, params: types.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> types.AgentCard:
        return cards.card(self._url, await self._run(callers.served, self._spool, self._caller))

    async def _on_push(self, params: object, context: ServerCallContext) -> NoReturn:
        _no_push()

    on_create_task_push_notification_config = on_get_task_push_notification_config = _on_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _on_push


def _no_push() -> NoReturn:
    raise errors.PushNotificationNotSupportedError("The relay calls no URL. Use SubscribeToTask or GetTask.")


def _history_length(
    params: types.SendMessageConfiguration | types.GetTaskRequest | types.ListTasksRequest,
) -> int | None:
    return params.history_length if params.HasField("history_length") else None
