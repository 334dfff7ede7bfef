"""A worker's name, its activity, and who may start it."""

import subprocess
import sys

import pytest

from agent_comm.node.agents import access, bridged, registry
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import access_admin, send, signal_admin, signals
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import pairing
from agent_comm.node.team import handoffs, spaces
from agent_comm.node.wake import auto_names, policy
from support.marked_worker import WORKER_SCRIPT, working

PLACE = {"activity": "blocked", "folder": "/srv/shop", "repo": "shop", "branch": "fix"}
NOWHERE = dict.fromkeys(PLACE)


def place(agent):
    return {key: agent[key] for key in PLACE}


def listed(spool, name):
    return next(agent for agent in registry.list_agents(spool)["agents"] if agent["agent_id"] == name)


def wakes(spool, name):
    with spool.read() as db:
        return len(policy.waking_mail(db, name))


def may_start(device, sender, node=None):
    with device.spool.read() as db:
        return access.may_start_worker(db, "coder", AgentRef(node.id if node else LOCAL, sender))


@pytest.mark.parametrize("own", ["desktop_agent", "bridge", "approval_surface"])
def test_a_worker_is_never_woken_and_gives_the_profile_back(spool, own):
    registry.register(spool, "coder", profile=own)
    send.send(spool, "ana", Draft("coder", "hi", message_type="request"))
    with working(spool):
        assert (listed(spool, "coder")["profile"], wakes(spool, "coder")) == ("worker", 0)
    assert listed(spool, "coder").get("profile", "desktop_agent") == own
    assert wakes(spool, "coder") == (own != "bridge")
    with working(spool):
        registry.register(spool, "coder", profile="desktop_agent")
        assert wakes(spool, "coder") == 0


@pytest.mark.parametrize(("first", "second"), [(True, True), (True, False), (False, True)])
def test_a_worker_is_its_agents_only_bridge(spool, first, second):
    with bridged.answering_for(spool, "coder", worker=first):
        with pytest.raises(AgentCommError, match="already answers for coder") as refused:
            bridged.answering_for(spool, "Coder", worker=second).__enter__()
        assert refused.value.code == "bridge_running"
        assert listed(spool, "coder")["profile"] == ("worker" if first else "bridge")
    with bridged.answering_for(spool, "coder", worker=second):
        assert listed(spool, "coder")["profile"] == ("worker" if second else "bridge")
    assert "profile" not in listed(spool, "coder")


def test_members_see_a_workers_activity_until_it_ends_and_guests_never(network):
    laptop, desk = network.mesh("laptop", "desk")
    guest = network.add("guest", laptop, guest=True)
    with working(desk.spool):
        bridged.report(desk.spool, "coder", **PLACE)
        network.settle(seconds=4)
        assert place(laptop.agents()["coder@desk"]) == place(desk.agents()["coder@desk"]) == PLACE
        assert place(guest.agents()["coder@desk"]) == NOWHERE
    network.settle(seconds=4)
    assert place(laptop.agents()["coder@desk"]) == place(desk.agents()["coder@desk"]) == NOWHERE


def test_a_folder_that_is_no_text_is_reported_all_the_same(spool):
    with working(spool):
        bridged.report(spool, "coder", "working", "/srv/\udcff", None, "b" * 5000)
        shown = listed(spool, "coder")
    assert (shown["folder"], len(shown["branch"]), shown["branch"][-1]) == ("/srv/?", 1024, "…")


def test_a_killed_worker_shows_no_activity_and_no_step(node):
    id = node.json("send", "ana", "coder@" + node.name, "Fix it")["message_id"]
    with subprocess.Popen([sys.executable, "-c", WORKER_SCRIPT, node.home, id], stdout=subprocess.PIPE) as worker:
        try:
            assert worker.stdout.readline()
            assert listed(node.spool, "coder")["activity"] == "working"
            assert node.json("status", id)["deliveries"][0]["step"] == "Run the tests"
        finally:
            worker.kill()
    # Another process that keeps the name live does not bring the worker back.
    lock = registry.attach(node.spool, "coder")
    assert (place(listed(node.spool, "coder")), wakes(node.spool, "coder")) == (NOWHERE, 1)
    assert "step" not in node.json("status", id)["deliveries"][0]
    lock.close()
    with working(node.spool):
        assert "step" not in node.json("status", id)["deliveries"][0]
    assert "profile" not in listed(node.spool, "coder")


