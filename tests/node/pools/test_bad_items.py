"""Items with the fields of pools and cancels that no honest node would make."""

import pytest

from agent_comm.node.federation.wire import RawEnvelope, Sync
from agent_comm.node.mail import queries
from agent_comm.node.wake import policy
from support.network import seal


def post(device, to, *items):
    keys, mesh = device.protocol.keys, device.protocol.roster.mesh
    envelope = seal(keys.identity, mesh, to.id, to.protocol.keys.current.public, items)
    to.protocol.refresh()
    to.receive(device.id, Sync("", 1, [], envelopes=[RawEnvelope(envelope.to_bytes())]))


def message(to, *, author=None, **content):
    content = {"from": "ana", "body": "yes", "timestamp": "2030-01-01T00:00:00Z", **content}
    item = {"kind": "message", "id": "m1", "to": to, "ttl": 600, "content": content}
    return item | ({"assignment": {"pool": "pool:work", "author": author.id, "attempt": 1}} if author else {})


@pytest.mark.parametrize("addresses", [("bob", "pool:work"), ("pool:work", "bob"), ("pool:work", "pool:other")])
def test_a_task_has_one_pool_and_no_other_recipient(network, addresses):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob", "work", "other")
    post(laptop, desk, *map(message, addresses))
    assert [mail.to_agent for mail in desk.poll("bob")] == [addresses[0]]
    assert desk.value("SELECT count(*) FROM deliveries WHERE pool IS NULL") == 1


def test_a_task_is_not_given_to_a_worker_that_has_it_from_another_pool(network):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob", "work")
    post(laptop, desk, message("bob", author=laptop), message("pool:work"))
    desk.register("cy", "work")
    assert [[task.to_agent for task in desk.poll(name)] for name in ("bob", "cy")] == [
        ["pool:work@laptop"],
        ["pool:work"],
    ]


def test_a_pools_node_speaks_for_an_author_only_to_a_worker_of_that_pool(network):
    laptop, hub, desk = network.mesh("laptop", "hub", "desk")
    desk.register("bob", "other")
    post(hub, desk, message("bob", author=laptop))
    assert desk.poll("bob") == []
    desk.register("bob", "Work")
    post(hub, desk, message("bob", author=laptop))
    assert [task.from_agent for task in desk.poll("bob")] == ["ana@laptop"]


def test_a_pools_node_cannot_answer_a_question_in_anothers_name(network):
    laptop, hub, desk = network.mesh("laptop", "hub", "desk")
    desk.register("bob", "work")
    asked = desk.send("bob", "ana@laptop", "Deploy?", choices=["yes", "no"])
    post(hub, desk, message("bob", author=laptop, reply_to=asked))
    with desk.spool.read() as db:
        assert queries.header(db, "m1")
        assert not queries.closed_question(db, queries.header(db, asked)["seq"])


def test_a_guests_cancel_wakes_nobody_and_claims_no_other_worker(network):
    desk = network.add("desk")
    guest = network.add("visitor", desk, guest=True)
    desk.register("bob")
    network.settle(2)
    id = guest.send("eve", "bob@desk")
    network.settle(2)
    desk.poll("bob")
    post(guest, desk, {"kind": "cancel", "id": id, "to": "bob", "done": True})
    assert policy.claim(desk.spool, "bob", "idle") is None
    assert [notice.payload_data["event"] for notice in desk.poll("bob")] == ["cancelled"]


def test_only_a_pool_can_leave_a_cancel_open(network):
    laptop, desk = network.mesh("laptop", "desk")
    id = laptop.send("ana", "bob@desk")
    epoch = desk.value("SELECT value FROM meta WHERE key = 'epoch'")
    state = {"status": "queued", "generation": 0, "revision": 2, "epoch": epoch, "cancel": "requested"}
    post(desk, laptop, {"kind": "receipt", "id": id, "to": "bob", **state})
    assert (laptop.status(id), laptop.delivery(id).get("cancel")) == ("queued", None)
