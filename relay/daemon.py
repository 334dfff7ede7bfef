"""Starting and stopping a relay."""

import asyncio
import contextlib
import functools
import gc
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence

import uvicorn

from agent_comm.crypto.encoding import Json
from agent_comm.node import urls
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import housekeeping
from agent_comm.node.liveness import RelayLock
from agent_comm.node.spool.database import Spool
from agent_comm.relay.context import Options, Relay
from agent_comm.relay.http import connection_limits, listen
from agent_comm.relay.routes import api_v1, dashboard, federation, metrics, signals
from agent_comm.relay.workers import agent_state, api_forwarder, discovery, nats, sync, systemd

if sys.platform == "win32":
    from asyncio import run as run_loop
else:
    from uvloop import run as run_loop

Service = Callable[[Relay], contextlib.AbstractAsyncContextManager[None]]

_ROUTES = (api_v1.service, signals.service, metrics.service, dashboard.service)
_WORKERS = (sync.service, discovery.service, nats.service, api_forwarder.service, agent_state.service, systemd.service)

_GRACE_SECONDS = 2.0


def serve(spool: Spool, options: Options, ready: Callable[[Json], None], extra: Sequence[Service] = ()) -> None:
    """Runs until SIGINT or SIGTERM. `extra` is for services that live above this layer."""
    with RelayLock(spool.home) as lock, contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(s) for s in listen.bind(options)] if options.listen else []
        port = sockets[0].getsockname()[1] if sockets else None
        advertised = listen.advertised(options, port)
        housekeeping.start(spool, advertised, is_hub=options.hub)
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
            systemd.tell(systemd.READY)

        async def main(relay: Relay) -> None:
            # It outlasts the loop, whose last act is to wait for its threads.
            stack.enter_context(on_signal(asyncio.get_running_loop(), relay.stop))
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
        # Last of all, so that the process does not wait for a slow read in one of its threads
        stack.callback(relay.spool.interrupt_reads)
        relay.app.include_router(federation.router)
        for service in (*_ROUTES, *_WORKERS, *extra):
            await stack.enter_async_context(service(relay))
        if not sockets:
            ready()
            await relay.stopping.wait()
            return
        config = uvicorn.Config(
            relay.app,
            http=functools.partial(connection_limits.Connection, connection_limits.Strangers(relay)),  # type: ignore[arg-type]
            lifespan="off",
            ws="none",
            log_config=None,
            # It warns of each malformed request, with which a stranger could fill the log.
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=int(MAX_SECONDS) + 1,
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


log = logging.getLogger(__name__)

MAX_SECONDS = 8.0

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def on_signal(loop: asyncio.AbstractEventLoop, stop: Callable[[], None]) -> Iterator[None]:
    """The first signal calls `stop`, and the block then has MAX_SECONDS to end. Later ones change nothing."""
    deadline = threading.Timer(MAX_SECONDS, _leave)
    deadline.daemon = True
    signalled = threading.Lock()

    def handle(*_: object) -> None:
        if not signalled.acquire(blocking=False):
            return
        deadline.start()
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop)

    for number in _SIGNALS:
        signal.signal(number, handle)
    try:
        yield
    finally:
        deadline.cancel()
        # Python gives the default action back as it exits, and a second Ctrl-C would then spoil the exit status.
        # Not in `handle`: Python prints a traceback for a signal that was already pending when it became ignored.
        if signalled.locked():
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_IGN)


def _leave() -> None:
    """A thread that waits for the write lock cannot be interrupted. Leaving it behind only causes repeats."""
    log.warning("Stopping without waiting longer for a busy spool. No mail is lost, and some may be sent twice.")
    os._exit(0)
