# ruff: noqa: F811
"""An agent's profile, and what changes while a bridge answers for it."""

import subprocess

import pytest

from agent_comm.bridges.runner import Runner
from agent_comm.bridges.target import Echo, Unavailable
from agent_comm.node.agents import bridged, registry
from agent_comm.node.mail import inbox, send, trust_admin, trust_report
from agent_comm.node.mail.messages import Draft
from agent_comm.node.wake import policy
from support.bridging import ana, bodies  # noqa: F401


def profile(node, agent):
    return next(a for a in node.json("agents")["agents"] if a["agent_id"] == agent).get("profile", "desktop_agent")


def wakes(node, agent):
    with node.spool.read() as db:
        return len(policy.waking_mail(db, agent))


@pytest.mark.parametrize(("own", "woken"), [("desktop_agent", 1), ("approval_surface", 1), ("bridge", 0)])
def test_an_agent_has_its_own_profile_again_when_its_last_bridge_ends(node, ana, own, woken):
    node.json("register", "bot", "--profile", own)
    with bridged.answering_for(node.spool, "bot"):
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
    trust_admin.grant(spool, "bot", "1")
    send.send_many(spool, "bot", [Draft("bot", "x")] * 59)
    inbox.ack(spool, "bot", [message.id for message in inbox.poll(spool, "bot", 100)])
    send.send_many(spool, "ana", [Draft("bot", "one"), Draft("bot", "two")])
    runner = Runner(spool, "bot", Echo())
    with pytest.raises(Unavailable, match="60 messages an hour"):
        await runner.once()
    assert (runner.counts.replied, runner.counts.failed) == (1, 0)
    assert trust_report.show(spool, "bot")["evidence"]["flooded"] == 0
    clock.advance(3601)
    await runner.once()
    assert [message.body for message in inbox.poll(spool, "ana")] == ["one", "two"]


def test_offering_work_to_a_bridge_warns_that_it_will_not_accept(node, ana):
    offer = ("handoff", "offer", "ana", "bot", "work", "--deliverable", "result")
    with bridged.answering_for(node.spool, "bot"):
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
