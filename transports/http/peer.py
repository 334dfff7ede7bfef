"""Calls to another node's relay, over HTTP or HTTPS."""

import asyncio
import time
from collections.abc import Callable, Sequence

from agent_comm.crypto.errors import Refused
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.auth import UNKNOWN_CHALLENGE, Declined, Request, RequestSigner, Response
from agent_comm.node.federation.wire import PROXY_LIMIT, SYNC_PATH, answer_timeout
from agent_comm.transports.http.client import bad_environment, explain, through_proxy
from agent_comm.transports.http.fast_post import poster

TIMED_OUT = "no answer within"

_PROBE_SECONDS = 5.0
# Each address gets this head start on the next, so that a dead one costs little and a good one is preferred.
_STAGGER_SECONDS = 0.25

# Is called whenever more of an answer has come.
Heard = Callable[[], None]


class PeerConnection:
    """Signed calls to one node at one URL."""

    def __init__(self, signer: RequestSigner, url: str, max_bytes: int) -> None:
        self.url = url
        self._signer = signer
        self._max_bytes = max_bytes
        self._poster = poster(url)

    async def close(self) -> None:
        await self._poster.close()

    async def probe(self) -> None:
        await self._round_trip(self._signer.probe(SYNC_PATH, time.time()), _PROBE_SECONDS)

    async def call(self, path: str, body: bytes, seconds: float, heard: Heard | None = None) -> bytes:
        """The body of the node's signed answer. Raises Declined for a signed refusal."""
        for _ in range(4):
            request = self._signer.request(path, body, time.time())
            answer = await self._round_trip(request, seconds if request.body else _PROBE_SECONDS, heard)
            if answer is not None:
                return answer
        raise Refused(f"{self.url}: the node accepts none of its own challenges.", code=UNKNOWN_CHALLENGE)

    async def _round_trip(self, request: Request, seconds: float, heard: Heard | None = None) -> bytes | None:
        try:
            async with asyncio.timeout(seconds) as deadline:
                response = await self._post(request, deadline, heard)
            if response.status == 413 and "signature" not in response.headers:
                cause = f"A proxy refused a request of {len(request.body):,} bytes as too large (HTTP 413)."
                raise Refused(f"{cause} Raise its limit, which in nginx is client_max_body_size.", code=PROXY_LIMIT)
            return self._signer.answer(request, response)
        except TimeoutError:
            cause = f"{TIMED_OUT} {seconds:.0f} s{through_proxy(self.url)}"
            raise AgentCommError(f"{self.url}: {cause}.", code="unreachable") from None
        except OSError as error:
            raise AgentCommError(
                f"{self.url}: {explain(error)}{through_proxy(self.url)}.", code="unreachable"
            ) from None
        except Declined:
            raise
        except Refused as error:
            raise Refused(f"{self.url}: {error.message}", code=error.code) from None

    async def _post(self, request: Request, deadline: asyncio.Timeout, heard: Heard | None) -> Response:
        headers = {**request.headers, "content-type": "application/octet-stream"}
        began: float | None = None

        def on_progress(size: int) -> None:
            nonlocal began
            if size > self._max_bytes:
                raise Refused(f"The answer is more than {self._max_bytes:,} bytes.", code="too_large")
            if heard and request.body:
                heard()
            # How large an answer is shows only now, and one that keeps coming is worth waiting for.
            began = began or asyncio.get_running_loop().time()
            if request.body and not deadline.expired():
                deadline.reschedule(max(began + answer_timeout(size), deadline.when() or 0))

        return await self._poster.post(request.path, headers, request.body, on_progress)


async def connect(signer: RequestSigner, candidates: Sequence[str], max_bytes: int) -> PeerConnection:
    """Connects to the first URL at which the node proves its identity. Otherwise the error gives each URL's cause."""
    if not candidates:
        raise AgentCommError("It has no address to call: it must call this node, or a hub.", code="unreachable")
    opened: list[PeerConnection] = []
    errors: dict[str, AgentCommError] = {}

    async def attempt(index: int, url: str) -> PeerConnection | None:
        await asyncio.sleep(index * _STAGGER_SECONDS)
        try:
            connection = PeerConnection(signer, url, max_bytes)
            opened.append(connection)
            await connection.probe()
            return connection
        except AgentCommError as error:
            errors[url] = error
        except (ValueError, OSError) as error:
            errors[url] = bad_environment(url, error)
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
