"""Starting and stopping a relay, and the lists of its routers and workers."""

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
from agent_comm.node.spool.errors import NEWER
from agent_comm.relay import slow_reads
from agent_comm.relay.context import Options, Relay
from agent_comm.relay.http import connection_limits, errors, listen
from agent_comm.relay.routes import a2a, api_v1, api_v1_docs, dashboard, federation, metrics, signals
from agent_comm.relay.tasks import first_error, running
from agent_comm.relay.workers import (
    agent_state,
    api_forwarder,
    deadlines,
    discovery,
    nats,
    notifications,
    permissions,
    pools,
    supervision,
    sync,
    systemd,
    transfers,
)

if sys.platform == "win32":
    from agent_comm.relay.windows_loop import run as run_loop
else:
    from uvloop import run as run_loop

log = logging.getLogger(__name__)

Service = Callable[[Relay], contextlib.AbstractAsyncContextManager[None]]

# A request is matched against them in this order.
_ROUTERS = (
    federation.router,
    api_v1.router,
    api_v1_docs.router,
    signals.router,
    metrics.router,
    dashboard.router,
    a2a.router,
)
# A service has work to do before the relay is ready, or after it has stopped. A loop is simply cancelled.
_SERVICES = (sync.service, transfers.service, discovery.service, nats.service)
_LOOPS = (
    api_forwarder.run,
    agent_state.run,
    notifications.run,
    permissions.run,
    deadlines.run,
    pools.run,
    supervision.run,
    api_v1.warn_of_old_secrets,
)

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# After a signal, open requests have the first of these to finish, and the process has the second to exit.
_GRACE_SECONDS = 2.0
_MAX_STOP_SECONDS = 8.0


def serve(spool: Spool, options: Options, ready: Callable[[Json], None], extra: Sequence[Service] = ()) -> bool:
    """Runs a relay until it is stopped, and returns whether that was by SIGINT or SIGTERM.

    `extra` is for services from a higher layer, such as MCP.
    """
    signalled = threading.Lock()
    with RelayLock(spool.home) as lock, contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(s) for s in listen.bind(options)] if options.listen else []
        port = sockets[0].getsockname()[1] if sockets else None
        advertised = listen.advertised(options, port)
        housekeeping.start(spool, advertised, is_hub=options.hub)
        with spool.read() as db:
            name, id = db.meta("name"), db.meta("node")

        def announce() -> None:
            # A batch of mail makes thousands of objects, and each garbage collection would go through every module.
            gc.freeze()
            gc.set_threshold(20_000)
            lock.describe(urls.build(*sockets[0].getsockname()[:2]) if sockets else None)
            ready({"name": name, "id": id, "port": port, "urls": advertised, "hub": options.hub})
            systemd.notify(systemd.READY)

        async def main(relay: Relay) -> None:
            # The signal handler outlasts the loop, whose last act is to wait for its threads.
            stack.enter_context(_on_signal(asyncio.get_running_loop(), relay.stop, signalled))
            await _run(relay, sockets, extra, announce)

        try:
            run_loop(main(Relay(spool, options, port)))
        except BaseExceptionGroup as group:
            cause = _sole_cause(group)
            # A relay that was told to stop has no need of its spool, and must not be restarted.
            if not (signalled.locked() and getattr(cause, "code", None) == NEWER):
                raise cause from None
    return signalled.locked()


def _sole_cause(group: BaseExceptionGroup[BaseException]) -> BaseException:
    """The group's first exception if it is an AgentCommError, which needs no traceback. Otherwise the group."""
    first = first_error(group)
    return first if isinstance(first, AgentCommError) else group


class _Server(uvicorn.Server):
    """uvicorn has no setting for what these methods do. They are not public, so pyproject.toml caps its version."""

    def __init__(self, config: uvicorn.Config, stopping: asyncio.Event) -> None:
        super().__init__(config)
        self.stopping = stopping

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to the relay, which ends its waiting requests first."""
        yield

    async def main_loop(self) -> None:
        """Waits for the stop. uvicorn's loop wakes ten times a second: a third of an idle relay's work."""
        await self.stopping.wait()
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._hang_up)

    def _hang_up(self) -> None:
        """Aborts the open requests. uvicorn would answer 500, although their threads may yet store the mail."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()


async def _run(relay: Relay, sockets: list[socket.socket], extra: Sequence[Service], ready: Callable[[], None]) -> None:
    async with contextlib.AsyncExitStack() as stack:
        # Last of all, so that the process does not wait for a slow read in one of its threads
        stack.push_async_callback(slow_reads.interrupt, relay)
        relay.app.exception_handler(AgentCommError)(errors.handle)
        for router in _ROUTERS:
            relay.app.include_router(router)
        for service in (*_SERVICES, *extra):
            await stack.enter_async_context(service(relay))
        await stack.enter_async_context(running(*(loop(relay) for loop in _LOOPS), systemd.feed_watchdog()))
        if not sockets:
            ready()
            await relay.stopping.wait()
            return
        config = uvicorn.Config(
            relay.app,
            http=functools.partial(connection_limits.LimitedConnection, connection_limits.Unauthenticated(relay)),  # type: ignore[arg-type]
            lifespan="off",
            ws="none",
            log_config=None,
            # uvicorn warns of each malformed request, with which anyone could fill the log.
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=int(_MAX_STOP_SECONDS) + 1,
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


@contextlib.contextmanager
def _on_signal(loop: asyncio.AbstractEventLoop, stop: Callable[[], None], signalled: threading.Lock) -> Iterator[None]:
    """At the first signal, takes `signalled`, calls `stop` and gives the block a deadline. Later ones do nothing."""
    deadline = threading.Timer(_MAX_STOP_SECONDS, _exit_now)
    deadline.daemon = True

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


def _exit_now() -> None:
    """Exits without a thread that waits for the write lock, and cannot be interrupted. That only causes repeats."""
    log.warning("Stopping without waiting longer for a busy spool. No mail is lost, and some may be sent twice.")
    os._exit(0)
