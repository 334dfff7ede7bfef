"""A pool whose sender and workers share one node, with no relay."""

import pytest

from agent_comm.node.agents import registry
from agent_comm.node.mail import access_admin, dead_letters, inbox, pulse, responder, status
from agent_comm.node.pools import dispatch, workers
from agent_comm.node.wake import policy
from support import refused


@pytest.fixture
def desk(network):
    device = network.add("desk")
    device.stop()
    return device


def bodies(messages):
    return [message.body for message in messages]


def test_tasks_wait_for_a_worker_and_then_come_one_at_a_time_by_priority(desk):
    first = desk.send("ana", "pool:Work", "first")
    desk.send("ana", "pool:work", "urgent", priority="urgent")
    assert (desk.status(first), desk.delivery(first)["recipient_agent_id"]) == ("queued", "pool:work")
    desk.register("bob", "WORK")
    (task,) = desk.poll("bob")
    assert (task.body, task.from_agent, task.to_agent, task.attempt) == ("urgent", "ana", "pool:work", 1)
    assert desk.poll("bob") == []
    desk.ack("bob", task.id)
    assert bodies(desk.poll("bob")) == ["first"]
    (shown,) = status.message_status(desk.spool, first)["deliveries"]
    assert (shown["status"], shown["holder"]) == ("leased", "bob@desk")
    assert (desk.status(task.id), desk.delivery(task.id)["holder"]) == ("acked", "bob@desk")


def test_a_worker_holds_as_many_tasks_as_it_has_slots_over_all_pools(desk):
    desk.register("bob", "build", "test", slots=3)
    for body in "abcde":
        desk.send("ana", "pool:build" if body in "ace" else "pool:test", body)
    held = desk.poll("bob")
    assert bodies(held) == ["a", "b", "c"]
    desk.ack("bob", held[0].id)
    assert bodies(desk.poll("bob")) == ["d"]


def test_a_task_that_a_dead_worker_never_polls_moves_on_and_costs_no_attempt(network, desk):
    desk.register("dead", "work")
    id = desk.send("ana", "pool:work")
    desk.register("bob", "work")
    assert desk.poll("bob") == []
    network.clock.advance(workers.PICKUP_SECONDS)
    assert [(task.id, task.attempt) for task in desk.poll("bob")] == [(id, 1)]
    later = desk.send("ana", "pool:work")
    assert "holder" not in desk.delivery(later)
    assert [task.id for task in desk.poll("dead")] == [later]


def test_a_task_moves_on_when_the_pulse_stops_however_long_its_lease(network, desk):
    desk.register("bob", "work")
    id, beating = desk.send("ana", "pool:work"), pulse.Pulse(desk.spool)
    beating.close()
    desk.poll("bob", lease_seconds=3600, pulse=beating)
    desk.register("cy", "work")
    for _ in range(5):
        network.clock.advance(pulse.TIMEOUT_SECONDS - 1)
        beating.beat()
        assert desk.poll("cy") == []
    network.clock.advance(pulse.TIMEOUT_SECONDS)
    assert [(task.id, task.attempt) for task in desk.poll("cy")] == [(id, 2)]


def test_the_first_ack_counts_and_the_other_holder_is_told_and_its_reply_is_withdrawn(network, desk):
    desk.register("bob", "work")
    id = desk.send("ana", "pool:work")
    desk.poll("bob", lease_seconds=5)
    desk.register("cy", "work")
    network.clock.advance(5)
    desk.poll("cy")
    early = desk.send("cy", "ana", "cy's", reply_to=id)
    desk.send("bob", "ana", "bob's", reply_to=id)
    desk.ack("bob", id)
    (notice,) = desk.poll("cy")
    assert (notice.notice, notice.payload_data) == (True, {"message_id": id, "event": "finished_elsewhere"})
    late = desk.send("cy", "ana", "cy's again", reply_to=id)
    desk.ack("cy", id)
    assert desk.delivery(id)["holder"] == "bob@desk"
    assert bodies(desk.poll("ana")) == ["bob's"]
    assert desk.status(early) == desk.status(late) == "cancelled"
    assert dead_letters.failed(desk.spool)["count"] == 0


def test_a_task_that_kills_its_workers_fails_after_its_attempts_and_can_be_retried(network, desk):
    names, had = ["bob", "cy", "di", "ed"], []
    for name in names:
        desk.register(name, "work")
    id = desk.send("ana", "pool:work")
    for _ in range(5):
        had += [name for name in names if name not in had and desk.poll(name, lease_seconds=5)]
        network.clock.advance(5)
    assert (len(had), desk.status(id)) == (3, "failed")
    assert [notice.payload_data["status"] for notice in desk.poll("ana")] == ["failed"]
    assert [each["recipient_agent_id"] for each in dead_letters.failed(desk.spool)["deliveries"]] == ["pool:work"]
    assert dead_letters.retry(desk.spool, id) == 1
    (survivor,) = set(names) - set(had)
    assert [task.attempt for task in desk.poll(survivor)] == [4]


