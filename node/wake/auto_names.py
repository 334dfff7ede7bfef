"""`--agent auto`: a name for each window of an MCP client, on which its server and its hooks agree.

They are separate processes that are told nothing of each other. What they share is the client's process above them,
and the client's id for the conversation, which is called its thread here.

The rules:
- A resumed conversation gets its name back, unless another window is using it.
- An automatic name belongs to one folder. A new window takes the lowest of its folder's names that is free.
- A name that `rename` has changed goes to no new window, and a worker's to no window at all.
- A headless run gets a name that no window can have.
"""

import hashlib
import itertools
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Literal

from agent_comm.crypto.encoding import dumps
from agent_comm.node import liveness, names
from agent_comm.node.agents import activity, persons, registry
from agent_comm.node.agents import store as agents
from agent_comm.node.agents.store import update_agent, update_window, window_row
from agent_comm.node.mail.store import end_leases
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction
from agent_comm.node.wake import policy, store

# How long a name that a hook has taken is kept for the window's server
_RESERVED_SECONDS = 30.0
# One process of these clients serves several windows, so only the thread tells windows apart.
_SHARED_PROCESS = ("codex", "copilot")
MAX_CONVERSATIONS = 200
# The columns that an agent registers about itself, with their values for a new agent
_DETAILS = {"capabilities": "[]", "metadata": "{}", "transport": "sqlite", "device": None}


@dataclass(frozen=True)
class Process:
    pid: int
    program: str
    started_at: float = 0


@dataclass(frozen=True)
class Window:
    client: str
    folder: str
    process: Process
    thread: str = ""

    @property
    def shares_process(self) -> bool:
        return self.client in _SHARED_PROCESS

    @property
    def key(self) -> str:
        """An id that is the same for as long as the window is open, and different for any other window."""
        return f"{self.client}:{self.process.pid}:{self.thread if self.shares_process else ''}"


def _base_name(window: Window, room: int) -> str:
    client = names.derive(window.client, "agent")[:24]
    return names.derive(f"{client}-{PurePath(window.folder).name}", "agent")[: names.MAX_LENGTH - room]


def headless_name(window: Window) -> str:
    """CLIENT-FOLDER-run-ID. The id follows from the thread, so a run that resumes another has its name."""
    return f"{_base_name(window, 13)}-run-{hashlib.sha256(window.thread.encode() or os.urandom(16)).hexdigest()[:8]}"


def claim(spool: Spool, window: Window) -> liveness.LivenessLock:
    """Registers the window's agent, which is live while the caller holds the returned lock."""
    with spool.write() as tx:
        own = _own_row(tx, window)
        # A server can have an outdated thread, so it never overrules the hooks.
        name = _assign(tx, replace(window, thread=own["thread"] or window.thread) if own else window, own)
        update_window(tx, name, reserved_until=None)
        return registry.hold(tx, name)


def claim_headless(spool: Spool, window: Window, name: str) -> liveness.LivenessLock:
    with spool.write() as tx:
        record(tx, name, window, "headless")
        update_window(tx, name, reserved_until=None)
        return registry.hold(tx, name)


def introduce(spool: Spool, window: Window, ancestors: Sequence[Process]) -> str:
    """The window's name, for a hook that knows its thread. It is reserved if the server has not started yet."""
    with spool.write() as tx:
        own = _hooks_row(tx, window.client, ancestors, [window.folder], window.thread, by_folder=False)
        # A process further up may be another window, from which this one was started.
        if own and not window.shares_process and own["pid"] != window.process.pid:
            own = own if own["folder"] == window.folder and own["thread"] in ("", window.thread) else None
        own = own or _own_row(tx, window)
        if own and not window.shares_process:
            window = replace(window, process=Process(own["pid"], own["program"]))
        elif own and own["folder"] != window.folder and not _was_renamed(tx, own["agent"]):
            _vacate(tx, own["agent"])
            own = None
        name = _assign(tx, window, own)
        if not liveness.is_live(tx.home, name):
            update_window(tx, name, reserved_until=tx.now + _RESERVED_SECONDS)
            registry.touch(tx, name)
        return name


