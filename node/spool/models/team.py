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
