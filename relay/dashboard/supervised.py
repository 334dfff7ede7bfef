"""The action that reads a node which this one supervises. Its results have the shapes of this node's own."""

from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents import persons
from agent_comm.node.person.handoffs import FOR_CREATOR
from agent_comm.node.supervision import grants, wire
from agent_comm.relay import slow_reads
from agent_comm.relay.dashboard import markdown
from agent_comm.relay.dashboard.calls import Action, Call
from agent_comm.relay.tasks import first_of
from agent_comm.transports import supervision

_TEXTS = ("id", "text", "before", "at", "until", "state")
_MESSAGES, _HITS = 30, 50


async def read(call: Call) -> str:
    """One view of a node. Only with `probe` is a node asked that is offline, so that no queries pile up at a hub."""
    view = validation.choice(call.given.get("view"), "The view", tuple(wire.RESULTS))
    with call.spool.read() as db:
        node, has_person = grants.other_node(db, call.text("node")), bool(persons.local(db))
    texts: Json = {key: call.optional(key) or "" for key in _TEXTS}
    limit, whole = _HITS if view == "search" else _MESSAGES, tuple(call.texts("whole")[-_MESSAGES:])
    request = wire.Request(view, limit=limit, preview=True, whole=whole, **texts)
    asking = supervision.ask(
        call.spool, node, request, wire.RESULTS[view], hurried=True, if_reachable=call.given.get("probe") is not True
    )
    async with first_of(asking, call.relay.stopping.wait()) as (asked, _):
        if not asked.done():
            raise slow_reads.stopping()
        found = wire.to_json(asked.result())
    return await call.read("supervised page", lambda: _for_the_page(view, found, call.spool.clock(), has_person))


def _for_the_page(view: str, found: Any, now: float, has_person: bool) -> Json:
    for entry in (*found.get("conversations", ()), *found.get("messages", ())):
        entry["stored_at"] = now - entry.pop("age")
    if view == "conversation":
        markdown.parse_bodies(found["messages"])
    if view == "handoff":
        found["moves"] = [move for move in FOR_CREATOR if has_person and move in found["moves"]]
    return dict(found)


ACTIONS: dict[str, Action] = {"supervised": read}