def test_a_broken_worker_uses_only_one_attempt_of_a_task_while_another_is_busy(desk):
    desk.register("good", "work")
    busy = desk.send("ana", "pool:work")
    desk.poll("good")
    desk.register("broken", "work")
    id = desk.send("ana", "pool:work")
    inbox.nack(desk.spool, "broken", desk.poll("broken")[0].id, "no compiler")
    assert desk.poll("broken") == []
    desk.ack("good", busy)
    assert [(task.id, task.attempt) for task in desk.poll("good")] == [(id, 2)]


def test_a_sole_worker_gets_a_task_again_after_the_delay_of_its_nack(network, desk):
    desk.register("bob", "work")
    id = desk.send("ana", "pool:work")
    inbox.nack(desk.spool, "bob", desk.poll("bob")[0].id, "later", delay_seconds=10)
    assert (desk.poll("bob"), desk.delivery(id)["last_error"]) == ([], "later")
    network.clock.advance(10)
    assert [task.attempt for task in desk.poll("bob")] == [2]


def test_a_task_that_its_worker_gives_up_goes_to_no_other(desk):
    desk.register("bob", "work")
    id = desk.send("ana", "pool:work")
    (task,) = desk.poll("bob")
    desk.register("cy", "work")
    responder.give_up(desk.spool, "bob", task, "half done")
    assert (desk.poll("cy"), desk.status(id), desk.delivery(id)["last_error"]) == ([], "failed", "half done")


def test_a_worker_that_denies_an_author_still_gets_the_tasks_behind_that_authors(desk):
    desk.register("bob", "work")
    desk.register("eve")
    access_admin.add(desk.spool, "deny", "bob", ["eve@desk"])
    denied = [desk.send("eve", "pool:work") for _ in range(60)]
    desk.send("ana", "pool:work", "allowed")
    assert bodies(desk.poll("bob")) == ["allowed"]
    assert (desk.status(denied[0]), desk.delivery(denied[0])["attempt"]) == ("queued", 0)


def test_a_window_is_woken_for_a_task_and_has_time_to_poll_until_it_closes(network, desk):
    first = desk.send("ana", "pool:work")
    window = registry.attach(desk.spool, "bob")
    desk.register("bob", "work")
    assert policy.claim(desk.spool, "bob", "idle").count == 1
    for _ in range(4):
        network.clock.advance(workers.PICKUP_SECONDS)
        assert desk.delivery(first)["holder"] == "bob@desk"
    assert policy.claim(desk.spool, "bob", "idle") is None
    inbox.nack(desk.spool, "bob", desk.poll("bob")[0].id)
    assert policy.claim(desk.spool, "bob", "stop").count == 1
    window.close()
    network.clock.advance(workers.PICKUP_SECONDS)
    assert "holder" not in desk.delivery(first)


def test_a_task_expires_in_its_queue_but_not_under_its_worker(network, desk):
    desk.register("bob", "work")
    held, waiting = (desk.send("ana", "pool:work", ttl_hours=0.01) for _ in range(2))
    desk.poll("bob", lease_seconds=100)
    network.clock.advance(60)
    assert (desk.status(held), desk.status(waiting)) == ("leased", "expired")


def test_what_no_pool_can_take_is_refused(desk, monkeypatch):
    with refused("invalid_input", "names no capability"):
        desk.send("ana", "pool: ")
    with refused("invalid_input", "no question"):
        desk.send("ana", "pool:work", choices=["yes", "no"])
    with refused("unknown_node", "hub"):
        desk.send("ana", "pool:work@hub")
    monkeypatch.setattr(dispatch, "MAX_POOLS", 2)
    for pool in "aba":
        desk.send("ana", f"pool:{pool}")
    with refused("limit_exceeded", "2 pools"):
        desk.send("ana", "pool:c")


def test_giving_out_a_task_runs_no_statement_for_each_agent_that_is_offline(network, desk):
    def statements():
        desk.send("ana", "pool:work")
        desk.send("ana", "pool:work")
        desk.spool._writer.set_trace_callback((seen := []).append)
        for _ in range(2):
            desk.ack("bob", desk.poll("bob")[0].id)
        return len(seen)

    for number in range(50):
        desk.register(f"gone-{number}", "other")
    network.clock.advance(registry.IDLE_SECONDS)
    desk.register("bob", "work")
    alone = statements()
    with desk.spool.write() as tx:
        tx.execute("""UPDATE agents SET capabilities = '["work"]' WHERE name GLOB 'gone-*'""")
    assert statements() < alone + 50


def test_a_nacked_task_is_warned_of_by_its_own_ttl(network):
    home = network.add("home")
    home.register("bob", "work")
    for delay, warns in ((3000, False), (4000, True)):
        id = home.send("ana", "pool:work", ttl_hours=1)
        assert [task.id for task in home.poll("bob")] == [id]
        assert ("will expire" in (inbox.nack(home.spool, "bob", id, delay_seconds=delay) or "")) == warns
