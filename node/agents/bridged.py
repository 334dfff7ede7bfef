"""Giving an agent the profile `bridge` only while a bridge answers for it, since that profile is never woken."""

import contextlib
import json
import math
from collections.abc import Iterator

from agent_comm.crypto.encoding import dumps
from agent_comm.node import liveness
from agent_comm.node.agents import profiles, registry, store
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home
from agent_comm.node.spool.database import Snapshot, Spool


def _tag(name: str) -> str:
    """The key of the liveness lock that each bridge holds, and of the note that keeps the agent's own profile."""
    return f"bridging:{name}"


def is_live(home: Home, name: str) -> bool:
    return liveness.is_live(home, _tag(name))


def profile(db: Snapshot, name: str) -> str | None:
    """The agent's effective profile, even if a bridge was killed before it could restore the agent's own."""
    stored = Directory(db).profile(LOCAL, name)
    if stored != profiles.BRIDGE or is_live(db.home, name):
        return stored
    note = db.value(store.BRIDGE_NOTE, _tag(name))
    return str(json.loads(note)["profile"]) if note else stored


@contextlib.contextmanager
def answering_for(spool: Spool, agent: str) -> Iterator[str]:
    """Registers the agent, and yields its canonical name. The last of its bridges to end restores its profile."""
    with contextlib.ExitStack() as held:
        name = held.enter_context(contextlib.closing(registry.attach(spool, agent))).agent
        with spool.write() as tx:
            if (own := Directory(tx).profile(LOCAL, name)) != profiles.BRIDGE:
                tx.execute(store.SAVE_BRIDGE_NOTE, _tag(name), dumps({"profile": own}), math.inf)
            held.callback(_restore_profile, spool, name)
            held.enter_context(contextlib.closing(liveness.LivenessLock(tx.home, _tag(name))))
            registry.update(tx, name, profile=profiles.BRIDGE)
        yield name


def _restore_profile(spool: Spool, name: str) -> None:
    # A failure here is no worse than a kill.
    with contextlib.suppress(AgentCommError), spool.write() as tx:
        if not is_live(tx.home, name):
            store.update_agent(tx, name, profile=profile(tx, name))
            tx.execute(store.DELETE_BRIDGE_NOTE, _tag(name))
            registry.touch(tx, name)
