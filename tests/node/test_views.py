"""Writes that are gathered behave as if each had run at once."""

import pytest

from agent_comm.node import inbox, ledger, outbox, sending
from agent_comm.node.delivery import Delivery
from agent_comm.node.messages import Draft


@pytest.fixture
def leased(spool):
    sending.send_many(spool, "ana", [Draft("ana", "hi")] * 3)
    return [message.id for message in inbox.poll(spool, "ana")]


def statuses(db):
    return [row[0] for row in db.rows("SELECT status FROM deliveries ORDER BY id")]


def test_the_next_statement_sees_the_last_word_on_each_row(spool, leased):
    with spool.write() as tx:
        first, second, third = ledger.find(tx, "1 ORDER BY d.id")
        for delivery in (first, second, third):
            ledger.change(tx, delivery, lambda d: d.release(1))
            outbox.queue(tx, "peer", outbox.RECEIPT, delivery.id)
        ledger.change(tx, second, lambda d: d.lease(tx.now, 60) and d.ack())
        outbox.withdraw(tx, first.id)
        outbox.withdraw(tx, third.id)
        outbox.queue(tx, "peer", outbox.ASK, third.id)
        assert statuses(tx) == ["queued", "acked", "queued"]
    with spool.read() as db:
        assert [tuple(row) for row in db.rows("SELECT delivery, kind FROM outbox")] == [(2, "receipt"), (3, "ask")]


def test_a_part_that_is_undone_takes_only_its_own_writes_with_it(spool, leased):
    with spool.write() as tx:
        first, second, _ = ledger.find(tx, "1 ORDER BY d.id")
        ledger.change(tx, first, Delivery.ack)
        with pytest.raises(ZeroDivisionError), tx.savepoint():
            ledger.change(tx, second, Delivery.ack)
            raise ZeroDivisionError
    with spool.read() as db:
        assert statuses(db) == ["acked", "leased", "leased"]


def test_a_long_inbox_is_counted_only_so_far(spool, monkeypatch):
    monkeypatch.setattr(inbox, "MOST_COUNTED", 5)
    sending.send_many(spool, "ana", [Draft("ana", "hi")] * 7)
    assert inbox.count_waiting(spool, "ana") == 5
    assert inbox.count_waiting(spool, "ana", exactly=True) == 7
    inbox.poll(spool, "ana", 3)
    assert inbox.count_waiting(spool, "ana") == 4
