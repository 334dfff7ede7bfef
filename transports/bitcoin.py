"""Fetching the pulse from bitcoind or a mempool.space server. Messages name no URL or password, since they travel."""

import asyncio
import os
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import httpx

from agent_comm.crypto.encoding import Json
from agent_comm.node import files, validation
from agent_comm.node.agent_state import bitcoin, parsing
from agent_comm.node.agent_state.queries import Query, Unreadable
from agent_comm.node.settings import MIB, PulseSettings
from agent_comm.node.spool.database import Spool
from agent_comm.transports.http.client import REQUEST_ERRORS, explain, http_client

BITCOIND = "bitcoind-rpc"
MEMPOOL = "mempool.space"

# Within how many blocks each tier hopes to confirm
_BLOCKS = {"fastest": 1, "halfHour": 3, "hour": 6, "economy": 144}
_SAT_VB_PER_BTC_KVB = 100_000
# A failure is remembered too, so that eager askers do not hammer a server that is down.
_FAILURE_SECONDS = 5.0

_cache: WeakKeyDictionary[Spool, tuple[float, Json]] = WeakKeyDictionary()


async def fetch(spool: Spool, query: Query) -> Json:
    config = spool.settings.table("pulse", PulseSettings())
    if spool in _cache:
        fetched_at, result = _cache[spool]
        seconds = min(config.cache_seconds, _FAILURE_SECONDS) if "error" in result else config.cache_seconds
        if 0 <= spool.clock() - fetched_at < seconds:
            return result
    result = await _first_that_answers(spool, config, query)
    _cache[spool] = spool.clock(), result
    return result


async def _first_that_answers(spool: Spool, config: PulseSettings, query: Query) -> Json:
    sources = {BITCOIND: _bitcoind} if config.bitcoind_url else {}
    if config.fallback or not sources:
        sources[MEMPOOL] = _mempool
    failures: list[str] = []
    for source, ask in sources.items():
        try:
            async with asyncio.timeout(config.timeout_seconds):
                found = await ask(config)
        except TimeoutError:
            failures.append(f"{source} did not answer within {config.timeout_seconds:g} s.")
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            failures.append(f"{source} has a URL that is not valid.")
        except (*REQUEST_ERRORS, OSError, ValueError) as error:
            failures.append(f"{source} failed: {explain(error)}.")
        else:
            warning = {"warning": " ".join(failures)} if failures else {}
            return found | warning | {"observed_at": validation.iso(spool.clock()), "source": source}
    failure = Unreadable("unreachable", f"{' '.join(failures)} Check the network, and [pulse] in config.toml.")
    return query.error_result(failure, spool.clock(), list(sources)[-1])


def _url(given: str) -> httpx.URL:
    url = httpx.URL(given.strip() if "://" in given else f"http://{given.strip()}")
    if not url.host or not 0 <= (url.port or 0) < 65536:
        raise httpx.InvalidURL("no host or port")
    return url


async def _text(client: httpx.AsyncClient, method: str, url: httpx.URL, **options: Any) -> str:
    async with client.stream(method, url, **options) as reply:
        if reply.status_code == 401:
            raise ValueError("it refused the user name and password (HTTP 401)")
        if reply.status_code != 200:
            raise ValueError(f"it answered with HTTP {reply.status_code}")
        body = bytearray()
        async for chunk in reply.aiter_bytes():
            body += chunk
            if len(body) > MIB:
                raise ValueError("its answer is too large")
        return body.decode(errors="replace")


def _json(text: str) -> Any:
    try:
        return parsing.parse(text)
    except ValueError:
        raise ValueError("its answer is not JSON") from None


async def _mempool(config: PulseSettings) -> Json:
    url = _url(config.mempool_url)
    api = url.path.rstrip("/").removesuffix("/api") + "/api/"
    paths = ("blocks/tip/height", "blocks/tip/hash", "v1/fees/recommended", "mempool")
    async with http_client(str(url)) as client:
        requests = (_text(client, "GET", url.copy_with(path=api + path)) for path in paths)
        answers = await asyncio.gather(*requests, return_exceptions=True)
    for answer in answers:
        if isinstance(answer, BaseException):
            raise answer
    height, hash, fees, mempool = map(str, answers)
    return bitcoin.build(height, hash, _json(fees), parsing.mapping(_json(mempool)).get("count"))


async def _bitcoind(config: PulseSettings) -> Json:
    calls: dict[str, tuple[str, list[int]]] = {"chain": ("getblockchaininfo", []), "mempool": ("getmempoolinfo", [])}
    calls |= {tier: ("estimatesmartfee", [blocks]) for tier, blocks in _BLOCKS.items()}
    batch = [{"jsonrpc": "1.0", "id": id, "method": method, "params": params} for id, (method, params) in calls.items()]
    url = _url(config.bitcoind_url)
    async with http_client(str(url)) as client:
        answers = _json(await _text(client, "POST", url, json=batch, auth=_credentials(config)))
    by_id = {str(a.get("id")): a for a in map(parsing.mapping, answers if isinstance(answers, list) else [])}
    if error := parsing.mapping(by_id.get("chain", {}).get("error")):
        raise ValueError(f"it says: {(parsing.text(error.get('message')) or '')[:200]}")
    results = {id: parsing.mapping(by_id.get(id, {}).get("result")) for id in calls}
    chain, mempool = results["chain"], results["mempool"]
    # A node that has seen too few blocks answers with `errors` and no rate.
    rates = {tier: results[tier].get("feerate") for tier in _BLOCKS} | {"minimum": mempool.get("mempoolminfee")}
    fees = {tier: (btc := parsing.number(rate)) and btc * _SAT_VB_PER_BTC_KVB for tier, rate in rates.items()}
    found = bitcoin.build(chain.get("blocks"), chain.get("bestblockhash"), fees, mempool.get("size"))
    syncing = {"warning": "bitcoind is still catching up, so this is not the network's tip."}
    return found | syncing if chain.get("initialblockdownload") is True else found


def _credentials(config: PulseSettings) -> tuple[str, str] | None:
    """The user and password, or None for those in the URL. bitcoind's cookie changes at each start, so is reread."""
    if not config.bitcoind_cookie_file:
        return (config.bitcoind_user, config.bitcoind_password) if config.bitcoind_user else None
    try:
        cookie = files.read_text(Path(os.path.expanduser(config.bitcoind_cookie_file)))
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not text"
    else:
        user, _, password = cookie.strip().partition(":")
        return user, password
    # Raised outside the handler, or `explain` would report the OSError in its place.
    raise ValueError(f"its cookie file cannot be read ({why})")
