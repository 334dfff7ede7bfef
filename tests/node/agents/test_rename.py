"""An agent's identity outlasts its name."""

from agent_comm.mcp import remote_tools
from agent_comm.mcp.session import AgentSession
from agent_comm.mcp.tools import Call
from agent_comm.node.agents import registry, rename, token_admin
from agent_comm.node.mail import trust_admin, trust_report
from agent_comm.node.wake import precheck
from agent_comm.team import Handoffs, Spaces
from support import refused


def test_inbox_spaces_handoffs_and_trust_follow_a_rename_and_every_name_resolves(network):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob")
    laptop.register("ana")
    network.settle()
    Spaces(laptop.spool, "ana").create("tides", open=True)
    job = Handoffs(laptop.spool, "ana").offer("bob", "work", deliverable="result")
    trust_admin.grant(laptop.spool, "bob", "trusted")
    ids = [laptop.send("ana", "bob")]
    network.settle()
    Spaces(desk.spool, "bob").join("tides")
    network.settle()

    rename.rename(desk.spool, "bob", "Robert")
    rename.rename(desk.spool, "robert", "Reviewer")
    # laptop has not heard of the new name yet.
    ids.append(laptop.send("ana", "reviewer@desk"))
    desk.stop()
    desk.start()
    network.settle()
    ids += [laptop.send("ana", address) for address in ("bob", "bob@desk", "robert", "REVIEWER", "#tides")]
    Handoffs(desk.spool, "reviewer").accept(job)
    network.settle()

    mail = [message for message in desk.poll("Reviewer") if not message.notice]
    assert [(m.id, m.to_agent) for m in mail] == list(zip(ids, ["Reviewer"] * 6 + ["#tides"], strict=True))
    desk.ack("bob", *ids)
    desk.send("bob", "ana", "still me")
    network.settle()
    assert {laptop.status(id) for id in ids} == {"acked"}
    assert [m.from_agent for m in laptop.poll("ana") if not m.notice] == ["Reviewer@desk"]
    assert [agent["address"] for agent in registry.list_agents(laptop.spool)["agents"]] == [
        "ana@laptop",
        "Reviewer@desk",
    ]
    assert Handoffs(laptop.spool, "ana").show(job)["owner"] == "Reviewer@desk"
    assert "Reviewer@desk" in [member["address"] for member in Spaces(laptop.spool, "ana").members("tides")]
    assert trust_report.show(laptop.spool, "reviewer")["tier"] == 4


def test_a_name_with_another_agents_past_cannot_be_taken_but_an_earlier_own_one_can(node):
    ana = node.client("ana")
    node.client("bob").rename("robert")
    node.client("gone").deregister()
    token_admin.create(node.spool, "holder", ["comm"])
    node.json("deregister", "holder")
    ana.send("awaited@laptop", "for someone who has not registered yet")
    for name in ("bob", "robert", "holder", "awaited", "agent-comm"):
        with refused("name_taken"):
            ana.rename(name)
    assert "No agent" in node.cli("rename", "nobody", "somebody").err
    ana.rename("gone")
    assert node.cli("rename", "gone", "Ana").out == "Renamed: gone is now Ana@laptop\n"
    assert sorted(agent["agent_id"] for agent in ana.discover()) == ["Ana", "robert"]


def test_hooks_and_message_files_know_a_renamed_agent(node):
    node.client("bob").rename("robert")
    node.json("send", "ana", "robert", "by spool")
    assert precheck.has_work(node.spool.home, "stop", "claude-code", "robert")
    id = node.json("--transport", "file", "send", "ana", "robert", "by file")["message_id"]
    assert [m["id"] for m in node.json("--transport", "file", "poll", "bob")["messages"]] == [id]


def test_a_token_cannot_take_a_name(node):
    registry.register(node.spool, "eve")
    (tool,) = (tool for tool in remote_tools.load(["team"], "eve") if tool.name == "team_agent")
    call = Call(AgentSession(node.spool, "eve"), None)
    with refused("not_allowed", "agent-comm rename eve"):
        tool.run(call, agent_id="eve", action="rename", name="carol")
    assert tool.run(call, agent_id="eve", action="trust", address="eve")["tier"] == 3
    assert rename.rename(node.spool, "eve", "carol")["was"] == "eve"
