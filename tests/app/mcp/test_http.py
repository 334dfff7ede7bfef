import asyncio
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from agent_comm import AgentCommError
from agent_comm.mcp import http, remote_tools, tools
from agent_comm.mcp.session import AgentSession
from agent_comm.node.agents import activity, registry
from agent_comm.node.mail import send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.spool import doorbell
from agent_comm.node.wake import auto_names
from agent_comm.relay.context import Options, Relay
from agent_comm.relay.http import errors
from support import refused, wait_until
from support.files import write_tree
from support.nodes import Node, Tools

WITHHELD = {"comm_cleanup", "comm_relay_gen_secret", "comm_relay_list_secrets"}


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    """One relay for all these tests, each with agents of its own."""
    node = Node(tmp_path_factory.mktemp("http") / "home", "desk")
    node.configure("[limits]\nrequest_bytes = 3000000")
    try:
        yield node.serve()
    finally:
        node.close()
    assert "Traceback" not in node.log.read_text(), node.log.read_text()


class Holder:
    """A token's holder, in plain HTTP as of protocol version 2025-06-18."""

    http = httpx.Client(trust_env=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0))

    def __init__(self, node, agent, token=None):
        self.url = f"{node.url}/mcp"
        self.token = token or node.json("token", "create", agent)["token"]
        self.headers = {"authorization": f"Bearer {self.token}", "accept": "application/json, text/event-stream"}

    def post(self, method, params=None, id=1, query="", **options):
        message = {"jsonrpc": "2.0", "method": method, "params": params or {}, **({} if id is None else {"id": id})}
        return self.http.post(self.url + query, json=message, headers=self.headers, **options)

    def initialize(self):
        about = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
        response = self.post("initialize", about)
        self.headers["mcp-session-id"] = response.headers["mcp-session-id"]
        return response.json()["result"]

    def start(self, tool, id=1, **arguments):
        return self.post("tools/call", {"name": tool, "arguments": arguments}, id)

    def __call__(self, tool, id=1, **arguments):
        return json.loads(self.start(tool, id, **arguments).json()["result"]["content"][0]["text"])

    def cancel(self, id):
        assert self.post("notifications/cancelled", {"requestId": id}, None).status_code == 202


def is_waiting(node, agent):
    return any(node.spool.bells.glob(f"{doorbell.inbox(agent)}.*"))


def test_a_holder_downloads_each_listed_file_by_its_link_until_its_token_is_revoked(relay, tmp_path):
    holder, sender = Holder(relay, "downloader"), relay.client("uploader")
    write_tree(tmp_path, {"logs/a": "logs/a", "fix.diff": "fix.diff"})
    paths = [tmp_path / "logs", tmp_path / "fix.diff"]
    handoff = sender.handoffs.offer("downloader", "Fix it", deliverable="A patch", attachments=paths)
    mail = holder("comm_poll")["messages"][1]
    for shown in (
        mail,
        holder("comm_message_status", message_id=mail["id"]),
        holder("comm_get_conversation", conversation_id=handoff)["messages"][1],
    ):
        assert [holder.http.get(entry["url"]).text for entry in shown["attachments"]] == ["fix.diff", "logs/a"]
        assert str(relay.home) not in str(shown)
    relay.json("token", "revoke", holder.token)
    assert holder.http.get(mail["attachments"][0]["url"]).status_code == 401


def test_tokens_are_listed_and_revoked_but_never_stored(node):
    first, second, third, other = (node.json("token", "create", name) for name in ("Ana", "ana", "ana", "bob"))
    assert node.agent("Ana@laptop")
    stored = b"".join(
        subprocess.check_output(["cat", path]) for path in node.home.glob("coordination.db*") if path.is_file()
    )
    assert first["id"].encode() in stored and first["token"].encode() not in stored
    assert first["id"] in node.cli("token", "list").out
    for which, gone in ((first["id"].upper(), first), (second["token"], second), (" ANA@laptop", third)):
        assert [token["id"] for token in node.json("token", "revoke", which)["tokens"]] == [gone["id"]]
    assert node.json("token", "list")["tokens"] == [
        {
            "id": other["id"],
            "agent_id": "bob",
            "toolsets": ["comm"],
            "created_at": other["created_at"],
            "last_used": None,
        }
    ]
    assert node.cli("token", "revoke", "ana", "--json").json["error"] == "unknown_token"
    assert node.cli("token", "create", "ana", "--toolsets", "nope").code == 1


