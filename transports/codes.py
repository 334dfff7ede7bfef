"""Turning a short code into a token: finding the one node that has its number, and the exchange with that node."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from agent_comm.crypto import schema
from agent_comm.crypto.codes import Code
from agent_comm.crypto.encoding import loads
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.keys import node_id
from agent_comm.node import firewall, urls
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.federation.auth import RequestSigner
from agent_comm.node.federation.wire import CODE_PATH
from agent_comm.node.mesh import identity, issued_codes, tried_codes
from agent_comm.node.mesh.tried_codes import Redeemed
from agent_comm.node.nats import cluster
from agent_comm.node.settings import DiscoverySettings, Settings
from agent_comm.node.spool.database import Spool
from agent_comm.transports.discovery import nearby
from agent_comm.transports.http import peer
from agent_comm.transports.http.client import REQUEST_ERRORS, bad_environment, explain, http_client, through_proxy

_LOOK_UP_SECONDS = 5.0
_CALL_SECONDS = 20.0
# A lost multicast packet, or a relay that has only just started, can hide a node from one search.
_SEARCHES = 2
_MAX_AT_ONCE = 128
_MAX_LOOK_UP_BYTES = 1024
_GIVE_URL = "Add --url with the address that the inviting device printed"


class _LookUp(msgspec.Struct):
    node: schema.Text
    state: issued_codes.State


@dataclass(frozen=True)
class Inviter:
    """A node that says it has a code's number. Only the exchange shows whether it knows the words."""

    id: str
    urls: tuple[str, ...]


def find(code: Code, url: str | None, settings: Settings, me: str) -> Inviter:
    """Finds the inviter by the code's number alone, which costs no node its guess. `me` is this node's id, if any."""
    if url and cluster.is_server(url):
        raise InvalidInput("A code does not work through NATS. Give the inviting relay's own URL, or use a token.")
    if url:
        base = urls.base_url(url)
        claims = {base: asyncio.run(_look_up(base, code.number))}
    else:
        claims = asyncio.run(_search(code.number, settings.table("discovery", DiscoverySettings())))
    # This node may by chance have a code with the same number.
    claims = {place: claim for place, claim in claims.items() if claim.node != me} or claims
    if len({claim.node for claim in claims.values()}) > 1:
        places = sorted({claim.node: place for place, claim in claims.items()}.values())
        cause = f"Several nodes have a code that begins with {code.number}: {', '.join(places[:5])}. None was tried."
        raise AgentCommError(f"{cause} {_GIVE_URL}.", code="code_ambiguous")
    first = next(iter(claims.values()))
    if first.state != "open":
        raise issued_codes.refusal(first.state)
    return Inviter(first.node, tuple(claims))


async def _search(number: int, sources: DiscoverySettings) -> dict[str, _LookUp]:
    """The answers of the nearby nodes that know the number, by URL. It hears them all, so that a rival shows."""
    room = asyncio.Semaphore(_MAX_AT_ONCE)
    answers: dict[str, _LookUp] = {}

    async def ask(url: str) -> None:
        async with room:
            with contextlib.suppress(AgentCommError):
                answers[url] = await _look_up(url, number)

    for _ in range(_SEARCHES):
        await asyncio.gather(*map(ask, await nearby.relay_urls(sources)))
        if claims := {url: answer for url, answer in answers.items() if answer.state != "unknown"}:
            return claims
    where = "by mDNS or on a tailnet" if nearby.has_mdns(sources) else "on a tailnet, and mDNS is off or not installed"
    check = "Check the number" if answers else "Check that its relay runs and that no firewall is in the way"
    cause = f"No node with a code that begins with {number} was found {where}."
    raise AgentCommError(f"{cause} {_GIVE_URL}. {check}. The code is not spent.", code="inviter_not_found")


async def _look_up(url: str, number: int) -> _LookUp:
    try:
        client = http_client(url)
    except (ValueError, OSError) as error:
        raise bad_environment(url, error) from None
    body = b""
    try:
        async with asyncio.timeout(_LOOK_UP_SECONDS), client, client.stream("GET", f"{url}{CODE_PATH}/{number}") as got:
            async for chunk in got.aiter_raw():
                if len(body := body + chunk) > _MAX_LOOK_UP_BYTES:
                    break
    except (TimeoutError, *REQUEST_ERRORS) as error:
        why = f"no answer within {_LOOK_UP_SECONDS:.0f} s" if isinstance(error, TimeoutError) else explain(error)
        hint = firewall.after_timeout([url]) if isinstance(error, TimeoutError) else ""
        raise AgentCommError(
            f"Cannot reach the inviting node. {url}: {why}{through_proxy(url)}. Check that its relay runs and that no "
            f"firewall is in the way, or give another of its addresses with --url. The code is not spent.{hint}",
            code="unreachable",
        ) from None
    try:
        answer = schema.convert(loads(body), _LookUp)
        node_id(answer.node)
    except Refused:
        raise AgentCommError(
            f"{url} does not take codes (HTTP {got.status_code}). Check the URL. If its relay is of an older release, "
            "upgrade and restart it, or get a token there: agent-comm invite",
            code="unsupported",
        ) from None
    return answer


def redeem(spool: Spool, code: Code, url: str | None, inviter: Inviter | None = None) -> Redeemed:
    """The token for a code. Pass the `inviter` if `find` has been called already."""
    with spool.read() as db:
        if before := tried_codes.recall(db, code):
            return Redeemed(before.token, url or before.url)
        keys = identity.load_keys(db)
    inviter = inviter or find(code, url, spool.settings, keys.identity.id)
    with spool.read() as db:
        tried_codes.check_free(db, inviter.id)
    attempt = tried_codes.Attempt(spool, code, keys.identity.id, inviter.id)
    signer = RequestSigner(keys.identity, inviter.id)
    return asyncio.run(_exchange(attempt, signer, inviter.urls, spool.settings.limits.stranger_request_bytes))


async def _exchange(attempt: tried_codes.Attempt, signer: RequestSigner, at: Sequence[str], limit: int) -> Redeemed:
    """Runs the exchange once, at the first URL that proves the inviter's key. A failure never moves on to another."""
    connection = await peer.connect(signer, at, limit)
    try:
        begun = await connection.call(CODE_PATH, attempt.begin(), _CALL_SECONDS)
        confirmed = await connection.call(CODE_PATH, attempt.confirm(begun), _CALL_SECONDS)
        return attempt.finish(confirmed, connection.url)
    except AgentCommError as error:
        if error.code not in ("unreachable", "malformed"):
            raise
        cause = f"The exchange broke off, which may have ended the code. {error.message}"
        raise AgentCommError(f"{cause} {issued_codes.GET_NEW}", code=error.code) from None
    finally:
        await connection.close()
