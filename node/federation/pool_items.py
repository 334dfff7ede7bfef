"""Who may send a task to this node's pools, and give one to its agents.

An assignment comes from its pool's node, which vouches for the task's author. So the worker's rules must take mail
from both, and a pool's node gains nothing by naming an author that it could not be itself. It is believed only by an
agent that has the pool's capability, and never as the answer to a question.
"""

from agent_comm.node.agents import access, capabilities
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.agents.store import IS_MEMBER_NODE
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import store
from agent_comm.node.federation.items import Assignment, ParsedMessage
from agent_comm.node.mail import pooling
from agent_comm.node.names import POOL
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
    return node


def is_same_pool(address: str, other: str) -> bool:
    """Whether two addresses name one pool, or neither names any. A task has one pool, and no other recipient."""
    first, second = (pooling.is_pool(each) and pooling.pool_name(each) for each in (address, other))
    return first == second


def check_worker(db: Snapshot, agent: str, origin: str, author: AgentRef, pool: str) -> None:
    """Raises unless a local agent takes this author's task from the pool on the node `origin`."""
    admits_pool = author.node in (origin, LOCAL) or access.admits(db, agent, AgentRef(origin, access.ANYONE))
    if not (admits_pool and access.admits(db, agent, author)):
        raise _refusal(access.REFUSAL)
    if not capabilities.has(db, agent, pool.removeprefix(POOL)):
        raise _refusal("It does not have the pool's capability.")
