"""Calls to another node's relay, over HTTP or HTTPS."""

import asyncio
import os
import ssl
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

import httpx

from agent_comm.crypto.errors import Refused
from agent_comm.node import urls
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.calls import UNKNOWN_CHALLENGE, Caller, Declined, Request, Response
from agent_comm.node.mesh.sync import SYNC_PATH, patience

_PROBE_SECONDS = 5.0
# Each address gets this head start on the next, so that a dead one costs little and a good one is preferred.
_STAGGER_SECONDS = 0.25


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def client_options(url: str) -> dict[str, Any]:
    """Proxy variables apply only to places that are neither loopback, the LAN nor a tailnet."""
    nearby = urls.is_nearby(url)
    # Loading the certificates takes 27 ms, and plain HTTP without redirects or a proxy never looks at one.
    plain = nearby and url.startswith("http:")
    return {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if plain else _tls(), "trust_env": not nearby}


def http_client(url: str) -> httpx.AsyncClient:
    limits, headers = httpx.Limits(keepalive_expiry=50), {"accept-encoding": "identity"}
    return httpx.AsyncClient(**client_options(url), timeout=None, limits=limits, headers=headers)


def explain(error: BaseException) -> str:
    """The root cause of a failed request, in the system's words."""
    cause: BaseException | None = error
    # A chain of causes can be a ring.
    for _ in range(32):
        if cause is None:
            break
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed: {getattr(cause, 'verify_message', None) or cause.reason}"
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno) if cause.errno > 0 else str(cause.strerror)
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    return str(error).rstrip(".") or "the connection was closed"


class PeerConnection:
    """To one node at one URL."""

    def __init__(self, caller: Caller, url: str, most_bytes: int) -> None:
        self.url = url
        self._caller = caller
        self._most_bytes = most_bytes
        self._client = http_client(url)

    async def close(self) -> None:
        await self._client.aclose()

    async def probe(self) -> None:
        await self._round(self._caller.probe(SYNC_PATH, time.time()), _PROBE_SECONDS)

    async def call(self, path: str, body: bytes, seconds: float) -> bytes:
        """The body of the node's signed answer. Raises Declined for a signed refusal."""
        for _ in range(4):
            request = self._caller.request(path, body, time.time())
            answer = await self._round(request, seconds if request.body else _PROBE_SECONDS)
            if answer is not None:
                return answer
        raise Refused(f"{self.url}: the node accepts none of its own challenges.", code=UNKNOWN_CHALLENGE)

    async def _round(self, request: Request, seconds: float) -> bytes | None:
        try:
            async with asyncio.timeout(seconds) as deadline:
                return self._caller.answer(request, await self._post(request, deadline))
        except TimeoutError:
            raise AgentCommError(f"{self.url}: no answer within {seconds:.0f} s.", code="unreachable") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise AgentCommError(f"{self.url}: {explain(error)}.", code="unreachable") from None
        except Declined:
            raise
        except Refused as error:
            raise Refused(f"{self.url}: {error.message}", code=error.code) from None

    async def _post(self, request: Request, deadline: asyncio.Timeout) -> Response:
        headers = {**request.headers, "content-type": "application/octet-stream"}
        async with self._client.stream("POST", self.url + request.path, headers=headers, content=request.body) as reply:
            body, began = bytearray(), asyncio.get_running_loop().time()
            async for chunk in reply.aiter_raw():
                body += chunk
                # How large an answer is shows only now, and one that keeps coming is worth waiting for.
                if request.body:
                    deadline.reschedule(max(deadline.when() or 0, began + patience(len(body))))
                if len(body) > self._most_bytes:
                    raise Refused(f"The answer is more than {self._most_bytes:,} bytes.", code="too_large")
            return Response(reply.status_code, dict(reply.headers), bytes(body))


async def connect(caller: Caller, candidates: Sequence[str], most_bytes: int) -> PeerConnection:
    """The first of the URLs at which the node proves to be. If it is at none, the error gives each one's cause."""
    if not candidates:
        raise AgentCommError("It has no address to call: it must call this node, or a hub.", code="unreachable")
    opened: list[PeerConnection] = []
    errors: dict[str, AgentCommError] = {}

    async def attempt(index: int, url: str) -> PeerConnection | None:
        await asyncio.sleep(index * _STAGGER_SECONDS)
        try:
            connection = PeerConnection(caller, url, most_bytes)
            opened.append(connection)
            await connection.probe()
        except AgentCommError as error:
            errors[url] = error
        except (ValueError, OSError, ImportError) as error:
            errors[url] = AgentCommError(
                f"{url}: check the proxy and certificate variables: {error}", code="unreachable"
            )
        else:
            return connection
        return None

    attempts = [asyncio.create_task(attempt(index, url)) for index, url in enumerate(candidates)]
    found = None
    try:
        for finished in asyncio.as_completed(attempts):
            if found := await finished:
                return found
    finally:
        for task in attempts:
            task.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)
        await asyncio.gather(*(connection.close() for connection in opened if connection is not found))
    code = next((error.code for error in errors.values() if error.code != "unreachable"), "unreachable")
    raise AgentCommError(" ".join(errors[url].message for url in candidates), code=code)
