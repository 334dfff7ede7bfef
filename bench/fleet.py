"""A mesh with no open ports on three NATS servers: idle traffic per node, and latency."""

import argparse
import asyncio
import contextlib
import multiprocessing
import random
import resource
import statistics
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import _nats
import _rig
import psutil
import uvloop

from agent_comm import Client
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.federation import housekeeping
from agent_comm.node.home import Home
from agent_comm.node.liveness import RelayLock
from agent_comm.node.mesh import identity, pairing
from agent_comm.node.spool.database import Spool
from agent_comm.relay.context import Options, Relay
from agent_comm.relay.workers import nats, sync
from agent_comm.transports.pairing import join

SIZES = (20, 200)
PROCESSES = 4
IDLE_SECONDS = 60
MESSAGES = 200
PATIENCE_SECONDS = 900


def host(homes: list[Path], servers: tuple[str, ...]) -> None:
    """The two services of `serve --no-listen --nats` that move mail, for several nodes on one event loop."""

    async def run() -> None:
        async with contextlib.AsyncExitStack() as stack:
            for home in homes:
                spool = stack.enter_context(contextlib.closing(open_spool(Home(home))))
                stack.enter_context(RelayLock(spool.home))
                housekeeping.start(spool, [], is_hub=False)
                relay = Relay(spool, Options("127.0.0.1", 0, listen=False, nats=servers), None)
                for module in (sync, nats):
                    await stack.enter_async_context(module.service(relay))
                await asyncio.sleep(0.05)
            await asyncio.Event().wait()

    uvloop.run(run())


@contextlib.contextmanager
def hosted(homes: list[Path], servers: tuple[str, ...]) -> Iterator[psutil.Process]:
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=host, args=(homes, servers))
    process.start()
    try:
        yield psutil.Process(process.pid)
    finally:
        process.kill()
        process.join()


def count(spool: Spool, source: str) -> int:
    with spool.read() as db:
        return int(db.value(f"SELECT count(*) FROM {source}"))


def await_all(spools: list[Spool], source: str, wanted: int) -> None:
    for spool in spools:
        _rig.wait(lambda spool=spool: count(spool, source) >= wanted, PATIENCE_SECONDS)


def traffic(cluster: list[_nats.Server]) -> dict[tuple[str, int], tuple[int, int]]:
    """Messages and their bytes, both ways, of each node's connection as its server counts them."""
    return {
        (server.name, c["cid"]): (c["in_msgs"] + c["out_msgs"], c["in_bytes"] + c["out_bytes"])
        for server in cluster
        for c in server.report("connz?limit=100000")["connections"]
    }


def since(before: dict[tuple[str, int], tuple[int, int]], cluster: list[_nats.Server]) -> list[tuple[int, int]]:
    after = traffic(cluster)
    if after.keys() != before.keys():
        raise SystemExit("A node reconnected during the measurement. Is the machine overloaded?")
    return [(after[key][0] - before[key][0], after[key][1] - before[key][1]) for key in after]


def await_quiet(cluster: list[_nats.Server]) -> None:
    """Until the stream has stood still for longer than any node takes to read up and check."""
    last = None
    while last != (last := cluster[0].stream()["state"]["last_seq"]):
        time.sleep(20)