@pytest.mark.long
def test_the_sdk_is_loaded_by_the_first_valid_token_and_a_stop_answers_waiting_calls(node):
    node.serve(env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert Holder(node, "ana", "acmcp_wrong").post("ping").status_code == 401
    assert " mcp.server" not in node.log.read_text()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(Holder(node, "ana").start, "comm_poll", wait_seconds=50)
        wait_until(lambda: is_waiting(node, "ana"))
        assert " mcp.server" in node.log.read_text()
        node.stop()
        assert waiting.result().status_code == 503


@pytest.mark.parametrize("header", [None, "", "Bearer", "Bearer acmcp_00", "Basic YTpi", "Bearer \xe9"])
def test_nothing_is_served_without_a_token(relay, header):
    headers = {} if header is None else {"authorization": header.encode("latin-1")}
    for method in ("POST", "GET", "DELETE"):
        response = Holder.http.request(method, f"{relay.url}/mcp", headers=headers)
        assert (response.status_code, response.json()["error"]) == (401, "unauthorized")
        assert response.headers["www-authenticate"].startswith("Bearer")


@pytest.mark.parametrize("host", ["desk:8420", "desk.local:8420", "192.168.1.20:8420", "desk.tail1234.ts.net"])
def test_any_host_name_is_served(relay, host):
    holder = Holder(relay, "roamer")
    holder.headers["host"] = host
    assert "You are roamer@desk" in holder.initialize()["instructions"]


def test_sizes_are_limited_and_nonsense_is_refused(relay):
    holder = Holder(relay, "big")
    assert holder("comm_send", to_agent="big", body="é" * 400_000)["success"]
    assert holder("comm_send", to_agent="big", body="x" * 2_000_000)["error"] == "limit_exceeded"
    headers = holder.headers | {"content-type": "application/json"}
    for content in (b" " * 3_000_001, iter([b" " * 3_000_001])):
        response = holder.http.post(holder.url, content=content, headers=headers)
        assert (response.status_code, "request_bytes" in response.text) == (413, True)
    for content in (b"", b"{", b"[]", b"[" * 100_000, b"\xff", b'{"id": NaN}'):
        assert holder.http.post(holder.url + "/", content=content, headers=headers).status_code == 400
    assert holder.http.get(holder.url, headers=headers).status_code == 405


def test_a_token_opts_in_to_toolsets_and_a_url_can_only_choose_among_them(relay):
    def offered(holder, query=""):
        return {tool["name"] for tool in holder.post("tools/list", query=query).json()["result"]["tools"]}

    plain = Holder(relay, "picky")
    rich = Holder(relay, "picky", relay.json("token", "create", "picky", "--toolsets", "comm, Team,state")["token"])
    assert offered(rich) == offered(plain) | ({tool.name for tool in tools.load("team,state")} - {"team_signal"})
    assert offered(rich, "?toolsets=COMM") == offered(plain)
    assert plain.post("tools/list", query="?toolsets=team").status_code == 403
    assert plain.post("tools/list", query="?toolsets=nope").status_code == 400
    assert rich("team_status", agent_id="ana", state="forged")["error"] == "wrong_agent"
    assert all(tool.actor for tool in tools.load("team"))


def test_only_the_tools_for_the_whole_node_are_withheld():
    assert {t.name for t in tools.load("comm")} - {t.name for t in remote_tools.load(["comm"], "ana")} == WITHHELD


def test_a_holder_cancels_only_its_own_mail(spool):
    for name in ("ana", "eve"):
        registry.register(spool, name)
    own, others = (send.send(spool, sender, Draft("ana", "hi")).id for sender in ("eve", "ana"))
    (tool,) = (each for each in remote_tools.load(["team"], "eve") if each.name == "team_message")
    call = tools.Call(AgentSession(spool, "eve"), 1)
    assert tool.run(call, agent_id="eve", action="cancel", message_id=own)["outcome"] == "cancelled"
    with refused("unknown_message"):
        tool.run(call, agent_id="eve", action="cancel", message_id=others)


def test_a_holder_reaches_only_its_own_mail(relay):
    eve, ana, bob = Holder(relay, "eve"), relay.client("ana"), relay.client("bob")
    private = ana.send("bob", "private", conversation_id="shared")
    own = [ana.send("eve", "to eve", conversation_id="shared")]
    hidden = bob.send("ana", "private too", conversation_id="shared")
    own.append(eve("comm_send", to_agent="bob", body="from eve", reply_to=own[0])["message_id"])
    bob.poll()

    assert eve("comm_message_status", message_id=private) == {"found": False, "message_id": private, "deliveries": []}
    assert [eve("comm_message_status", message_id=id)["body"] for id in own] == ["to eve", "from eve"]
    page = eve("comm_get_conversation", conversation_id="shared", limit=1)
    rest = eve("comm_get_conversation", conversation_id="shared", after=page["next"])
    assert [message["id"] for message in page["messages"] + rest["messages"]] == own and "next" not in rest
    assert eve("comm_get_conversation", conversation_id="shared", after=hidden)["error"] == "invalid_input"
    assert eve("comm_spool_stats")["total_messages"] == 2
    assert eve("comm_send", from_agent="ana", to_agent="bob", body="forged")["error"] == "wrong_agent"
    for tool in ("comm_poll", "comm_deregister", "comm_register_agent", "comm_heartbeat"):
        assert eve(tool, agent_id="bob")["error"] == eve(tool, params={"agent_id": "bob"})["error"] == "wrong_agent"
    for tool in ("comm_ack", "comm_nack", "comm_heartbeat"):
        assert eve(tool, message_id=private)["error"] == "wrong_agent"
    for tool in WITHHELD:
        assert eve(tool)["error"] == "unknown_tool"
    to_all = eve("comm_message_status", message_id=ana.send("*", "all"))
    assert [delivery["recipient_agent_id"] for delivery in to_all["deliveries"]] == ["eve"]


def test_a_holder_may_describe_its_agent_but_not_reroute_its_mail(relay):
    holder, route = Holder(relay, "settled"), {"relay_url": relay.url}
    assert holder("comm_register_agent", capabilities=["a"], metadata={"k": 1})["agent"]["metadata"] == {"k": 1}
    for details in ({"transport": "HTTP"}, {"metadata": route}, {"metadata": json.dumps(route)}):
        assert holder("comm_register_agent", **details)["error"] == "not_allowed"


@pytest.mark.anyio
async def test_an_error_names_no_path_on_the_device(node):
    """Without the relay's loops, which stop it as soon as they see a newer spool."""
    headers = {"authorization": f"Bearer {node.json('token', 'create', 'curious')['token']}"}
    relay = Relay(node.spool, Options("127.0.0.1", 0), None)
    relay.app.add_exception_handler(AgentCommError, errors.handle)
    with node.spool.write() as tx:
        tx.execute("PRAGMA user_version = 9999")
    async with http.service(relay), httpx.AsyncClient(transport=httpx.ASGITransport(relay.app)) as client:
        response = await client.post("http://desk/mcp", json={"method": "ping"}, headers=headers)
    assert (response.status_code, response.json()["error"]) == (503, "spool_newer")
    assert str(node.home) not in response.text


@pytest.mark.parametrize("ending", ["cancel", "hang up", "revoke"])
def test_a_wait_that_is_abandoned_leaves_the_mail(relay, ending):
    name = ending.replace(" ", "-")
    holder, local = Holder(relay, name), relay.client(name)
    holder.initialize()
    with ThreadPoolExecutor() as pool:
        if ending == "hang up":
            with pytest.raises(httpx.ReadTimeout):
                holder.post("tools/call", {"name": "comm_poll", "arguments": {"wait_seconds": 50}}, timeout=0.3)
        else:
            waiting = pool.submit(holder.start, "comm_poll", 7, wait_seconds=50)
            wait_until(lambda: is_waiting(relay, name))
            holder.cancel(7) if ending == "cancel" else relay.json("token", "revoke", name)
        id = local.send(name, "still here")
        if ending != "hang up":
            assert "still here" not in waiting.result().text
    assert [(message.id, message.attempt) for message in local.poll(wait=30)] == [(id, 1)]


def test_a_cancellation_touches_only_its_own_clients_request(relay):
    one = Holder(relay, "twin")
    other = Holder(relay, "twin", one.token)
    one.initialize(), other.initialize()
    relay.client("twin").send("twin", "mail")
    one.cancel(5)
    assert "error" in one.start("comm_poll", 5, wait_seconds=50).json()
    assert other("comm_poll", 5, wait_seconds=30)["messages"][0]["attempt"] == 1


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_asks_and_its_reply_is_acknowledged(relay, mode):
    import httpx2
    import mcp
    from mcp.client.streamable_http import streamable_http_client

    holder, helper = Holder(relay, f"asker-{mode}"), relay.client(f"helper-{mode}")
    async with (
        httpx2.AsyncClient(headers={"authorization": f"Bearer {holder.token}"}, timeout=60, trust_env=False) as http,
        mcp.Client(streamable_http_client(holder.url, http_client=http), mode=mode) as client,
    ):
        assert len((await client.list_tools()).tools) == 11
        asked, answered = await asyncio.gather(
            Tools(client)("comm_send", to_agent=helper.name, body="ready?", wait_reply_seconds=50),
            asyncio.to_thread(lambda: helper.reply(helper.poll(wait=50)[0], "yes")),
        )
    assert asked["reply"]["id"] == answered
    wait_until(lambda: helper.status(answered)["status"] == "acked")


MCP_1 = """
import asyncio, sys, httpx
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

async def main(url, token, me):
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60) as http:
        async with streamable_http_client(url, http_client=http) as streams, ClientSession(*streams[:2]) as session:
            await session.initialize()
            assert len((await session.list_tools()).tools) == 11
            await session.call_tool("comm_send", {"to_agent": me, "body": "hello"})
            print((await session.call_tool("comm_poll", {})).content[0].text)

asyncio.run(main(*sys.argv[1:]))
"""
NPM = """
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, token, me] = process.argv.slice(1);
const client = new Client({ name: "test", version: "1" });
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
if ((await client.listTools()).tools.length !== 11) process.exit(1);
await client.callTool({ name: "comm_send", arguments: { to_agent: me, body: "hello" } });
console.log((await client.callTool({ name: "comm_poll", arguments: {} })).content[0].text);
await client.close();
"""


@pytest.mark.long
@pytest.mark.parametrize("client", ["mcp1", "npm"])
def test_other_sdks_send_and_poll(relay, interop, client):
    holder = Holder(relay, client)
    start = (
        ["node", "--input-type=module", "-e", NPM] if client == "npm" else [interop / "mcp1/bin/python", "-c", MCP_1]
    )
    done = subprocess.run([*start, holder.url, holder.token, client], cwd=interop, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    assert [(m["from"], m["body"]) for m in json.loads(done.stdout)["messages"]] == [(client, "hello")]


def test_a_holder_learns_nothing_of_this_devices_windows(relay):
    token = relay.json("token", "create", "outsider", "--toolsets", "comm,team")["token"]
    holder = Holder(relay, "outsider", token)
    session = auto_names.claim(
        relay.spool, auto_names.Window("claude", "/src/hidden/shop", auto_names.Process(1, "claude"))
    )
    try:
        with relay.spool.write() as tx:
            activity.report(tx, session.agent, "blocked", "hidden/shop", "hidden")
        baton = {"objective": "Fix it", "deliverable": "A patch"}
        results = [
            holder("comm_send", to_agent=session.agent, body="hello"),
            holder("team_message", action="send", to=session.agent, body="hello"),
            holder("team_handoff", action="offer", to=session.agent, baton=baton),
            Holder(relay, session.agent)("comm_register_agent"),
        ]
        listed = holder("comm_discover_agents", status="live")["agents"]
    finally:
        session.close()
    assert all(result["success"] for result in results)
    assert [agent["folder"] for agent in listed if agent["agent_id"] == session.agent] == [None]
    assert [word for word in ("hidden", "blocked") if word in json.dumps([results, listed])] == []


def test_a_holder_that_asks_for_compact_results_gets_folds_and_acknowledges_them_in_a_later_request(relay):
    holder, boss = Holder(relay, "thrifty"), relay.client("boss")
    assert holder.post("tools/list", query="?compact=maybe").status_code == 400
    holder.url += "?compact"
    assert "needs no ack" in holder.initialize()["instructions"]
    boss.handoffs.cancel(boss.handoffs.offer("thrifty", objective="Fix it", deliverable="Tests"))
    id = boss.send("thrifty", "Never mind")
    notice, mail = holder("comm_poll")["messages"]
    assert (notice["body"], mail) == ("boss@desk cancelled it.", {"id": id, "from": "boss", "body": "Never mind"})
    holder("comm_send", to_agent="boss", body="Fine", reply_to=id, ack=True)
    assert holder("comm_poll", ack_ids=[notice["id"]]) == {"count": 0}
    counts = holder("comm_spool_stats")["deliveries"]
    assert (counts["acked"], counts["leased"]) == (3, 0)