def _assign(tx: Transaction, window: Window, own: Row | None) -> str:
    """Gives the window a name, and returns it. `own` is the row of the name that the window has now."""
    if own is None:
        name = _resumed_name(tx, window) or _vacant_name(tx, window)
    else:
        window = replace(window, folder=own["folder"])
        name = (_resumed_name(tx, window) if window.thread != own["thread"] else None) or own["agent"]
    stays = own is not None and own["agent"] == name
    if own is not None and not stays:
        _vacate(tx, own["agent"])
    registry.ensure_registered(tx, name, implicit=False)
    if _begin_conversation(tx, name, window.client, window.thread, same_window=stays) or not stays:
        policy.start_afresh(tx, name)
    if not stays:
        tx.execute(agents.DELETE_WINDOW, name)
    record(tx, name, window, "auto")
    return name


def _begin_conversation(tx: Transaction, name: str, client: str, thread: str, *, same_window: bool) -> bool:
    """Records that a conversation has the name, and returns whether it takes over from another.

    A window keeps its details through /clear, a resumed conversation gets its own back, and any other starts bare.
    """
    last = tx.row(store.LATEST_THREAD, name)
    if last and last["thread"] == thread and (thread or same_window):
        return False
    own = tx.value(store.THREAD_DETAILS, name, thread)
    # The server opened the window without knowing its thread, and now a hook has told it.
    only_learns_thread = last is not None and same_window and not last["thread"]
    if last and only_learns_thread:
        tx.execute(store.SET_THREAD, thread, last["id"])
    else:
        if last:
            _end_conversation(tx, last, keep_details=same_window)
        tx.execute(store.ADD_THREAD, name, client, thread)
        tx.execute(store.KEEP_LATEST_THREADS, name, MAX_CONVERSATIONS)
    if own:
        saved = json.loads(own)
        update_agent(tx, name, **{column: saved[column] for column in _DETAILS})
    return not only_learns_thread


def _end_conversation(tx: Transaction, conversation: Row, *, keep_details: bool) -> None:
    """Saves the details of a conversation that loses its name, and gives back the mail that it had polled."""
    name = conversation["agent"]
    agent = tx.rows(agents.AGENT, name)[0]
    tx.execute(store.SET_THREAD_DETAILS, dumps({column: agent[column] for column in _DETAILS}), conversation["id"])
    end_leases(tx, name)
    if not keep_details:
        update_agent(tx, name, **_DETAILS)
        tx.execute(agents.DELETE_STATUS, name)


def _vacate(tx: Transaction, name: str) -> None:
    update_window(tx, name, pid=0, thread="", activity=None, reserved_until=None)


def record(tx: Transaction, name: str, window: Window, kind: Literal["auto", "named", "headless"]) -> None:
    """Records the window that acts under a name. Of several under one `--agent NAME`, the latest to report counts."""
    pid, program = window.process.pid, window.process.program
    tx.execute(store.SAVE_WINDOW, name, window.client, window.thread, pid, program, window.folder, tx.now, kind)


def closed_row(db: Snapshot, window: Window) -> Row | None:
    return db.row(store.CLOSED_WINDOW, window.client, window.thread)


def is_displaced(db: Snapshot, window: Window) -> bool:
    """Whether this is a Codex thread that is finishing a turn after another window has taken its name."""
    if window.client != "codex" or window.thread in (row["thread"] for row in db.rows(store.AUTO_WINDOWS, "codex")):
        return False
    return db.row(store.NAME_OF_THREAD, window.thread, window.client) is not None


def is_held_by(row: Row | None, window: Window) -> bool:
    """Whether this window is the one that last acted under the row's name."""
    if row is None or row["client"] != window.client:
        return False
    by_thread = window.shares_process and window.thread
    return bool(row["thread"] == window.thread if by_thread else row["pid"] == window.process.pid)


