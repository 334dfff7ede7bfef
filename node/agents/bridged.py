"""Marking an agent while a bridge answers for it: with the profile `bridge` or `worker`, neither of which is woken.

A worker is a bridge that starts a coding agent. It is its agent's only bridge, and takes the place of its window.
"""

import contextlib
import json
import math
from collections.abc import Iterator

from agent_comm.crypto.encoding import dumps
from agent_comm.node import liveness
from agent_comm.node.agents import activity, profiles, registry, store
from agent_comm.node.agents.activity import Activity, WindowState
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, typed
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

_MARKS = (profiles.BRIDGE, profiles.WORKER)
_MAX_FACT_CHARACTERS = 1024


def _tag(name: str) -> str:
    """The key of the liveness lock that each bridge holds, and of the note that keeps the agent's own profile."""
    return f"bridging:{name}"


def is_live(home: Home, name: str) -> bool:
    return liveness.is_live(home, _tag(name))


def profile(db: Snapshot, name: str) -> str | None:
    """The agent's effective profile, even if a bridge was killed before it could restore the agent's own."""
    if activity.has_worker(db, name):
        return profiles.WORKER
    stored = Directory(db).profile(LOCAL, name)
    if stored not in _MARKS or is_live(db.home, name):
        return stored
    note = db.value(store.BRIDGE_NOTE, _tag(name))
    return str(json.loads(note)["profile"]) if note else stored


@contextlib.contextmanager
def answering_for(spool: Spool, agent: str, *, worker: bool = False) -> Iterator[str]:
    """Registers the agent, and yields its canonical name. The last of its bridges to end restores its profile."""
    with contextlib.ExitStack() as held:
        name = held.enter_context(contextlib.closing(registry.attach(spool, agent))).agent
        with spool.write() as tx:
            check_alone(tx, name, worker=worker)
            # Without a note, an agent that was registered as a bridge stays one.
            own = profile(tx, name) if worker else Directory(tx).profile(LOCAL, name)
            if worker or own not in _MARKS:
                tx.execute(store.SAVE_BRIDGE_NOTE, _tag(name), dumps({"profile": own}), math.inf)
            held.callback(_restore_profile, spool, name)
            for tag in [_tag(name), *[activity.worker_tag(name)] * worker]:
                held.enter_context(contextlib.closing(liveness.LivenessLock(tx.home, tag)))
            store.update_agent(tx, name, profile=profiles.WORKER if worker else profiles.BRIDGE)
            _take_window(tx, name, worker=worker)
            tx.ring(doorbell.RELAY)
        yield name


def check_alone(db: Snapshot, name: str, *, worker: bool) -> None:
    """Raises if a worker would share an inbox with another bridge, which would split its conversations."""
    home, has_worker = db.home, activity.has_worker(db, name)
    if has_worker or (worker and is_live(home, name)):
        kind = "worker" if has_worker else "bridge"
        cause = f"A {kind} already answers for {name}, and a worker must be its agent's only bridge."
        remedy = f"Stop that one, or choose another name. If it is a service, see: {typed(home, 'service', 'status')}"
        raise AgentCommError(f"{cause} {remedy}", code="bridge_running")


def _take_window(tx: Transaction, name: str, *, worker: bool) -> None:
    """Clears what an earlier worker left, and gives a new one the name's window."""
    tx.execute(store.DELETE_OWN_STEPS, name)
    if worker or activity.is_worker(tx, name):
        tx.execute(store.DELETE_WINDOW, name)
    if worker:
        tx.execute(store.DELETE_HISTORY, name)
        tx.execute(store.ADD_WORKER_WINDOW, name, tx.now)


def report(spool: Spool, name: str, activity: Activity, folder: str, repo: str | None, branch: str | None) -> None:
    """Records what a worker is doing and where, as hooks do for a window."""
    state = WindowState(activity, *(fact and _storable(fact) for fact in (folder, repo, branch)))
    with spool.write() as tx:
        if tx.execute(store.SET_WORKER_WINDOW, name, *state).rowcount:
            registry.touch(tx, name)


def _storable(fact: str) -> str:
    """A path or a branch's name, which need be neither short nor valid Unicode."""
    text = fact.encode(errors="replace").decode()
    return text if len(text) <= _MAX_FACT_CHARACTERS else text[: _MAX_FACT_CHARACTERS - 1] + "…"


def _restore_profile(spool: Spool, name: str) -> None:
    # A failure here is no worse than a kill.
    with contextlib.suppress(AgentCommError), spool.write() as tx:
        if not is_live(tx.home, name):
            store.update_agent(tx, name, profile=profile(tx, name))
            tx.execute(store.DELETE_BRIDGE_NOTE, _tag(name))
            tx.execute(store.DELETE_OWN_STEPS, name)
            registry.touch(tx, name)