def cpu(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure_idle(size: int, cluster: list[_nats.Server], hosts: list[psutil.Process]) -> None:
    brokers = [psutil.Process(server.process.pid) for server in cluster if server.process]
    before, used = traffic(cluster), (cpu(hosts), cpu(brokers))
    time.sleep(IDLE_SECONDS)
    moved = sorted(since(before, cluster), key=lambda pair: pair[1])
    shares = [(cpu(group) - start) / IDLE_SECONDS for group, start in zip((hosts, brokers), used, strict=True)]
    _rig.report(f"{size} nodes, connections", str(len(moved)))
    for which, (messages, bytes_) in (("median node", moved[len(moved) // 2]), ("busiest node", moved[-1])):
        figure = f"{bytes_ / IDLE_SECONDS:,.0f} B/s in {messages / IDLE_SECONDS:.2f} messages/s"
        _rig.report(f"{size} nodes, idle traffic, {which}", figure)
    _rig.report(f"{size} nodes, idle share of a core", f"{shares[0] / size:.2%} a node, {shares[1]:.1%} the servers")
    _rig.report(f"{size} nodes, memory of a server", f"{max(b.memory_info().rss for b in brokers) / 2**20:.0f} MiB")


def measure_mail(size: int, cluster: list[_nats.Server], clients: dict[str, Client]) -> None:
    draw, delays, before = random.Random(0), [], cluster[0].stream()["state"]
    for body in _rig.bodies(MESSAGES):
        sender, reader = draw.sample(sorted(clients), 2)
        started = time.perf_counter()
        clients[sender].send(f"agent@{reader}", body)
        found = clients[reader].poll(wait=120)
        delays.append((time.perf_counter() - started) * 1000)
        if [message.body for message in found] != [body]:
            raise SystemExit(f"{reader} got {len(found)} messages instead of the one that was sent.")
        clients[reader].ack(found[0].id)
        time.sleep(0.05)
    cuts = statistics.quantiles(delays, n=100)
    _rig.report(f"{size} nodes, send to poll between random pairs", f"p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms")
    stored = cluster[0].stream()["state"]["bytes"] - before["bytes"]
    _rig.report(f"{size} nodes, stream per 1 KiB message, with receipts and feeds", f"{stored / MESSAGES:,.0f} B")


def measure_new_agent(size: int, cluster: list[_nats.Server], spools: list[Spool]) -> None:
    before, started = traffic(cluster), time.monotonic()
    Client("newcomer", spools[0].home.path).close()
    await_all(spools[1:], "remote_agents WHERE name = 'newcomer'", 1)
    seconds, moved = time.monotonic() - started, statistics.median(pair[1] for pair in since(before, cluster))
    _rig.report(f"{size} nodes, a new agent is known to all", f"{seconds:.1f} s, {moved:,.0f} B a node")


def run(size: int) -> None:
    with _rig.scratch() as folder, contextlib.ExitStack() as stack:
        cluster = _nats.cluster(folder)
        for server in cluster:
            stack.callback(server.kill)
            server.start()
        servers, homes = tuple(server.url for server in cluster), [folder / f"node{n}" for n in range(size)]
        spools = []
        for home in homes:
            home.mkdir()
            (home / "config.toml").write_text(_nats.LOGIN)
            spools.append(stack.enter_context(contextlib.closing(open_spool(Home(home)))))
            with spools[-1].write() as tx:
                identity.rename(tx, home.name)
        hosts = [stack.enter_context(hosted(homes[:1], servers))]
        await_all(spools[:1], "meta WHERE key = 'nats_bookmark'", 1)

        started = time.monotonic()
        for spool in spools[1:]:
            join(spool, pairing.invite(spools[0])["token"], url=",".join(servers))
        _rig.report(f"{size} nodes, joining one by one through NATS", f"{time.monotonic() - started:.0f} s")
        started = time.monotonic()
        hosts += [stack.enter_context(hosted(homes[1 + n :: PROCESSES], servers)) for n in range(PROCESSES)]
        await_all(spools, "peers WHERE online_until IS NOT NULL", size - 1)
        await_all(spools, """records WHERE kind = 'card' AND text LIKE '%"nats":true%'""", size)
        _rig.report(f"{size} nodes, from a cold start until all know all", f"{time.monotonic() - started:.0f} s")
        await_quiet(cluster)
        measure_idle(size, cluster, hosts)
        measure_new_agent(size, cluster, spools)

        clients = {home.name: stack.enter_context(Client("agent", home)) for home in homes}
        await_all(spools, "remote_agents WHERE name = 'agent'", size - 1)
        measure_mail(size, cluster, clients)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=SIZES, metavar="NODES")
    sizes = parser.parse_args().sizes
    if not (_nats.PROGRAM and find_spec("nats")):
        _rig.report("fleet", "not run: it needs nats-server, and the extra `nats`")
        return
    maximum = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(maximum, 16384) if maximum > 0 else 10240, maximum))
    for size in sizes:
        run(size)


if __name__ == "__main__":
    main()
