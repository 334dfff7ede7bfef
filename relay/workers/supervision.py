"""Answering the queries of the nodes that supervise this one. The reading has threads of its own."""

import asyncio
import contextlib
import time
from functools import partial

from agent_comm.crypto.encoding import Json
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import search_index
from agent_comm.node.mesh.peer_queries import TTL_SECONDS, Waiting
from agent_comm.node.supervision import answering, channel, views, wire
from agent_comm.node.supervision.following import Follower
from agent_comm.node.supervision.wire import Request
from agent_comm.relay import slow_reads
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import running
from agent_comm.relay.workers import peer_queries

# An ack rings no doorbell, so a held query looks for news at this interval.
_LOOK_SECONDS = 0.25
_CLEAN_SECONDS = 30.0
_TAIL, _SEARCH, _OTHER = "supervised tail", "supervised search", "supervised read"


async def run(relay: Relay) -> None:
    answerer = _Answerer(relay)
    async with running(answerer.clean_up()):
        await peer_queries.serve(relay.spool, channel.CHANNEL, answerer.read)


class _Answerer:
    def __init__(self, relay: Relay) -> None:
        self._relay, self._spool = relay, relay.spool
        self._long_results = answering.LongResults(time.monotonic)
        self._follower = Follower(relay.spool, time.monotonic)
        self._searches = 0

    async def read(self, query: Waiting) -> Json:
        request = answering.request_of(query)
        if request.view == "rest":
            return self._long_results.further_part(query, request)
        result = await (self._tail(query, request) if request.view == "tail" else self._view(request))
        sealed = await slow_reads.run(self._relay, _OTHER, partial(answering.seal, request, result))
        return self._long_results.first_part(query, sealed)

    async def _view(self, request: Request) -> bytes:
        # The answer must still reach its asker in time.
        deadline, is_search = time.monotonic() + TTL_SECONDS - 5, request.view == "search"

        def is_wanted() -> bool:
            return time.monotonic() < deadline and not self._relay.stopping.is_set()

        self._searches += is_search
        try:
            read = partial(views.read, self._spool, request, is_wanted)
            return await slow_reads.run(self._relay, _SEARCH if is_search else _OTHER, read)
        finally:
            if is_search and not self._relay.stopping.is_set():
                slow_reads.threads(self._relay)[_SEARCH].submit(self._extend_index, self._searches)

    def _extend_index(self, number: int) -> None:
        """Indexes until the next search comes, since nobody may ever search at this node's own keyboard."""

        def go_on() -> bool:
            return self._searches == number and not self._relay.stopping.is_set()

        with contextlib.suppress(AgentCommError):
            if go_on():
                search_index.extend(self._spool, go_on)

    async def _tail(self, query: Waiting, request: Request) -> bytes:
        deadline, cursor = time.monotonic() + min(request.wait, wire.MAX_WAIT_SECONDS), request.cursor
        while True:
            look = partial(self._follower.look, request, cursor, query.arrived_at)
            news = await slow_reads.run(self._relay, _TAIL, look)
            if news.is_worth_sending or time.monotonic() >= deadline:
                return news.encode()
            cursor = news.cursor
            await asyncio.sleep(0 if news.more else _LOOK_SECONDS)

    async def clean_up(self) -> None:
        while True:
            await asyncio.sleep(_CLEAN_SECONDS)
            self._long_results.drop_old()
            self._follower.drop_unused_journal()
            with contextlib.suppress(AgentCommError):
                await asyncio.to_thread(channel.drop_old_answers, self._spool)
