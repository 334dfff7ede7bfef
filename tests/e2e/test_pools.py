"""Pools with real relays and real workers, to which real things happen. bench/pools.py measures how long they take."""

import contextlib
import shlex
import signal
import subprocess
import sys

import pytest

from agent_comm.node.mail import cancelling
from faults.links import SILENT, Link
from support import wait_until
from support.links import delivery
from support.workers import Coder

pytestmark = [pytest.mark.long, pytest.mark.timeout(900), pytest.mark.skipif(sys.platform == "win32", reason="signals")]

SECONDS = 300
# Each worker writes the ids of its tasks to a file under its name, and stays in its fifth until NAME.go exists.
SCRIPT = """echo "$AGENT_COMM_MESSAGE_ID" >>"$AGENT_COMM_AGENT"
while [ "$(wc -l <"$AGENT_COMM_AGENT")" -eq 5 ] && [ ! -e "$AGENT_COMM_AGENT.go" ]; do sleep 0.2; done
tr a-z A-Z"""
PROGRAM = """import itertools, sys, time
from agent_comm import Client

with Client("killed", sys.argv[1], capabilities=["work"]) as client, open("killed", "w") as log:
    polls = (client.poll(lease_seconds=3600, wait=60) for _ in itertools.count())
    for number, task in enumerate(itertools.chain.from_iterable(polls), 1):
        print(task.id, file=log, flush=True)
        time.sleep(3600 * (number == 5))
        client.reply(task, task.body.upper())
        client.ack(task.id)
"""


@pytest.fixture
def start(tmp_path):
    """Starts a worker in `tmp_path`."""

    def end(worker):
        worker.send_signal(signal.SIGCONT)
        worker.terminate()
        worker.wait(60)

    def started(node, command):
        with node.log.open("ab") as log:
            stack.callback(end, worker := subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log))
        return worker

    with contextlib.ExitStack() as stack:
        yield started


def bridge(node, name, script):
    return [*node.command, "bridge", name, "-c", "work", "--exec", shlex.join(["sh", "-c", script])]


@pytest.fixture
def star(make_node, links):
    """hub, and three nodes that each reach it over a link of their own."""
    hub, others = links.listen(make_node("hub"), "--hub"), {}
    for name in ("laptop", "desk", "attic"):
        node, link = make_node(name), links.enter_context(contextlib.closing(Link(lambda: hub.port)))
        node.json("join", hub.json("invite")["token"], "--url", link.url)
        node.json("peers", "set-url", "hub", link.url)
        others[node.serve("--no-listen")] = link
    wait_until(lambda: all(a.peer(b.name) for a in others for b in others if a is not b), SECONDS)
    return hub, others


def test_200_tasks_each_get_one_result_through_a_kill_a_suspension_and_a_cut_while_their_sender_sleeps(
    star, start, tmp_path
):
    hub, links = star
    laptop, desk, attic = links
    ana, at_hub, cut_off = laptop.client("ana"), hub.client("observer"), attic.client("observer")
    bodies = [f"task {number}" for number in range(200)]
    ids = ana.send_many({"to": "pool:work@hub", "body": body} for body in bodies)
    wait_until(lambda: all(ana.status(id)["status"] == "queued" for id in reversed(ids)), SECONDS)
    laptop.stop()

    def fifth(name):
        return (tmp_path / name).exists() and (tmp_path / name).read_text().split()[4:5]

    def all_acked(client):
        return all(client.status(id)["status"] == "acked" for id in reversed(ids))

    killed = start(hub, [sys.executable, "-c", PROGRAM, hub.home])
    suspended = start(desk, bridge(desk, "suspended", SCRIPT))
    start(attic, bridge(attic, "far", SCRIPT))
    held = {name: wait_until(lambda name=name: fifth(name), SECONDS)[0] for name in ("killed", "suspended", "far")}
    killed.kill()
    # Stopped inside a commit, it would hold up its node's relay too.
    with desk.spool.write():
        suspended.send_signal(signal.SIGSTOP)
    links[attic].cut(SILENT)
    for id in held.values():
        wait_until(lambda id=id: at_hub.status(id)["deliveries"][0].get("holder") is None, SECONDS)

    (tmp_path / "far.go").touch()
    (late,) = wait_until(lambda: cut_off.conversation(held["far"])[1:], SECONDS)
    (tmp_path / "suspended.go").touch()
    suspended.send_signal(signal.SIGCONT)
    wait_until(lambda: all_acked(at_hub), SECONDS)
    links[attic].mend(SILENT, tell=True)
    laptop.serve("--no-listen")
    wait_until(lambda: all_acked(ana) and cut_off.status(late.id)["status"] == "cancelled", SECONDS)

    replies = []
    wait_until(lambda: replies.extend(ana.poll(500, lease_seconds=3600)) or len(replies) >= len(ids), SECONDS)
    holders = {id: ana.status(id)["deliveries"][0]["holder"] for id in ids}
    expected = [(id, body.upper(), holders[id]) for id, body in zip(ids, bodies, strict=True)]
    assert sorted((reply.reply_to, reply.body, reply.from_agent) for reply in replies) == sorted(expected)
    assert {holders[id] for id in held.values()} == {"suspended@desk"}
    assert set(holders.values()) == {"killed@hub", "suspended@desk", "far@attic"}
    runs = (tmp_path / "suspended").read_text().split()
    assert runs.count(held["suspended"]) == 1


def test_a_task_that_kills_its_workers_fails_after_three_of_them(node, start):
    # The lease is shorter than the wait for a pulse, which the test above sits through.
    node.configure("lease_seconds = 2")
    ana, names = node.serve().client("ana"), "abcd"
    workers = [start(node, bridge(node, name, "grep -v poison || kill -9 $PPID")) for name in names]
    wait_until(lambda: len(ana.discover("work", "live")) == len(names), SECONDS)
    id = ana.send("pool:work", "poison")
    (notice,) = ana.poll(wait=SECONDS)
    assert (notice.notice, notice.reply_to, ana.status(id)["status"]) == (True, id, "failed")
    wait_until(lambda: sum(worker.poll() is not None for worker in workers) == 3, SECONDS)
    assert ana.ask("pool:work", "harmless", timeout=SECONDS).body == "harmless"


def test_a_workers_step_and_a_cancel_cross_a_pool_on_a_third_node(star, tmp_path):
    hub, (laptop, desk, _) = star
    coder = Coder(desk, tmp_path)
    with coder.process("-c", "work"):
        id = laptop.client("ana").send("pool:work@hub", "[[step Run the tests]] [[wait never]]")
        for node in (laptop, hub, desk):
            wait_until(lambda node=node: node.cli("status", id).code == 0, SECONDS)
            wait_until(lambda node=node: delivery(node, id).get("step") == "Run the tests", SECONDS)
        cancelling.cancel(laptop.spool, id)
        wait_until(lambda: delivery(laptop, id)["status"] == "failed" and not coder.alive, SECONDS)
        assert (delivery(laptop, id)["cancel"], laptop.client("ana").poll()) == ("reader_told", [])
