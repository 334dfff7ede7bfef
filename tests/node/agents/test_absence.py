"""Who is there: what listings say of windows, and what a sender is told of a recipient that is not."""

import contextlib
import json

import pytest

from agent_comm.node.agents import activity, bridged, registry, rename, secrets
from agent_comm.node.agents.directory import ONLINE_SECONDS
from agent_comm.node.agentspool import api
from agent_comm.node.federation import protocol
from agent_comm.node.mail import send, signal_admin, signals
from agent_comm.node.mail.messages import Draft
from agent_comm.node.monitor import overview
from agent_comm.node.team import handoffs
from agent_comm.node.wake import auto_names
from support import refused
from support.teams import trio

FOLDER = "/src/ours/shop"
UNKNOWN = {"activity": None, "folder": None, "repo": None, "branch": None}
WAITS = "The message is stored and waits for it."


def window(spool, doing, folder=FOLDER, branch="fix-parser"):
    session = auto_names.claim(spool, auto_names.Window("claude", folder, auto_names.Process(1, "claude")))
    report(spool, session.agent, doing, branch)
    return contextlib.closing(session)


def report(spool, name, doing, branch="fix-parser"):
    with spool.write() as tx:
        activity.report(tx, name, doing, "ours/shop", branch)


def facts(spool, name):
    (found,) = (agent for agent in registry.list_agents(spool)["agents"] if agent["agent_id"] == name)
    return {key: found[key] for key in UNKNOWN}


def warning(spool, to, sender="ana"):
    return send.send(spool, sender, Draft(to, "hello")).warning


def test_a_window_shows_where_it_works_and_its_activity_only_while_it_is_open(spool):
    assert registry.register(spool, "ana").to_dict().items() >= UNKNOWN.items()
    where = {"folder": FOLDER, "repo": "ours/shop", "branch": "fix-parser"}
    with window(spool, "blocked") as session:
        rename.rename(spool, session.agent, "coder")
        assert facts(spool, "coder") == {"activity": "blocked", **where}
        assert overview.Overview(spool).look()["agents"][1].items() >= facts(spool, "coder").items()
    assert facts(spool, "coder") == {"activity": None, **where}
    assert registry.register(spool, "coder").status == "active"
    assert (facts(spool, "coder")["activity"], warning(spool, "coder")) == (None, None)


def test_only_members_learn_of_a_window_and_no_node_stores_it_in_clear(network):
    laptop, desk = network.mesh("laptop", "desk")
    guest = network.add("guest", laptop, guest=True)
    with window(laptop.spool, "blocked") as session:
        network.settle(2)
        address = f"{session.agent}@laptop"
        assert facts(desk.spool, session.agent) == facts(laptop.spool, session.agent) != UNKNOWN
        assert "is blocked on a prompt" in warning(desk.spool, address)
        assert facts(guest.spool, session.agent) == UNKNOWN
        assert warning(guest.spool, address) is None
        laptop.stop()
        network.settle(2, 5)
        assert facts(desk.spool, session.agent) == facts(laptop.spool, session.agent) | {"activity": None}
    for device in (desk, guest):
        signed = device.value(
            "SELECT group_concat(text) FROM (SELECT text FROM records UNION SELECT text FROM feed_records)"
        )
        assert [word for word in ("fix-parser", "blocked", session.agent) if word in signed] == []


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        *((everyone, "bob cy ana") for everyone in (None, "", [], "all")),
        *((live, "bob cy") for live in ("live", "Online", "active, idle", ["idle", "active"])),
        (" ACTIVE", "cy"),
        ("idle", "bob"),
        ("offline", "ana"),
    ],
)
def test_live_agents_come_first_and_a_status_picks_among_them(spool, clock, status, expected):
    for name, seconds in (("ana", 3600), ("bob", 600), ("cy", 0)):
        registry.register(spool, name, ["code"])
        clock.advance(seconds)
    assert [agent["agent_id"] for agent in registry.list_agents(spool, "code", status)["agents"]] == expected.split()


@pytest.mark.parametrize("status", ["busy", 0, [None], {"active": 1}])
def test_a_status_that_is_none_is_refused(spool, status):
    with refused("invalid_input", "The status"):
        registry.list_agents(spool, status=status)


@pytest.mark.anyio
async def test_every_face_takes_a_status_and_a_terminal_gets_no_control_codes(node):
    ana = node.client("ana")
    assert "ACTIVITY" not in node.cli("agents").out
    with window(node.spool, "working", "/src/a\x1b[2J\nb", "x\u202ey"):
        table = node.cli("agents", "--status", "live").out.splitlines()
        assert len(table) == 3 and table[2].split()[2::2] == ["working", "x\\u202ey"]
        assert table[2].endswith("/src/a\\x1b[2J\\nb")
    offline = node.json("agents", "-s", "offline")["agents"]
    assert len(offline) == 1 and ana.discover(status="offline") == offline
    assert "match" in node.cli("agents", "-s", "idle").out
    async with node.mcp() as tools:
        assert (await tools("comm_discover_agents", status="offline"))["agents"] == offline
        assert (await tools("comm_discover_agents", status="null"))["count"] == 2


