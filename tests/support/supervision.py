"""A supervisor's queries on the network in memory, with the work of a relay's worker done by hand."""

from functools import cache

from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import peer_queries
from agent_comm.node.supervision import admin, answering, views
from agent_comm.node.supervision.asking import Exchange
from agent_comm.node.supervision.channel import CHANNEL
from agent_comm.node.supervision.following import Follower


def allow(owner, reader):
    admin.allow(owner.spool, reader.id)
    owner.network.settle(2)


@cache
def _memory(protocol):
    """What a relay remembers until it stops."""
    return answering.LongResults(protocol.timer), Follower(protocol.spool, protocol.timer)


def read(owner, query, forged=None):
    """The part that answers a query. `forged` is sealed in place of the true result."""
    long_results, follower = _memory(owner.protocol)
    request = answering.request_of(query)
    if request.view == "rest":
        return long_results.further_part(query, request)
    if forged is not None:
        result = forged
    elif request.view == "tail":
        result = follower.look(request, request.cursor, query.arrived_at).encode()
    else:
        result = views.read(owner.spool, request)
    return long_results.first_part(query, answering.seal(request, result))


def waiting(owner):
    return peer_queries.waiting(owner.spool, CHANNEL)


def serve(owner, forged=None):
    for query in waiting(owner):
        try:
            result = read(owner, query, forged)
        except AgentCommError as refusal:
            result = refusal
        peer_queries.answer(owner.spool, CHANNEL, query, result)


def post(reader, owner, request, schema, since=None):
    """An exchange whose query has arrived."""
    exchange = Exchange(reader.spool, owner.id, request, schema, since)
    exchange.post()
    reader.network.settle(2, 0.01)
    return exchange


def ask(reader, owner, request, schema, since=None, forged=None):
    exchange = post(reader, owner, request, schema, since)
    while True:
        serve(owner, forged)
        reader.network.settle(2, 0.01)
        assert exchange.take()
        if exchange.result is not None:
            return exchange.result
        exchange.post()
        reader.network.settle(2, 0.01)
