"""What a window is doing and where, as its hooks report it. A model has no way to set any of this."""

from dataclasses import dataclass
from typing import Literal

from agent_comm.node.spool import Snapshot, Transaction

# `blocked` is waiting for its user to answer a prompt.
Activity = Literal["working", "idle", "blocked"]


@dataclass(frozen=True, slots=True)
class State:
    """None stands for what is not known."""

    activity: Activity | None = None
    folder: str | None = None
    repo: str | None = None
    branch: str | None = None


def of(db: Snapshot, name: str) -> State:
    """As last reported. The activity holds only while the agent is live, which is the caller's to check."""
    row = db.row("SELECT activity, folder, repo, branch FROM windows WHERE agent = ?", name)
    return State(*row) if row else State()


def report(tx: Transaction, name: str, activity: Activity, repo: str | None, branch: str | None) -> None:
    tx.run("UPDATE windows SET activity = ?, repo = ?, branch = ? WHERE agent = ?", activity, repo, branch, name)
