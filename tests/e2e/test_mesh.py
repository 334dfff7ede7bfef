"""Hubs, revocation and leaving, with real relays and the command line."""

import shutil

import pytest

from support import wait_until

TEXT = "the lighthouse key is in the blue tin"


def status(node, id):
    return node.json("status", id)["status"]


@pytest.mark.long
def test_nodes_never_online_together_talk_through_a_hub_that_reads_nothing_and_is_wiped(make_node):
    hub, laptop, desk = make_node("hub").serve("--hub"), make_node("laptop"), make_node("desk")
    desk.join(hub)
    laptop.join(hub).serve("--no-listen")
    id = laptop.json("send", "ana", "bob@desk", TEXT, "-s", TEXT)["message_id"]
    wait_until(lambda: status(laptop, id) == "relayed")
    laptop.stop()
    hub.kill()
    files = [path for path in (*hub.home.rglob("*"), hub.log) if path.is_file()]
    assert any(b'"to":"' + desk.id.encode() in path.read_bytes() for path in files)
    assert not [path for path in files if TEXT.encode() in path.read_bytes()]

    # The whole home goes, keys and all, so the hub comes back as another node.
    shutil.rmtree(hub.home)
    hub = make_node("hub2")
    laptop.serve()
    hub.join(laptop).serve("--hub")
    laptop.json("peers", "revoke", "hub")
    laptop.await_online("hub2")
    wait_until(lambda: status(laptop, id) == "relayed")
    invitation = hub.json("invite")["token"]
    laptop.stop()

    desk.json("join", invitation)
    desk.serve("--no-listen")
    assert [m["body"] for m in desk.json("poll", "bob", "--wait", "30")["messages"]] == [TEXT]
    desk.json("ack", id, "bob")

    def receipts_are_at_the_hub():
        with desk.spool.read() as db:
            return not db.value("SELECT count(*) FROM outbox WHERE seq NOT IN (SELECT item FROM relayed)")

    wait_until(receipts_are_at_the_hub)
    desk.stop()
    laptop.serve("--no-listen")
    wait_until(lambda: status(laptop, id) == "acked")


@pytest.mark.long
def test_two_nodes_without_a_port_talk_through_a_guest_hub_until_one_is_revoked_and_one_leaves(make_node):
    first = make_node("first").serve()
    hub, laptop, desk = make_node("hub").join(first, guest=True).serve("--hub"), make_node("laptop"), make_node("desk")
    for node in (laptop, desk):
        node.join(first).serve("--no-listen").await_online("hub")
    first.stop()
    ana, bob = laptop.client("ana"), desk.client("bob", capabilities=["tides"])
    wait_until(lambda: (laptop.agent("bob@desk") or {}).get("status") == "active")
    assert laptop.peer("desk")["via"] == "hub"
    desk.json("keys", "rotate")
    id = ana.send("cap:tides", "High water?")
    bob.reply(bob.poll(wait=30)[0], "14:05")
    assert [(m.body, m.reply_to) for m in ana.poll(wait=30, lease_seconds=999)] == [("14:05", id)]
    assert [hub.cli(*words).code for words in (["invite"], ["peers", "revoke", "desk"])] == [1, 1]

    laptop.json("peers", "revoke", "desk")
    wait_until(lambda: hub.peer("desk") is None and "revoked" in desk.json("peers").get("warning", ""))
    first.serve()
    wait_until(lambda: first.peer("desk") is None)

    assert laptop.json("leave")["told"] == ["first", "hub"]
    assert (laptop.json("peers"), first.peer("laptop"), status(laptop, id)) == ({"peers": []}, None, "unconfirmed")
    assert [(m.notice, m.reply_to) for m in ana.poll()] == [(True, id)]
    # Its relay has kept running, and takes up the new keys.
    laptop.join(first)
    again = first.client("cy").send("ana@laptop", "welcome back")
    assert [m.id for m in ana.poll(wait=30)] == [again]


@pytest.mark.long
def test_every_address_that_a_command_prints_can_be_sent_to(pair):
    laptop, desk = pair
    for node, agent in ((laptop, "Ana"), (laptop, "twin"), (desk, "twin"), (desk, "Zoë"), (desk, "cy")):
        node.json("register", agent)
    wait_until(lambda: laptop.agent("cy@desk") and desk.agent("Ana@laptop"))
    # cy on laptop only ever sends, so the bare name is ambiguous. One message expires, so there is a notice.
    first = laptop.json("send", "cy", "*", "hello all")["message_id"]
    laptop.json("send", "ana", "later@desk", "hello", "--ttl", "0.000001", "--conversation", first)
    desk.json("send", "zoë", "ana", "hello back", "--conversation", first)
    wait_until(lambda: laptop.json("conversation", first)["count"] == 4)
    printed = set()

    def collect(value):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(part, dict | list):
                collect(part)
            elif key in ("from", "to", "address", "recipient_agent_id"):
                printed.add(part)

    for words in (
        ["agents"],
        ["poll", "ana"],
        ["status", first],
        ["conversation", first],
        ["failed"],
        ["search", "hello"],
    ):
        collect(laptop.json(*words))
    printed |= {row.split()[0] for row in laptop.cli("agents").out.splitlines()[1:]}
    assert printed >= {"*", "Ana", "cy@laptop", "twin@desk", "Zoë@desk", "later@desk", "agent-comm"}
    for address in printed:
        laptop.json("send", "ana", address, "does this resolve?")
