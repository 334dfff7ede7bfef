"""Tasks and cancels when a node has been revoked, replaced or never comes back."""

import pytest

from agent_comm.node.mesh import admin
from agent_comm.node.pools import upkeep
from agent_comm.node.team import successors


@pytest.fixture
def mesh(network):
    return network.mesh("laptop", "hub", "desk", "attic")


def open_cancels(*devices):
    return [device.value("SELECT count(*) FROM outbox WHERE kind = 'message'") for device in devices]


@pytest.mark.parametrize(("worker", "successor"), [(0, "laptop"), (2, "desk"), (2, "attic")])
@pytest.mark.parametrize("had", ["missed", "finished"])
def test_a_successors_pool_takes_over_what_the_lost_pool_had_given_out(network, mesh, worker, successor, had):
    laptop, hub, worker = mesh[0], mesh[1], mesh[worker]
    worker.register("bob", "work")
    network.settle(2)
    id = laptop.send("ana", "pool:work@hub")
    network.settle(3)
    hub.stop()
    if had == "finished":
        worker.ack("bob", worker.poll("bob")[0].id)
    admin.revoke(laptop.spool, "hub")
    network.settle(2, 10)
    successors.replace_node(laptop.spool, "hub", successor)
    network.settle(3)
    if had == "missed":
        worker.poll("bob", fits=lambda _: False)
        network.settle(3)
        worker.ack("bob", worker.poll("bob")[0].id)
        network.settle(3)
    assert (laptop.status(id), laptop.delivery(id)["holder"]) == ("acked", f"bob@{worker.name}")


@pytest.mark.parametrize("successor", [0, 3])
def test_mail_that_was_sent_on_is_never_said_to_be_unread(network, mesh, successor):
    laptop, desk, successor = mesh[0], mesh[2], mesh[successor]
    successor.register("bob")
    id = laptop.send("ana", "bob@desk")
    network.settle(2)
    assert desk.poll("bob")
    admin.revoke(laptop.spool, "desk")
    successors.replace_node(laptop.spool, "desk", successor.name)
    network.settle(2)
    laptop.cancel(id)
    network.settle(2)
    assert (laptop.cancel(id)["outcome"], successor.poll("bob")) == ("uncertain", [])


@pytest.mark.parametrize("end", ["revoked after", "revoked before", "silent"])
def test_a_cancel_does_not_wait_for_ever_for_a_workers_node(network, mesh, end):
    laptop, hub, desk, _ = mesh
    desk.register("bob", "work")
    network.settle(2)
    id = laptop.send("ana", "pool:work@hub", ttl_hours=1)
    network.settle(3)
    desk.stop()
    if end == "revoked before":
        admin.revoke(hub.spool, "desk")
    laptop.cancel(id)
    network.settle(2)
    if end == "revoked after":
        admin.revoke(hub.spool, "desk")
    if end == "silent":
        network.clock.advance(3600)
        network.settle(6, upkeep.SILENCE_SECONDS / 4)
    network.settle(2)
    assert laptop.cancel(id)["outcome"] == "uncertain"
    assert open_cancels(laptop, hub) == [0, end == "silent"]
