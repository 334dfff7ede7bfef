"""One event of a space or handoff: who made which move. The same shape is stored and sent."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from agent_comm.crypto.encoding import Fields, Json
from agent_comm.crypto.errors import Refused
from agent_comm.node import names, validation
from agent_comm.node.agents.directory import AgentRef
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.mail import messages
from agent_comm.node.team import baton

NOTE_CHARACTERS = 4000
MAX_NAMED = 256

# The home's own move, for agents whose node has left the mesh or will not take the log.
DROP = "drop"


Show = Callable[[AgentRef], str]


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(8).hex()}"


@dataclass(frozen=True, slots=True)
class Event:
    move: str
    by: AgentRef
    whom: tuple[AgentRef, ...] = ()
    note: str = ""
    proof: str = ""
    baton: Json = field(default_factory=dict)
    space: str = ""
    """The id of the space in which a handoff was offered."""
    name: str = ""
    open: bool = False
    seat: str = ""
    take: bool = False
    guest: bool = False
    """The home's word that whoever made the move is on a guest node."""
    time: str = ""
    """By the home's clock, and only for display."""
    id: str = field(default_factory=lambda: new_id("mv"))

    def to_wire(self, me: str) -> Json:
        """`me` is this node's id, or empty for the stored form, which thus outlasts a change of keys."""
        by, *whom = ({"node": party.node or me, "agent": party.agent} for party in (self.by, *self.whom))
        plain = ("id", "move", "time", "note", "proof", "baton", "space", "name", "open", "seat", "take", "guest")
        wire = {"by": by, "whom": whom, **{name: getattr(self, name) for name in plain}}
        return {name: value for name, value in wire.items() if value}

    @classmethod
    def from_wire(cls, raw: object, me: str) -> "Event":
        def party(fields: Fields) -> AgentRef:
            node = fields.text("node", maximum=64)
            if me and not node.isalnum():
                raise Refused("An agent's node is not given by its id.")
            return AgentRef("" if node == me else node, names.canonical(fields.text("agent")))

        fields = Fields(raw)
        whom, name, seat, time = fields.values("whom"), *(fields.text(key, "") for key in ("name", "seat", "time"))
        if len(whom) > MAX_NAMED:
            raise Refused(f"A move names at most {MAX_NAMED} agents.")
        return cls(
            id=validation.label(fields.text("id"), "A move's id", 64),
            move=validation.label(fields.text("move"), "A move", 32),
            by=party(fields.object("by")),
            whom=tuple(dict.fromkeys(party(Fields(entry)) for entry in whom)),
            note=fields.text("note", "", maximum=NOTE_CHARACTERS),
            proof=fields.text("proof", "", maximum=NOTE_CHARACTERS),
            baton=baton.from_wire(fields.object("baton")),
            space=fields.text("space", "", maximum=64),
            name=name and names.display_name(name, "A space's name"),
            open=fields.flag("open"),
            seat=seat and names.canonical(seat, "A seat"),
            take=fields.flag("take"),
            guest=fields.flag("guest"),
            time=time and messages.utc_timestamp(time),
        )

    def to_dict(self, show: Show) -> Json:
        """As histories list it. With full addresses it reads the same on every node."""
        optional = {
            "to": [show(party) for party in self.whom],
            "guest": self.guest,
            "seat": self.seat,
            "note": self.note,
            "proof": self.proof,
            "changed": list(self.baton) if self.move != "offer" else [],
        }
        shown = {"move": self.move, "by": show(self.by), "time": self.time, **optional}
        return {name: value for name, value in shown.items() if value}


def note(value: object, what: str = "The note") -> str:
    text = "" if value is None else validation.text(value, what).strip()
    if len(text) > NOTE_CHARACTERS:
        raise InvalidInput(
            f"{what} has {len(text):,} characters; the limit is {NOTE_CHARACTERS:,}. Send the rest as mail.",
            code="limit_exceeded",
        )
    return text


def not_allowed(text: str) -> AgentCommError:
    return AgentCommError(text, code="not_allowed")
