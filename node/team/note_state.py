"""A space's note, an edit of it, and what may follow what. No I/O.

Notes are kept beside the space's log, and only in their latest version. So edits cost the log nothing, and a joiner
is sent each note once.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.errors import InvalidInput
from agent_comm.node.team.events import node_ref

MAX_CHARACTERS = 16_000
MAX_NOTES = 100
# A deleted note keeps its name and version, so that neither a stale edit nor an old copy brings it back.
MAX_NAMES = 1000
MAX_WRITERS = 64
MAX_BASES = 16


@dataclass(frozen=True, slots=True)
class Edit:
    name: str
    by: AgentRef
    id: str
    bases: tuple[str, ...]
    """The edits that it may follow: the one that its agent read, and the agent's pending ones that it replaces."""
    text: str | None
    """None deletes the note."""
    refusal: str | None = None

    def to_wire(self) -> Json:
        return {"name": self.name, "agent": self.by.agent, "id": self.id, "bases": list(self.bases), "text": self.text}


class Writer(NamedTuple):
    """A node's last edit among those that led to a version."""

    version: int
    edit: str
    agent: str


@dataclass(frozen=True, slots=True)
class Note:
    """One version of a note. The defaults are those of a note that was never written."""

    name: str
    version: int = 0
    edit: str = ""
    by: AgentRef = field(default=node_ref(LOCAL))
    time: str = ""
    writers: dict[str, Writer] = field(default_factory=dict)
    """By node id, for the MAX_WRITERS nodes that wrote last."""
    text: str | None = None

    def after(self, edit: Edit, node_id: str, time: str) -> "Note":
        version = self.version + 1
        writers = self.writers | {node_id: Writer(version, edit.id, edit.by.agent)}
        latest = sorted(writers.items(), key=lambda entry: entry[1])
        return Note(self.name, version, edit.id, edit.by, time, dict(latest[-MAX_WRITERS:]), edit.text)

    def renumbered(self) -> "Note":
        return replace(self, version=self.version + 1)

    def has_taken(self, edit: Edit, node_id: str) -> bool:
        return node_id in self.writers and self.writers[node_id].edit == edit.id

    def lacks(self, edit: Writer, node_id: str) -> bool:
        """Whether a node's edit did not lead to this version, as can happen after a restore or a takeover."""
        if last := self.writers.get(node_id):
            return last != edit and last.version <= edit.version
        return len(self.writers) < MAX_WRITERS

    def to_wire(self, own_id: str) -> Json:
        by = {"node": self.by.node or own_id, "agent": self.by.agent}
        writers = {node: list(last) for node, last in self.writers.items()}
        head = {"name": self.name, "version": self.version, "edit": self.edit, "by": by, "time": self.time}
        return head | {"writers": writers, "text": self.text}


def checked_name(value: object) -> str:
    return names.canonical(validation.text(value, "The note's name"), "A note's name")


def checked_text(value: object) -> str:
    text = validation.text(value, "The note's text")
    if len(text) > MAX_CHARACTERS:
        cause = f"The text has {len(text):,} characters, and a note holds {MAX_CHARACTERS:,}."
        raise InvalidInput(f"{cause} Split it into several notes.", code="limit_exceeded")
    if not text.strip():
        raise InvalidInput("The note's text is empty. Give some text, or delete the note.")
    if "\0" in text:
        raise InvalidInput("The note's text has a NUL character, as binary data does. Remove it, or use base64.")
    return text
