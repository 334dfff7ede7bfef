"""What mail needs to know about `pool:` addresses. node/pools/ has their rules, above this package.

A pool is an inbox that no agent reads, under a name that no agent can have: `pool:` and its capability.
"""

from collections.abc import Callable
from typing import Protocol

from agent_comm.node import names, validation
from agent_comm.node.agents.capabilities import MAX_CHARACTERS
from agent_comm.node.agents.directory import AgentRef
from agent_comm.node.agents.store import IS_MEMBER_NODE
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.names import POOL
from agent_comm.node.spool.database import Snapshot, Spool, Transaction


class PoolRules(Protocol):
    def settle(self, tx: Transaction, message: int) -> None:
        """Draws the consequences of a change to a task, to one of its assignments or to its replies."""

    def check_room(self, db: Snapshot, pool: str) -> None:
        """Raises if this node can hold no further pool."""

    def awaits(self, db: Snapshot, agent: str) -> bool:
        """Whether a poll by a local agent that has a capability would bring about any change in a pool."""

    def polled(self, tx: Transaction, agent: str) -> None:
        """Notes that a local agent is ready for work, and gives out the tasks that can be given."""

    def give_out_if_due(self, spool: Spool) -> None:
        """Gives out the tasks that can be given. It takes the write lock only if there is one."""

    def pickup_left(self, db: Snapshot, agent: str, waited: float) -> float:
        """How much longer an assignment that has waited so long may wait for its worker's poll."""


# node/bootstrap.py assigns it. The first call imports the pools package, which other mail never pays for.
rules: Callable[[], PoolRules]


def is_pool(name: str) -> bool:
    """Whether a normalised address, or the name of an inbox, is a pool's."""
    return name.startswith(POOL)


def as_address(text: str) -> str:
    """A pool's address, from text in which `pool:` may be left out."""
    return POOL + names.fold(validation.text(text, "The pool")).removeprefix(POOL)


def pool_name(address: str) -> str:
    """The name of the inbox that a pool's address means, without its node."""
    capability = names.fold(address.partition("@")[0].removeprefix(POOL))
    if not capability:
        raise InvalidInput(f"{quote(address)} names no capability. Write pool:CAPABILITY or pool:CAPABILITY@NODE.")
    return POOL + validation.label(capability, "A pool's capability", MAX_CHARACTERS)


def inbox_name(text: str) -> str:
    """The canonical form of an agent's or a pool's name, as another node gives it."""
    return pool_name(text) if is_pool(text) else names.canonical(text)


def is_orphan(db: Snapshot, assignment: Delivery) -> bool:
    """Whether it was given by the pool of a node that has left the mesh. Its task may come again from a successor."""
    return bool(assignment.pool) and not db.row(IS_MEMBER_NODE, assignment.pool)


def ref_text(ref: AgentRef) -> str:
    """An agent as one column holds it."""
    return f"{ref.agent}@{ref.node}"


def parse_ref(text: str) -> AgentRef:
    agent, _, node = text.partition("@")
    return AgentRef(node, agent)
