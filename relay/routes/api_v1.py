"""/api/v1: agentspool's protocol, for programs that have no node. Its rules are in node/agentspool/api.py.

These routes declare no body or parameter. FastAPI would read a body before its signature is checked, and would refuse
much that agentspool's clients send, such as UTF-16. api_v1_schema.py declares them for the OpenAPI document.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import advice, fields, validation
from agent_comm.node.agents import registry, secrets
from agent_comm.node.agentspool import api, downloads, uploads
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import message_v2, messages
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Spool
from agent_comm.relay.context import Relay
from agent_comm.relay.http import requests
from agent_comm.relay.http.files import file_response
from agent_comm.relay.tasks import first_of
from agent_comm.transports.http.api_client import FORWARDED, PREFIX
from agent_comm.transports.mailbox.sqlite import SqliteMailbox

log = logging.getLogger(__name__)

router = APIRouter(prefix=PREFIX)

# The headers that sign a request, in the order of api.Credentials
HEADERS = {
    "X-Agent-ID": "The agent's name.",
    "X-Timestamp": "Unix seconds, within 300 of the relay's clock. A fraction is allowed.",
    "X-Nonce": "Any text that this agent has not used before.",
    "X-Signature": "The hex HMAC-SHA256 of SUBJECT:TIMESTAMP:NONCE, keyed with the agent's 32 secret bytes.",
}
MAX_WAIT_SECONDS = 50
MAX_POLLED = 1000
_WARN_EVERY_SECONDS = 86400.0


@dataclass(frozen=True)
class _SignedCall:
    request: Request
    spool: Spool
    caller: api.ApiClient
    body: bytes
    name: str
    """The agent or the message id with which the path of a GET ends."""

    def document(self) -> Json:
        """The parsed body. Call it in a thread, since it may be megabytes."""
        return message_v2.parse(self.body, "The request's body")

    def number(self, name: str) -> float:
        """A number in the query, or 0 if it is unset."""
        return api.number(self.request.query_params.get(name), name)

    def polled(self, message: Message) -> Json:
        """Call it in a thread if the message has files, since there may be thousands."""
        if not message.attachments:
            return message_v2.polled(message)
        return api.polled(self.spool, self.caller, message, requests.relay_url(self.request))

    def status(self) -> Json:
        return api.status(self.spool, self.caller, self.name, requests.relay_url(self.request))

    def respond(self, *warnings: str | None, **result: object) -> Response:
        if warning := " ".join(filter(None, (*warnings, self.caller.warning))):
            result["warning"] = advice.for_outsider(warning)
        return JSONResponse({"ok": True, **result}, headers=requests.NO_STORE)


async def _check_signature(request: Request) -> _SignedCall:
    """The dependency of every signed route. It reads a body only for an agent that has a secret, and parses none."""
    if request.method == "HEAD":
        # FastAPI lets a GET route answer HEAD too, which would lease mail and then drop the body.
        raise HTTPException(405, headers={"allow": "GET"})
    spool, headers = requests.relay_of(request).spool, {name: _header(request, name) for name in HEADERS}
    if missing := [name for name, value in headers.items() if not value]:
        raise AgentCommError(f"The request is not signed: it lacks {', '.join(missing)}.", code="unauthorized")
    credentials = api.Credentials(*headers.values())
    api.claimant(spool, credentials)
    subject = body = await requests.read_document(request, spool.settings.limits, uploads.REMEDY)
    action, _, name = request.scope["path"].removeprefix(f"{PREFIX}/").partition("/")
    if request.method == "GET":
        subject = f"{action.upper()}:{name}".encode()
    caller = await requests.authenticate(request, api.authenticate, credentials, subject)
    return _SignedCall(request, spool, caller, body, name)


def _header(request: Request, name: str) -> str:
    """A header's text. curl sends letters as UTF-8, and some libraries as Latin-1."""
    value = request.headers.get(name, "")
    try:
        return value.encode("latin-1").decode()
    except UnicodeError:
        return value


_Signed = Annotated[_SignedCall, Depends(_check_signature)]


@router.api_route("/health", methods=["GET", "HEAD"])
async def health() -> Response:
    return JSONResponse({"ok": True})


@router.post("/send")
async def send(call: _Signed) -> Response:
    forwarded = FORWARDED in call.request.headers
    sent = await asyncio.to_thread(lambda: api.send(call.spool, call.caller, call.document(), forwarded=forwarded))
    shown = {key: value for key, value in sent.to_dict().items() if key not in ("success", "warning")}
    return call.respond(sent.warning, **shown, duplicate=sent.duplicate)


