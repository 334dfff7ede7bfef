"""The status that an agent sets for itself. Hooks read it on every turn, so this module imports next to nothing."""

from dataclasses import dataclass

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import store
from agent_comm.node.spool.database import Snapshot

# The rank of the lowest priority that may interrupt
_THRESHOLDS = {"always": 0, "high": 2, "urgent": 3, "never": 4}
INTERRUPTIBILITIES = tuple(_THRESHOLDS)


@dataclass(frozen=True, slots=True)
class AgentStatus:
    state: str | None = None
    current_task: str | None = None
    interruptibility: str = "always"

    @property
    def lowest_priority(self) -> int:
        """The rank in `messages.PRIORITIES` from which mail may interrupt; above them all for `never`."""
        return _THRESHOLDS[self.interruptibility]

    def to_dict(self) -> Json:
        return {"state": self.state, "current_task": self.current_task, "interruptibility": self.interruptibility}


def of(db: Snapshot, agent: str) -> AgentStatus:
    """A local agent's status, by its canonical name. One that has set none may always be interrupted."""
    row = db.row(store.STATUS, agent)
    return AgentStatus(*row) if row else AgentStatus()
