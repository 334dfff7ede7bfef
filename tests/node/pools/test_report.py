"""What is reported of pools, and how their tasks count among the other mail."""

import pytest

from agent_comm.doctor import node_data, pools
from agent_comm.node import release
from agent_comm.node.agents import registry
from agent_comm.node.mail import inbox, signal_admin, signals, status
from agent_comm.node.mesh import admin, cards, peer_queries
from agent_comm.node.monitor import gauges, previews
from agent_comm.node.monitor.overview import Overview
from agent_comm.node.monitor.tail import StatusChange, Tail
from agent_comm.node.pools import channel, report
from agent_comm.node.supervision import views, wire
from agent_comm.node.team import brief, successors
from support import refused


@pytest.fixture
def desk(network):
    return network.add("desk")


def shown(device, pool="pool:work"):
    (found,) = channel.read(device.spool, pool)["pools"]
    return found


def codes(check, device):
    return [finding.code for finding in check(device.spool)]


def test_each_task_is_in_one_state_and_each_worker_has_its_counts(desk):
    desk.register("bob", "work")
    done, broken, *_ = (desk.send("ana", "pool:work", body) for body in "abcd")
    desk.send("ana", "pool:work", delay_seconds=60)
    desk.cancel(desk.send("ana", "pool:work"))
    desk.poll("bob")
    desk.ack("bob", done)
    for _ in range(3):
        desk.poll("bob")
        inbox.nack(desk.spool, "bob", broken, "broken")
    found = shown(desk)
    assert [found[state] for state in report.STATES] == [1, 1, 1, 1, 1]
    (bob,) = found["workers"]
    assert [bob[key] for key in ("address", "running", "finished", "returned", "obstacle")] == [
        "bob@desk",
        1,
        1,
        3,
        None,
    ]
    (notice,) = desk.poll("ana")
    desk.ack("ana", notice.id)
    counts = {"queued": 2, "leased": 1, "acked": 2, "failed": 1, "cancelled": 1}
    measured = gauges.read(desk.spool)
    for counted in (status.spool_stats(desk.spool)["deliveries"], measured.deliveries):
        assert {state: count for state, count in counted.items() if count} == counts
    assert "pool:work" not in measured.inboxes and measured.tasks["pool:work", "waiting"] == 1
    view = Overview(desk.spool).look()
    assert view["totals"] == {"waiting": 0, "leased": 1, "transit": 0, "unread": 0, "failed": 1}
    assert view["queues"] == [{"name": "pool:work", "inbox": True, "leased": 1, "tasks": 1, "later": 1}]
    preview, _ = previews.page(desk.spool, broken)["messages"]
    assert [(d["recipient_agent_id"], d["status"]) for d in preview["deliveries"]] == [("pool:work", "failed")]


def test_a_report_is_bounded_and_counts_the_workers_that_it_leaves_out(desk, monkeypatch):
    monkeypatch.setattr(report, "MAX_WORKERS", 2)
    for name in "abc":
        desk.register(name, "work")
    found = shown(desk)
    assert (len(found["workers"]), found["worker_count"], found["available"]) == (2, 3, 3)


def test_a_watch_gives_a_task_once_however_often_it_is_given_out(desk):
    desk.register("bob", "work")
    tail = Tail(desk.spool, statuses=True)
    ids = [desk.send("ana", "pool:work", body) for body in "ab"]
    desk.poll("bob")
    desk.ack("bob", ids[0])
    seen = tail.look()
    assert [each.id for each in seen if not isinstance(each, StatusChange)] == ids
    changes = [each.delivery for each in seen if isinstance(each, StatusChange)]
    assert {(d["recipient_agent_id"], d["holder"]) for d in changes} <= {("pool:work", "bob@desk")}


def test_a_brief_lists_an_open_task_once_and_no_cancelled_one(desk):
    desk.register("bob", "work")
    open, cancelled = (desk.send("ana", "pool:work", body) for body in "ab")
    desk.cancel(cancelled)
    assert brief.facts(desk.spool, "ana")["questions"] == {"count": 1, "ids": [open]}


