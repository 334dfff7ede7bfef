"""Where mail goes that a program written for agentspool sends to an agent that has never registered."""

from agent_comm.node import names
from agent_comm.node.agents import persons
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.mail import messages, queries, routing
from agent_comm.node.mail.messages import Draft
from agent_comm.node.spool.database import Snapshot


def new_inbox(db: Snapshot, draft: Draft) -> str | None:
    """The address of a local inbox for an unknown bare name, or None if the draft's own address is to be used."""
    address, directory = routing.normalise(draft.to), Directory(db)
    if not routing.names_one(address) or "@" in address:
        return None
    if directory.nodes_with(names.canonical(address, "The recipient")):
        return None
    if persons.is_human(directory, address):
        return None
    parent = draft.reply_to and queries.header(db, messages.checked_id(draft.reply_to, "reply_to"))
    if parent and parent["sender"] == address:
        return None
    return f"{address}@{directory.node_name(LOCAL)}"
