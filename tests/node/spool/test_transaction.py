"""Writes that are gathered behave as if each had run at once."""

import pytest

from agent_comm.node.agents import registry
from agent_comm.node.mail import inbox, outbox, queries, send, store
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.messages import Draft


@pytest.fixture
def leased(spool):
    send.send_many(spool, "ana", [Draft("ana", "hi")] * 3)
    return [message.id for message in inbox.poll(spool, "ana")]


def statuses(db):
    return [row[0] for row in db.rows("SELECT status FROM deliveries ORDER BY id")]


def test_the_next_statement_sees_the_last_word_on_each_row(spool, leased):
    with spool.write() as tx:
        first, second, third = queries.deliveries_after(tx, 0, 10)
        for delivery in (first, second, third):
            store.change(tx, delivery, lambda d: d.release(1))
            outbox.queue(tx, "peer", outbox.RECEIPT, delivery.id)
        store.change(tx, second, lambda d: d.lease(tx.now, 60) and d.ack())
        outbox.withdraw(tx, first.id)
        outbox.withdraw(tx, third.id)
        outbox.queue(tx, "peer", outbox.ASK, third.id)
        assert statuses(tx) == ["queued", "acked", "queued"]
    with spool.read() as db:
        assert [tuple(row) for row in db.rows("SELECT delivery, kind FROM outbox")] == [(2, "receipt"), (3, "ask")]


def test_a_part_that_is_undone_takes_only_its_own_writes_with_it(spool, leased):
    with spool.write() as tx:
        first, second, _ = queries.deliveries_after(tx, 0, 10)
        store.change(tx, first, Delivery.ack)
        with pytest.raises(ZeroDivisionError), tx.savepoint():
            store.change(tx, second, Delivery.ack)
            raise ZeroDivisionError
    with spool.read() as db:
        assert statuses(db) == ["acked", "leased", "leased"]


def test_a_long_inbox_is_counted_only_so_far(spool, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_COUNTED", 5)
    send.send_many(spool, "ana", [Draft("ana", "hi")] * 7)
    assert inbox.count_waiting(spool, "ana") == 5
    assert inbox.count_waiting(spool, "ana", exactly=True) == 7
    inbox.poll(spool, "ana", 3)
    assert inbox.count_waiting(spool, "ana") == 4


def test_more_mail_expires_than_one_transaction_takes_and_none_of_it_is_handed_out(spool, clock, monkeypatch):
    monkeypatch.setattr(store, "MAX_EXPIRED_AT_ONCE", 2)
    registry.register(spool, "bob")
    drafts = [Draft("bob", "stale", ttl_hours=1, idempotency_key=str(n)) for n in range(12)]
    send.send_many(spool, "ana", [*drafts, Draft("bob", "fresh")])
    clock.now += 3601
    assert send.send(spool, "ana", drafts[-1]).status == "expired"
    assert [message.body for message in inbox.poll(spool, "bob")] == ["fresh"]
    assert inbox.count_waiting(spool, "ana") == 12