def test_no_window_takes_a_workers_name_even_while_it_is_stopped(spool):
    window = auto_names.Window("claude-code", "/srv/shop", auto_names.Process(1, "claude"), "thread-1")
    first = auto_names.claim(spool, window)
    first.close()
    with working(spool, first.agent):
        bridged.report(spool, first.agent, **PLACE)
    resumed = auto_names.claim(spool, window)
    resumed.close()
    assert (first.agent, resumed.agent) == ("claude-code-shop", "claude-code-shop-2")


def test_an_offer_to_a_worker_has_no_warning_and_an_invitation_has(network):
    laptop, desk = network.mesh("laptop", "desk")
    spaces.create(laptop.spool, "tides", "ana")
    with working(desk.spool):
        network.settle()
        assert "will not join by itself" in spaces.run(laptop.spool, "invite", "tides", "ana", whom="coder")["warning"]
        assert "warning" not in handoffs.offer(laptop.spool, "ana", "coder", None, objective="Fix", deliverable="Tests")


def test_a_guest_starts_a_worker_only_through_an_allow_rule(network):
    laptop, desk = network.mesh("laptop", "desk")
    with working(desk.spool):
        assert (
            "Sharing does not let a guest start" in pairing.invite(desk.spool, guest=True, share=["coder"])["warning"]
        )
        shared, other = network.add("shared", desk, share=["coder"]), network.add("other", desk, guest=True)
        network.settle()

        def starters():
            return [each.name for each in (laptop, shared, other) if may_start(desk, "eve", each)]

        shown = access_admin.show(desk.spool)
        assert (starters(), may_start(desk, "ana")) == (["laptop"], True)
        assert [(each["agent_id"], each["guests"], each["worker"]) for each in shown["agents"]] == [("coder", [], True)]
        assert shown["warning"].endswith("agent-comm access allow coder members '*@shared'")

        done = access_admin.add(desk.spool, "allow", "coder", ["*@shared"])
        assert done["guests"] == ["shared"]
        assert done["warning"].startswith("Nobody else can write to it now, so this worker takes no more work from")
        assert "warning" not in access_admin.add(desk.spool, "allow", "coder", ["members"])
        assert starters() == ["laptop", "shared"]
        access_admin.add(desk.spool, "allow", "coder", ["guests"])
        access_admin.add(desk.spool, "deny", "coder", ["eve@shared", "*@laptop"])
        assert starters() == ["other"]
        assert "takes mail from any member" in access_admin.clear(desk.spool, "coder", ["*", "*@shared"])["warning"]


@pytest.mark.parametrize("where", ["desk", "laptop"])
def test_a_signal_starts_a_worker_only_through_a_rule_that_names_its_source(network, where):
    laptop, desk = network.mesh("laptop", "desk")
    origin, node = (desk, None) if where == "desk" else (laptop, laptop)
    with working(desk.spool):
        network.settle()
        assert f"access allow coder members ci@{where}" in signal_admin.add(origin.spool, "ci", "coder@desk")["warning"]
        network.settle()
        done = access_admin.add(desk.spool, "allow", "coder", ["*", f"*@{where}"])
        assert (may_start(desk, "ci", node), may_start(desk, "ana", node)) == (False, True)
        assert ("takes signals from ci@desk only" in done.get("warning", "")) == (where == "desk")
        assert "warning" not in access_admin.add(desk.spool, "allow", "coder", [f"ci@{where}"])
        assert may_start(desk, "ci", node)


@pytest.mark.parametrize("leased", [False, True])
def test_a_signal_does_not_become_a_members_mail_when_its_source_is_removed(network, leased):
    laptop, desk = network.mesh("laptop", "desk")
    token = signal_admin.add(laptop.spool, "ci", "coder@desk")["token"]
    signals.send(laptop.spool, token, {"body": "The build failed"})
    signal_admin.remove(laptop.spool, "ci")
    network.settle()
    assert not leased or desk.poll("coder")
    assert (may_start(desk, "ci", laptop), may_start(desk, "ana", laptop)) == (False, True)
