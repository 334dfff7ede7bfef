"""The schemas of what other nodes send about teamwork. docs/internals/protocol-teamwork.md specifies them.

Only receiving imports this module, since msgspec would slow the start of a local post, a command or a hook.
"""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from agent_comm.crypto.encoding import MAX_INTEGER, Json
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.schema import UNICODE, Integer, Number, Text, convert
from agent_comm.node import names, validation
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.mail import messages
from agent_comm.node.team import baton, earlier_posts, note_state
from agent_comm.node.team.earlier_posts import MAX_POST_CHARACTERS, MAX_POSTS, MAX_SUBJECT_CHARACTERS, EarlierPost
from agent_comm.node.team.events import MAX_AGENTS, MAX_NOTE_CHARACTERS, MOVE, REPLACE, Event

_Id = Annotated[str, UNICODE, Meta(max_length=64)]
_Note = Annotated[str, UNICODE, Meta(max_length=MAX_NOTE_CHARACTERS)]
_BatonText = Annotated[str, UNICODE, Meta(max_length=baton.MAX_CHARACTERS)]
_BatonList = list[Annotated[str, UNICODE]]
_BATON_FIELDS = [(name, _BatonList if name in baton.LISTS else _BatonText, msgspec.UNSET) for name in baton.FIELDS]
_Baton = msgspec.defstruct("_Baton", _BATON_FIELDS)
_NAMED = {MOVE: 1, REPLACE: 2}
# Far below the largest integer, so that a term can always be raised
_Term = Annotated[int, Meta(ge=0, le=2**32)]
_NoteText = Annotated[str, UNICODE, Meta(max_length=note_state.MAX_CHARACTERS)]
# Far below the largest integer, so that a version can always be raised
_Version = Annotated[int, Meta(ge=0, le=2**48)]
# Negative once a deadline has passed
_Remaining = Annotated[float, Meta(ge=-MAX_INTEGER, le=MAX_INTEGER)]


class _Agent(Struct):
    node: _Id
    agent: Text

    def ref(self, own_id: str) -> AgentRef:
        if not self.node.isalnum():
            raise Refused("An agent's node is not given by its id.")
        return AgentRef(LOCAL if self.node == own_id else self.node, names.canonical(self.agent))


class _Event(Struct):
    id: Text
    move: Text
    by: _Agent
    whom: Annotated[list[_Agent], Meta(max_length=MAX_AGENTS)] = []
    note: _Note = ""
    proof: _Note = ""
    baton: Json = {}
    space: _Id = ""
    name: Text = ""
    open: bool = False
    seat: Text = ""
    take: bool = False
    guest: bool = False
    person: Text = ""
    time: Text = ""
    deadline: _Remaining | None = None
    no_deadline: bool = False


def _event(raw: Json, own_id: str, queued_at: float) -> Event:
    """`queued_at` is when its origin queued the item, by this node's clock."""
    given = convert(raw, _Event)
    checked: Json = {
        "id": validation.label(given.id, "An event's id", 64),
        "by": given.by.ref(own_id),
        "whom": tuple(dict.fromkeys(agent.ref(own_id) for agent in given.whom)),
        "baton": baton.within_limit(msgspec.to_builtins(convert(given.baton, _Baton))),
        "name": given.name and names.display_name(given.name, "A space's name"),
        "seat": given.seat and names.canonical(given.seat, "A seat"),
        "person": given.person and validation.label(given.person, "The person"),
        "time": given.time and messages.utc_timestamp(given.time),
        "due_at": None if given.deadline is None else queued_at + given.deadline,
    }
    if len(checked["whom"]) != _NAMED.get(given.move, len(checked["whom"])):
        raise Refused(f"A {given.move} names the wrong number of agents.")
    fields = msgspec.structs.asdict(given) | checked
    del fields["deadline"]
    return Event(validation.label(fields.pop("move"), "An event's action", 32), **fields)


class Request(Struct):
    log: Text
    event: Json
    age: Number = 0
    epoch: Text = ""  # the leader's, as the follower knew it

    def command(self, own_id: str, now: float) -> Event:
        return _event(self.event, own_id, now - self.age)


