"""The pulse from the network. respx answers every request, and fails any that a test did not expect."""

import asyncio
import base64
import contextlib
import json

import httpx
import pytest
import respx

from agent_comm.node.agent_state.queries import PULSE, Query
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.transports import agent_state
from support.forge import HASH, Forge

pytestmark = pytest.mark.anyio

RPC = "http://127.0.0.1:18332"
BITCOIND = f'bitcoind_url = "{RPC}"\nbitcoind_user = "me"\nbitcoind_password = "hunter2"\n'
FEES = {"fastestFee": 4, "halfHourFee": 3, "hourFee": 1.5, "economyFee": 0.2, "minimumFee": 0.1}


@pytest.fixture(autouse=True)
def web(monkeypatch):
    monkeypatch.delenv("FORGE_WHISPER_REPO_ROOT", raising=False)
    with respx.mock(assert_all_called=False) as router:
        yield router


@pytest.fixture
def pulse(tmp_path, clock):
    """Given the lines of [pulse], a function that asks."""
    with contextlib.ExitStack() as stack:

        def configured(lines=""):
            (tmp_path / "config.toml").write_text(f"[pulse]\n{lines}")
            spool = stack.enter_context(contextlib.closing(open_spool(Home(tmp_path), clock)))
            return lambda: agent_state.ask(spool, Query.of(PULSE))

        yield configured


def mempool(web, base="https://mempool.space"):
    web.get(f"{base}/api/blocks/tip/hash").respond(text=HASH)
    web.get(f"{base}/api/v1/fees/recommended").respond(json=FEES)
    web.get(f"{base}/api/mempool").respond(json={"count": 77, "vsize": 1})
    return web.get(f"{base}/api/blocks/tip/height").respond(text="900002\n")


def bitcoind(request):
    rates = {1: {"feerate": 0.00012345}, 3: {"feerate": 0.00007}, 6: {"feerate": 0.00002}, 144: {"errors": ["No data"]}}
    results = {
        "getblockchaininfo": lambda: {"blocks": 900_003, "bestblockhash": HASH, "initialblockdownload": False},
        "getmempoolinfo": lambda: {"size": 55, "mempoolminfee": 0.000001},
        "estimatesmartfee": rates.get,
    }
    calls = reversed(json.loads(request.content))
    return httpx.Response(
        200, json=[{"id": c["id"], "error": None, "result": results[c["method"]](*c["params"])} for c in calls]
    )


async def test_without_configuration_the_pulse_is_mempool_spaces_and_is_kept_for_a_while(web, pulse, clock):
    height, ask = mempool(web), pulse()
    first = await ask()
    assert first == {
        "tip": {"height": 900_002, "hash": HASH},
        "fees_sat_vb": {"fastest": 4, "halfHour": 3, "hour": 1.5, "economy": 0.2, "minimum": 0.1},
        "mempool_tx_count": 77,
        "observed_at": "2027-01-15T08:00:00Z",
        "source": "mempool.space",
    }
    clock.advance(29)
    assert (await ask(), height.call_count) == (first, 1)
    clock.advance(2)
    assert ((await ask())["observed_at"], height.call_count) == ("2027-01-15T08:00:31Z", 2)


@pytest.mark.parametrize("url", ["http://127.0.0.1:8999/signet/", "127.0.0.1:8999/signet/api"])
async def test_another_mempool_server_can_be_named(web, pulse, url):
    mempool(web, "http://127.0.0.1:8999/signet")
    assert (await pulse(f'mempool_url = "{url}"')())["mempool_tx_count"] == 77


async def test_bitcoinds_rates_become_sats_per_vbyte_and_a_missing_one_is_null(web, pulse):
    route = web.post(RPC).mock(side_effect=bitcoind)
    found = await pulse(BITCOIND)()
    assert (found["source"], found["tip"]["height"], found["mempool_tx_count"]) == ("bitcoind-rpc", 900_003, 55)
    assert found["fees_sat_vb"] == {"fastest": 12.345, "halfHour": 7, "hour": 2, "economy": None, "minimum": 0.1}
    assert base64.b64decode(route.calls.last.request.headers["authorization"][6:]) == b"me:hunter2"


async def test_bitcoinds_cookie_can_stand_for_the_password(web, pulse, tmp_path):
    route = web.post(RPC).mock(side_effect=bitcoind)
    lines = f"bitcoind_url = '{RPC}'\nbitcoind_cookie_file = '{tmp_path / 'cookie'}'\nfallback = false"
    assert "cookie file cannot be read" in (await pulse(lines)())["message"]
    (tmp_path / "cookie").write_text("__cookie__:abc\n")
    await pulse(lines)()
    assert base64.b64decode(route.calls.last.request.headers["authorization"][6:]) == b"__cookie__:abc"


async def test_a_failing_bitcoind_gives_way_to_mempool_space_unless_that_is_off(web, pulse):
    web.post(RPC).respond(401)
    height = mempool(web)
    found = await pulse(BITCOIND + "fallback = false")()
    assert (found["error"], found["source"], height.call_count) == ("pulse_unavailable", "bitcoind-rpc", 0)
    assert "hunter2" not in str(found) and "18332" not in str(found)
    found = await pulse(BITCOIND)()
    assert (found["source"], "refused the user name" in found["warning"]) == ("mempool.space", True)


async def never(request):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("effect", "words"),
    [
        (never, "did not answer within 0.5 s"),
        (httpx.ConnectError("no route"), "failed"),
        (lambda request: httpx.Response(429), "HTTP 429"),
        (lambda request: httpx.Response(200, text="<html>Sign in</html>"), "no block height"),
        (lambda request: httpx.Response(200, text="9" * 2_000_000), "too large"),
    ],
)
async def test_a_server_that_fails_gives_an_error_result_with_the_cause(web, pulse, effect, words):
    mempool(web).mock(side_effect=effect)
    found = await pulse("timeout_seconds = 0.5" if effect is never else "timeout_seconds = 60")()
    assert (found["error"], found["source"]) == ("pulse_unavailable", "mempool.space")
    assert words in found["message"]


@pytest.mark.parametrize("url", ["", "http://127.0.0.1:port", "http://127.0.0.1:99999"])
async def test_a_bad_url_gives_an_error_result(pulse, url):
    assert "URL that is not valid" in (await pulse(f'mempool_url = "{url}"')())["message"]


async def test_the_folders_own_pulse_comes_first_even_when_it_is_damaged(web, pulse, tmp_path, monkeypatch):
    height, forge, ask = mempool(web), Forge(tmp_path / "forge"), pulse()
    monkeypatch.setenv("FORGE_WHISPER_REPO_ROOT", str(forge.path))
    assert (await ask())["source"] == "pulse.json"
    file = forge.write("pulse.json", "{}")
    assert ((await ask())["cause"], height.call_count) == ("damaged", 0)
    file.unlink()
    assert (await ask())["source"] == "mempool.space"
