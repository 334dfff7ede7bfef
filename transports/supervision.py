"""Reading the nodes that this one supervises: one query, a search of several nodes, and following one node's mail."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from functools import partial

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError, as_json
from agent_comm.node.spool.database import Spool
from agent_comm.node.supervision import grants, merging, views, wire
from agent_comm.node.supervision.asking import Exchange
from agent_comm.node.supervision.channel import CHANNEL
from agent_comm.node.supervision.wire import R, Request
from agent_comm.transports.peer_queries import is_online, wait, why_silent

UNREACHABLE = "unreachable"

# A node to which a call has failed gets this long to show that it is back.
_OFFLINE_SECONDS = 2.0
# While other nodes' results wait, one that seems online gets this long to confirm that it has the query.
_RECEIPT_SECONDS = 4.0
# A round of `watch` costs each node a few synced writes, so busy mail is gathered for this long.
_ROUND_SECONDS = 3.0
_BACKLOG_ROUND_SECONDS = 0.5
# Each query for a sleeping node waits at the hub, so one is sent ever more rarely. The node's return is seen at once.
_MAX_PAUSE_SECONDS, _MAX_OFFLINE_PAUSE_SECONDS = 30.0, 900.0
# The refusals that asking again cannot mend
_FINAL = (grants.NOT_SUPERVISED, "not_allowed", "unknown_node", "unsupported")


async def ask(
    spool: Spool,
    node: str,
    request: Request,
    schema: type[R],
    *,
    since: float | None = None,
    hurried: bool = False,
    if_reachable: bool = False,
) -> R:
    """Another node's result. `hurried` gives up soon on a silent node, and `if_reachable` asks none that is offline."""
    exchange = Exchange(spool, node, request, schema, since)
    with spool.read() as db:
        may_ask = Directory(db).relay_running and (_is_reachable(spool, node) or not if_reachable)

    def is_likely(posted_at: float) -> bool:
        is_late = hurried and time.monotonic() - posted_at >= _RECEIPT_SECONDS and not exchange.has_arrived()
        return _is_reachable(spool, node) and not is_late

    with spool.doorbell(CHANNEL.answer_bell) as bell:
        while may_ask and exchange.result is None:
            await asyncio.to_thread(exchange.post)
            likely = partial(is_likely, time.monotonic())
            may_ask = await wait(bell, exchange.take, exchange.seconds, likely, _OFFLINE_SECONDS)
    if exchange.result is None:
        with spool.read() as db:
            grants.check_pair(Directory(db), node)
            raise AgentCommError(why_silent(db, node), code=UNREACHABLE)
    return exchange.result


def _is_reachable(spool: Spool, node: str) -> bool:
    with spool.read() as db:
        directory = Directory(db)
        peer = directory.peers[node]
        return peer.admitted and directory.relay_running and not directory.is_unreachable(peer)


def name_of(spool: Spool, node: str) -> str:
    with spool.read() as db:
        return Directory(db).node_name(node)


async def search(spool: Spool, nodes: Sequence[str], text: str, limit: int) -> Json:
    """The newest hits of several nodes. Those that give none are `missing`, unless all are: then it raises."""
    limit = validation.integer(limit, "The limit", minimum=1)
    # This node comes first, so that its copy of a message stands for the others.
    nodes = sorted(nodes, key=bool)

    async def hits(node: str) -> merging.Hits | AgentCommError:
        try:
            if node != LOCAL:
                return await _search_node(spool, node, text, limit, hurried=len(nodes) > 1)
        except AgentCommError as error:
            return error
        return merging.Hits(name_of(spool, LOCAL), await asyncio.to_thread(views.own_hits, spool, text, limit))

    results = {name_of(spool, n): each for n, each in zip(nodes, await asyncio.gather(*map(hits, nodes)), strict=True)}
    failed = {name: each for name, each in results.items() if isinstance(each, AgentCommError)}
    if len(failed) == len(results):
        errors = list(failed.values())
        raise AgentCommError(" ".join(dict.fromkeys(error.message for error in errors)), code=errors[0].code)
    found = merging.newest_first((each for each in results.values() if isinstance(each, merging.Hits)), limit)
    missing = [missing_node(name, error) for name, error in failed.items()]
    return {
        "count": len(found),
        "messages": found,
        "nodes": [n for n in results if n not in failed],
        "missing": missing,
    }


def missing_node(name: str, error: AgentCommError) -> Json:
    return {"node": name, **{key: as_json(error)[key] for key in ("error", "message")}}


async def _search_node(spool: Spool, node: str, text: str, limit: int, *, hurried: bool) -> merging.Hits:
    hits, before = merging.Hits(name_of(spool, node)), ""
    while (wanted := limit - len(hits.found)) > 0:
        request = Request("search", text=text, limit=wanted, before=before)
        page = await ask(spool, node, request, wire.Messages, hurried=hurried)
        hits.found += [(mail.age, merging.to_dict(mail, hits.node, spool.settings.limits)) for mail in page.messages]
        if not (page.messages and page.next):
            break
        before = page.next
    return hits


async def conversation(spool: Spool, node: str, id: str, limit: int | None, after: str | None) -> wire.Messages:
    """Up to `limit` of a conversation's messages on another node, whole and oldest first."""
    limit = None if limit is None else validation.integer(limit, "The limit", minimum=1)
    found = wire.Messages([], after)
    while limit is None or len(found.messages) < limit:
        request = Request(
            "conversation", id=id, after=found.next or "", limit=limit - len(found.messages) if limit else 0
        )
        page = await ask(spool, node, request, wire.Messages)
        found = wire.Messages(found.messages + page.messages, page.next)
        if not (page.messages and page.next):
            break
    return found


async def follow(
    spool: Spool, node: str, agent: AgentRef | None, *, statuses: bool, since: float
) -> AsyncIterator[wire.News | AgentCommError]:
    """A node's news from the time `since` on, and each failure to get it. Raises once the node may not be read."""
    with spool.read() as db:
        named = agent and (agent.node or db.meta("node"), agent.agent)
    cursor, failures = None, 0
    while True:
        # After a failure the answer is wanted at once, as the sign that the node is back.
        seconds = wire.MAX_WAIT_SECONDS if cursor and not failures else 0
        request = Request("tail", agent=named, statuses=statuses, cursor=cursor, wait=seconds)
        asked_at = time.monotonic()
        try:
            news = await ask(spool, node, request, wire.News, since=None if cursor else since)
        except AgentCommError as error:
            if error.code in _FINAL:
                raise
            yield error
            await _pause(spool, node, failures := failures + 1)
            continue
        cursor, failures = news.cursor, 0
        yield news
        if news.messages or news.statuses or seconds:
            pace = _BACKLOG_ROUND_SECONDS if news.more else _ROUND_SECONDS
            await asyncio.sleep(asked_at + pace - time.monotonic())


async def _pause(spool: Spool, node: str, failures: int) -> None:
    """Waits the longer the more failures there have been, but not once an offline node has come back or left."""
    was_online = is_online(spool, node)
    seconds = min(2.0 ** min(failures, 10), _MAX_PAUSE_SECONDS if was_online else _MAX_OFFLINE_PAUSE_SECONDS)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and (was_online or not is_online(spool, node)):
        with spool.read() as db:
            grants.check_pair(Directory(db), node)
        await asyncio.sleep(0.5)
