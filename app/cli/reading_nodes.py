"""`search` and `conversation` on the nodes that this one supervises."""

import asyncio
from collections.abc import Sequence

from agent_comm.cli import output
from agent_comm.cli.context import the_spool
from agent_comm.node.supervision import grants, merging
from agent_comm.transports import supervision


def other_node(given: str) -> str:
    """The id of the node that is named, or empty text for this one."""
    with the_spool().read() as db:
        return grants.one_node(db, given)


def search(given: Sequence[str], text: str, limit: int, *, everyone: bool) -> None:
    with the_spool().read() as db:
        nodes = grants.chosen(db, given, everyone=everyone)
    found = asyncio.run(supervision.search(the_spool(), nodes, text, limit))
    if found["missing"]:
        found["warning"] = " ".join(f"{each['node']} was not searched. {each['message']}" for each in found["missing"])
    elif everyone and len(nodes) == 1:
        found["warning"] = "No other node allows this one to read it. See: agent-comm supervise --help"
    rows = (
        (m["node"], m["id"], m["from"], m["to"], (m["subject"] or "")[:40], m.get("snippet")) for m in found["messages"]
    )
    output.listing(found, ("NODE", "ID", "FROM", "TO", "SUBJECT", "MATCH"), rows, "No messages found")


def conversation(node: str, id: str, limit: int | None, after: str | None) -> None:
    spool = the_spool()
    page = asyncio.run(supervision.conversation(spool, node, id, limit, after))
    name, limits = supervision.name_of(spool, node), spool.settings.limits
    if output.as_json():
        shown = [merging.to_dict(mail, name, limits) for mail in page.messages]
        id = shown[0]["conversation_id"] if shown else id.strip()
        more = {"next": page.next} if page.next else {}
        output.json({"count": len(shown), "conversation_id": id, "messages": shown, **more, "node": name})
        return
    for mail in page.messages:
        message, cut = merging.message_of(mail, limits)
        print(f"Node: {name}")
        output.message(message)
        output.warn(f"The message {message.id} is cut. Read it on {name}." if cut else None)
    if not page.messages:
        print(f"No messages in conversation {output.line(id)} on {name}")
