"""Starting and stopping a relay."""

import asyncio
import contextlib
import functools
import gc
import socket
import sys
from collections.abc import Callable, Iterator, Sequence

import uvicorn

from agent_comm.crypto.encoding import Json
from agent_comm.node import urls
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import chores
from agent_comm.node.packages import modules_in
from agent_comm.node.sessions import RelayLock
from agent_comm.node.spool import Spool
from agent_comm.relay import connections, listening, readiness, services, stopping
from agent_comm.relay.state import Options, Relay

if sys.platform == "win32":
    from asyncio import run as run_loop
else:
    from uvloop import run as run_loop

Service = Callable[[Relay], contextlib.AbstractAsyncContextManager[None]]

_GRACE_SECONDS = 2.0


def serve(spool: Spool, options: Options, ready: Callable[[Json], None], extra: Sequence[Service] = ()) -> None:
    """Runs until SIGINT or SIGTERM. `extra` is for services that live above this layer."""
    with RelayLock(spool.home) as lock, contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(s) for s in listening.bind(options)] if options.listen else []
        port = sockets[0].getsockname()[1] if sockets else None
        advertised = listening.advertised(options, port)
        chores.start(spool, advertised, is_hub=options.hub)
        with spool.read() as db:
            facts = {
                "name": db.meta("name"),
                "id": db.meta("node"),
                "port": port,
                "urls": advertised,
                "hub": options.hub,
            }

        def announce() -> None:
            # A batch of mail makes thousands of objects, and each search for garbage would go through every module.
            gc.freeze()
            gc.set_threshold(20_000)
            lock.describe(urls.build(*sockets[0].getsockname()[:2]) if sockets else None)
            ready(facts)
            readiness.tell(readiness.READY)

        async def main(relay: Relay) -> None:
            # It outlasts the loop, whose last act is to wait for its threads.
            stack.enter_context(stopping.on_signal(asyncio.get_running_loop(), relay.stop))
            await _run(relay, sockets, extra, announce)

        try:
            run_loop(main(Relay(spool, options, port)))
        except BaseExceptionGroup as group:
            raise _sole_cause(group) from None


def _sole_cause(group: BaseExceptionGroup[BaseException]) -> BaseException:
    first: BaseException = group
    while isinstance(first, BaseExceptionGroup):
        first = first.exceptions[0]
    return first if isinstance(first, AgentCommError) else group


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, stopping: asyncio.Event) -> None:
        super().__init__(config)
        self.stopping = stopping

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The relay handles them, so that it can end its waiting requests first."""
        yield

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, which is a third of all that an idle relay would do."""
        await self.stopping.wait()
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._hang_up)

    def _hang_up(self) -> None:
        """uvicorn would cancel the requests and answer 500, although their threads may yet store the mail."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()


async def _run(relay: Relay, sockets: list[socket.socket], extra: Sequence[Service], ready: Callable[[], None]) -> None:
    async with contextlib.AsyncExitStack() as stack:
        for service in (*(module.service for module in modules_in(services.__name__)), *extra):
            await stack.enter_async_context(service(relay))
        if not sockets:
            ready()
            await relay.stopping.wait()
            return
        config = uvicorn.Config(
            relay.app,
            http=functools.partial(connections.Connection, connections.Strangers(relay)),  # type: ignore[arg-type]
            lifespan="off",
            ws="none",
            log_config=None,
            # It warns of each malformed request, with which a stranger could fill the log.
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=int(stopping.MOST_SECONDS) + 1,
        )
        server = _Server(config, relay.stopping)
        serving = asyncio.create_task(server.serve(sockets))
        serving.add_done_callback(lambda _: relay.stop())
        try:
            ready()
            await relay.stopping.wait()
        finally:
            server.should_exit = True
            relay.stop()
            await serving
