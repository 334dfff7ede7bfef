"""Listing handoffs from their stored summaries."""

from agent_comm.node.team import store
from support.teams import Agent, forgotten_by, trio


def test_a_list_replays_no_log_once_the_handoffs_of_an_earlier_release_are_summarised(node, monkeypatch):
    ana, bob, cy = (Agent(node, name) for name in ("ana", "bob", "cy"))
    first, second = (ana.handoffs.offer(to, f"Work of {to}", deliverable="A patch") for to in ("bob", "cy"))
    bob.handoffs.accept(first)

    def lists():
        return ana.handoffs.list(), ana.handoffs.list("accepted"), cy.handoffs.list()

    before = lists()
    assert [[each["handoff_id"] for each in found] for found in before] == [[second, first], [first], [second]]
    with node.spool.write() as tx:
        tx.execute("DELETE FROM handoff_summaries")
    with node.spool.write():
        assert lists() == before
    assert lists() == before
    monkeypatch.delattr(store, "replay")
    assert lists() == before


def test_a_list_follows_a_copy_that_is_cut_after_a_restore(network):
    ana, bob, _ = trio(network)
    id = ana.handoffs.offer("bob", "Fix it", deliverable="A patch")
    network.settle(2)
    with forgotten_by(ana.device):
        ana.handoffs.cancel(id)
        network.settle(2)
        assert [each["state"] for each in bob.handoffs.list()] == ["cancelled"]
    network.settle(6)
    assert [each["state"] for each in bob.handoffs.list()] == ["offered"]
