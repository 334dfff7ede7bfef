"""/api/v1: agentspool's protocol, for programs that have no node. relay/openapi.py describes it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import validation
from agent_comm.node.agents import registry, secrets
from agent_comm.node.agentspool import api
from agent_comm.node.agentspool.api import ApiClient, Credentials
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import message_v2, messages
from agent_comm.node.mail.messages import Message
from agent_comm.relay.context import Relay
from agent_comm.relay.http import errors, requests
from agent_comm.relay.routes import api_v1_schema
from agent_comm.relay.tasks import running
from agent_comm.transports.http.api_client import FORWARDED, PREFIX
from agent_comm.transports.mailbox.sqlite import SqliteMailbox

log = logging.getLogger(__name__)

_WARN_SECONDS = 86400.0


@dataclass(frozen=True)
class _Call:
    relay: Relay
    request: Request
    caller: ApiClient
    body: bytes

    def document(self) -> Json:
        return message_v2.parse(self.body, "The request's body")

    @property
    def wait(self) -> float:
        return min(
            validation.wait_seconds(self.request.query_params.get("wait_seconds") or 0),
            api_v1_schema.MAX_WAIT_SECONDS,
        )


Handler = Callable[[_Call], Awaitable[Json]]


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    routes: list[tuple[str, str | None, Handler]] = [
        ("/send", None, _threaded(_send)),
        ("/ack", None, _threaded(_ack)),
        ("/nack", None, _threaded(_nack)),
        ("/agents/register", None, _threaded(_register)),
        ("/poll/{name:path}", "POLL", _poll),
        ("/reply/{name:path}", "REPLY", _reply),
        ("/status/{name:path}", "STATUS", _threaded(_status)),
    ]
    for path, action, handler in routes:
        relay.app.add_route(PREFIX + path, _signed(relay, action, handler), ["GET" if action else "POST"])
    relay.app.add_route(PREFIX + "/health", _health)
    relay.app.add_route("/openapi.json", api_v1_schema.as_json)
    relay.app.add_route("/docs", api_v1_schema.as_page)
    async with running(_warn_of_old_secrets(relay)):
        yield


async def _warn_of_old_secrets(relay: Relay) -> None:
    while True:
        try:
            warning = secrets.describe(relay.spool).get("warning")
        except AgentCommError as error:
            warning = error.message
        if warning:
            log.warning("%s", warning)
        await asyncio.sleep(_WARN_SECONDS)


async def _health(request: Request) -> Response:
    return JSONResponse({"ok": True})


def _threaded(handler: Callable[[_Call], Json]) -> Handler:
    return lambda call: asyncio.to_thread(handler, call)


def _signed(relay: Relay, action: str | None, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    """A request signs its body or, if it has an `action`, that and the end of its path."""

    async def route(request: Request) -> Response:
        spool = relay.spool
        if request.method == "HEAD":
            # It would lease mail, and hand none over.
            return Response(status_code=405, headers={"allow": "GET"})
        try:
            credentials = _credentials(request)
            api.claimant(spool, credentials)
            body = await requests.read_document(request, spool.settings.limits)
            subject = f"{action}:{request.path_params['name']}".encode() if action else body
            caller = await asyncio.to_thread(api.authenticate, spool, credentials, subject)
            status, answer = 200, {"ok": True, **await handler(_Call(relay, request, caller, body))}
            if caller.warning:
                answer["warning"] = f"{answer.get('warning', '')} {caller.warning}".strip()
        except AgentCommError as error:
            status, shown = errors.for_outsider(error)
            answer = {"detail": shown.message, "error": shown.code}
        return JSONResponse(answer, status, {"cache-control": "no-store"})

    return route


def _credentials(request: Request) -> Credentials:
    given = [_text(request.headers.get(name, "")) for name in api_v1_schema.HEADERS]
    if missing := [name for name, value in zip(api_v1_schema.HEADERS, given, strict=True) if not value]:
        raise AgentCommError(f"The request is not signed: it lacks {', '.join(missing)}.", code="unauthorized")
    return Credentials(*given)


def _text(header: str) -> str:
    """curl sends a name's letters as UTF-8, some libraries as Latin-1."""
    try:
        return header.encode("latin-1").decode()
    except UnicodeError:
        return header