@router.get("/poll/{agent_id:path}")
async def poll(call: _Signed) -> Response:
    spool = call.spool
    api.check_actor(spool, call.caller, call.name)
    limit = min(validation.integer(call.number("limit") or 10, "The limit", minimum=1), MAX_POLLED)
    lease = validation.positive(call.number("lease_seconds") or spool.settings.lease_seconds, "The lease in seconds")

    def take() -> list[Message]:
        used = 0

        def fits(message: Message) -> bool:
            nonlocal used
            first, used = not used, used + len(dumps(call.polled(message) if message.attachments else message.to_v2()))
            return first or used <= spool.settings.limits.request_bytes

        return SqliteMailbox(spool).take(call.caller.name, limit, lease, fits)

    return await _long_poll(call, take)


@router.get("/reply/{message_id:path}")
async def reply(call: _Signed) -> Response:
    question = await asyncio.to_thread(call.status)

    def take() -> list[Message]:
        found = SqliteMailbox(call.spool).take_reply(call.caller.name, question["message_id"])
        return [found] if found else []

    return await _long_poll(call, take)


async def _long_poll(call: _SignedCall, take: Callable[[], list[Message]]) -> Response:
    """Responds with what `take` leases. The wait ends early at a hang-up, a revoked secret or the relay's stop."""
    seconds = min(validation.wait_seconds(call.number("wait_seconds")), MAX_WAIT_SECONDS)
    mailbox, agent, taking = SqliteMailbox(call.spool), call.caller.name, asyncio.Lock()
    taken: list[Message] = []

    async def try_take() -> bool:
        """Returns whether the wait is over."""
        # A poll that does not wait had its secret checked a moment ago.
        if seconds and not api.is_admitted(call.spool, call.caller):
            return True
        async with taking:
            taken.extend(await asyncio.to_thread(take))
        return bool(taken)

    endings = requests.hang_up(call.request), requests.relay_of(call.request).stopping.wait()
    # A thread cannot be cancelled, so the lock lets a `take` finish, and its leases be known, before the wait ends.
    async with first_of(mailbox.wait_for_mail(agent, try_take, seconds), *endings) as (waiting, gone, _), taking:
        if waiting.done():
            waiting.result()
        if taken and gone.done():
            await asyncio.to_thread(mailbox.release, agent, taken)

    def answer() -> Response:
        return call.respond(messages=[call.polled(message) for message in taken])

    return await asyncio.to_thread(answer) if any(message.attachments for message in taken) else answer()


@router.post("/ack")
async def ack(call: _Signed) -> Response:
    return await asyncio.to_thread(_settle, call, lambda id, _: SqliteMailbox(call.spool).ack(call.caller.name, [id]))


@router.post("/nack")
async def nack(call: _Signed) -> Response:
    def give_back(id: str, given: Json) -> str | None:
        attempt = validation.integer(fields.unless_filler(given.get("attempt")) or 0, "The attempt") or None
        delay = api.number(given.get("delay_seconds"), "delay_seconds")
        return SqliteMailbox(call.spool).nack(call.caller.name, id, given.get("error"), attempt, delay)

    return await asyncio.to_thread(_settle, call, give_back, "error", "attempt", "delay_seconds")


def _settle(call: _SignedCall, settle: Callable[[str, Json], str | None], *options: str) -> Response:
    """Acks or nacks the message that the body names. One that the caller does not hold is a 200 with `ok` false."""
    given = call.document()
    try:
        warning = settle(messages.checked_id(given.get("message_id"), '"message_id"'), given)
    except AgentCommError as error:
        if error.code not in ("unknown_message", "wrong_agent", "not_leased"):
            raise
        return call.respond(ok=False, detail=error.message, error=error.code)
    return call.respond(warning, api.ignored(given, "message_id", *options))


@router.get("/status/{message_id:path}")
async def status(call: _Signed) -> Response:
    return call.respond(status=await asyncio.to_thread(call.status))


@router.api_route("/files/{ticket}", methods=["GET", "HEAD"])
async def file(request: Request) -> Response:
    found = await requests.authenticate(request, downloads.find, request.path_params["ticket"])
    return await asyncio.to_thread(file_response, found)


@router.post("/agents/register")
async def register(call: _Signed) -> Response:
    given = await asyncio.to_thread(call.document)
    # An empty list or text clears what was there.
    capabilities, device = (fields.unless_filler(given.get(name), [], "") for name in ("capabilities", "device"))
    details = capabilities, "http", device
    agent = await asyncio.to_thread(registry.register, call.spool, call.caller.name, *details)
    warning = api.ignored(given, "capabilities", "device", "transport")
    return call.respond(warning, agent_id=agent.display_name, address=agent.address, limits=api.limits(call.spool))


async def warn_of_old_secrets(relay: Relay) -> None:
    """Logs, once a day, which secrets are due for rotation."""
    while True:
        try:
            warning = secrets.describe(relay.spool).get("warning")
        except AgentCommError as error:
            warning = error.message
        if warning:
            log.warning("%s", warning)
        await asyncio.sleep(_WARN_EVERY_SECONDS)