def test_each_send_is_told_what_is_true_of_its_recipient_at_that_moment(node):
    spool = node.spool
    with window(spool, "working") as session:
        name = session.agent
        assert [warning(spool, name), warning(spool, name)] == [None, None]
        report(spool, name, "blocked")
        assert warning(spool, name) == f"{name}@laptop is blocked on a prompt that its user must answer. {WAITS}"
        assert warning(spool, name, sender=name) is None
        report(spool, name, "idle")
        assert warning(spool, name) is None
        report(spool, name, "blocked")
    offline = f"{name}@laptop is offline. {WAITS}"
    batch = send.send_many(spool, "ana", [Draft(to, "hello") for to in (name, "ana", name)])
    assert [(sent.status, sent.warning) for sent in batch] == [("queued", w) for w in (offline, None, offline)]
    assert handoffs.offer(spool, "ana", name, None, objective="Fix it", deliverable="A patch")["warning"] == offline
    assert node.cli("--transport", "file", "send", "ana", name, "hello", "--json").json["warning"] == offline
    registry.register(spool, "bob")
    assert warning(spool, "*") is None


def test_the_clock_alone_makes_a_recipient_offline_but_not_one_that_has_another_cause(spool, clock):
    registry.register(spool, "bob")
    registry.register(spool, "ci", profile="status_source")
    registry.register(spool, "far", relay_url="http://127.0.0.1:1")
    secrets.generate(spool, "ana")
    assert warning(spool, "bob") is None
    with bridged.answering_for(spool, "worker"):
        clock.advance(registry.IDLE_SECONDS)
        assert warning(spool, "bob").endswith(f" is offline. {WAITS}")
        assert (warning(spool, "far"), warning(spool, "worker")) == (None, None)
    assert warning(spool, "ci") == "ci only sends, and reads no mail."


def test_a_remote_recipient_is_offline_by_its_card_or_its_node(network):
    ana, bob, cy = trio(network)
    spool = ana.device.spool
    assert warning(spool, "bob") is None
    registry.attach(bob.device.spool, "bob").close()
    cy.device.stop()
    network.settle(6, 30)
    assert warning(spool, "bob") == f"bob@desk is offline. {WAITS}"
    assert warning(spool, "cy") == f"cy@pi is offline, as its node cannot be reached. {WAITS}"
    assert warning(spool, "new@pi") == "No agent new is registered on pi. The mail will wait."
    ana.device.stop()
    assert warning(spool, "cy").startswith("It is stored, and will leave once this node's relay runs.")


@pytest.mark.parametrize("small_mesh", [protocol.SMALL_MESH, 1])
def test_a_node_that_has_not_been_called_yet_is_not_said_to_be_out_of_reach(network, monkeypatch, small_mesh):
    monkeypatch.setattr(protocol, "SMALL_MESH", small_mesh)
    ana, _, cy = trio(network)
    laptop = ana.device
    cy.device.stop()
    laptop.stop()
    laptop.start()
    assert (warning(laptop.spool, "bob"), warning(laptop.spool, "cy")) == (None, None)
    laptop.tick()
    assert (warning(laptop.spool, "bob"), warning(laptop.spool, "cy")) == (None, None)
    network.call(laptop, cy.device.id, "pull")
    laptop.tick()
    assert warning(laptop.spool, "bob") is None
    assert warning(laptop.spool, "cy") == f"cy@pi is offline, as its node cannot be reached. {WAITS}"


def test_a_device_that_has_slept_does_not_blame_its_peers(network):
    ana, _, _ = trio(network)
    network.clock.advance(10 * ONLINE_SECONDS)
    assert warning(ana.device.spool, "bob") is None


def test_a_sender_from_outside_hears_of_no_prompt(spool):
    caller = api.ApiClient("script", None, None)
    with window(spool, "blocked") as session:
        document = {"to": session.agent, "body": "hello"}
        token = signal_admin.add(spool, "ci", session.agent)["token"]
        assert signals.send(spool, token, {"body": "hello"}).warning is None
        assert api.send(spool, caller, document, forwarded=False).warning is None
        stray = api.send(spool, caller, document | {"routing": {"reply_to": "nothing"}}, forwarded=False)
        assert stray.warning.startswith("This node has no message") and "prompt" not in json.dumps(stray.to_dict())
    assert "is offline" in api.send(spool, caller, document, forwarded=False).warning
