"""Requests that do not authenticate start at a limited rate, and the fairest first."""

import asyncio
import socket
from collections import Counter
from types import SimpleNamespace

import uvicorn
from uvicorn.server import ServerState

from agent_comm.node.settings import Settings
from agent_comm.relay.http.admission import BURST, PER_SECOND, Admission
from agent_comm.relay.http.connection_limits import LimitedConnection, Unauthenticated

SPOOL = SimpleNamespace(settings=Settings())


def spent():
    admission = Admission()
    admission.ask("flood", 0)
    admission.settle(2 * BURST * 32 * 1024, is_authenticated=False)
    return admission


def test_requests_that_authenticate_are_never_held_up_and_others_are_after_the_burst():
    async def main():
        admission = Admission()
        for _ in range(3 * BURST):
            assert admission.ask("proxy", 0) is None
            admission.settle(10**6, is_authenticated=True)
        assert not any(admission.ask("proxy", 0) for _ in range(BURST))
        assert any(admission.ask("proxy", 0) for _ in range(100 * BURST))

    asyncio.run(main())


def test_another_address_goes_first_and_then_the_connection_that_has_had_the_least():
    async def main():
        admission = spent()
        asked = [("flood", 9), ("flood", 5), ("flood", 0), ("flood", 1), ("member", 3)]
        turns, order = {admission.ask(*each): each for each in asked}, []
        for turn in turns:
            turn.add_done_callback(lambda turn: order.append(turns[turn]))
        list(turns)[2].cancel()
        for _ in range(2 * BURST):
            admission.settle(0, is_authenticated=True)
        await asyncio.wait(turns)
        assert order == [("flood", 0), ("member", 3), ("flood", 1), ("flood", 5), ("flood", 9)]

    asyncio.run(main())


def test_large_requests_that_fail_together_hold_up_the_next_for_less_than_a_peer_waits():
    async def main():
        admission = Admission()
        assert not any(admission.ask("flood", 0) for _ in range(250))
        for _ in range(250):
            admission.settle(8 * 1024 * 1024, is_authenticated=False)
        turn = admission.ask("member", 0)
        for _ in range(3 * PER_SECOND):
            admission.settle(0, is_authenticated=True)
        assert turn.done()

    asyncio.run(main())


def test_a_caller_that_reads_no_answers_stays_counted_after_its_request_has_waited():
    async def main():
        unauthenticated, started = Unauthenticated(SimpleNamespace(counts=Counter(), spool=SPOOL)), asyncio.Event()
        unauthenticated.admission = spent()

        async def app(scope, receive, send):
            started.set()
            await send({"type": "http.response.start", "status": 200})

        config, (ours, theirs) = uvicorn.Config(app, log_config=None), socket.socketpair()
        connection = LimitedConnection(unauthenticated, config=config, server_state=ServerState(), app_state={})
        with theirs:
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(lambda: connection, ours)
            transport.write(bytes(4 * 1024 * 1024))
            connection.data_received(b"GET / HTTP/1.1\r\n\r\n")
            await asyncio.sleep(0)
            assert not started.is_set()
            for _ in range(2 * BURST):
                unauthenticated.admission.settle(0, is_authenticated=True)
            await started.wait()
            assert connection in unauthenticated._waiting
            transport.abort()

    asyncio.run(main())
