"""GET /metrics, for Prometheus. Until the first scrape it loads and does nothing."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import Response

from agent_comm.node.errors import AgentCommError
from agent_comm.node.monitor import gauges
from agent_comm.relay.context import Relay
from agent_comm.relay.http import errors, requests

# A slow count serves this many times as long as it took, so that scraping a huge spool takes a bounded share of a core.
_REST = 20
_QUICK_SECONDS = 0.05
# Well within the ten seconds after which Prometheus gives a scrape up.
_PATIENCE_SECONDS = 3.0


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    relay.app.add_route("/metrics", _Endpoint(relay).route, include_in_schema=False)
    yield


class _Endpoint:
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._counting: asyncio.Task[gauges.Gauges] | None = None
        self._counted: gauges.Gauges | None = None
        self._good_until = 0.0

    async def route(self, request: Request) -> Response:
        relay = self._relay
        try:
            await requests.require(relay.spool, request, "metrics")
            counted = await self._count()
        except AgentCommError as error:
            return errors.response(error)
        online = Counter(presence.online for presence in relay.exchange.presence().values())

        def render() -> Response:
            from agent_comm.relay.routes import metric_families

            page = metric_families.Page(relay, counted, {"online": online[True], "offline": online[False]})
            return Response(page.render(), headers={"content-type": metric_families.TYPE, "cache-control": "no-store"})

        return await asyncio.to_thread(render)

    async def _count(self) -> gauges.Gauges:
        """One count at a time. While a slow one goes on, the last one is served, and the page says how old it is."""
        if self._counting is None or (self._counting.done() and time.monotonic() >= self._good_until):
            self._counting = asyncio.create_task(self._recount())
            # It may fail after every scrape has stopped waiting for it.
            self._counting.add_done_callback(lambda task: task.cancelled() or task.exception())
        counting = self._counting
        await asyncio.wait([counting], timeout=_PATIENCE_SECONDS if self._counted else None)
        return self._counted if self._counted and not counting.done() else counting.result()

    async def _recount(self) -> gauges.Gauges:
        started = time.monotonic()
        self._counted = await asyncio.to_thread(gauges.read, self._relay.spool)
        took = time.monotonic() - started
        self._good_until = started + (took * _REST if took > _QUICK_SECONDS else 0)
        return self._counted
