"""The rules of `map`, on spools whose clocks the tests move."""

import itertools

import pytest

from agent_comm.node.mail import access_admin, inbox, responder, retention
from agent_comm.node.mail.messages import Draft
from agent_comm.node.pools import mapping, results
from agent_comm.node.settings import DAY
from support import refused


@pytest.fixture(autouse=True)
def every_look_sweeps(monkeypatch):
    monkeypatch.setattr(results, "_SWEEP_SECONDS", 0)


@pytest.fixture
def desk(network):
    device = network.add("desk")
    device.stop()
    device.register("ana")
    device.register("bob", "work", slots=100)
    return device


def plan(device, bodies, to="pool:work", **options):
    return mapping.Map(device.spool, "ana", Draft(to, "", **options), bodies)


def work(device, agent="bob"):
    tasks = device.poll(agent)
    for task in tasks:
        responder.answer(device.spool, agent, task, responder.Reply(task.body.upper()))
    return [task.body for task in tasks]


def seen(collector):
    found = [*collector.look(), *collector.look(), *collector.look()]
    return sorted((result.index, result.body or result.outcome) for result in found)


@pytest.mark.parametrize("to", ["pool:work", "cap:work", "bob"])
def test_each_task_has_one_result_and_other_mail_stays(desk, to):
    run = plan(desk, iter("aab"), to).send()
    desk.send("bob", "ana", "other")
    assert (seen(run), work(desk)) == ([], ["a", "a", "b"])
    assert (seen(run), run.is_done) == ([(0, "A"), (1, "A"), (2, "B")], True)
    assert [message.body for message in desk.poll("ana")] == ["other"]


def test_a_second_run_gives_every_result_and_sends_only_what_is_new(desk):
    first = plan(desk, ["a", "b"]).send()
    work(desk)
    seen(first)
    plan(desk, ["a", "b", "c"]).send()
    second = plan(desk, ["new", "c", "b", "a", "a"], priority="high", ttl_hours=1)
    run = second.send()
    assert (second.earlier, sorted(work(desk))) == (3, ["a", "c", "new"])
    assert seen(run) == [(0, "NEW"), (1, "C"), (2, "B"), (3, "A"), (4, "A")]


