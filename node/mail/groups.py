"""What mail needs to know about `#space` addresses. node/team/posts.py implements it, above this package."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.spool.database import Snapshot, Transaction


class SpaceRef(NamedTuple):
    """The space that a post goes to, how many of its events the sender knew, and the seat, if one was named."""

    id: str
    version: int
    seat: str


class GroupAddressing(Protocol):
    def resolve(self, directory: Directory, address: str, sender: str) -> tuple[SpaceRef, list[AgentRef]]:
        """The space and the recipients that an address means to a local member. It writes nothing."""

    def posted(self, tx: Transaction, space: SpaceRef, sender: str) -> None:
        """Records that a local member has posted."""

    def mark(self, db: Snapshot, message: int, sent_at: float) -> Json:
        """The fields that name a post's space on the wire."""

    def admit(
        self, tx: Transaction, sender: AgentRef, recipient: str, address: str, mark: object, held: float
    ) -> SpaceRef:
        """The space of a post from another node, given its wire field `space`. Raises if the post is not welcome."""

    def show(self, directory: Directory, message: int, address: str, reader: str) -> str:
        """The address at which a local reader reaches the space or seat that a stored post went to."""


# node/bootstrap.py assigns it. The first call imports the team package, which other mail never pays for.
addressing: Callable[[], GroupAddressing]
