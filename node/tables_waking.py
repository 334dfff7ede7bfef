"""The tables of windows/ and waking.py."""

from sqlmodel import Field, SQLModel


class WindowRow(SQLModel, table=True):
    """The window of an MCP client that last acted under each name."""

    __tablename__ = "windows"
    agent: str = Field(primary_key=True)
    client: str
    thread: str  # the client's id for the window's conversation; empty until the client has told it
    pid: int  # of the client's process; 0 once the window has moved to another name
    program: str  # that process's name
    folder: str
    claimed_at: float
    kind: str  # auto, headless, or named for `--agent NAME`
    activity: str | None  # working, idle or blocked
    repo: str | None
    branch: str | None
    closed: int  # the window has closed, though its client may keep its server and hooks running
    needs_brief: int  # its conversation was compacted by a client that takes no brief at that moment
    reserved_until: float | None  # a hook took the name, for a server that has not started yet
    subagents: int  # how many are running, in a client that does not mark their tool calls
    terminals: str | None  # JSON: the processes, one of which shows this window, where that is not the client's own
    paused_until: float | None  # no wakes, while it is not known whether the window has closed


class WindowHistoryRow(SQLModel, table=True):
    """The conversations that have had each automatic name, in order."""

    __tablename__ = "window_history"
    id: int = Field(primary_key=True)
    agent: str
    client: str
    thread: str
    after_seq: int  # the newest message when the conversation took the name
    details: str | None  # JSON: what it had registered when it lost the name


class WakeRow(SQLModel, table=True):
    """The wakes of the last hour, and each agent's latest by each way."""

    __tablename__ = "wakes"
    id: int = Field(primary_key=True)
    agent: str
    way: str  # see waking.Way
    newest: int  # the newest delivery that it told of
    returned_at: float  # the latest time at which one of those came back from a lapsed lease, or 0
    retry_at: float | None  # its turn was cut off, so its mail is announced again from then
    created_at: float
