"""Recovery over a long backlog: it reaches every delivery, and never holds them all."""

import tracemalloc

import pytest

from agent_comm.node.mail import inbox, queries, send, store
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import admin, recovery
from agent_comm.node.spool import transaction
from agent_comm.node.team import successors

COUNT = 1500
# The whole backlog takes over 1,000,000.
MAX_BYTES = 300_000


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    """So that a backlog of many pages is quick to make."""
    monkeypatch.setattr(queries, "_PAGE", 40)
    monkeypatch.setattr(transaction, "_MAX_BATCHED", 40)
    monkeypatch.setattr(successors, "MAX_LISTED", 40)


@pytest.fixture
def mesh(network):
    laptop, desk, pi = network.mesh("laptop", "desk", "pi")
    laptop.register("ana"), pi.register("bob")
    network.settle(2)
    send.send_many(laptop.spool, "ana", [Draft("bob@desk", "hello")] * COUNT)
    return laptop, desk


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def outbound(device, node):
    rows = "deliveries d JOIN outbox o ON o.delivery = d.id AND o.kind = 'message'"
    return device.value(f"SELECT count(*) FROM {rows} WHERE d.status = 'outbound' AND o.node = ?", node)


def test_a_peers_restore_queues_the_whole_backlog_again_without_loading_it(mesh):
    laptop, desk = mesh
    with laptop.spool.write() as tx:
        tx.execute("UPDATE deliveries SET status = 'queued', due_at = NULL")
        tx.execute("DELETE FROM outbox")
        assert peak_of(lambda: recovery.node_restored(tx, desk.id, was_hub=False)) < MAX_BYTES
    assert outbound(laptop, desk.id) == COUNT


def test_a_hubs_loss_makes_the_whole_backlog_outbound_without_loading_it(mesh):
    laptop, desk = mesh
    with laptop.spool.write() as tx:
        tx.execute("UPDATE deliveries SET status = 'relayed', due_at = due_at - id % 7")
        assert peak_of(lambda: recovery.hub_emptied(tx, "hub")) < MAX_BYTES
    assert outbound(laptop, desk.id) == COUNT


def test_revoking_and_replacing_a_node_pass_the_whole_backlog_on_without_loading_it(mesh, network):
    laptop, _ = mesh
    assert peak_of(lambda: admin.revoke(laptop.spool, "desk")) < MAX_BYTES
    assert laptop.value("SELECT count(*) FROM deliveries WHERE status = 'unconfirmed'") == COUNT
    assert peak_of(lambda: successors.replace_node(laptop.spool, "desk", "pi")) < MAX_BYTES
    assert outbound(laptop, network.devices[2].id) == COUNT


def test_ending_one_agents_leases_passes_over_those_of_others_without_loading_them(spool):
    for agent in ("ana", "bob"):
        send.send_many(spool, agent, [Draft(agent, "hello")] * COUNT)
        while inbox.poll(spool, agent, 500):
            pass
    with spool.write() as tx:
        assert peak_of(lambda: store.end_leases(tx, "bob")) < MAX_BYTES
        assert [delivery.agent for delivery in queries.leased(tx)] == ["ana"] * COUNT


def test_a_transaction_does_not_keep_any_number_of_batched_writes(spool):
    send.send_many(spool, "ana", [Draft("ana", "hello")] * COUNT)
    with spool.write() as tx:
        deliveries = queries.deliveries_after(tx, 0, COUNT)
        assert peak_of(lambda: all(store.change(tx, d, lambda d: True) for d in deliveries)) < MAX_BYTES / 3
