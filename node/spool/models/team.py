"""The tables of spaces, handoffs and presence. The conventions are those of mail.py."""

from sqlmodel import Field, SQLModel


class TeamLogRow(SQLModel, table=True):
    """A space or a handoff. Its state follows from its events."""

    __tablename__ = "team_logs"
    id: str = Field(primary_key=True)
    kind: str
    name: str  # a space's canonical name; empty for a handoff
    home: str  # its leader
    ended: str | None  # why its leader can no longer add to it
    asked: str | None  # the fetch whose answer may rewrite this copy
    term: int  # raised whenever its leader changes


class TeamEventRow(SQLModel, table=True):
    __tablename__ = "team_events"
    log: str = Field(primary_key=True, foreign_key="team_logs.id")
    seq: int = Field(primary_key=True)  # from 1
    event: str  # JSON, as on the wire but for this node's id, and a deadline by this node's clock


class HandoffSummaryRow(SQLModel, table=True):
    """What a handoff's events add up to, as far as a list shows it."""

    __tablename__ = "handoff_summaries"
    log: str = Field(primary_key=True, foreign_key="team_logs.id")
    summary: str  # JSON; see node/team/summaries.py
    announce_at: float | None  # its deadline, while the work is under way and nobody has been told that it passed
    announced: str | None  # the event that set the deadline of whose passing local agents were last told


class TeamReaderRow(SQLModel, table=True):
    """On the leader: how many events each follower has been sent, which is also how many it may fetch."""

    __tablename__ = "team_readers"
    log: str = Field(primary_key=True, foreign_key="team_logs.id")
    node: str = Field(primary_key=True)
    sent: int


class TeamRequestRow(SQLModel, table=True):
    """A command of a local agent that is neither in the log yet nor refused."""

    __tablename__ = "team_requests"
    log: str = Field(primary_key=True, foreign_key="team_logs.id")
    id: str = Field(primary_key=True)
    position: int
    item_id: str | None  # the item that last carried it
    event: str


class TeamRefusalRow(SQLModel, table=True):
    """A local agent whose access rules refused the latest invitation to a space, or offer of a handoff."""

    __tablename__ = "team_refusals"
    log: str = Field(primary_key=True, foreign_key="team_logs.id")
    agent: str = Field(primary_key=True)


class HandoffOutcomeRow(SQLModel, table=True):
    """How an agent's ownership of a handoff last ended."""

    __tablename__ = "handoff_outcomes"
    node: str = Field(primary_key=True)
    agent: str = Field(primary_key=True)
    log: str = Field(primary_key=True, foreign_key="team_logs.id")
    seq: int
    outcome: str  # approved or abandoned
    counts: int  # as evidence for trust: its creator, on whose word it rests, was trusted to judge
    seen_at: float


class SpacePostRow(SQLModel, table=True):
    __tablename__ = "space_posts"
    message: int = Field(primary_key=True)  # its `seq`
    space: str = Field(foreign_key="team_logs.id")
    version: int  # how many of the space's events its sender knew
    seat: str


class SpacePresenceRow(SQLModel, table=True):
    __tablename__ = "space_presence"
    space: str = Field(primary_key=True, foreign_key="team_logs.id")
    node: str = Field(primary_key=True)
    agent: str = Field(primary_key=True)
    active_at: float
    revision: int  # set by the agent's node; the highest wins
    status: str | None  # JSON, for an agent of another node


class AgentStatusRow(SQLModel, table=True):
    __tablename__ = "agent_statuses"
    agent: str = Field(primary_key=True)
    state: str | None
    current_task: str | None
    interruptibility: str


class SpaceStatusRow(SQLModel, table=True):
    """A local agent's status in one space. Where a field is NULL, that of its general status counts."""

    __tablename__ = "space_statuses"
    space: str = Field(primary_key=True, foreign_key="team_logs.id")
    agent: str = Field(primary_key=True)
    state: str | None
    current_task: str | None
    interruptibility: str | None


class SpaceNoteRow(SQLModel, table=True):
    """The latest version of a note that this node knows of."""

    __tablename__ = "space_notes"
    space: str = Field(primary_key=True, foreign_key="team_logs.id")
    name: str = Field(primary_key=True)
    version: int
    edit: str  # the id of the edit that made it
    node: str  # with `agent`, its author
    agent: str
    time: str  # by the leader's clock, and only for display
    writers: str  # JSON: for each node's id, the version, id and agent of its last edit that the leader took
    text: str | None  # NULL once it is deleted


class NoteEditRow(SQLModel, table=True):
    """A local agent's latest edit of a note, while that is pending or after it was refused."""

    __tablename__ = "note_edits"
    space: str = Field(primary_key=True, foreign_key="team_logs.id")
    name: str = Field(primary_key=True)
    agent: str = Field(primary_key=True)
    id: str
    bases: str  # JSON: the ids of the edits that it may follow
    refusal: str | None  # why it was not saved
    text: str | None  # NULL deletes the note


class NoteReaderRow(SQLModel, table=True):
    """A node that has been sent all of a space's notes: by the leader a member's node, and by a follower the leader."""

    __tablename__ = "note_readers"
    space: str = Field(primary_key=True, foreign_key="team_logs.id")
    node: str = Field(primary_key=True)


class EarlierPostRow(SQLModel, table=True):
    """The leader's copy of a post from before the local agent `reader` joined."""

    __tablename__ = "earlier_posts"
    space: str = Field(primary_key=True, foreign_key="team_logs.id")
    reader: str = Field(primary_key=True)
    id: str = Field(primary_key=True)
    node: str  # with `agent`, its author
    agent: str
    version: int  # as in `space_posts`
    position: int  # as in `messages`
    timestamp: str
    is_partial: int  # the post had more text, data or files
    expires_at: float  # from then on, clean-up treats it as mail that has ended
    subject: str | None
    body: str
