"""One event of a space or handoff. A command has the same shape, and becomes an event when the leader appends it."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.names import POSTMASTER
from agent_comm.node.team import baton

MAX_NOTE_CHARACTERS = 4000
MAX_AGENTS = 256

# The leader's own action, for agents whose node has left the mesh or refuses the log.
DROP = "drop"
# What a node does at its owner's word, as its agent POSTMASTER: it names the next leader, becomes the leader, or puts
# an agent in the place of one that was dropped.
MOVE, LEAD, REPLACE = NODE_ACTIONS = ("move", "lead", "replace")

# What agents are shown of a handoff's commands that are marked `take`. See reassigning.py.
RECALL, REASSIGN = "recall", "reassign"
_TAKING = {"cancel": RECALL, "reopen": REASSIGN}
_MESSAGE_ID = re.compile("msg_[0-9]{8}_[0-9]{6}_[0-9a-f]{16}")

# The fields that are alike in an Event and in its JSON
_PLAIN = ("time", "note", "proof", "baton", "space", "name", "open", "seat", "take", "guest", "person", "no_deadline")

# Gives the full address of an agent, from its node and its name.
AddressOf = Callable[[str, str], str]


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(8).hex()}"


@dataclass(frozen=True, slots=True)
class Event:
    action: str  # such as "join" or "accept"; its JSON key is `move`
    by: AgentRef
    whom: tuple[AgentRef, ...] = ()
    note: str = ""
    proof: str = ""
    baton: Json = field(default_factory=dict)
    space: str = ""  # the id of the space in which a handoff was offered
    name: str = ""
    open: bool = False
    seat: str = ""
    take: bool = False  # in `create`: joiners take the earlier posts. Older releases keep this field, too
    guest: bool = False  # set by the leader if `by` is on a guest node
    person: str = ""  # the address of the person who ran it on behalf of `by`, and only for display
    time: str = ""  # by the leader's clock, and only for display
    due_at: float | None = None  # the deadline that it sets, by this node's clock
    no_deadline: bool = False  # it removes the deadline
    id: str = field(default_factory=lambda: new_id("mv"))

    @property
    def is_by_node(self) -> bool:
        return self.by.agent == POSTMASTER

    @property
    def shown_action(self) -> str:
        return _TAKING.get(self.action, self.action) if self.take else self.action

    @property
    def sets_deadline(self) -> bool:
        return self.no_deadline or self.due_at is not None

    @property
    def has_files(self) -> bool:
        """Whether its id is that of a message. See handoff_files.py."""
        return bool(_MESSAGE_ID.fullmatch(self.id))

    @property
    def changed(self) -> list[str]:
        return [*self.baton, *["deadline"] * self.sets_deadline]

    def to_json(self) -> Json:
        """The stored form. It has LOCAL for this node's id, so it outlasts a change of keys."""
        return self._json(LOCAL) | ({} if self.due_at is None else {"due_at": self.due_at})

    def to_wire(self, own_id: str, now: float) -> Json:
        """The form in which it travels. Post it with `since`, so that the time on the way is taken off a deadline."""
        return self._json(own_id) | ({} if self.due_at is None else {"deadline": round(self.due_at - now, 3)})

    def _json(self, own_id: str) -> Json:
        by, *whom = ({"node": ref.node or own_id, "agent": ref.agent} for ref in (self.by, *self.whom))
        whole = {"by": by, "whom": whom, "id": self.id, "move": self.action} | {n: getattr(self, n) for n in _PLAIN}
        return {name: value for name, value in whole.items() if value}

    @classmethod
    def from_json(cls, own: Json) -> "Event":
        """Reads what this node's `to_json` wrote, unchecked. wire.py checks the events of other nodes."""
        by, *whom = (AgentRef(ref["node"], ref["agent"]) for ref in (own["by"], *own.get("whom", ())))
        plain = {name: own[name] for name in _PLAIN if name in own}
        if given := own.get("baton"):  # in the order that every other node shows
            plain["baton"] = {name: given[name] for name in baton.FIELDS if name in given}
        return cls(own["move"], by, tuple(whom), id=own["id"], due_at=own.get("due_at"), **plain)

    def to_dict(self, address_of: AddressOf) -> Json:
        """The event as a history lists it. With full addresses it reads the same on every node."""
        by, *to = (address_of(*ref) for ref in (self.by, *self.whom))
        if self.action == MOVE:
            to = [address.partition("@")[2] for address in to]
        plain = {name: getattr(self, name) for name in ("guest", "person", "seat", "note", "proof")}
        changed = self.changed if self.action != "offer" else []
        shown = {"move": self.shown_action, "by": by, "time": self.time, "to": to, **plain, "changed": changed}
        return {name: value for name, value in shown.items() if value}


def since(events: Iterable[Event], now: float) -> float | None:
    """The `since` of an item with these events. Only a deadline needs one."""
    return now if any(event.due_at is not None for event in events) else None


def node_ref(node: str) -> AgentRef:
    """How an event names a node."""
    return AgentRef(node, POSTMASTER)


def note(value: object, what: str = "The note") -> str:
    """Checks a note or a proof as an agent gives it."""
    text = "" if value is None else validation.text(value, what).strip()
    if len(text) > MAX_NOTE_CHARACTERS:
        cause = f"{what} has {len(text):,} characters; the limit is {MAX_NOTE_CHARACTERS:,}."
        raise InvalidInput(f"{cause} Send the rest as mail.", code="limit_exceeded")
    return text


def has_local(agents: list[AgentRef], name: str | None = None) -> bool:
    """Whether the local agent of this name is among the agents. Without a name, whether any local agent is."""
    return any(ref.node == LOCAL and name in (None, ref.agent) for ref in agents)


def not_allowed(text: str) -> AgentCommError:
    return AgentCommError(text, code="not_allowed")
