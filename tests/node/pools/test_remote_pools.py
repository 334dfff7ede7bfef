"""A pool on one node, with its sender and its workers on others."""

import pytest

from agent_comm.node.agents import registry
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.mail import access_admin, inbox
from agent_comm.node.pools import upkeep, workers
from support import refused
from support.network import only


@pytest.fixture
def mesh(network):
    return network.mesh("laptop", "hub", "desk", "attic")


def wait(network, seconds):
    network.settle(int(seconds / 4) + 1, 4)


def test_a_task_reaches_a_worker_as_its_authors_mail_while_the_author_sleeps(network, mesh):
    laptop, hub, desk, _ = mesh
    ids = [laptop.send("ana", "pool:work@hub", body) for body in "ab"]
    network.settle(2)
    only(network, hub, desk)
    desk.register("bob", "work")
    for id in ids:
        network.settle(3)
        (task,) = desk.poll("bob")
        assert (task.id, task.from_agent, task.to_agent) == (id, "ana@laptop", "pool:work@hub")
        desk.send("bob", task.from_agent, task.body.upper(), reply_to=id)
        desk.ack("bob", id)
    only(network, laptop, hub, desk)
    assert [(laptop.status(id), laptop.delivery(id)["holder"]) for id in ids] == [("acked", "bob@desk")] * 2
    assert [(reply.body, reply.reply_to) for reply in laptop.poll("ana")] == [("A", ids[0]), ("B", ids[1])]
    assert [device.value("SELECT count(*) FROM outbox") for device in (laptop, hub, desk)] == [0, 0, 0]


@pytest.mark.parametrize("where", ["laptop", "hub", "desk"])
@pytest.mark.parametrize("address", ["pool:work", "pool:work@hub"])
def test_a_task_with_files_reaches_a_worker_on_any_node(network, mesh, where, address):
    laptop, worker = mesh[0], next(device for device in mesh if device.name == where)
    worker.register("bob", "work")
    network.settle(2)
    id = laptop.send("ana", address, attachments=[Upload("data.bin", b"x" * 50_000)])
    network.settle()
    (task,) = worker.poll("bob")
    with open(task.attachments[0].path, "rb") as file:
        assert file.read() == b"x" * 50_000
    worker.ack("bob", id)
    network.settle(3)
    assert (laptop.status(id), laptop.delivery(id)["holder"]) == ("acked", f"bob@{where}")


def start_on_desk(network, mesh):
    laptop, _, desk, _ = mesh
    desk.register("bob", "work")
    network.settle(2)
    id = laptop.send("ana", "pool:work@hub")
    network.settle(3)
    desk.poll("bob", lease_seconds=3600)
    network.settle(2)
    return id


def test_a_task_stays_with_a_node_that_reports_and_leaves_one_that_is_cut_off(network, mesh):
    laptop, hub, desk, attic = mesh
    id = start_on_desk(network, mesh)
    attic.register("cy", "work")
    wait(network, 2 * upkeep.SILENCE_SECONDS)
    assert laptop.delivery(id)["holder"] == "bob@desk"
    network.partition([desk], [laptop, hub, attic])
    wait(network, upkeep.SILENCE_SECONDS + 4)
    assert [(task.id, task.attempt) for task in attic.poll("cy")] == [(id, 2)]
    late = desk.send("bob", "ana@laptop", "bob's", reply_to=id)
    desk.ack("bob", id)
    attic.send("cy", "ana@laptop", "cy's", reply_to=id)
    attic.ack("cy", id)
    network.settle(3)
    network.heal()
    wait(network, 8)
    assert laptop.delivery(id)["holder"] == "cy@attic"
    assert ([reply.body for reply in laptop.poll("ana")], desk.status(late)) == (["cy's"], "cancelled")


def test_a_worker_that_was_cut_off_is_told_that_another_has_finished(network, mesh):
    laptop, hub, desk, attic = mesh
    id = start_on_desk(network, mesh)
    attic.register("cy", "work")
    network.partition([desk], [laptop, hub, attic])
    wait(network, upkeep.SILENCE_SECONDS + 8)
    attic.ack("cy", attic.poll("cy")[0].id)
    network.heal()
    wait(network, 8)
    assert [notice.payload_data for notice in desk.poll("bob")] == [{"message_id": id, "event": "finished_elsewhere"}]


def test_a_worker_that_was_cut_off_keeps_a_task_that_nobody_else_took(network, mesh):
    laptop, hub, desk, attic = mesh
    id = start_on_desk(network, mesh)
    network.partition([desk], [laptop, hub, attic])
    wait(network, upkeep.SILENCE_SECONDS + 8)
    assert "holder" not in laptop.delivery(id)
    network.heal()
    wait(network, 8)
    assert (laptop.delivery(id)["holder"], laptop.delivery(id)["attempt"], desk.poll("bob")) == ("bob@desk", 1, [])


