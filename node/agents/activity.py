"""What a client's window or a worker is doing and where, as its hooks or bridge report. No model can set this."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from agent_comm.crypto.encoding import dumps
from agent_comm.node import liveness
from agent_comm.node.agents import store
from agent_comm.node.spool.database import Snapshot, Transaction

# `blocked` is waiting for its user to answer a prompt.
Activity = Literal["working", "idle", "blocked"]
ACTIVITIES: tuple[Activity, ...] = ("working", "idle", "blocked")
# The kind of a worker's row in `windows`
WORKER = "worker"


class WindowState(NamedTuple):
    """What hooks have reported of a window. None stands for what is not known."""

    activity: Activity | None = None
    folder: str | None = None
    repo: str | None = None
    branch: str | None = None


def of(db: Snapshot, name: str) -> WindowState:
    """The last reported state of an agent's window. The caller must check that the agent is still live."""
    row = store.window_row(db, name)
    if row is None or (row["kind"] == WORKER and not has_worker(db, name)):
        return WindowState()
    return WindowState(*(row[column] for column in WindowState._fields))


def worker_tag(name: str) -> str:
    """The key of the liveness lock that an agent's worker holds."""
    return f"working:{name}"


def has_worker(db: Snapshot, name: str) -> bool:
    """Whether a worker is running for the agent."""
    return is_worker(db, name) and liveness.is_live(db.home, worker_tag(name))


def is_worker(db: Snapshot, name: str) -> bool:
    """Whether the name is a worker's, as it stays until a window or another kind of bridge is given it by name."""
    row = store.window_row(db, name)
    return row is not None and row["kind"] == WORKER


def workers(db: Snapshot) -> list[str]:
    """The registered names that are workers', whether or not they run now."""
    return [name for (name,) in db.rows(store.WORKERS)]


def lacks_server(db: Snapshot, name: str) -> bool:
    """Whether the name's window has closed, or a hook has taken the name for a server that is still to start."""
    row = store.window_row(db, name)
    return bool(row and (row["closed"] or (row["reserved_until"] or 0) > db.now))


def report(tx: Transaction, name: str, activity: Activity | None, repo: str | None, branch: str | None) -> None:
    """Records the start or end of a turn. Subagents are counted anew, since the end of one may go unreported."""
    store.update_window(tx, name, activity=activity, repo=repo, branch=branch, subagents=0)


def change(tx: Transaction, name: str, seen: Activity, activity: Activity) -> bool:
    """Sets the activity and returns True, unless a hook has reported another since `seen` was read."""
    if is_unchanged := of(tx, name).activity == seen:
        store.update_window(tx, name, activity=activity)
    return is_unchanged


def count_subagents(tx: Transaction, name: str, change: int) -> None:
    tx.execute(store.COUNT_SUBAGENTS, change, name)


def set_terminals(tx: Transaction, name: str, pids: Sequence[int], pause_seconds: float = 0) -> None:
    """Records the processes of which one shows the window. Pause wakes if one that may have shown it just ended."""
    paused_until = tx.now + pause_seconds if pause_seconds else None
    store.update_window(tx, name, terminals=dumps(pids), paused_until=paused_until, closed=False)


def close(tx: Transaction, name: str) -> None:
    """Marks the window as closed. Its server and hooks see this, and release the name."""
    store.update_window(tx, name, closed=True, activity=None, reserved_until=None)
