"""The tables behind reading an agent's state. The conventions are those of mail.py."""

from sqlmodel import Field, SQLModel


class StateShareRow(SQLModel, table=True):
    __tablename__ = "state_shares"
    agent: str = Field(primary_key=True)
    folder: str  # absolute; its links are resolved at each read
    readers: str  # a JSON list of [node, agent or "*"]; empty for everyone on member nodes
    files: str  # a JSON object: for each file that is shared by name, its path in the folder
    whole_pulse: int  # readers get all of pulse.json, and not only Bitcoin's keys


class StateQueryRow(SQLModel, table=True):
    """A query from another node that the relay has yet to answer."""

    __tablename__ = "state_queries"
    origin: str = Field(primary_key=True)
    id: str = Field(primary_key=True)
    arrived_at: float
    data: str  # the item's data, as JSON
    channel: str  # `state`, or `supervise`: every kind of query between nodes uses this table and the next


class StateAskRow(SQLModel, table=True):
    """A query that this node sent, and in time its result or refusal."""

    __tablename__ = "state_asks"
    id: str = Field(primary_key=True)
    node: str
    agent: str
    asker: str  # empty for one that acts as no agent
    question: str  # a JSON list: tool, path, repoRoot, and a shared file's name if it has one
    n: int
    asked_at: float
    good: int | None  # its result may be given again, as a stale answer
    error: str | None
    message: str | None
    result: str | None
    channel: str  # unless it is `state`, the columns from `agent` to `n` are empty


class StateTallyRow(SQLModel, table=True):
    """How far a long log has been counted. Losing a row only costs a new count."""

    __tablename__ = "state_tallies"
    file: str = Field(primary_key=True)  # device and inode, and the format unless it is the tick log's
    size: int
    modified_ns: str  # text, since a file's time can exceed 64 bits
    counted: int  # the offset of a line's end
    fingerprint: bytes  # a hash of the file's start and of the bytes before `counted`
    ticks: int  # its entries
    skipped: int
