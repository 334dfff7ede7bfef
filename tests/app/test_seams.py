# ruff: noqa: F811
"""Names, profiles and tiers, where they meet bridges, waking, signals, tokens and the file transport."""

import subprocess
from types import SimpleNamespace

import pytest

from agent_comm.bridges.runner import Runner
from agent_comm.bridges.target import Echo, Unavailable
from agent_comm.mcp import remote_tools
from agent_comm.node import bridging, inbox, registry, renaming, sending, signals, tiers, waking
from agent_comm.node.messages import Draft
from agent_comm.node.team import sources
from agent_comm.relay import openapi, refusals
from agent_comm.team import Spaces
from support import refused
from support.bridging import ana, bodies  # noqa: F401


def profile(node, agent):
    return next(a for a in node.json("agents")["agents"] if a["agent_id"] == agent).get("profile", "desktop_agent")


def wakes(node, agent):
    with node.spool.read() as db:
        return len(waking.waking_mail(db, agent))


@pytest.mark.parametrize(("own", "woken"), [("desktop_agent", 1), ("approval_surface", 1), ("bridge", 0)])
def test_an_agent_has_its_own_profile_again_when_its_last_bridge_ends(node, ana, own, woken):
    node.json("register", "bot", "--profile", own)
    with bridging.standing_in(node.spool, "bot"):
        node.json("echo-peer", "--callsign", "bot", "--once")
        ana.send("bot", "hi", message_type="request")
        assert (profile(node, "bot"), wakes(node, "bot")) == ("bridge", 0)
    assert (profile(node, "bot"), wakes(node, "bot")) == (own, woken)


def test_an_agent_whose_bridge_was_killed_is_woken(node, ana):
    with subprocess.Popen([*node.command, "echo-peer", "--callsign", "bot"], stdout=subprocess.PIPE) as bridge:
        try:
            assert b"Answering" in bridge.stdout.readline()
        finally:
            bridge.kill()
    ana.send("bot", "hi")
    assert wakes(node, "bot") == 1
    node.json("echo-peer", "--callsign", "bot", "--once")
    assert profile(node, "bot") == "desktop_agent"


def test_a_bridge_goes_by_its_agents_new_name(node, ana):
    node.json("rename", "bot", "Robo")
    ana.send("bot", "hi")
    for flag in ("--check", "--once"):
        assert node.json("bridge", "bot", "--exec", "printenv AGENT_COMM_AGENT", flag)["agent_id"] == "Robo"
    assert bodies(ana) == ["Robo"]


@pytest.mark.anyio
async def test_mail_waits_unworked_while_a_bridge_may_send_no_more(spool, clock):
    registry.register(spool, "bot")
    tiers.grant(spool, "bot", "1")
    sending.send_many(spool, "bot", [Draft("bot", "x")] * 59)
    inbox.ack(spool, "bot", [message.id for message in inbox.poll(spool, "bot", 100)])
    sending.send_many(spool, "ana", [Draft("bot", "one"), Draft("bot", "two")])
    runner = Runner(spool, "bot", Echo())
    with pytest.raises(Unavailable, match="60 messages an hour"):
        await runner.once()
    assert (runner.tally.replied, runner.tally.failed) == (1, 0)
    assert tiers.show(spool, "bot")["evidence"]["flooded"] == 0
    clock.advance(3601)
    await runner.once()
    assert [message.body for message in inbox.poll(spool, "ana")] == ["one", "two"]


def test_offering_work_to_a_bridge_warns_that_it_will_not_accept(node, ana):
    offer = ("handoff", "offer", "ana", "bot", "work", "--deliverable", "result")
    with bridging.standing_in(node.spool, "bot"):
        assert "bot@laptop is a bridge" in node.json(*offer)["warning"]
    assert node.json(*offer)["warning"] == "bot@laptop is offline. The message is stored and waits for it."
    node.json("heartbeat", "bot")
    assert "warning" not in node.json(*offer)


