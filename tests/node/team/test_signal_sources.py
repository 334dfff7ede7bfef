# ruff: noqa: F811
"""Signal sources that post to a space."""

import pytest

from agent_comm.node.mail import signal_admin, signals
from agent_comm.node.team import spaces
from agent_comm.team import Spaces
from support import refused
from support.bridging import ana, bodies  # noqa: F401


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


def test_a_signal_reaches_a_space_at_another_leader_once_that_has_confirmed(network):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob")
    network.settle()
    Spaces(laptop.spool, "ana").create("build")
    Spaces(laptop.spool, "ana").invite("build", "bob@desk")
    network.settle()
    with refused("not_a_member"):
        spaces.admit_source(desk.spool, "ci", "#build")
    Spaces(desk.spool, "bob").join("build")
    for _ in range(2):
        with refused("pending"):
            spaces.admit_source(desk.spool, "ci", "#build")
    network.settle()
    spaces.admit_source(desk.spool, "ci", "#build")
    signals.send(desk.spool, signal_admin.add(desk.spool, "ci", "#build")["token"], {"body": "green"})
    network.settle()
    assert [m.body for m in laptop.poll("ana") if not m.notice] == ["green"]
