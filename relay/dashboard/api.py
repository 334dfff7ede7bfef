"""What the page asks of the relay. It is private to the page, and may change with it.

The token travels only in the Authorization header, and there is no cookie. So another site, or another name for this
address, cannot use the sign-in. Every call is a POST, which keeps search words and ids out of proxies' logs.
Only files are fetched by URL, with a ticket that opens one file for some minutes.
"""

import asyncio
import contextlib
import functools
import hashlib
import math
import time
from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import validation
from agent_comm.node.agents import tokens
from agent_comm.node.agentspool import downloads
from agent_comm.node.attachments import images
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.mail import dead_letters, search, search_index
from agent_comm.node.mail.messages import Draft
from agent_comm.node.monitor import previews
from agent_comm.node.monitor.overview import MAX_LISTED, Overview
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import handoffs, spaces
from agent_comm.relay import slow_reads
from agent_comm.relay.context import Relay
from agent_comm.relay.http import requests
from agent_comm.relay.http.files import file_response
from agent_comm.transports.mailbox.choice import local_mailbox

# However many pages are open, they share one overview for this long.
_FRESH_SECONDS = 0.5
_DRAFT_KEYS = ("to", "body", "subject", "priority", "reply_to", "idempotency_key")
_FOUND_KEYS = ("id", "from", "to", "subject", "timestamp", "conversation_id", "snippet", "guest")

_DETAILS: dict[str, Callable[[Spool, Json, str], Json]] = {
    "conversation": lambda spool, given, token: _conversation(spool, given, token),
    "handoff": lambda spool, given, _: handoffs.show(spool, given["id"]),
    "space": lambda spool, given, _: _space(spool, given["id"]),
}


async def answer(request: Request) -> str:
    """Does the action that the path names, and returns its result as JSON text."""
    relay, action, token = requests.relay_of(request), request.path_params["action"], requests.token_of(request)
    if action == "sign-in":
        return dumps({"token": await asyncio.to_thread(tokens.redeem, relay.spool, token)})
    await requests.require_token(request, "dashboard")
    if (act := _dashboard_of(relay).actions.get(action)) is None:
        raise InvalidInput("The relay does not know this request. Reload the page.")
    limits = relay.spool.settings.limits
    body = (await requests.read(request, limits.request_bytes)).decode(errors="replace")
    given, _ = validation.json_object(body, "The request", limits.json_depth)
    return await act(request, given)


def download(spool: Spool, ticket: str) -> Response:
    return file_response(downloads.find(spool, ticket))


def image(spool: Spool, ticket: str) -> Response:
    """The only answer that gives a file a media type, and that type is read from its content."""
    file = downloads.find(spool, ticket)
    if (found := images.identify(file)) is None:
        raise InvalidInput("This file is no image that the page shows. Download it instead.")
    return file_response(file, found.media_type)


class _Dashboard:
    """The actions, and what all of a relay's open pages share."""

    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._spool = relay.spool
        # Only the thread for "overview" reads uses these two.
        self._overview = Overview(relay.spool)
        self._cached = ("", "")
        self._stale_at = -math.inf
        self._searches = 0
        reads = {"overview": self.overview, "detail": self.detail, "search": self.search}
        self.actions = reads | {"send": self.send, "retry": self.retry, "sign-out": self.sign_out}

    async def overview(self, request: Request, given: Json) -> str:
        """The overview and its version. The view is left out if the page has that version already."""
        version, view = await slow_reads.run(self._relay, "overview", self._fresh_overview)
        view = "null" if given.get("version") == version else view
        return f'{{"now":{self._spool.clock()},"version":"{version}","view":{view}}}'

    def _fresh_overview(self) -> tuple[str, str]:
        if time.monotonic() >= self._stale_at:
            view = dumps(self._overview.look())
            self._cached = hashlib.sha256(view.encode()).hexdigest()[:16], view
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        return self._cached

    async def detail(self, request: Request, given: Json) -> str:
        read = _DETAILS[validation.choice(given.get("kind"), "The kind", tuple(_DETAILS))]
        asked = self._spool, {"id": None} | given, requests.token_of(request)
        return await slow_reads.run(self._relay, "detail", lambda: dumps(read(*asked)))

    async def search(self, request: Request, given: Json) -> str:
        """Searches until the page hangs up. The index then grows until it is whole, or the next search comes."""
        text, stopping = validation.text(given.get("text"), "The text to find"), self._relay.stopping
        self._searches += 1
        number, gone = self._searches, asyncio.ensure_future(requests.hang_up(request))

        def find() -> Json:
            return search.search(self._spool, text, MAX_LISTED, lambda: not (gone.done() or stopping.is_set()))

        def may_index() -> bool:
            return self._searches == number and not stopping.is_set()

        try:
            found = await slow_reads.run(self._relay, "search", find)
            if gone.done() or stopping.is_set():
                raise AgentCommError("The search was cut short. Try again.", code="cut_short")
        finally:
            gone.cancel()
        slow_reads.threads(self._relay)["search"].submit(self._extend_index, may_index)
        shown = [
            {key: m.get(key) for key in _FOUND_KEYS} | {"has_files": "attachments" in m} for m in found["messages"]
        ]
        return dumps({"messages": shown, "more": len(shown) == MAX_LISTED})

    def _extend_index(self, go_on: Callable[[], bool]) -> None:
        with contextlib.suppress(AgentCommError):
            if go_on():
                search_index.extend(self._spool, go_on)

    async def send(self, request: Request, given: Json) -> str:
        sender = validation.text(given.get("from"), "The sender")
        texts: Json = {key: validation.text(given.get(key) or "", f"The field {key}") for key in _DRAFT_KEYS}
        sent = await asyncio.to_thread(lambda: local_mailbox(self._spool).send(sender, [Draft(**texts)])[0])
        self._stale_at = -math.inf
        return dumps(sent.to_dict())

    async def retry(self, request: Request, given: Json) -> str:
        id = validation.text(given.get("id"), "The message id")
        count = await asyncio.to_thread(dead_letters.retry, self._spool, id)
        self._stale_at = -math.inf
        return dumps({"retried": count})

    async def sign_out(self, request: Request, given: Json) -> str:
        await asyncio.to_thread(tokens.end_visit, self._spool, requests.token_of(request))
        return "{}"


_dashboard_of = functools.cache(_Dashboard)


def _conversation(spool: Spool, given: Json, token: str) -> Json:
    with spool.read() as db:
        signer = downloads.for_dashboard(db, token)
    first = validation.integer(given.get("first_file") or 0, "The first file")
    listing = previews.FileListing(signer.ticket, given.get("files_of"), first)
    return previews.page(spool, given["id"], given.get("until"), given.get("whole"), listing)


def _space(spool: Spool, title: str) -> Json:
    posts, limit = spaces.history(spool, title, limit=previews.PAGE)["posts"], previews.MAX_CHARACTERS
    cut = [post | {"body": post["body"][:limit] + "…" * (len(post["body"]) > limit)} for post in posts]
    marked = [post | {"files_in": previews.conversation_with_files(spool, post["id"])} for post in cut]
    return spaces.members(spool, title) | {"posts": marked}