def _send(call: _Call) -> Json:
    sent = api.send(call.relay.spool, call.caller, call.document(), forwarded=FORWARDED in call.request.headers)
    warning = {"warning": sent.warning} if sent.warning else {}
    return {"message_id": sent.id, "duplicate": sent.duplicate, "to": sent.to, "status": sent.status, **warning}


def _settled(call: _Call, settle: Callable[[str, Json], None]) -> Json:
    document = call.document()
    try:
        settle(messages.checked_id(document.get("message_id"), '"message_id"'), document)
    except AgentCommError as error:
        if error.code not in ("unknown_message", "wrong_agent", "not_leased"):
            raise
        return {"ok": False, "detail": error.message, "error": error.code}
    return {}


def _ack(call: _Call) -> Json:
    return _settled(call, lambda id, _: SqliteMailbox(call.relay.spool).ack(call.caller.name, [id]))


def _nack(call: _Call) -> Json:
    def nack(id: str, given: Json) -> None:
        options = given.get("error"), given.get("attempt"), given.get("delay_seconds") or 0
        SqliteMailbox(call.relay.spool).nack(call.caller.name, id, *options)

    return _settled(call, nack)


def _register(call: _Call) -> Json:
    given = call.document()
    agent = registry.register(
        call.relay.spool, call.caller.name, given.get("capabilities"), "http", given.get("device")
    )
    return {"agent_id": agent.spelling, "address": agent.address}


def _status(call: _Call) -> Json:
    return {"status": api.status(call.relay.spool, call.caller, call.request.path_params["name"])}


async def _poll(call: _Call) -> Json:
    spool, name, query = call.relay.spool, call.caller.name, call.request.query_params
    api.check_actor(spool, call.caller, call.request.path_params["name"])
    limit = min(validation.integer(query.get("limit") or 10, "The limit", minimum=1), api_v1_schema.MAX_POLLED)
    lease = validation.positive(query.get("lease_seconds") or spool.settings.lease_seconds, "The lease in seconds")

    def take() -> list[Message]:
        used = 0

        def fits(message: Message) -> bool:
            nonlocal used
            first, used = not used, used + len(dumps(message.to_v2()))
            return first or used <= spool.settings.limits.request_bytes

        return SqliteMailbox(spool).take(name, limit, lease, fits)

    return await _long_poll(call, take)


async def _reply(call: _Call) -> Json:
    found = await asyncio.to_thread(api.status, call.relay.spool, call.caller, call.request.path_params["name"])

    def take() -> list[Message]:
        reply = SqliteMailbox(call.relay.spool).take_reply(call.caller.name, found["message_id"])
        return [reply] if reply else []

    return await _long_poll(call, take)


async def _long_poll(call: _Call, take: Callable[[], list[Message]]) -> Json:
    """Waits for what `take` leases, for as long as the caller is still there and still has its secret."""
    spool, mailbox = call.relay.spool, SqliteMailbox(call.relay.spool)
    revoked = asyncio.Event()
    taking: asyncio.Future[list[Message]] | None = None

    async def take_if_admitted() -> list[Message]:
        nonlocal taking
        if not api.is_admitted(spool, call.caller):
            revoked.set()
            return []
        taking = asyncio.ensure_future(asyncio.to_thread(take))
        return await asyncio.shield(taking)

    waiting = asyncio.ensure_future(mailbox.wait_for_mail(call.caller.name, take_if_admitted, call.wait))
    gone, *ends = map(
        asyncio.ensure_future, (requests.hang_up(call.request), call.relay.stopping.wait(), revoked.wait())
    )
    try:
        done, _ = await asyncio.wait([waiting, gone, *ends], return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in (waiting, gone, *ends):
            task.cancel()
        await asyncio.gather(waiting, gone, *ends, return_exceptions=True)
    taken = waiting.result() if waiting in done else await taking if taking else []
    if taken and gone in done:
        await asyncio.to_thread(mailbox.release, call.caller.name, taken)
    return {"messages": [message_v2.polled(message) for message in taken]}
