"""Events: items other than mail. Each is repeated until its receipt comes, applied once, and in its stream's order.

Every process imports this module, so it must import neither msgspec nor cryptography.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from agent_comm.crypto.encoding import Json
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import outbox
from agent_comm.node.spool.database import Transaction

DONE = "done"
REFUSED = "refused"
UNSUPPORTED = "unsupported"

# The key of a queued event's data that holds the time from which its age is counted. It never travels.
SINCE = "$since"

PeerNews = Literal["started", "restored", "gone"]


class NotYet(AgentCommError):
    """An item cannot be judged until another has arrived. It gets no receipt, so its origin repeats it."""

    code = "not_yet"


@dataclass(frozen=True, slots=True)
class EventReceipt:
    """The receipt for an event that this node sent."""

    node: str
    id: str
    data: Json
    status: str
    error: str | None


@dataclass(frozen=True)
class Handler:
    """The callbacks of one kind of event. They run in the relay's transaction: be quick, and do no other I/O."""

    apply: Callable[[Transaction, str, str, Json], None]
    """Given the origin, the event's id and its data. An AgentCommError undoes it, and is the receipt's error."""
    answered: Callable[[Transaction, EventReceipt], None] | None = None
    peer_changed: Callable[[Transaction, str, PeerNews], None] | None = None
    """Given a node that is new or has started its relay, has a new epoch, or is out of the mesh."""
    repeatable: bool = False
    """Whether applying an event twice is harmless. Such an event leaves no record, and so cannot be in a stream."""


# Returns the handlers by kind of event. They live in packages above this one, so node/bootstrap.py assigns it.
handlers: Callable[[], dict[str, Handler]]


def post(
    tx: Transaction,
    node: str,
    kind: str,
    data: Json,
    *,
    stream: str | None = None,
    seconds: float | None = None,
    since: float | None = None,
) -> str:
    """Queues an event for another node and returns its id. With `seconds` it is dropped, unreported, after that.

    With `since`, a time on this node's clock, its data arrives with `age`: the seconds that have passed since then.
    """
    if since is not None:
        data = {**data, SINCE: since}
    return outbox.queue_event(tx, node, kind, data, stream, None if seconds is None else tx.now + seconds)
