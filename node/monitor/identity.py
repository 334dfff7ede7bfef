"""The node and the persons that the dashboard names in its heading."""

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import persons
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.person import inbox
from agent_comm.node.spool.database import Spool


def of_node(spool: Spool) -> Json:
    """This node's name, and each of its persons with a count of unread mail."""
    with spool.read() as db:
        found = [{"name": name, "unread": inbox.unread_count(db, name)} for name in persons.local(db)]
        return {"node": Directory(db).node_name(LOCAL), "persons": found}
