"""Real relays on one event loop, with the bounds lowered so that eight nodes are a large mesh."""

import asyncio
import contextlib

import pytest

from agent_comm.node.federation import housekeeping, peer_selection, protocol
from agent_comm.node.liveness import RelayLock
from agent_comm.node.mesh import roster
from agent_comm.relay import daemon
from agent_comm.relay.context import Options, Relay
from agent_comm.relay.http import listen
from support import wait_until
from support.nats import Servers

pytestmark = [pytest.mark.anyio, pytest.mark.long]

NODES = 8


@contextlib.asynccontextmanager
async def serving(spool, **options):
    options = Options("127.0.0.1", 0, **options)
    with RelayLock(spool.home), contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket) for socket in listen.bind(options)]
        port, ready = sockets[0].getsockname()[1], asyncio.Event()
        housekeeping.start(spool, listen.advertised(options, port), is_hub=options.hub)
        relay = Relay(spool, options, port)
        running = asyncio.create_task(daemon._run(relay, sockets, (), ready.set))
        await ready.wait()
        try:
            yield relay
        finally:
            relay.stop()
            await running


@pytest.mark.parametrize("carrier", ["none", "hub", "nats"])
async def test_mail_and_cards_reach_everyone_over_a_few_connections(carrier, make_node, monkeypatch, tmp_path):
    for module in (protocol, roster):
        monkeypatch.setattr(module, "SMALL_MESH", 3)
    for name, value in {"_NEIGHBOURS": 2, "_ON_DEMAND": 2, "_IDLE_SECONDS": 1}.items():
        monkeypatch.setattr(peer_selection, name, value)
    nodes, relays = [make_node(f"n{number}") for number in range(NODES)], []

    def until(condition):
        return asyncio.to_thread(wait_until, condition, 100)

    def calls(relay):
        return sum(peer.connected_at is not None for peer in list(relay.protocol._peers.values()))

    async with contextlib.AsyncExitStack() as stack:
        nats = (stack.enter_context(Servers(tmp_path)).single().url,) if carrier == "nats" else ()
        for node in nodes:
            if relays:
                await asyncio.to_thread(node.join, nodes[0])
            hub = carrier == "hub" and not relays
            relays.append(await stack.enter_async_context(serving(node.spool, hub=hub, nats=nats)))
        clients = [node.client("agent") for node in nodes]
        await until(lambda: all(len(client.discover()) == NODES for client in clients))
        if carrier != "none":
            await until(lambda: all(peer["online"] for peer in (nodes[3].peer(f"n{n}") for n in (0, 1, 2, 4, 5, 6, 7))))

        sent, counts = [clients[3].send(f"agent@{node.name}", "hello") for node in nodes], []

        def arrived():
            counts.append(calls(relays[3]))
            return all(clients[3].status(id)["status"] == "queued" for id in sent)

        await until(arrived)
        # A hub or a visit, the neighbours, and those with mail
        assert max(counts) <= 1 + 2 + 2
        await until(lambda: max(map(calls, relays)) <= (0 if nats else 3))
