"""The pools' events: channel.py's, and that by which a node says that a worker which missed a task polls again."""

from msgspec import Struct

from agent_comm.crypto.encoding import Json
from agent_comm.crypto.schema import Text, convert
from agent_comm.node import names
from agent_comm.node.agents.directory import AgentRef, canonical_name
from agent_comm.node.mesh import events, peer_queries
from agent_comm.node.pools import channel, dispatch, workers
from agent_comm.node.spool.database import Transaction


class _Ready(Struct):
    agent: Text


def _receive(tx: Transaction, origin: str, _: str, data: Json) -> None:
    workers.end_pause(tx, AgentRef(origin, canonical_name(tx, origin, names.canonical(convert(data, _Ready).agent))))
    tx.defer(dispatch.give_out)


HANDLERS = {workers.READY: events.Handler(_receive, repeatable=True)} | peer_queries.handlers(channel.CHANNEL)
