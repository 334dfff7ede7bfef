"""A whole job on three nodes with real relays."""

import pytest

from agent_comm.node.team import handoffs, spaces
from support import wait_until


@pytest.mark.long
def test_three_nodes_run_a_job_through_a_partition_and_end_with_the_same_history(make_node):
    laptop = make_node("laptop").serve()
    desk, pi = make_node("desk").join(laptop).serve(), make_node("pi").join(laptop).serve()
    nodes = (laptop, desk, pi)
    ana, bob, cy = laptop.client("ana"), desk.client("bob"), pi.client("cy")
    desk.await_online("laptop", "pi")

    def told(client, event):
        def look():
            found = client.poll(wait=1)
            client.ack(*(message.id for message in found))
            return next((m for m in found if (m.payload_data or {}).get("event") == event or m.body == event), None)

        return wait_until(look, 90)

    laptop.json("space", "create", "build", "ana")
    laptop.json("space", "invite", "build", "ana", "bob@desk,cy@pi")
    for node, client in ((desk, bob), (pi, cy)):
        node.json("space", "join", told(client, "invite").payload_data["space"], client.name)
    wait_until(lambda: all(len(spaces.listing(n.spool)["spaces"]) == 1 for n in nodes))
    wait_until(lambda: not any(spaces.listing(n.spool)["spaces"][0]["pending"] for n in nodes))
    wait_until(lambda: all(spaces.members(n.spool, "build")["count"] == 3 for n in nodes))

    terms = ("Fix the parser", "--deliverable", "A patch", "--proof-bar", "The tests pass")
    id = laptop.json("handoff", "offer", "ana", "bob@desk", *terms)["handoff_id"]
    desk.json("handoff", "accept", told(bob, "offer").payload_data["handoff_id"], "bob")
    desk.json("handoff", "pass", id, "bob", "--to", "cy@pi", "--next-action", "Try it on Arm")
    told(cy, "pass")

    # The leader drops out, and the other two go on.
    laptop.kill()
    assert pi.json("handoff", "accept", id, "cy")["baton"]["next_action"] == "Try it on Arm"
    cy.send("#build", "I have it")
    assert told(bob, "I have it").to_agent == "#build"
    assert pi.cli("handoff", "submit", id, "cy", "--json").json["error"] == "proof_required"
    assert pi.json("handoff", "submit", id, "cy", "--proof", "12 passed")["pending"]
    ana.send("#build", "Any news?")
    assert laptop.cli("handoff", "approve", id, "ana", "--json").json["error"] == "wrong_state"

    laptop.serve()
    assert "12 passed" in told(ana, "submit").body
    assert laptop.json("handoff", "approve", id, "ana")["state"] == "closed"
    wait_until(lambda: all(handoffs.show(node.spool, id)["state"] == "closed" for node in nodes), 90)
    wait_until(lambda: all(len(spaces.history(node.spool, "build")["posts"]) == 2 for node in nodes), 90)

    shown = [node.json("handoff", "show", id) for node in nodes]
    assert [s["owner"] for s in shown] == ["cy@pi", "cy@pi", "cy"]
    assert shown[0]["events"] == shown[1]["events"] == shown[2]["events"]
    assert [(event["move"], event["by"]) for event in shown[0]["events"]] == [
        *(("offer", "ana@laptop"), ("accept", "bob@desk"), ("pass", "bob@desk")),
        *(("accept", "cy@pi"), ("submit", "cy@pi"), ("approve", "ana@laptop")),
    ]
    histories = [node.json("space", "history", "build") for node in nodes]
    assert histories[0] == histories[1] == histories[2]