def _resumed_name(db: Snapshot, window: Window) -> str | None:
    """The name that this conversation had last, if it may have it back."""
    name: str | None = db.value(store.NAME_OF_THREAD, window.thread, window.client)
    if name is None or (row := window_row(db, name)) is None:
        return None
    if row["folder"] != window.folder and not _was_renamed(db, name):
        return None
    return name if is_held_by(row, window) or not _is_in_use(db, name) else None


def _vacant_name(db: Snapshot, window: Window) -> str:
    """The first of CLIENT-FOLDER, CLIENT-FOLDER-2, ... that the window may take."""
    base = _base_name(window, 5)
    for number in itertools.count(1):
        name = registry.inbox_name(db, base if number == 1 else f"{base}-{number}")
        if name in persons.reserved(db) or activity.is_worker(db, name):
            continue
        row = window_row(db, name)
        if (row is None or row["folder"] == window.folder) and not (_was_renamed(db, name) or _is_in_use(db, name)):
            break
    return name


def _was_renamed(db: Snapshot, name: str) -> bool:
    return bool(db.value(agents.COUNT_ALIASES, name))


def _is_in_use(db: Snapshot, name: str) -> bool:
    until = row["reserved_until"] if (row := window_row(db, name)) else None
    return (until is not None and 0 < until - db.now <= _RESERVED_SECONDS) or liveness.is_live(db.home, name)


def _own_row(db: Snapshot, window: Window) -> Row | None:
    """The row of the name that this window's hooks took for its server, or that it had before its server restarted."""
    process, rows = window.process, db.rows(store.AUTO_WINDOWS, window.client)
    # A process that started after the claim has only inherited the pid.
    ours = [row for row in rows if row["pid"] == process.pid and process.started_at <= row["claimed_at"]]
    for row in rows:
        is_reserved = row["reserved_until"] is not None and _is_in_use(db, row["agent"])
        if window.thread and row["thread"] == window.thread and (is_reserved or row in ours):
            return row
    for row in ours:
        if window.shares_process and (window.thread or row["thread"]):
            # An older Codex tells its hooks the thread, and not its server.
            matches = not (window.thread and row["thread"]) and _is_in_use(db, row["agent"])
        else:
            matches = not liveness.is_live(db.home, row["agent"])
        if matches and row["folder"] == window.folder:
            return row
    return None


def find(
    spool: Spool, client: str, ancestors: Sequence[Process], folders: Sequence[str], thread: str, *, by_folder: bool
) -> str | None:
    """The agent of the window that ran a hook. In doubt it is None, since a wrong guess would take another's wake.

    `ancestors` are the hook's, nearest first. `by_folder` is for a client whose hooks and servers have no parent in
    common.
    """
    with spool.read() as db:
        row = _hooks_row(db, client, ancestors, folders, thread, by_folder)
    return row["agent"] if row else None


def _hooks_row(
    db: Snapshot, client: str, ancestors: Sequence[Process], folders: Sequence[str], thread: str, by_folder: bool
) -> Row | None:
    rows = db.rows(store.AUTO_WINDOWS, client)
    if client in _SHARED_PROCESS:
        if own := next((row for row in rows if thread and row["thread"] == thread), None):
            return own
        rows = [row for row in rows if not row["thread"]]
    rows = [row for row in rows if _is_in_use(db, row["agent"])]
    found = _of_nearest_client(rows, ancestors) or (rows if by_folder else [])
    if len(found) > 1:
        found = [row for row in found if row["folder"] in folders]
    return found[0] if len(found) == 1 else None


def _of_nearest_client(rows: list[Row], ancestors: Sequence[Process]) -> list[Row]:
    """The windows of the nearest client process. One client may have started another, which has no server."""
    for process in ancestors:
        own = [row for row in rows if row["pid"] == process.pid]
        if own or any(row["program"] == process.program for row in rows):
            return own
    return []
