"""The actions that read the node: its overview, its lists of mail, one thing in detail, and search."""

import asyncio
import contextlib
import functools
import hashlib
import math
import time
from collections.abc import Callable

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import validation
from agent_comm.node.agentspool import downloads
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import search, search_index
from agent_comm.node.monitor import listings, previews, teamwork
from agent_comm.node.monitor.listings import MAX_LISTED
from agent_comm.node.monitor.overview import Overview
from agent_comm.node.person import owner
from agent_comm.node.spool.database import Spool
from agent_comm.relay import slow_reads
from agent_comm.relay.context import Relay
from agent_comm.relay.dashboard import markdown
from agent_comm.relay.dashboard.calls import Action, Call, shared
from agent_comm.relay.http import requests
from agent_comm.transports import pools

# However many pages are open, they share one overview for this long.
_FRESH_SECONDS = 0.5
_FOUND_KEYS = ("id", "from", "to", "subject", "timestamp", "conversation_id", "snippet", "guest", "from_person")


class _CachedOverview:
    """A relay's latest overview. Only the thread for "overview" reads uses it."""

    def __init__(self, relay: Relay) -> None:
        self.overview = Overview(relay.spool)
        self._shared = shared(relay)
        self._cached = ("", "")
        self._stale_at = -math.inf
        self._writes = 0

    def look(self) -> tuple[str, str]:
        """The overview's version and its JSON text."""
        if time.monotonic() >= self._stale_at or self._writes != self._shared.writes:
            self._writes = self._shared.writes
            view = dumps(self.overview.look())
            self._cached = _version(view), view
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        return self._cached


_overview_of = functools.cache(_CachedOverview)


async def overview(call: Call) -> str:
    version, view = await slow_reads.run(call.relay, "overview", _overview_of(call.relay).look)
    return _unless_known(call, version, lambda: view)


async def queue(call: Call) -> str:
    kept = _overview_of(call.relay).overview
    return await call.read("overview", lambda: kept.queue(call.optional("id"), call.given.get("first") or 0))


async def conversations(call: Call) -> str:
    return await call.read("detail", lambda: listings.older(call.spool, call.optional("before")))


async def pool_report(call: Call) -> Json:
    return await pools.show(call.spool, call.optional("id"))


async def detail(call: Call) -> str:
    """One conversation, handoff or space. Its Markdown is parsed only if the page lacks this version."""
    read = _DETAILS[validation.choice(call.given.get("kind"), "The kind", tuple(_DETAILS))]

    def look() -> str:
        found = read(call)
        return _unless_known(call, _version(dumps(found)), lambda: dumps(_with_markdown(found)))

    return await slow_reads.run(call.relay, "detail", look)


def _version(view: str) -> str:
    return hashlib.sha256(view.encode()).hexdigest()[:16]


def _unless_known(call: Call, version: str, view: Callable[[], str]) -> str:
    """A view and its version, as JSON text. The view is left out if the page has that version already."""
    return f'{{"version":"{version}","view":{"null" if call.given.get("version") == version else view()}}}'


def _with_markdown(found: Json) -> Json:
    markdown.parse_bodies([*found.get("messages", ()), *found.get("posts", ()), *found.get("notes", ())])
    return found


def _conversation(call: Call) -> Json:
    with call.spool.read() as db:
        signer = downloads.for_dashboard(db, call.token)
    first = validation.integer(call.given.get("first_file") or 0, "The first file")
    listing = previews.FileListing(signer.ticket, call.optional("files_of"), first)
    until, at = call.optional("until"), call.optional("at")
    return previews.page(call.spool, call.text("id"), until, call.texts("whole"), listing, at=at)


def _handoff(call: Call) -> Json:
    spool, id = call.spool, call.text("id")
    return teamwork.handoff(spool, id) | {"moves": owner.moves(spool, call.optional("person"), id)}


def _space(call: Call) -> Json:
    return teamwork.space(call.spool, call.text("id"), call.texts("whole"), call.given.get("pages") or 1)


_DETAILS: dict[str, Callable[[Call], Json]] = {"conversation": _conversation, "handoff": _handoff, "space": _space}


async def find(call: Call) -> Json:
    """Searches until the page hangs up. The index then grows until it is whole, or the next search comes."""
    relay, pages, text, before = call.relay, shared(call.relay), call.text("text"), call.optional("before")
    pages.searches += 1
    number, gone = pages.searches, asyncio.ensure_future(requests.hang_up(call.request))

    def is_wanted() -> bool:
        return not (gone.done() or relay.stopping.is_set())

    def may_index() -> bool:
        return pages.searches == number and not relay.stopping.is_set()

    def look() -> list[Json]:
        found: list[Json] = search.search(call.spool, text, MAX_LISTED + 1, is_wanted, before=before)["messages"]
        return [{key: m.get(key) for key in _FOUND_KEYS} | {"has_files": "attachments" in m} for m in found]

    try:
        hits = await slow_reads.run(relay, "search", look)
        if not is_wanted():
            raise AgentCommError("The search was cut short. Try again.", code="cut_short")
    finally:
        gone.cancel()
    slow_reads.threads(relay)["search"].submit(_extend_index, call.spool, may_index)
    return {"messages": hits[:MAX_LISTED], "more": len(hits) > MAX_LISTED}


def _extend_index(spool: Spool, go_on: Callable[[], bool]) -> None:
    with contextlib.suppress(AgentCommError):
        if go_on():
            search_index.extend(spool, go_on)


ACTIONS: dict[str, Action] = {
    "overview": overview,
    "queue": queue,
    "conversations": conversations,
    "pools": pool_report,
    "detail": detail,
    "search": find,
}
