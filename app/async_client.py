"""Client for asyncio. Short calls run in a thread; waits hold no thread and lease nothing, so they can be cancelled."""

import asyncio
import functools
import inspect
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar

from agent_comm.client import Client
from agent_comm.node import validation
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import cancelling
from agent_comm.node.mail.messages import Message

if TYPE_CHECKING:
    from agent_comm.node.pools.results import Result

log = logging.getLogger("agent_comm")


P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class _Method(Protocol[P, R_co]):
    def __call__(_, self: Client, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


def _arguments_of(
    model: Callable[P, Client],
) -> "Callable[[Callable[..., None]], Callable[Concatenate[AsyncClient, P], None]]":
    """Shows the constructor to people and type checkers with Client's arguments."""
    return lambda construct: functools.wraps(Client.__init__)(construct)


def _threaded(model: _Method[P, R]) -> "Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, R]]":
    """A method of Client that does not wait for mail, with the same arguments and documentation."""

    @functools.wraps(model)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self._run(lambda client: model(client, *args, **kwargs))

    return method


class AsyncClient:
    """Client, with every method awaited. It opens the home and registers its agent on entry, or on first use.

    Cancelling `poll` or `ask` loses no mail. Any other call that is cancelled may still take effect.
    """

    @_arguments_of(Client)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        inspect.signature(Client).bind(*args, **kwargs)
        self._make = functools.partial(Client, *args, **kwargs)
        self._client: Client | None = None
        self._opening = threading.Lock()
        self._closed = False
        self._unfinished: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        await self._run(lambda client: None)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """The agent stays registered, and its mail waits."""
        await self._await_unfinished()
        await asyncio.to_thread(self._close)

    @property
    def name(self) -> str:
        return self._opened().name

    @property
    def address(self) -> str:
        """`name@node`, which works from any node of the mesh."""
        return self._opened().address

    send = _threaded(Client.send)
    send_many = _threaded(Client.send_many)
    reply = _threaded(Client.reply)
    save = _threaded(Client.save)
    ack = _threaded(Client.ack)
    nack = _threaded(Client.nack)
    heartbeat = _threaded(Client.heartbeat)
    should_stop = _threaded(Client.should_stop)
    status = _threaded(Client.status)
    retry = _threaded(Client.retry)
    discover = _threaded(Client.discover)
    conversation = _threaded(Client.conversation)
    trust = _threaded(Client.trust)
    rename = _threaded(Client.rename)
    deregister = _threaded(Client.deregister)

    @property
    def spaces(self) -> "_Awaited":
        return _Awaited(self, "spaces")

    @property
    def handoffs(self) -> "_Awaited":
        return _Awaited(self, "handoffs")

    @property
    def signals(self) -> "_Awaited":
        return _Awaited(self, "signals")

    async def poll(self, limit: int = 10, lease_seconds: float | None = None, wait: float = 0) -> list[Message]:
        """Leases waiting mail, most urgent first. What is not acknowledged before its lease ends is offered again."""
        return await self._wait_for(lambda client: client.poll(limit, lease_seconds), validation.wait_seconds(wait))

    async def ask(self, to: str, body: str, *, timeout: float = 30, **options: Any) -> Message:
        """Sends, and returns the reply, which needs no ack. Other mail stays in the inbox.

        Raises with the code `timeout` if none comes in time, or `undelivered` if it failed, expired or was cancelled.
        """
        seconds = validation.wait_seconds(timeout)
        (id,) = await self.send_many([{**options, "to": to, "body": body}])

        def take(client: Client) -> list[Message]:
            return [reply] if (reply := client._mailbox.take_reply(client.name, id)) else []

        if not (answers := await self._wait_for(take, seconds)):
            raise await self._run(lambda client: client._mailbox.timed_out(id, seconds))
        (answer,) = answers
        # An ack cannot be undone, so no await, at which a cancellation could drop the reply, may follow it.
        self._finish_later(asyncio.to_thread(self._opened().ack, answer.id))
        return answer

    async def map(
        self,
        to: str,
        bodies: Iterable[str | dict[str, Any]],
        *,
        timeout: float | None = None,
        retry: bool = False,
        **options: Any,
    ) -> "AsyncIterator[Result]":
        """As Client.map, for `async for`, which begins by storing the tasks."""
        collector = await self._run(lambda client: client._start_map(to, bodies, timeout, retry, options))
        with collector.bell() as bell:
            while not collector.is_done:
                for result in await asyncio.to_thread(collector.look):
                    yield result
                if pause := collector.pause:
                    await bell.wait_async(pause)

    async def cancel(self, id: str, *, wait: float = 0) -> dict[str, Any]:
        """Withdraws a message that this agent sent. Only the `outcome` `cancelled` means that no reader had it.

        It is `requested` until another node has answered, for which this waits up to `wait` seconds.
        """
        deadline = time.monotonic() + validation.wait_seconds(wait)
        found = await self._run(lambda client: client._mailbox.cancel(client.name, id))
        while cancelling.is_open(found) and time.monotonic() < deadline:
            await asyncio.sleep(cancelling.LOOK_SECONDS)
            found = await self._run(lambda client: cancelling.report(client._spool, id.strip()))
        return dict(found)

    def _opened(self) -> Client:
        with self._opening:
            if self._client is None:
                if self._closed:
                    raise AgentCommError("This client has been closed. Open a new one.", code="closed")
                self._client = self._make()
            return self._client

    def _close(self) -> None:
        with self._opening:
            self._closed = True
        if self._client is not None:
            self._client.close()

    async def _run(self, work: Callable[[Client], R]) -> R:
        await self._await_unfinished()
        return await asyncio.to_thread(lambda: work(self._opened()))

    async def _wait_for(self, take: Callable[[Client], list[Message]], seconds: float) -> list[Message]:
        client = self._client or await self._run(lambda client: client)
        return await client._mailbox.wait_for_mail(client.name, lambda: self._lease(take), seconds)

    async def _lease(self, take: Callable[[Client], list[Message]]) -> list[Message]:
        """Runs `take` in a thread. A thread cannot be cancelled, so what it leases for a cancelled call is released."""
        await self._await_unfinished()
        taking = asyncio.get_running_loop().run_in_executor(None, lambda: take(self._opened()))

        async def give_back() -> None:
            (taken,) = await asyncio.gather(taking, return_exceptions=True)
            if taken and isinstance(taken, list):
                await asyncio.to_thread(self._opened()._mailbox.release, self.name, taken)

        try:
            return await asyncio.shield(taking)
        except asyncio.CancelledError:
            self._finish_later(give_back())
            raise

    def _finish_later(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs an ack or a release in the background, ahead of this client's next call. At worst a lease runs out."""

        def finished(task: asyncio.Task[None]) -> None:
            self._unfinished.discard(task)
            if not task.cancelled() and task.exception():
                log.warning("%s", task.exception())

        task = asyncio.create_task(work)
        self._unfinished.add(task)
        task.add_done_callback(finished)

    async def _await_unfinished(self) -> None:
        if self._unfinished:
            await asyncio.wait(self._unfinished)


class _Awaited:
    """One of Client's groups of methods, with each of them awaited."""

    def __init__(self, client: AsyncClient, group: str) -> None:
        self._client = client
        self._group = group

    def __getattr__(self, name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
        from agent_comm import team

        model = getattr(getattr(team, self._group.capitalize()), name)

        async def method(*args: Any, **kwargs: Any) -> Any:
            return await self._client._run(lambda client: model(getattr(client, self._group), *args, **kwargs))

        return method
