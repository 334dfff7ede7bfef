"""Requests that do not authenticate start at a limited rate, and the fairest first."""

import asyncio

from agent_comm.relay.http.admission import BURST, Admission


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
