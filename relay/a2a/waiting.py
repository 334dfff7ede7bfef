"""The places for calls that wait for a task. Each holds a connection and a doorbell, so they are bounded."""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator

from agent_comm.node.a2a.callers import Caller
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool import doorbell
from agent_comm.relay import descriptors
from agent_comm.relay.context import Relay

MAX_IN_ALL = 128
# One caller may take one in so many of the places.
_CALLER_DIVISOR = 4


@functools.cache
def _waiting(relay: Relay) -> Counter[str]:
    return Counter()


@contextlib.contextmanager
def place(relay: Relay, caller: Caller) -> Iterator[doorbell.Doorbell]:
    """Takes a place, and yields a bell that rings when the caller gets a reply. Raises if none is free."""
    waiting, in_all = _waiting(relay), descriptors.within_a_quarter(MAX_IN_ALL, each=2)
    per_caller = in_all // _CALLER_DIVISOR
    if waiting[caller.name] >= per_caller or waiting.total() >= in_all:
        cause = f"At most {per_caller} calls of a token, and {in_all} in all, may wait at once."
        raise AgentCommError(f"{cause} Set returnImmediately, and ask with GetTask.", code="rate_limited")
    waiting[caller.name] += 1
    try:
        with relay.spool.doorbell(doorbell.inbox(caller.name)) as bell:
            yield bell
    finally:
        waiting[caller.name] -= 1
