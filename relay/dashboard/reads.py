"""The actions that read the node: its overview, one thing in detail, and search."""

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
from agent_comm.node.monitor import previews
from agent_comm.node.monitor.overview import MAX_LISTED, Overview
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import handoffs, spaces
from agent_comm.relay import slow_reads
from agent_comm.relay.context import Relay
from agent_comm.relay.dashboard.calls import Action, Call, shared
from agent_comm.relay.http import requests

# However many pages are open, they share one overview for this long.
_FRESH_SECONDS = 0.5
_FOUND_KEYS = ("id", "from", "to", "subject", "timestamp", "conversation_id", "snippet", "guest")


class _CachedOverview:
    """A relay's latest overview. Only the thread for "overview" reads uses it."""

    def __init__(self, relay: Relay) -> None:
        self._overview = Overview(relay.spool)
        self._shared = shared(relay)
        self._cached = ("", "")
        self._stale_at = -math.inf
        self._writes = 0

    def look(self) -> tuple[str, str]:
        """The overview's version and its JSON text."""
        if time.monotonic() >= self._stale_at or self._writes != self._shared.writes:
            self._writes = self._shared.writes
            view = dumps(self._overview.look())
            self._cached = hashlib.sha256(view.encode()).hexdigest()[:16], view
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        return self._cached


_overview_of = functools.cache(_CachedOverview)


async def overview(call: Call) -> str:
    """The overview and its version. The view is left out if the page has that version already."""
    version, view = await slow_reads.run(call.relay, "overview", _overview_of(call.relay).look)
    return f'{{"version":"{version}","view":{"null" if call.given.get("version") == version else view}}}'


async def detail(call: Call) -> str:
    read = _DETAILS[validation.choice(call.given.get("kind"), "The kind", tuple(_DETAILS))]
    return await call.read("detail", lambda: read(call))


def _conversation(call: Call) -> Json:
    with call.spool.read() as db:
        signer = downloads.for_dashboard(db, call.token)
    first = validation.integer(call.given.get("first_file") or 0, "The first file")
    listing = previews.FileListing(signer.ticket, call.optional("files_of"), first)
    return previews.page(call.spool, call.text("id"), call.optional("until"), call.optional("whole"), listing)


def _handoff(call: Call) -> Json:
    return handoffs.show(call.spool, call.text("id"))


def _space(call: Call) -> Json:
    spool, title = call.spool, call.text("id")
    posts, limit = spaces.history(spool, title, limit=previews.PAGE)["posts"], previews.MAX_CHARACTERS
    cut = [post | {"body": post["body"][:limit] + "…" * (len(post["body"]) > limit)} for post in posts]
    marked = [post | {"files_in": previews.conversation_with_files(spool, post["id"])} for post in cut]
    return spaces.members(spool, title) | {"posts": marked}


_DETAILS: dict[str, Callable[[Call], Json]] = {"conversation": _conversation, "handoff": _handoff, "space": _space}


async def find(call: Call) -> Json:
    """Searches until the page hangs up. The index then grows until it is whole, or the next search comes."""
    relay, pages, text = call.relay, shared(call.relay), call.text("text")
    pages.searches += 1
    number, gone = pages.searches, asyncio.ensure_future(requests.hang_up(call.request))

    def is_wanted() -> bool:
        return not (gone.done() or relay.stopping.is_set())

    def may_index() -> bool:
        return pages.searches == number and not relay.stopping.is_set()

    try:
        found = await slow_reads.run(relay, "search", lambda: search.search(call.spool, text, MAX_LISTED, is_wanted))
        if not is_wanted():
            raise AgentCommError("The search was cut short. Try again.", code="cut_short")
    finally:
        gone.cancel()
    slow_reads.threads(relay)["search"].submit(_extend_index, call.spool, may_index)
    shown = [{key: m.get(key) for key in _FOUND_KEYS} | {"has_files": "attachments" in m} for m in found["messages"]]
    return {"messages": shown, "more": len(shown) == MAX_LISTED}


def _extend_index(spool: Spool, go_on: Callable[[], bool]) -> None:
    with contextlib.suppress(AgentCommError):
        if go_on():
            search_index.extend(spool, go_on)


ACTIONS: dict[str, Action] = {"overview": overview, "detail": detail, "search": find}
