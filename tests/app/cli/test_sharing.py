"""`cancel`, `send --in` and `--at`, and `pool show`."""

import asyncio
import json
import time
from datetime import datetime

import pytest

from agent_comm import AsyncClient
from agent_comm.node.home import typed
from support import wait_until


@pytest.fixture
def ana(node):
    node.json("register", "bob", "-c", "work")
    return node.client("ana")


def test_cancel_says_each_outcome_and_exits_with_0_only_if_no_reader_had_it(node, ana):
    done, read = ana.send("bob", "done"), ana.send("bob", "read")
    node.json("poll", "bob")
    node.json("ack", done, "bob")
    unread = ana.send("bob", "unread")
    said = {id: node.cli("cancel", id) for id in (unread, read, done)}
    assert [ran.code for ran in said.values()] == [0, 3, 1]
    assert said[unread].out == f"{unread}: It is cancelled: no reader at bob had it.\n"
    assert "is told to stop" in said[read].out and "too late" in said[done].out
    assert node.cli("cancel", unread).code == 0
    assert node.json("failed")["count"] == 0


def test_one_bad_id_does_not_stop_the_others(node, ana):
    id = ana.send("bob", "hi")
    ran = node.cli("cancel", "nonsense", id, "--json")
    lines = [json.loads(line) for line in ran.out.splitlines()]
    assert [(each["message_id"], each["success"]) for each in lines] == [("nonsense", False), (id, True)]
    assert (ran.code, ana.status(id)["status"]) == (1, "cancelled")
    assert node.cli("cancel").code == node.cli("cancel", id, "--pool", "work").code == 2


def test_a_handoff_and_its_files_are_left_to_handoff_cancel(node, ana, tmp_path):
    (tmp_path / "a.txt").write_text("a")
    baton = "Fix it", "--deliverable", "Tests"
    id = node.json("handoff", "offer", "ana", "bob", *baton, "--attach", tmp_path / "a.txt")["handoff_id"]
    for given in (id, node.json("handoff", "show", id)["files"][0]["message_id"]):
        ran = node.cli("cancel", given)
        assert ran.code == 1 and typed(node.spool.home, "handoff", "cancel", id) in ran.err


def test_cancelling_a_pool_takes_only_the_waiting_tasks_of_that_sender(node, ana):
    ids = [ana.send("pool:work", body) for body in "abc"] + [ana.send("pool:work", "d", delay_seconds=60)]
    others = node.client("cy").send("pool:work", "e")
    node.json("poll", "bob")
    assert node.cli("cancel", "--pool", "Work", "--from", "ana").out == "Tasks in pool:work@laptop: 3 cancelled.\n"
    assert [ana.status(id)["status"] for id in (*ids, others)] == ["leased", *["cancelled"] * 3, "queued"]
    assert node.json("cancel", "--pool", "pool:work@laptop")["outcomes"] == {"cancelled": 1}


def test_a_wait_for_a_reply_ends_when_the_message_is_cancelled(node, ana):
    id = node.json("send", "ana", "pool:nobody", "hi", "--key", "k")["message_id"]
    ana.cancel(id)
    found = node.json("send", "ana", "pool:nobody", "hi", "--key", "k", "--wait", "10m")
    assert found["status"] == "cancelled" and "was cancelled, so no reply will come" in found["warning"]


def test_a_send_for_later_confirms_the_local_time_that_was_meant(node, ana):
    ran = node.cli("send", "ana", "bob", "hi", "--at", "tomorrow 17:30")
    assert f" 17:30:00 {time.strftime('%z', time.localtime(time.time() + 86400))} (in " in ran.out
    first, again = (node.json("send", "ana", "bob", "hi", "--in", "2h", "--key", "k") for _ in range(2))
    for sent in (first, again, ana.status(first["message_id"])["deliveries"][0]):
        assert 7100 < datetime.fromisoformat(sent["due_at"]).timestamp() - time.time() <= 7201
    assert node.json("poll", "bob")["count"] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--in", "1h", "--at", "tomorrow 9:00"], "not both"),
        (["--in", "10"], "has no unit"),
        (["--in", ""], "must be a duration"),
        (["--in", "400d"], "366 days at most"),
        (["--at", "2001-01-01T10:00Z"], "is past"),
    ],
)
def test_a_delay_that_is_unclear_is_refused_and_nothing_is_sent(node, ana, options, cause):
    ran = node.cli("send", "ana", "bob", "hi", *options)
    assert ran.code and cause in ran.err
    assert node.json("stats")["total_messages"] == 0


def test_pool_show_lists_the_tasks_by_worker(node, ana):
    assert "No pool on laptop has tasks" in node.cli("pool", "show").out
    first, *_ = (ana.send("pool:work", body) for body in "abc")
    node.json("poll", "bob")
    node.json("ack", first, "bob")
    assert [line.split() for line in node.cli("pool", "show").out.splitlines()] == [
        ["pool:work@laptop:", "1", "waiting,", "0", "delayed,", "1", "running,", "1", "finished,", "0", "failed"],
        ["WORKER", "RUNNING", "FINISHED", "RETURNED", "STATE"],
        ["bob@laptop", "1/1", "1", "0", "working"],
    ]
    assert node.json("pool", "show", " Pool:Work@laptop ") == node.json("pool", "show", "@laptop")
    assert "No agent has this capability" in node.cli("pool", "show", "other").out


async def cancel_async(node, id):
    async with AsyncClient("ana", node.home) as ana:
        return await ana.cancel(id, wait=30)


@pytest.mark.long
def test_another_nodes_pool_is_shown_and_cancelled_from_here_while_it_can_be_reached(pair):
    laptop, desk = pair
    ana = laptop.client("ana")
    ids = [ana.send("pool:work@desk", body) for body in "abc"]
    wait_until(lambda: laptop.json("pool", "show", "work@desk")["pools"][0]["waiting"] == 3)
    assert laptop.json("pool", "show")["elsewhere"] == ["pool:work@desk"]
    assert laptop.json("cancel", ids[0], "--wait", "30")["outcome"] == "cancelled"
    assert asyncio.run(cancel_async(laptop, ids[2]))["outcome"] == "cancelled"
    desk.stop()
    ran = laptop.cli("cancel", ids[1], "--wait", "0")
    assert ran.code == 3 and "not known yet" in ran.out
    ran = laptop.cli("pool", "show", "work@desk")
    assert ran.code == 1 and "desk did not answer" in ran.err