@pytest.mark.long
def test_a_lost_laptop_is_replaced_and_its_space_work_and_mail_go_on(make_node):
    desk = make_node("desk").serve()
    laptop = make_node("laptop").join(desk).serve()
    laptop.json("register", "ana")
    desk.json("register", "bob")
    wait_until(lambda: desk.agent("ana@laptop") and laptop.agent("bob@desk"))
    laptop.json("space", "create", "build", "ana")
    laptop.json("space", "invite", "build", "ana", "bob")
    id = laptop.json("handoff", "offer", "ana", "bob", "Fix the parser", "--deliverable", "A patch")["handoff_id"]
    wait_until(lambda: desk.json("handoff", "list")["count"] and desk.json("space", "list")["count"])
    desk.json("space", "join", "build", "bob")
    desk.json("handoff", "accept", id, "bob")
    wait_until(
        lambda: desk.json("handoff", "show", id)["owner"] and not spaces.listing(desk.spool)["spaces"][0]["pending"]
    )

    laptop.kill()
    assert desk.json("handoff", "submit", id, "bob")["pending"]
    mail = desk.json("send", "bob", "ana@laptop", "Are you there?")["message_id"]
    desk.json("peers", "revoke", "laptop")
    new = make_node("new")
    new.json("join", desk.json("invite")["token"], "--name", "laptop")
    new.serve().json("register", "ana")
    wait_until(lambda: desk.agent("ana@laptop"))

    assert desk.cli("space", "move", "build").out == "Took over: #build\nHome of #build: desk\n"
    assert desk.json("handoff", "move", id, "--to", "laptop")["took_over"]
    assert f"Sent on: {mail} to ana@laptop\n" in desk.cli("peers", "replace", "laptop", "laptop").out
    assert desk.cli("peers", "replace", "laptop", "laptop").out.startswith("Nothing on this node is left")

    wait_until(lambda: new.cli("handoff", "approve", id, "ana").code == 0)
    wait_until(lambda: desk.json("handoff", "show", id)["state"] == "closed")
    wait_until(lambda: new.json("handoff", "show", id)["home"] == "laptop")
    wait_until(lambda: new.cli("send", "ana", "#build", "Back again").code == 0)
    wait_until(lambda: desk.json("status", mail)["status"] == "queued")
    assert "Are you there?" in [message.body for message in new.client("ana").poll(limit=20)]


@pytest.mark.long
def test_rivals_wait_for_a_sleeping_home_and_a_relay_tells_of_a_deadline(make_node):
    laptop = make_node("laptop").serve()
    desk, pi = make_node("desk").join(laptop).serve(), make_node("pi").join(laptop).serve()
    laptop.client("ana")
    rivals = {desk: desk.client("bob"), pi: pi.client("cy")}
    terms = ("Run the migration", "--deliverable", "A log")
    id = laptop.json("handoff", "offer", "ana", "bob@desk,cy@pi", *terms)["handoff_id"]
    for client in rivals.values():
        assert client.poll(wait=60)
    laptop.kill()
    for node, client in rivals.items():
        ran = node.cli("handoff", "accept", id, client.name)
        assert (ran.code, "not yours yet" in ran.out, "migration" in ran.out + ran.err) == (1, True, False)

    def told(client, event):
        return wait_until(lambda: next((m for m in client.poll(wait=1) if m.payload_data["event"] == event), None), 90)

    laptop.serve()
    verdicts = {told(client, "accept").payload_data.get("yours", False): client for client in rivals.values()}
    assert verdicts[True].handoffs.accept(id)["baton"]["objective"] == "Run the migration"
    laptop.json("handoff", "reassign", id, "ana", "--to", verdicts[False].address, "--deadline", "1s")
    assert "do no work on it" in told(verdicts[True], "recall").body
    told(verdicts[False], "overdue")
    assert "offered (overdue)" in laptop.cli("handoff", "list").out


@pytest.mark.long
def test_two_members_change_one_note_across_a_partition_and_no_text_is_lost(make_node):
    laptop = make_node("laptop").serve()
    desk = make_node("desk").join(laptop).serve()
    ana, bob = laptop.client("ana"), desk.client("bob")
    ana.spaces.create("build", open=True)
    ana.spaces.write_note("build", "plan", "Parse")
    wait_until(bob.spaces.list)
    bob.spaces.join("build")
    assert [notice.body for notice in bob.poll(wait=60)] == ["Notes to read: plan."]

    laptop.kill()
    assert desk.json("space", "note", "write", "build", "plan", "bob", "Parse, test", "--version", "1")["pending"]
    assert (
        laptop.json("space", "note", "write", "build", "plan", "ana", "Parse, ship", "--version", "1")["version"] == 2
    )
    desk.kill()
    laptop.serve()
    desk.serve()

    told = wait_until(lambda: [m for m in bob.poll(wait=1) if m.payload_data["event"] == "unsaved"], 90)[0].payload_data
    assert (told["text"], told["version"]) == ("Parse, test", 2)
    assert desk.cli("space", "note", "read", "build", "plan", "bob", "--unsaved").out == "Parse, test\n"
    assert desk.cli("space", "note", "read", "build", "plan").out == "Parse, ship\n"
    bob.spaces.write_note("build", "plan", "Parse, test, ship", version=told["version"])
    wait_until(lambda: all(client.spaces.read_note("build", "plan")["version"] == 3 for client in (ana, bob)))
    assert (ana.spaces.read_note("build", "plan")["text"], ana.poll()) == ("Parse, test, ship", [])
