"""An agent has the profile `bridge` only while a bridge answers for it. Kept any longer, it would never be woken."""

import contextlib
import json
import math
from collections.abc import Iterator

from agent_comm.crypto.encoding import dumps
from agent_comm.node import liveness
from agent_comm.node.agents import profiles, registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home
from agent_comm.node.spool.database import Snapshot, Spool


def _tag(name: str) -> str:
    """Names both the session that each bridge holds and the note of the agent's own profile."""
    return f"bridging:{name}"


def is_live(home: Home, name: str) -> bool:
    return liveness.is_live(home, _tag(name))


def profile(db: Snapshot, name: str) -> str | None:
    """The one that counts now, also after a bridge was killed before it could give the agent's own back."""
    stored = Directory(db).profile("", name)
    if stored != profiles.BRIDGE or is_live(db.home, name):
        return stored
    note = db.value("SELECT note FROM bridge_notes WHERE key = ?", _tag(name))
    return str(json.loads(note)["profile"]) if note else stored


@contextlib.contextmanager
def standing_in(spool: Spool, agent: str) -> Iterator[str]:
    """Registers the agent, and yields its key. The last of several bridges to end gives its profile back."""
    with contextlib.ExitStack() as held:
        name = held.enter_context(contextlib.closing(registry.attach(spool, agent))).agent
        with spool.write() as tx:
            if (own := Directory(tx).profile("", name)) != profiles.BRIDGE:
                note = dumps({"profile": own})
                tx.execute("INSERT OR REPLACE INTO bridge_notes VALUES (?, ?, ?)", _tag(name), note, math.inf)
            held.callback(_give_back, spool, name)
            held.enter_context(contextlib.closing(liveness.Session(tx.home, _tag(name))))
            registry.update(tx, name, None, None, None, None, profile=profiles.BRIDGE)
        yield name


def _give_back(spool: Spool, name: str) -> None:
    # A failure here is no worse than a kill.
    with contextlib.suppress(AgentCommError), spool.write() as tx:
        if not is_live(tx.home, name):
            tx.execute("UPDATE agents SET profile = ? WHERE name = ?", profile(tx, name), name)
            tx.execute("DELETE FROM bridge_notes WHERE key = ?", _tag(name))
            registry.touch(tx, name)
