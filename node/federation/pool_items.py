"""Who may send a task to this node's pools, and give one to its agents.

An assignment comes from its pool's node, which vouches for the task's author. So the worker's rules must take mail
from both, and a pool's node gains nothing by naming an author that it could not be itself.
"""

from agent_comm.node.agents import access
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.agents.store import IS_MEMBER_NODE
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import store
from agent_comm.node.federation.items import Assignment, ParsedMessage
from agent_comm.node.mail import pooling
from agent_comm.node.spool.database import Row, Snapshot


def _refusal(cause: str) -> AgentCommError:
    return AgentCommError(cause, code="not_allowed")


def check_parties(db: Snapshot, origin: str, message: ParsedMessage) -> None:
    """Raises unless a task or an assignment passes between members, and is one that a pool takes."""
    if db.meta("role") == "guest" or not db.row(IS_MEMBER_NODE, origin):
        raise _refusal("Pools are for the members of a mesh, and not for its guests.")
    content, is_queued_here = message.content, pooling.is_pool(message.recipient)
    if content.choices or not pooling.is_pool(content.address) or (is_queued_here and message.head.assignment):
        raise _refusal("A pool's task is plain mail to that pool, and goes from there to one agent.")


def author(db: Snapshot, origin: str, message: ParsedMessage, assignment: Assignment, known: Row | None) -> str:
    """The node of an assigned task's author. `known` is the message that is stored here under the task's id."""
    node, pool = LOCAL if assignment.author == db.meta("node") else assignment.author, message.content.address
    if node and not db.row(IS_MEMBER_NODE, node):
        raise _refusal("The worker's node does not know the task's author as a member.")
    if not node and not (known and db.row(store.WAS_SENT_TO_POOL, known["seq"], origin, pool)):
        raise _refusal("The worker's node is named as the task's author, and has sent no such task.")
    if known and not pooling.is_pool(known["address"]):
        raise _refusal("The worker's node has a message with this id that is no task.")
    return node


def admits_pool(db: Snapshot, agent: str, origin: str, author: str) -> bool:
    """Whether a worker takes a task from this pool's node, given that it takes mail from the task's author."""
    return author in (origin, LOCAL) or access.admits(db, agent, AgentRef(origin, access.ANYONE))