def test_a_pools_node_that_has_slept_takes_no_task_back(network, mesh):
    hub = mesh[1]
    id = start_on_desk(network, mesh)
    network.clock.advance(600)
    hub.tick()
    assert hub.delivery(id)["holder"] == "bob@desk"


def test_a_worker_that_missed_a_task_gets_none_until_it_polls_again(network, mesh):
    laptop, hub, desk, _ = mesh
    desk.register("bob", "work")
    network.settle(2)
    id = laptop.send("ana", "pool:work@hub")
    wait(network, workers.PICKUP_SECONDS + 12)
    assert ("holder" in hub.delivery(id), hub.delivery(id)["attempt"]) == (False, 0)
    assert desk.poll("bob") == []
    network.settle(2)
    assert [(task.id, task.attempt) for task in desk.poll("bob")] == [(id, 1)]


def test_nacks_on_another_node_use_the_tasks_attempts(network, mesh):
    laptop, _, desk, _ = mesh
    id = start_on_desk(network, mesh)
    for attempt in (2, 3):
        inbox.nack(desk.spool, "bob", id, "flaky")
        network.settle(2)
        assert [task.attempt for task in desk.poll("bob")] == [attempt]
    inbox.nack(desk.spool, "bob", id, "broken")
    network.settle(3)
    assert (laptop.status(id), laptop.delivery(id)["last_error"]) == ("failed", "broken")


@pytest.mark.parametrize("effect", ["deny", "allow"])
def test_a_worker_takes_a_task_only_if_its_rules_admit_both_the_author_and_the_pools_node(network, mesh, effect):
    laptop, _, desk, attic = mesh
    laptop.register("ana")
    desk.register("bob", "work")
    network.settle(2)
    access_admin.add(desk.spool, effect, "bob", ["ana@laptop"])
    id = laptop.send("ana", "pool:work@hub")
    network.settle()
    assert (desk.poll("bob"), laptop.status(id)) == ([], "queued")
    attic.register("cy", "work")
    network.settle(3)
    assert [task.attempt for task in attic.poll("cy")] == [1]


def test_a_result_passes_its_authors_allow_rules(network, mesh):
    laptop, _, desk, _ = mesh
    id = start_on_desk(network, mesh)
    access_admin.add(laptop.spool, "allow", "ana", ["*@attic"])
    desk.send("bob", "ana@laptop", "done", reply_to=id)
    network.settle(2)
    assert [reply.body for reply in laptop.poll("ana")] == ["done"]


def test_a_guest_neither_sends_to_a_pool_nor_holds_one_nor_works_for_one(network):
    desk = network.add("desk")
    guest = network.add("visitor", desk, guest=True)
    guest.register("eve", "work")
    network.settle()
    with refused("not_allowed", "guest"):
        guest.send("eve", "pool:work@desk")
    with refused("not_allowed", "guest"):
        desk.send("ana", "pool:work@visitor")
    id = desk.send("ana", "pool:work")
    network.settle()
    assert (guest.poll("eve"), "holder" in desk.delivery(id)) == ([], False)


def test_a_task_is_cancelled_only_once_the_worker_that_it_was_given_to_has_answered(network, mesh):
    laptop, hub, desk, attic = mesh
    desk.register("bob", "work")
    network.settle(2)
    id = laptop.send("ana", "pool:work@hub")
    network.settle(3)
    network.partition([desk], [laptop, hub, attic])
    laptop.cancel(id)
    attic.register("cy", "work")
    wait(network, upkeep.SILENCE_SECONDS + 8)
    assert (laptop.status(id), laptop.delivery(id)["cancel"], attic.poll("cy")) == ("queued", "requested", [])
    network.heal()
    wait(network, 8)
    assert (laptop.status(id), desk.poll("bob")) == ("cancelled", [])


def test_cancelling_a_running_task_tells_its_worker_and_gives_it_to_no_other(network, mesh):
    laptop, _, desk, attic = mesh
    id = start_on_desk(network, mesh)
    attic.register("cy", "work")
    laptop.cancel(id)
    network.settle()
    assert laptop.delivery(id)["cancel"] == "reader_told"
    assert [notice.payload_data["event"] for notice in desk.poll("bob")] == ["cancelled"]
    inbox.nack(desk.spool, "bob", id)
    network.settle()
    assert (laptop.status(id), attic.poll("cy"), laptop.poll("ana")) == ("failed", [], [])


def test_a_task_for_a_worker_that_has_just_ended_goes_back_at_once(network, mesh):
    _, hub, desk, _ = mesh
    process = registry.attach(desk.spool, "bob")
    desk.register("bob", "work")
    network.settle(2)
    process.close()
    id = hub.send("ana", "pool:work")
    assert hub.delivery(id)["holder"] == "bob@desk"
    network.settle(3, 0.5)
    assert ("holder" in hub.delivery(id), hub.delivery(id)["attempt"]) == (False, 0)