def test_a_run_that_dies_while_storing_is_completed_by_the_next(desk, monkeypatch):
    monkeypatch.setattr(mapping, "_BATCH_TASKS", 2)

    def die(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        plan(desk, list("aaaab")).send(progress=die)
    second = plan(desk, list("aaaab"))
    second.send()
    assert (second.earlier, work(desk)) == (2, list("aaaab"))


def test_another_key_subject_or_file_makes_another_task(desk, tmp_path):
    (file := tmp_path / "data").write_text("1")
    for options in ({}, {"idempotency_key": "again"}, {"subject": "s"}, {"attachments": [file]}) * 2:
        plan(desk, ["a"], **options).send()
    file.write_text("2")
    plan(desk, ["a"], attachments=[file]).send()
    assert len(work(desk)) == 5


def test_the_reply_of_the_worker_whose_ack_counted_is_the_result_even_if_it_comes_last(network, desk):
    run = plan(desk, ["a"]).send()
    (task,) = desk.poll("bob")
    desk.send("bob", "ana", "too late", reply_to=task.id)
    assert seen(run) == []
    network.clock.advance(61)
    desk.register("cy", "work")
    desk.ack("cy", desk.poll("cy")[0].id)
    assert seen(run) == []
    desk.send("cy", "ana", "counted", reply_to=task.id)
    assert (seen(run), desk.poll("ana")) == ([(0, "counted")], [])


def test_a_reply_waits_for_its_ack_in_a_pool_on_another_node(network):
    hub = network.add("hub")
    laptop = network.add("laptop", hub)
    hub.register("bob", "work")
    laptop.register("ana")
    network.settle()
    run = plan(laptop, ["a"], "pool:work@hub").send()
    network.settle()
    (task,) = hub.poll("bob")
    hub.send("bob", task.from_agent, "A", reply_to=task.id)
    network.settle()
    assert seen(run) == []
    hub.ack("bob", task.id)
    network.settle()
    assert seen(run) == [(0, "A")]


def test_a_node_that_never_reports_is_given_up_after_the_ttl(network):
    hub = network.add("hub")
    laptop = network.add("laptop", hub)
    run = plan(laptop, ["a"], "pool:work@hub").send()
    network.settle()
    network.clock.advance(DAY + 1)
    assert seen(run) == []
    network.clock.advance(results.GRACE_SECONDS)
    assert seen(run) == [(0, "unconfirmed")]


def test_tasks_without_a_reply_are_reported_with_no_notice_and_only_they_are_retried(network, desk):
    bodies = ["good", "fails", "silent", "cancelled", {"body": "expires", "ttl_hours": 0.001}]
    run = plan(desk, bodies, "bob").send()
    good, fails, silent, cancelled = desk.poll("bob", limit=4)
    responder.answer(desk.spool, "bob", good, responder.Reply("GOOD"))
    responder.give_up(desk.spool, "bob", fails, "No.")
    desk.ack("bob", silent.id)
    inbox.release(desk.spool, "bob", [cancelled])
    desk.cancel(cancelled.id)
    network.clock.advance(5)
    assert seen(run) == [(0, "GOOD"), (1, "failed"), (3, "cancelled"), (4, "expired")]
    network.clock.advance(results.GRACE_SECONDS)
    assert (seen(run), desk.poll("ana")) == ([(2, "no_reply")], [])
    assert (len(seen(plan(desk, bodies, "bob").send())), work(desk)) == (5, [])
    plan(desk, bodies, "bob").send(retry=True)
    run = plan(desk, bodies, "bob").send(retry=True)
    assert work(desk) == ["fails", "silent", "cancelled", "expires"]
    assert [body for _, body in seen(run)] == ["GOOD", "FAILS", "SILENT", "CANCELLED", "EXPIRES"]


def test_a_refused_task_leaves_no_notice(desk):
    access_admin.add(desk.spool, "deny", "bob", ["ana"])
    assert (seen(plan(desk, ["a"], "bob").send()), desk.poll("ana")) == ([(0, "failed")], [])


def test_a_reply_that_expired_while_the_sender_slept_counts_until_it_is_cleaned(network, desk):
    plan(desk, ["a"]).send()
    work(desk)
    network.clock.advance(3 * DAY)
    assert seen(plan(desk, ["a"]).send()) == [(0, "A")]
    retention.cleanup(desk.spool)
    assert seen(plan(desk, ["a"]).send()) == [(0, "no_reply")]


def test_a_timeout_gives_what_has_come_and_leaves_the_rest_open_to_cancel(desk):
    plan(desk, ["a"]).send()
    work(desk)
    assert seen(plan(desk, ["a", "b"]).send(0)) == [(0, "A"), (1, "timeout")]
    assert (plan(desk, ["a", "b", "never sent"]).cancel(), work(desk)) == ({"cancelled": 1}, [])


def test_a_look_costs_the_same_however_many_tasks_are_open(desk, monkeypatch):
    monkeypatch.setattr(results, "_SWEPT_AT_ONCE", 10)

    def steps(count):
        run, counter = plan(desk, map(str, range(count)), "bob", subject=str(count)).send(), itertools.count()
        run.look()
        with desk.spool.read() as db:
            connection = db.execute_uncached("SELECT 1", ()).connection
        connection.set_progress_handler(lambda: next(counter) < 0, 1)
        run.look()
        connection.set_progress_handler(None, 1)
        return next(counter)

    assert 0 < steps(500) <= 1.1 * steps(20)


@pytest.mark.parametrize(
    ("bodies", "to", "words"),
    [
        (["a", [5]], "bob", "index 1: The body must be text"),
        (["a", {"body": "b", "to": "cy"}], "bob", 'no option "to"'),
        ("abc", "bob", "a list of tasks"),
        (["a"], "*", "one reply for each"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(desk, bodies, to, words):
    with refused("invalid_input", words):
        plan(desk, bodies, to).send()
    assert desk.poll("bob") == []