def test_an_approval_surface_is_woken_for_offers_and_submissions_but_not_for_progress(node):
    phone, bob = node.client("phone", profile="approval_surface"), node.client("bob")
    id = phone.handoffs.offer("bob", "work", deliverable="result")
    bob.handoffs.accept(id)
    bob.handoffs.update(id, "half way")
    assert wakes(node, "phone") == 0
    bob.handoffs.submit(id)
    assert wakes(node, "phone") == 1
    bob.handoffs.offer("phone", "look", deliverable="a verdict")
    assert wakes(node, "phone") == 2


@pytest.mark.parametrize("open", [False, True])
def test_a_signal_reaches_a_space_whose_posts_do_not_reach_its_source(node, ana, open):
    ana.spaces.create("build", open=open)
    assert node.cli("signal", "add", "ci", "--to", "#build/typo", "--json").json["error"] == "unknown_seat"
    assert node.cli("signal", "add", "bot", "--to", "#build", "--json").json["error"] == "name_taken"
    assert len(ana.spaces.members("build")) == 1
    for _ in range(2):
        token = node.json("signal", "add", "ci", "--to", "#build")["token"]
    signals.send(node.spool, token, {"body": "green"})
    assert bodies(ana) == ["green"]
    ana.spaces.invite("build", "bot")
    node.client("bot").spaces.join("build")
    assert [d["recipient_agent_id"] for d in ana.status(ana.send("#build", "hi"))["deliveries"]] == ["bot"]
    node.json("signal", "remove", "ci")
    assert [member["agent_id"] for member in ana.spaces.members("build")] == ["ana", "bot"]


def test_a_signal_reaches_a_space_at_another_home_once_that_has_confirmed(network):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob")
    network.settle()
    Spaces(laptop.spool, "ana").create("build")
    Spaces(laptop.spool, "ana").invite("build", "bob@desk")
    network.settle()
    with refused("not_a_member"):
        sources.admit(desk.spool, "ci", "#build")
    Spaces(desk.spool, "bob").join("build")
    for _ in range(2):
        with refused("pending"):
            sources.admit(desk.spool, "ci", "#build")
    network.settle()
    sources.admit(desk.spool, "ci", "#build")
    signals.send(desk.spool, signals.add(desk.spool, "ci", "#build")["token"], {"body": "green"})
    network.settle()
    assert [m.body for m in laptop.poll("ana") if not m.notice] == ["green"]


def test_taking_a_seat_needs_a_seat(node, ana):
    ana.spaces.create("build")
    with refused("invalid_input", "Name the seat"):
        ana.spaces.seat("build", "")


def test_a_token_cannot_take_a_name(node):
    registry.register(node.spool, "eve")
    (tool,) = (tool for tool in remote_tools.load(["team"], "eve") if tool.name == "team_agent")
    call = SimpleNamespace(spool=node.spool)
    with refused("not_allowed", "agent-comm rename eve"):
        tool.run(call, agent_id="eve", action="rename", name="carol")
    assert tool.run(call, agent_id="eve", action="trust", address="eve")["tier"] == 3
    assert renaming.rename(node.spool, "eve", "carol")["was"] == "eve"


def test_tiers_hold_in_the_file_transport(node, ana):
    node.configure("[trust]\nguest_per_hour = 1")
    tiers.grant(node.spool, "ana", "1")

    def send(*flags):
        return node.cli("--transport", "file", "send", "ana", "bot", "hi", "--json", *flags).json.get("error")

    tries = [send("-p", "urgent"), send("--key", "k"), send("--key", "k"), send()]
    assert tries == ["not_allowed", None, None, "rate_limited"]


@pytest.mark.parametrize("group", ["#build", "cap:review", "*"])
def test_sharing_state_with_a_group_says_what_to_name_instead(node, tmp_path, group):
    ran = node.cli("state", "share", "bot", tmp_path, "--with", group)
    assert ran.code == 1 and "@laptop" in ran.err


def test_the_api_describes_every_status_that_it_refuses_with():
    described = openapi.DOCUMENT["paths"]["/api/v1/send"]["post"]["responses"]
    assert {str(status) for status in refusals._STATUSES} <= set(described)


def test_a_mistyped_move_gets_a_suggestion_that_reads_as_a_sentence(node):
    ran = node.cli("handoff", "acept", "ho_1", "ana")
    assert ran.code == 2 and "Did you mean 'accept'? See: agent-comm handoff --help" in ran.err
