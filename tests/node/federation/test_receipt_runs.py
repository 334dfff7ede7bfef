"""Receipts that differ only in their message travel as one."""

import pytest

from agent_comm.crypto.envelopes import Envelope
from agent_comm.node import release
from agent_comm.node.federation.wire import Sync
from agent_comm.node.mail import inbox, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import cards
from support.network import finish


def carry(network, caller, called):
    """Pushes all that waits, and returns the items and the bytes of the requests."""
    items, size = [], 0

    def deliver(request):
        nonlocal size
        size += len(request.body)
        for envelope in Sync.decode(request.body).envelopes:
            items.extend(Envelope.from_bytes(envelope.data).open(called.protocol.keys.current))
        return called.answer(request)

    for _ in range(2):
        network.clock.advance(1)
        caller.protocol.refresh()
    while caller.protocol.has_news(called.id):
        finish(caller.call(called.id, "push"), deliver)
    return items, size


def sent_many(laptop, count, body="hello"):
    return [sent.id for sent in send.send_many(laptop.spool, "ana", [Draft("bob@desk", body)] * count)]


def test_a_kibibyte_of_mail_costs_under_three_tenths_more_on_the_wire(network):
    laptop, desk = network.mesh("laptop", "desk")
    ids = sent_many(laptop, 300, "x" * 1024)
    sizes = [carry(network, laptop, desk)[1], carry(network, desk, laptop)[1]]
    assert {laptop.status(id) for id in ids} == {"queued"}
    desk.ack("bob", *(message.id for message in desk.poll("bob")))
    sizes.append(carry(network, desk, laptop)[1])
    assert {laptop.status(id) for id in ids} == {"acked"}
    assert sum(sizes) < 300 * 1024 * 1.3


@pytest.mark.parametrize("is_older", [False, True])
def test_each_message_keeps_its_own_outcome_and_an_older_node_gets_a_receipt_for_each(network, monkeypatch, is_older):
    if is_older:
        monkeypatch.setattr(cards, "FEATURES", tuple(set(release.FEATURES) - {release.RECEIPT_RUNS}))
    laptop, desk = network.mesh("laptop", "desk")
    ids = sent_many(laptop, 7)
    network.settle()
    desk.poll("bob")
    for number, id in enumerate(ids):
        network.clock.advance(0.01)
        if number in (3, 4):
            inbox.nack(desk.spool, "bob", id, f"error {number}")
        else:
            desk.ack("bob", id)
    items, _ = carry(network, desk, laptop)
    assert [1 + len(item.get("also", ())) for item in items] == ([1] * 7 if is_older else [3, 1, 1, 2])
    outcomes = [(delivery["status"], delivery["last_error"]) for delivery in map(laptop.delivery, ids)]
    assert outcomes == [("acked", None)] * 3 + [("queued", "error 3"), ("queued", "error 4")] + [("acked", None)] * 2
    desk.tick()
    assert desk.value("SELECT count(*) FROM outbox") == 0


def test_long_ids_do_not_make_a_receipt_that_a_slow_link_cannot_carry(network):
    laptop, desk = network.mesh("laptop", "desk")
    send.send_many(laptop.spool, "ana", [Draft("bob@desk", "hello", id=f"{n:0256}") for n in range(100)])
    carry(network, laptop, desk)
    items, _ = carry(network, desk, laptop)
    assert sum(1 + len(item["also"]) for item in items) == 100
    assert max(len(str(item)) for item in items) < 8 * 1024
