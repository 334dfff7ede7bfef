"""GET /metrics, for Prometheus. Until the first scrape it loads and does nothing."""

import asyncio
import functools
import time
from collections import Counter

from fastapi import APIRouter, Request, Response

from agent_comm.node.monitor import gauges
from agent_comm.relay import slow_reads
from agent_comm.relay.context import Relay
from agent_comm.relay.http import requests

router = APIRouter()

# A slow count is reused for this many times as long as it took, so that a huge spool takes a bounded share of a core.
_REUSE_FACTOR = 20
_QUICK_SECONDS = 0.05
# How long a scrape waits for a new count: well within the ten seconds after which Prometheus gives up
_TIMEOUT_SECONDS = 3.0


@router.route("/metrics")
async def scrape(request: Request) -> Response:
    relay = requests.relay_of(request)
    await requests.require_token(request, "metrics")
    counted = await _cache_of(relay).get()
    online = Counter(presence.online for presence in relay.protocol.presence().values())

    def render() -> Response:
        from agent_comm.relay.routes import metric_families

        page = metric_families.render(relay, counted, {"online": online[True], "offline": online[False]})
        return Response(page, headers={"content-type": metric_families.TYPE, **requests.NO_STORE})

    return await asyncio.to_thread(render)


class _GaugeCache:
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._counting: asyncio.Task[gauges.Gauges] | None = None
        self._counted: gauges.Gauges | None = None
        self._good_until = 0.0

    async def get(self) -> gauges.Gauges:
        """Returns a new count, or the last one while a slow count goes on. Scrapes share one count at a time."""
        if self._counting is None or (self._counting.done() and time.monotonic() >= self._good_until):
            self._counting = asyncio.create_task(self._recount())
            # It may fail after every scrape has stopped waiting for it.
            self._counting.add_done_callback(lambda task: task.cancelled() or task.exception())
        counting = self._counting
        await asyncio.wait([counting], timeout=_TIMEOUT_SECONDS if self._counted else None)
        return self._counted if self._counted and not counting.done() else counting.result()

    async def _recount(self) -> gauges.Gauges:
        started = time.monotonic()
        self._counted = await slow_reads.run(self._relay, "metrics", lambda: gauges.read(self._relay.spool))
        took = time.monotonic() - started
        self._good_until = started + (took * _REUSE_FACTOR if took > _QUICK_SECONDS else 0)
        return self._counted


_cache_of = functools.cache(_GaugeCache)