def test_an_agent_that_reads_files_is_given_no_task(network):
    hub, desk = network.mesh("hub", "desk")
    desk.spool.settings = desk.spool.settings.with_transport("file")
    desk.register("bob", "work")
    network.settle(2)
    for device in (hub, desk):
        id = device.send("ana", "pool:work")
        assert device.status(id) == "queued"
        assert "file transport" in shown(device)["workers"][0]["obstacle"]
    desk.spool.settings = desk.spool.settings.with_transport("sqlite")
    registry.register(desk.spool, "bob", transport="sqlite")
    assert [task.id for task in desk.poll("bob")] == [id]


def test_only_a_member_is_shown_another_nodes_pools(network):
    hub, laptop = network.mesh("hub", "laptop")
    guest = network.add("visitor", hub, guest=True)
    hub.send("ana", "pool:work")
    network.settle()
    asked = {device: channel.post(device.spool, hub.id, "", 30) for device in (laptop, guest)}
    network.settle(2)
    (query,) = peer_queries.waiting(hub.spool, channel.CHANNEL)
    peer_queries.answer(hub.spool, channel.CHANNEL, query, channel.answer(hub.spool, query))
    network.settle(2)
    assert peer_queries.outcome(laptop.spool, asked[laptop])["pools"] == [shown(hub)]
    with refused("not_allowed", "Only a member"):
        peer_queries.outcome(guest.spool, asked[guest])


def test_a_supervisor_can_read_a_task_of_a_pool_with_a_space_in_its_name(desk):
    desk.register("bob", "code review")
    id = desk.send("ana", "pool:code review")
    result = views.read(desk.spool, wire.Request("conversation", id=id, preview=True))
    (mail,) = wire.decode(result, wire.Messages, "desk").messages
    assert [(d.recipient_agent_id, d.holder) for d in mail.deliveries] == [("pool:code_review@desk", "bob@desk")]


def test_a_signal_can_be_a_task(desk):
    desk.register("bob", "work")
    signals.send(desk.spool, signal_admin.add(desk.spool, "ci", "pool:work")["token"], {"body": "Build"})
    assert [(task.from_agent, task.body) for task in desk.poll("bob")] == [("ci", "Build")]


@pytest.mark.parametrize("successor", ["laptop", "desk"])
def test_the_tasks_of_a_lost_node_go_on_to_its_successors_pool(network, successor):
    laptop, hub, desk = network.mesh("laptop", "hub", "desk")
    id = laptop.send("ana", "pool:work@hub")
    network.settle(2)
    hub.stop()
    admin.revoke(laptop.spool, "hub")
    desk.register("bob", "work")
    (sent,) = successors.replace_node(laptop.spool, "hub", successor)["sent"]
    network.settle()
    assert (sent["to"], [task.id for task in desk.poll("bob")]) == (f"pool:work@{successor}", [id])


def test_doctor_names_tasks_without_a_worker_and_a_worker_that_missed_one(network, desk):
    assert codes(pools.workers, desk) == []
    desk.send("ana", "pool:work")
    network.clock.advance(3 * 3600)
    assert (codes(pools.workers, desk), codes(node_data.mail, desk)) == (["pool_without_workers"], ["ok"])
    desk.register("bob", "work")
    network.settle(6, 4)
    assert codes(pools.workers, desk) == ["pool_without_workers", "pool_worker_paused"]
    desk.poll("bob")
    assert codes(pools.workers, desk) == ["ok"]


def test_doctor_names_a_node_that_is_too_old_for_tasks(network, monkeypatch):
    hub = network.add("hub")
    with monkeypatch.context() as older:
        older.setattr(cards, "FEATURES", tuple(set(release.FEATURES) - {release.POOLS}))
        network.add("attic", hub).register("bob", "work")
        network.settle(2)
    hub.send("ana", "pool:work")
    assert "pool_node_outdated" in codes(pools.workers, hub)


def test_doctor_names_a_cancel_that_has_had_no_answer_for_long(network):
    laptop, desk = network.mesh("laptop", "desk")
    id = laptop.send("ana", "bob@desk")
    network.settle(2)
    desk.stop()
    laptop.cancel(id)
    assert codes(node_data.mail, laptop) == ["ok"]
    network.settle(2, 1800)
    assert codes(node_data.mail, laptop) == ["cancel_unanswered"]
