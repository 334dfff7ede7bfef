"""Pools: how busy they keep workers, what giving out a task costs, and how soon a lost worker's task moves on."""

import argparse
import contextlib
import logging
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import psutil
from _rig import Node, judge, mesh, report, scratch, wait

from agent_comm import Client

WORKERS = 10
ROUNDS = 20
QUEUES = 1_000, 100_000
SAMPLES = 1000

# Its arguments are its name, its home and the seconds that a task takes.
WORKER = """import sys, time
from agent_comm import Client

with Client(sys.argv[1], sys.argv[2], capabilities=["work"]) as client:
    while True:
        for task in client.poll(lease_seconds=3600, wait=60):
            print(flush=True)
            time.sleep(float(sys.argv[3]))
            client.reply(task, "done")
            client.ack(task.id)
"""


def program(node: Node, name: str, seconds: float = 1) -> list[str]:
    return [sys.executable, "-c", WORKER, name, str(node.home), str(seconds)]


def bridge(node: Node, name: str, command: str = "sh -c 'sleep 1; echo done'") -> list[str]:
    return [*node.command, "bridge", name, "--capabilities", "work", "--exec", command]


@contextlib.contextmanager
def running(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def busy_percent(sender: Node, pool: Node, home: Node, worker: Callable[[Node, str], list[str]]) -> float:
    """The share of ten workers' time that goes into their one-second tasks, from the rate of the results."""
    with contextlib.ExitStack() as stack:
        ana = stack.enter_context(Client("ana", sender.home))
        for number in range(WORKERS):
            stack.enter_context(running(worker(home, f"worker-{number}")))
        wait(lambda: len(pool.run("agents", "-c", "work", "-s", "live")["agents"]) == WORKERS)
        # The first and last two rounds are left out, in which not every worker need have a task.
        count, arrivals = WORKERS * (ROUNDS + 4), []
        ana.send_many({"to": f"pool:work@{pool.home.name}", "body": "x"} for _ in range(count))
        while len(arrivals) < count:
            replies = ana.poll(100, wait=60)
            if not replies or any(reply.notice for reply in replies):
                raise SystemExit("A task got no result.")
            arrivals += [time.perf_counter()] * len(replies)
            ana.ack(*(reply.id for reply in replies))
    return 100 * ROUNDS / (arrivals[-2 * WORKERS] - arrivals[2 * WORKERS])


def busy() -> None:
    for kind, worker in (("SDK workers", program), ("bridges", bridge)):
        with mesh("desk") as (desk,):
            judge(f"Ten {kind} on one node, % busy", busy_percent(desk, desk, desk, worker), minimum=90)
        with mesh("hub", "laptop", "desk") as (hub, laptop, desk):
            judge(f"Ten {kind}, the pool on a third node, % busy", busy_percent(laptop, hub, desk, worker), minimum=90)


def cost() -> None:
    """An ack gives out the next task, and a poll takes it. The two queues take turns, so any load falls on both."""
    with scratch() as folder, contextlib.ExitStack() as stack:
        clients, samples = {}, {waiting: [] for waiting in QUEUES}
        for waiting in QUEUES:
            (home := folder / str(waiting)).mkdir()
            (home / "config.toml").write_text(f"[limits]\ninbox_messages = {2 * waiting}\n")
            ana = stack.enter_context(Client("ana", home))
            bob = stack.enter_context(Client("bob", home, capabilities=["work"]))
            for _ in range(waiting // 1000):
                ana.send_many({"to": "pool:work", "body": "x"} for _ in range(1000))
            clients[waiting] = ana, bob, bob.poll(lease_seconds=3600)
        for _ in range(SAMPLES):
            for waiting, (ana, bob, held) in clients.items():
                ana.send("pool:work", "x")
                wall, cpu = time.perf_counter(), time.thread_time()
                bob.ack(held.pop().id)
                held += bob.poll(lease_seconds=3600)
                samples[waiting].append((time.perf_counter() - wall, time.thread_time() - cpu))
    for column, clock in enumerate(("elapsed", "CPU")):
        few, many = (statistics.median(each[column] for each in samples[waiting]) * 1000 for waiting in QUEUES)
        report(f"An ack and the next task, 1,000 and 100,000 waiting, {clock} ms", f"{few:.2f} and {many:.2f}")
        judge("Their ratio", many / few, maximum=1.5)


def seconds_to_move_on(pool: Node, home: Node, mishap: Callable[[subprocess.Popen[bytes]], object]) -> float:
    """From a mishap to a worker that has just polled, which is the worst moment, until another has its task."""
    with Client("ana", pool.home) as ana, running(program(home, "unlucky", 3600)) as worker:
        ana.send("pool:work", "x")
        if not (worker.stdout and worker.stdout.readline()):
            raise SystemExit("The worker did not start.")
        mishap(worker)
        began = time.perf_counter()
        with Client("spare", pool.home, capabilities=["work"]) as spare:
            if not spare.poll(wait=120):
                raise SystemExit("The task did not move on.")
        return time.perf_counter() - began


def recovery() -> None:
    def suspend(worker: subprocess.Popen[bytes]) -> None:
        worker.send_signal(signal.SIGSTOP)

    with mesh("desk") as (desk,):
        judge("A killed worker's task moves on, s", seconds_to_move_on(desk, desk, subprocess.Popen.kill), maximum=30)
    for what, mishap in (("killed", subprocess.Popen.kill), ("suspended", suspend)):
        with mesh("hub", "desk") as (hub, desk):
            judge(f"The same for one {what} on another node, s", seconds_to_move_on(hub, desk, mishap), maximum=30)
    with mesh("hub", "desk") as (hub, desk):
        relay = desk.relay
        assert relay
        try:
            seconds = seconds_to_move_on(hub, desk, lambda _: suspend(relay))
        finally:
            relay.send_signal(signal.SIGCONT)
        judge("The same when its node falls silent, s", seconds, maximum=30)


def cancel() -> None:
    with mesh("hub", "laptop", "desk") as (hub, laptop, desk), running(bridge(desk, "bot", "sleep 20")) as worker:
        commands = psutil.Process(worker.pid).children
        for where, sender, pool in (("on one node", desk, desk), ("the pool on a third node", laptop, hub)):
            with Client("ana", sender.home) as ana:
                seconds = []
                for _ in range(10):
                    id = ana.send(f"pool:work@{pool.home.name}", "x")
                    wait(commands)
                    began = time.perf_counter()
                    ana.cancel(id)
                    wait(lambda: not commands())
                    seconds.append(time.perf_counter() - began)
            judge(f"A cancel ends a command, {where}, median s", statistics.median(seconds), maximum=1)


if __name__ == "__main__":
    # A task may be sent before its worker is known, which the SDK warns of.
    logging.getLogger("agent_comm").setLevel(logging.ERROR)
    parts = {part.__name__: part for part in (busy, cost, recovery, cancel)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts, help="one part; may be repeated")
    for name in parser.parse_args().only or parts:
        parts[name]()
