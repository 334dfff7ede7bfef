"""Whose dashboard it is."""

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.monitor import store
from agent_comm.node.spool.database import Spool


def of_node(spool: Spool) -> Json:
    """This node's name, and each of its persons with a count of unread mail."""
    with spool.read() as db:
        found = [{"name": name, "unread": unread} for name, unread in db.rows(store.PERSONS)]
        return {"node": Directory(db).node_name(LOCAL), "persons": found}
