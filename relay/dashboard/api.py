"""What the page asks of the relay. It is private to the page, and may change with it.

The token travels only in the Authorization header, and there is no cookie. So another site, or another name for this
address, has nothing to ride on. Every call is a POST, which keeps search words and ids out of proxies' logs.
"""

import asyncio
import contextlib
import hashlib
import math
import time
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import validation
from agent_comm.node.agents import tokens
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.mail import dead_letters, search, search_index
from agent_comm.node.mail.messages import Draft
from agent_comm.node.monitor import previews
from agent_comm.node.monitor.overview import MAX_LISTED, Overview
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import handoffs, spaces
from agent_comm.relay.context import Relay
from agent_comm.relay.dashboard.files import HEADERS
from agent_comm.relay.dashboard.lanes import Lane
from agent_comm.relay.http import errors, requests
from agent_comm.transports.mailbox.choice import local_mailbox

# However many pages are open, they share one look in this time.
_FRESH_SECONDS = 0.5
_DRAFT = ("to", "body", "subject", "priority", "reply_to", "idempotency_key")
_FOUND = ("id", "from", "to", "subject", "timestamp", "conversation_id", "snippet", "guest")

_DETAILS: dict[str, Callable[[Spool, Json], Json]] = {
    "conversation": lambda spool, given: previews.page(spool, given["id"], given.get("until"), given.get("whole")),
    "handoff": lambda spool, given: handoffs.show(spool, given["id"]),
    "space": lambda spool, given: _space(spool, given["id"]),
}


class Api:
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._spool = relay.spool
        self._looking = Lane(relay.spool, Overview)
        self._reading = Lane(relay.spool, lambda spool: spool)
        self._searching = Lane(relay.spool, lambda spool: spool)
        self._searches = 0
        self._look = ("", "")
        self._stale_at = -math.inf
        self._actions: dict[str, Callable[[Request, Json], Awaitable[Json | str]]] = {
            "overview": self._overview,
            "detail": self._detail,
            "search": self._search,
            "send": self._send,
            "retry": self._retry,
            "sign-out": self._sign_out,
        }

    def close(self) -> None:
        self._searches += 1
        for lane in (self._looking, self._reading, self._searching):
            lane.close()

    async def answer(self, request: Request) -> Response:
        try:
            result = await self._act(request, request.path_params["action"])
        except AgentCommError as error:
            response: Response = errors.response(error)
        else:
            response = Response(result if isinstance(result, str) else dumps(result), media_type="application/json")
        response.headers.update(HEADERS)
        return response

    async def _act(self, request: Request, action: str) -> Json | str:
        if action == "sign-in":
            return {"token": await asyncio.to_thread(tokens.redeem, self._spool, requests.token_of(request))}
        await requests.require(self._spool, request, "dashboard")
        if action not in self._actions:
            raise InvalidInput("The relay does not know this request. Reload the page.")
        limits = self._spool.settings.limits
        body = (await requests.read(request, limits.request_bytes)).decode(errors="replace")
        return await self._actions[action](request, validation.json_object(body, "The request", limits.json_depth)[0])

    async def _overview(self, request: Request, given: Json) -> str:
        """The view is left out if the page has that version already."""
        version, view = await self._looking.run(self._fresh_look)
        view = "null" if given.get("version") == version else view
        return f'{{"now":{self._spool.clock()},"version":"{version}","view":{view}}}'

    def _fresh_look(self, overview: Overview) -> tuple[str, str]:
        if time.monotonic() >= self._stale_at:
            view = dumps(overview.look())
            self._look = hashlib.sha256(view.encode()).hexdigest()[:16], view
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        return self._look

    async def _detail(self, request: Request, given: Json) -> str:
        read = _DETAILS[validation.choice(given.get("kind"), "The kind", tuple(_DETAILS))]
        return await self._reading.run(lambda spool: dumps(read(spool, {"id": None} | given)))

    async def _search(self, request: Request, given: Json) -> Json:
        """A search ends when its page hangs up. The index then grows until it is whole, or the next search comes."""
        text = validation.text(given.get("text"), "The text to find")
        self._searches += 1
        mine, gone = self._searches, asyncio.ensure_future(requests.hang_up(request))

        def wanted() -> bool:
            return not (gone.done() or self._relay.stopping.is_set())

        def index(spool: Spool) -> None:
            with contextlib.suppress(AgentCommError):
                if self._searches == mine:
                    search_index.extend(spool, lambda: self._searches == mine)

        try:
            found = await self._searching.run(lambda spool: search.search(spool, text, MAX_LISTED, wanted))
            if not wanted():
                raise AgentCommError("The search was cut short. Try again.", code="cut_short")
        finally:
            gone.cancel()
        self._searching.run(index)
        shown = [{key: m.get(key) for key in _FOUND} for m in found["messages"]]
        return {"messages": shown, "more": len(shown) == MAX_LISTED}

    async def _send(self, request: Request, given: Json) -> Json:
        sender = validation.text(given.get("from"), "The sender")
        texts: Json = {key: validation.text(given.get(key) or "", f"The field {key}") for key in _DRAFT}
        sent = await asyncio.to_thread(lambda: local_mailbox(self._spool).send(sender, [Draft(**texts)])[0])
        self._stale_at = -math.inf
        return sent.to_dict()

    async def _retry(self, request: Request, given: Json) -> Json:
        count = await asyncio.to_thread(
            dead_letters.retry, self._spool, validation.text(given.get("id"), "The message id")
        )
        self._stale_at = -math.inf
        return {"retried": count}

    async def _sign_out(self, request: Request, given: Json) -> Json:
        await asyncio.to_thread(tokens.end_visit, self._spool, requests.token_of(request))
        return {}


def _space(spool: Spool, title: str) -> Json:
    posts, most = spaces.history(spool, title, limit=previews.PAGE)["posts"], previews.MAX_CHARACTERS
    cut = [post | {"body": post["body"][:most] + "…" * (len(post["body"]) > most)} for post in posts]
    return spaces.members(spool, title) | {"posts": cut}
