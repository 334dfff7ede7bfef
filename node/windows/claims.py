"""`--agent auto`: a name for each window of an MCP client, on which its server and its hooks agree.

They are separate processes that are told nothing of each other. What they share is the client's process above them,
or, where one process serves every window, the client's id for the thread.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from agent_comm.node import names, registry, sessions, waking
from agent_comm.node.spool import Row, Snapshot, Spool

# A thread keeps its name this long with no process to hold it, since its first hook ends before its next starts.
_RESERVED_SECONDS = 30.0


@dataclass(frozen=True)
class Process:
    pid: int
    program: str


@dataclass(frozen=True)
class Window:
    client: str
    folder: str
    process: Process
    thread: str = ""


def auto_names(client: str, folder: str) -> Iterator[str]:
    """CLIENT-FOLDER, CLIENT-FOLDER-2, ..."""
    base = names.derive(f"{names.derive(client, 'agent')[:24]}-{PurePath(folder).name}", "agent")[: names.MOST - 5]
    return itertools.chain([base], (f"{base}-{number}" for number in itertools.count(2)))


def claim(spool: Spool, window: Window) -> sessions.Session:
    """Registers the window's agent, under the name that it had before if it can, else the lowest free one."""
    with spool.write() as tx:
        name = _of_thread(tx, window.client, window.thread)
        if name is None and (other := _other_half(tx, window)):
            name, window = other["agent"], replace(window, thread=window.thread or other["thread"])
        if name is None:
            earlier = tx.rows(
                "SELECT agent FROM windows WHERE client = ? AND pid = ? AND folder = ? AND thread = '' ORDER BY agent",
                *(window.client, window.process.pid, window.folder),
            )
            candidates = itertools.chain((row[0] for row in earlier), auto_names(window.client, window.folder))
            name = next(name for name in (registry.local_name(tx, c) for c in candidates) if _is_free(tx, name))
            waking.start_afresh(tx, name)
        tx.run(
            """INSERT OR REPLACE INTO windows (agent, client, thread, pid, program, folder, claimed_at)
            VALUES (?, ?, ?, ?, ?, ?, ?)""",
            *(name, window.client, window.thread, window.process.pid, window.process.program, window.folder, tx.now),
        )
        session = sessions.Session(tx.home, name)
        try:
            registry.enrol(tx, name, implicit=False)
        except BaseException:
            session.close()
            raise
        return session


def _other_half(db: Snapshot, window: Window) -> Row | None:
    """A client may tell its hooks the thread and not its server. The two then meet by process and folder."""
    rows = db.rows(
        """SELECT agent, thread FROM windows WHERE client = ? AND pid = ? AND folder = ? AND (thread = '') != (? = '')
        ORDER BY claimed_at DESC""",
        *(window.client, window.process.pid, window.folder, window.thread),
    )
    return next((row for row in rows if not _is_free(db, row["agent"])), None)


def _is_free(db: Snapshot, name: str) -> bool:
    claimed_at = db.value("SELECT claimed_at FROM windows WHERE agent = ? AND thread != ''", name)
    reserved = claimed_at is not None and abs(db.now - claimed_at) < _RESERVED_SECONDS
    return not reserved and not sessions.is_live(db.home, name)


def _of_thread(db: Snapshot, client: str, thread: str) -> str | None:
    name: str | None = db.value(
        "SELECT agent FROM windows WHERE client = ? AND thread = ? AND thread != ''", client, thread
    )
    return name


def find(
    spool: Spool, client: str, ancestors: Sequence[Process], folders: Sequence[str], thread: str, *, by_folder: bool
) -> str | None:
    """The agent of the window that ran a hook. In doubt it is None, since a wrong guess would take another's wake.

    `ancestors` are the hook's, nearest first. `by_folder` is for a client whose hooks and servers have no parent in
    common.
    """
    with spool.read() as db:
        if name := _of_thread(db, client, thread):
            return name
        rows = db.rows("SELECT * FROM windows WHERE client = ? AND thread = ''", client)
        rows = [row for row in rows if sessions.is_live(db.home, row["agent"])]
    found = _below(rows, ancestors) or (rows if by_folder else [])
    if len(found) > 1:
        found = [row for row in found if row["folder"] in folders]
    return found[0]["agent"] if len(found) == 1 else None


def _below(rows: list[Row], ancestors: Sequence[Process]) -> list[Row]:
    """The windows of the nearest client process. One client may have started another, which has no server."""
    for process in ancestors:
        own = [row for row in rows if row["pid"] == process.pid]
        if own or any(row["program"] == process.program for row in rows):
            return own
    return []