class Fetch(Struct):
    log: _Id


class LogPart(Struct):
    log: Text
    type: Text = ""
    epoch: Text = ""
    start: Integer = 0  # how many events stand before these
    previous: Text = ""  # the id of the last of those
    events: list[Json] = []
    answers: Text = ""  # the id of the fetch that this answers
    more: bool = False
    term: _Term = 0
    age: Number = 0

    def checked_events(self, own_id: str, now: float, *, from_guest: bool) -> list[Event]:
        """The events. A guest's word that a person ran one is dropped."""
        if self.start and not self.previous:
            raise Refused("A later part of a log does not name the event before it.")
        return [_event(raw | {"person": ""} if from_guest else raw, own_id, now - self.age) for raw in self.events]


class Claim(Struct):
    """Which node leads a log, as the item's origin has it."""

    log: _Id
    home: Annotated[str, Meta(pattern="^[0-9A-Za-z]{1,64}$")]
    term: _Term = 0
    last: _Id = ""  # the id of the last event in the origin's copy
    takeover: _Id = ""  # the id of the latest event in that copy by which a node took over


class _Status(Struct):
    state: Text | None = None
    current_task: Text | None = None
    interruptibility: Text | None = None


class Presence(Struct):
    space: Text
    version: Integer
    agent: Text
    revision: Integer
    status: _Status = msgspec.field(default_factory=_Status)
    age: Number = 0


class SpaceMark(Struct):
    """The field `space` of a post."""

    id: Text
    version: Integer
    age: Number = 0


class NoteEdit(Struct):
    space: _Id
    name: Text
    agent: Text
    id: _Id
    bases: Annotated[list[_Id], Meta(max_length=note_state.MAX_BASES)]
    text: _NoteText | None = None

    def checked(self, origin: str) -> note_state.Edit:
        by, id = AgentRef(origin, names.canonical(self.agent)), validation.label(self.id, "An edit's id")
        text = None if self.text is None else note_state.checked_text(self.text)
        return note_state.Edit(note_state.checked_name(self.name), by, id, tuple(self.bases), text)


class NoteCopy(Struct):
    space: _Id
    name: Text
    by: _Agent
    version: _Version = 0
    edit: _Id = ""
    time: Text = ""
    writers: Annotated[dict[_Id, tuple[_Version, _Id, Text]], Meta(max_length=note_state.MAX_WRITERS)] = {}
    text: _NoteText | None = None

    def checked(self, own_id: str) -> note_state.Note:
        name, time = note_state.checked_name(self.name), self.time and messages.utc_timestamp(self.time)
        writers = {node: note_state.Writer(v, id, names.canonical(by)) for node, (v, id, by) in self.writers.items()}
        return note_state.Note(name, self.version, self.edit, self.by.ref(own_id), time, writers, self.text)


class _EarlierPost(Struct):
    id: Text
    by: _Agent
    timestamp: Text
    version: Integer = 0
    position: Integer = 0
    partial: bool = False
    subject: Annotated[str, UNICODE, Meta(max_length=MAX_SUBJECT_CHARACTERS)] | None = None
    body: Annotated[str, UNICODE, Meta(max_length=MAX_POST_CHARACTERS)] = ""

    def checked(self, own_id: str) -> EarlierPost:
        id, time = validation.label(self.id, "A post's id"), messages.utc_timestamp(self.timestamp)
        place = self.version, self.position
        return EarlierPost(id, self.by.ref(own_id), *place, time, self.partial, self.subject, self.body)


class Welcome(Struct):
    space: _Id
    agent: Text
    posts: Annotated[list[Json], Meta(max_length=MAX_POSTS)] = []
    omitted: Integer = 0
    joined: bool = False

    def checked(self, own_id: str) -> earlier_posts.Welcome:
        posts = [convert(post, _EarlierPost).checked(own_id) for post in self.posts]
        return earlier_posts.Welcome(names.canonical(self.agent), posts, self.omitted, self.joined)
