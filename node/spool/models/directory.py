"""The tables of the directory's feeds, and of access rules. The conventions of mail.py hold here too."""

from sqlmodel import Field, SQLModel


class FeedRow(SQLModel, table=True):
    """The newest generation of one node's feed for one audience. Here `origin` is an id even for this node."""

    __tablename__ = "feeds"
    origin: str = Field(primary_key=True)
    audience: str = Field(primary_key=True)
    generation: int
    length: int  # how many records are here, from the first and with no gap
    urgent: int  # its length after the last record that was worth a call of its own
    size: int  # of those records, in characters
    applied: int  # how many of them have been opened and applied
    key: bytes | None
    # Only for this node's own feeds
    snapshot_size: int
    basis: str  # what the generation was started under; another starts when that changes
    readers: str  # JSON: by node, the id of the key to which the feed's key has been sealed


class FeedRecordRow(SQLModel, table=True):
    __tablename__ = "feed_records"
    origin: str = Field(primary_key=True)
    audience: str = Field(primary_key=True)
    seq: int = Field(primary_key=True)  # from 0
    signature: str
    text: str


class OwnEntryRow(SQLModel, table=True):
    """What this node's feeds last said of a local agent. Triggers keep a row for every agent."""

    __tablename__ = "own_entries"
    name: str = Field(primary_key=True)
    due_at: float | None  # when to compare it with the agent again
    checked_at: float  # it is also due if the clock is set back before this
    has_process: int  # it was live by a process, whose end nothing announces
    status: str  # empty until it is first compared
    last_seen: int
    size: int  # of the next two columns together; 0 if it is not listed
    entry: str | None  # JSON, less the status and last_seen; NULL if it is not listed
    details: str | None  # JSON: what only members are told


class RemoteDetailsRow(SQLModel, table=True):
    """What only members are told of another node's agent."""

    __tablename__ = "remote_details"
    node: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    generation: int  # of the feed that last listed it
    activity: str | None
    folder: str | None
    repo: str | None
    branch: str | None
    guests: str  # the ids of the restricted guests that may see it, separated by spaces


class MeshGrantRow(SQLModel, table=True):
    """A member's grant of a trust tier for the whole mesh. Of those about one agent, the highest version counts."""

    __tablename__ = "mesh_grants"
    node: str = Field(primary_key=True)
    agent: str = Field(primary_key=True)
    granter: str = Field(primary_key=True)  # an id, even for this node
    tier: int | None  # NULL takes earlier grants back
    version: int
    generation: int  # of the feed that last listed it


class AccessRuleRow(SQLModel, table=True):
    __tablename__ = "access_rules"
    agent: str = Field(primary_key=True)  # the local agent that is written to
    effect: str = Field(primary_key=True)  # allow or deny
    node: str = Field(primary_key=True)  # the sender's node, or `members` or `guests`
    sender: str = Field(primary_key=True)  # or `*`


class GuestShareRow(SQLModel, table=True):
    """A local agent that a restricted guest's admission names. Derived from the admissions."""

    __tablename__ = "guest_shares"
    agent: str = Field(primary_key=True)
    guest: str = Field(primary_key=True)
