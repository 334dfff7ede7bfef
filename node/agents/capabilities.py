"""Which agents have a capability, and how many of a pool's tasks each takes at once."""

import json
import re
from typing import NamedTuple

from agent_comm.node import names, validation
from agent_comm.node.agents import profiles, store
from agent_comm.node.agents.directory import AgentRef
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Snapshot

MAX_CHARACTERS = 128
# The key in an agent's metadata, which is how the number reaches other nodes
SLOTS = "slots"
MAX_SLOTS = 1000


class Capable(NamedTuple):
    ref: AgentRef
    slots: int
    last_seen: float | None
    """None if it has a process here, or shows as live on another node. 0 if it shows as offline there."""


def checked_slots(value: object) -> int:
    return validation.integer(value, "The number of slots", minimum=1, maximum=MAX_SLOTS)


def slots_in(value: object) -> int:
    """The slots that a value in metadata means. That is free text, in which a model may write 4 as "4" or 4.0."""
    number = re.fullmatch(r"([1-9][0-9]{0,17})(\.0)?", str(value).strip())
    return min(int(number[1]), MAX_SLOTS) if number else 1


@cached
def by_capability(db: Snapshot) -> dict[str, list[Capable]]:
    """The agents of member nodes that read their own mail, live or not, under each capability in its folded form."""
    found: dict[str, list[Capable]] = {}
    for node, name, listed, profile, slots, last_seen in db.rows(store.CAPABLE_AGENTS, f"$.{SLOTS}"):
        if profiles.of(profile).reads and profile != profiles.PERSON:
            capable = Capable(AgentRef(node, name), slots_in(slots), last_seen)
            for capability in dict.fromkeys(map(names.fold, json.loads(listed))):
                found.setdefault(capability, []).append(capable)
    return found


def has(db: Snapshot, name: str, capability: str) -> bool:
    """Whether a local agent has a capability, which is given in its folded form."""
    return capability in map(names.fold, json.loads(db.value(store.CAPABILITIES, name) or "[]"))


@cached
def has_any(db: Snapshot, name: str) -> bool:
    """Whether a local agent has a capability."""
    return db.row(store.CAPABILITIES, name) is not None
