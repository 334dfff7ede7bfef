"""What routes need of a request: its relay, its body within a limit, its token, and whether its caller has gone."""

import asyncio
import re
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect, Request

from agent_comm.crypto.errors import Refused
from agent_comm.node import urls
from agent_comm.node.agents import tokens
from agent_comm.node.errors import AgentCommError, LimitExceeded
from agent_comm.node.settings import Limits
from agent_comm.relay.context import Relay

T = TypeVar("T")

NO_STORE = {"cache-control": "no-store"}
# The key by which a request's scope says that its caller is known, which exempts it from the rate in admission.py
AUTHENTICATED = "agent_comm.authenticated"

# Room for the brackets and commas in a subject, and in the JSON around a message
_OTHER_MARKS = 64 * 1024
_SEND_LESS = "Send less"
_HOST = re.compile(r"[a-z0-9_.:\[\]-]{1,260}")


def relay_of(request: Request) -> Relay:
    relay: Relay = request.app.state.relay
    return relay


def relay_url(request: Request) -> str:
    """The relay's URL as this caller reaches it. An advertised one with the same host also tells a proxy's path."""
    relay, headers = relay_of(request), request.headers
    host = (headers.get("x-forwarded-host") or headers.get("host") or "").partition(",")[0].strip().lower()
    for url in relay.options.advertise:
        if urlsplit(url).netloc == host:
            return url
    scheme = "https" if headers.get("x-forwarded-proto", "").lower().startswith("https") else "http"
    return f"{scheme}://{host}" if _HOST.fullmatch(host) else urls.build(*request.scope["server"])


async def read(request: Request, limit: int, setting: str = "request_bytes", remedy: str = _SEND_LESS) -> bytes:
    """Returns the body, or raises `too_large`. It counts the bytes as they come, whatever Content-Length says."""
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and (len(declared) > 18 or int(declared) > limit):
        raise _too_large(limit, setting, remedy)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise _too_large(limit, setting, remedy)
        return bytes(body)
    except ClientDisconnect:
        raise Refused("The request was cut short.") from None
    finally:
        # An error's traceback can keep this frame until the next garbage collection.
        body.clear()


def _too_large(limit: int, setting: str, remedy: str) -> Refused:
    return Refused(f"The request is more than {limit:,} bytes (limits.{setting}). {remedy}.", code="too_large")


async def read_document(request: Request, limits: Limits, remedy: str = _SEND_LESS) -> bytes:
    """Returns a body that will be parsed as JSON, and holds one message at most.

    A few megabytes of `[],` take hundreds once parsed. Each bracket and comma is a byte of the message, so their count
    alone can show that it is too large.
    """
    body = await read(request, limits.request_bytes, remedy=remedy)
    maximum = limits.message_bytes + limits.metadata_bytes + _OTHER_MARKS
    if len(body) > maximum and sum(map(body.count, (b"[", b"{", b","))) > maximum:
        cause = f"The body and payload are more than {limits.message_bytes:,} bytes."
        raise LimitExceeded(cause, "message_bytes", _SEND_LESS)
    return body


async def hang_up(request: Request) -> None:
    """Returns when the caller disconnects. The body must have been read."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


def token_of(request: Request) -> str:
    """The request's bearer token, or empty text."""
    scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


async def authenticate(request: Request, check: Callable[..., T], *arguments: object) -> T:
    """Runs `check(spool, *arguments)` on a signature, token or ticket in a thread. A true result means valid."""
    result = await asyncio.to_thread(check, relay_of(request).spool, *arguments)
    if result:
        request.scope[AUTHENTICATED] = True
    return result


async def require_token(request: Request, scope: tokens.Scope) -> None:
    if not await authenticate(request, tokens.opens, token_of(request), scope):
        raise bad_token(f"--scope {scope}")


def bad_token(create_arguments: str) -> AgentCommError:
    return AgentCommError(
        'The token is missing, wrong or revoked. Send "Authorization: Bearer TOKEN", with one made on the '
        f"relay's device by: agent-comm token create {create_arguments}",
        code="unauthorized",
    )
