"""What a window is doing and where, as its hooks report it. A model has no way to set any of this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from agent_comm.crypto.encoding import dumps
from agent_comm.node.spool.database import Snapshot, Transaction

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


def lacks_server(db: Snapshot, name: str) -> bool:
    """Whether the name's window has closed, or a hook has taken the name for a server that is still to start."""
    return bool(db.value("SELECT closed OR reserved_until > ? FROM windows WHERE agent = ?", db.now, name))


def report(tx: Transaction, name: str, activity: Activity | None, repo: str | None, branch: str | None) -> None:
    tx.execute("UPDATE windows SET activity = ?, repo = ?, branch = ? WHERE agent = ?", activity, repo, branch, name)


def set_activity(tx: Transaction, name: str, activity: Activity) -> None:
    tx.execute("UPDATE windows SET activity = ? WHERE agent = ?", activity, name)


def change(tx: Transaction, name: str, seen: Activity, activity: Activity) -> bool:
    """Sets the activity, unless a hook has reported another since `seen` was read."""
    return (
        tx.execute("UPDATE windows SET activity = ? WHERE agent = ? AND activity = ?", activity, name, seen).rowcount
        > 0
    )


def forget_turn(tx: Transaction, name: str) -> None:
    """For a name whose last window may have died in the middle of one."""
    tx.execute("UPDATE windows SET activity = NULL WHERE agent = ? AND activity != 'idle'", name)


def set_chat(tx: Transaction, name: str, thread: str) -> None:
    """For an editor, whose chats share one name: the chat that was last given a prompt."""
    tx.execute("UPDATE windows SET thread = ? WHERE agent = ?", thread, name)


def set_needs_brief(tx: Transaction, name: str, needs: bool) -> None:
    tx.execute("UPDATE windows SET needs_brief = ? WHERE agent = ?", needs, name)


def count_subagents(tx: Transaction, name: str, change: int | None) -> None:
    """None sets the count back to zero, since a subagent's end may go unreported."""
    tx.execute("UPDATE windows SET subagents = ifnull(max(subagents + ?, 0), 0) WHERE agent = ?", change, name)


def set_terminals(tx: Transaction, name: str, pids: Sequence[int], pause_seconds: float = 0) -> None:
    """One of these processes shows the window. With a pause, another has just ended, and it may have been that one."""
    paused_until = tx.now + pause_seconds if pause_seconds else None
    tx.execute(
        "UPDATE windows SET terminals = ?, paused_until = ?, closed = 0 WHERE agent = ?",
        *(dumps(pids), paused_until, name),
    )


def close(tx: Transaction, name: str) -> None:
    """The window is gone. Its server and hooks see this, and let go of the name."""
    tx.execute("UPDATE windows SET closed = 1, activity = NULL, reserved_until = NULL WHERE agent = ?", name)
