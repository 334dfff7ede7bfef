"""A relay's loops end when they should, also when a cancellation meets a failure of their own."""

import asyncio
import contextlib

import pytest

from agent_comm.node.federation import housekeeping
from agent_comm.relay import tasks
from agent_comm.relay.context import Options, Relay
from agent_comm.relay.workers import nats_stream
from agent_comm.relay.workers.nats_connection import NatsWorker
from support.bridging import eventually
from support.nats import Servers

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(tasks, "_CANCEL_AGAIN_SECONDS", 0.2)


async def swallowing_cancellations():
    for _ in range(2):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(20)
    await asyncio.sleep(20)
    raise AssertionError("It was not cancelled again.")


async def failing():
    raise LookupError


async def test_a_loop_that_swallows_its_cancellation_ends_with_the_block():
    async with tasks.running() as start:
        task = start(swallowing_cancellations())
        await asyncio.sleep(0)
    assert task.cancelled()


async def test_a_failure_ends_the_other_loops_and_is_passed_on():
    with pytest.RaisesGroup(LookupError):
        await tasks.together(swallowing_cancellations(), failing())


@pytest.mark.parametrize("turns", range(1, 4))
async def test_a_cancellation_outranks_a_failure_that_it_meets(turns):
    cleaned = []

    async def caller():
        try:
            await tasks.together(asyncio.sleep(20), failing())
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    task = asyncio.create_task(caller())
    for _ in range(turns):
        await asyncio.sleep(0)
    assert task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and cleaned


async def test_a_loop_is_not_interrupted_at_once_while_it_cleans_up(monkeypatch):
    monkeypatch.setattr(tasks, "_CANCEL_AGAIN_SECONDS", 60)
    cleaned = []

    async def cleaning_up():
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.05)
            cleaned.append(True)

    with pytest.RaisesGroup(LookupError):
        await tasks.together(cleaning_up(), failing())
    assert cleaned


@pytest.mark.parametrize("announced", [True, False])
async def test_nats_is_connected_again_when_a_call_fails_as_the_connection_closes(
    node, tmp_path, monkeypatch, announced
):
    used = []

    async def break_once(self):
        used.append(connection := self._connection)
        if len(used) == 1:
            # The client does not announce a close in which it failed to write.
            await connection._client._close(connection._client.CLOSED, announced)
            await connection.stream_info()

    monkeypatch.setattr(nats_stream, "_STALL_SECONDS", 0)
    monkeypatch.setattr(nats_stream.StreamWorker, "repeat", break_once)
    monkeypatch.setattr(NatsWorker, "_track_presence", lambda *_: asyncio.sleep(600))
    with Servers(tmp_path) as servers:
        housekeeping.start(node.spool, [], is_hub=False)
        relay = Relay(node.spool, Options("127.0.0.1", 0, listen=False), None)
        relay.refresh()
        async with tasks.running(NatsWorker(relay, (servers.single().url,)).run()):
            await eventually(lambda: len(set(used)) == 2)
