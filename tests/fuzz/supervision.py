"""Each input is a supervisor's query as the node that is read gets it, and a result as the supervisor does."""

import contextlib
import io
import json

from agent_comm.cli import output, watching
from agent_comm.crypto.encoding import dumps, loads
from agent_comm.crypto.keys import EncryptionKey
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.peer_queries import Waiting
from agent_comm.node.supervision import merging, views, wire
from agent_comm.node.supervision.channel import CHANNEL
from agent_comm.node.supervision.following import Follower
from agent_comm.node.supervision.wire import Request
from agent_comm.team import Handoffs
from support.network import Network
from support.supervision import read

WORDS = (
    *("conversations", "conversation", "search", "handoffs", "handoff", "tail", "rest", "submitted", "bob", "#here"),
    *("\\u001b[2J", "\\u202e", "\\ud800", "\\n", "\\u0000", "1e999", "9007199254740991", "twoack", "status_update.v1"),
)
_SCHEMAS = wire.RESULTS | {"tail": wire.News}


def _show(result, limits):
    """Whatever passes its schema can be printed, with no control code, and sent to the page."""
    dumps(wire.to_json(result)).encode()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for mail in getattr(result, "messages", ()):
            message, _ = merging.message_of(mail, limits)
            assert "@" in message.from_agent or message.from_agent[0] in "#*"
            output.frame(message, "desk")
            output.message(message)
            merging.newest_first([merging.Hits("desk", [(mail.age, merging.to_dict(mail, "desk", limits))])], 1)
        for change in getattr(result, "statuses", ()):
            watching.print_change(wire.to_json(change))
    assert "\x1b" not in printed.getvalue().encode().decode()


@contextlib.contextmanager
def target(folder):
    with contextlib.closing(Network(folder)) as network:
        desk, key = network.add("desk"), EncryptionKey(bytes(range(32))).public
        desk.register("cy")
        id = desk.send("bob", "cy", "Grüße", id="m", subject="s", payload_data={"n": [1]}, status="building")
        handoff = Handoffs(desk.spool, "bob").offer("cy", "Ours", deliverable="A verdict", risks=["One"])
        follower = Follower(desk.spool, network.clock)
        tail = Request("tail", key, age=60, statuses=True)
        cursor = follower.look(tail, None, network.clock()).cursor
        desk.poll("cy")
        requests = [
            Request("conversations", key, before="9000000000000000"),
            Request("conversation", key, id=id, until=id, preview=True, whole=(id,)),
            Request("search", key, text="Grüße", limit=2),
            Request("handoffs", key, state="offered"),
            Request("handoff", key, id=handoff),
        ]
        results = [views.read(desk.spool, request) for request in requests]
        results.append(follower.look(tail, wire.Cursor(cursor.epoch, 0, 0, 0, cursor.journal), 0).encode())
        requests += [tail, Request("tail", key, cursor=cursor, agent=(desk.id, "bob")), Request("rest", key, id="q")]

        def check(data):
            with contextlib.suppress(AgentCommError):
                query = Waiting("laptop", "q", network.clock(), dumps(CHANNEL.check(loads(data))))
                dumps(read(desk, query))
            for schema in dict.fromkeys(_SCHEMAS.values()):
                with contextlib.suppress(AgentCommError):
                    _show(wire.decode(data, schema, "desk"), desk.spool.settings.limits)

        for request, result in zip(requests, results, strict=False):
            wire.decode(result, _SCHEMAS[request.view], "desk")
        yield [*results, *(json.dumps(wire.to_json(request)).encode() for request in requests)], check
