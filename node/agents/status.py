"""The status that an agent sets for itself. Hooks read it on every turn, so this module imports next to nothing."""

from dataclasses import dataclass, replace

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


def of(db: Snapshot, agent: str, space: str | None = None) -> AgentStatus:
    """A local agent's status, by its canonical name. One that has set none may always be interrupted.

    With a space's id, the fields that the agent has set for that space count instead.
    """
    row = db.row(store.STATUS, agent)
    general = AgentStatus(*row) if row else AgentStatus()
    return replace(general, **set_in(db, agent, space)) if space else general


def set_in(db: Snapshot, agent: str, space: str) -> dict[str, str]:
    """The fields that a local agent has set for one space."""
    return {name: value for name, value in dict(db.row(store.SPACE_STATUS, space, agent) or {}).items() if value}
