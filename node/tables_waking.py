"""The tables of windows.py and waking.py."""

from sqlmodel import Field, SQLModel


class WindowRow(SQLModel, table=True):
    """Which window of an MCP client last took a name under `--agent auto`."""

    __tablename__ = "windows"
    agent: str = Field(primary_key=True)
    client: str
    thread: str  # the client's own id for the window, if one process serves several; else empty
    pid: int  # of the client's process
    program: str  # that process's name
    folder: str
    claimed_at: float


class WakeRow(SQLModel, table=True):
    """The wakes of the last hour, and each agent's latest."""

    __tablename__ = "wakes"
    id: int = Field(primary_key=True)
    agent: str
    sure: int  # 0 for a push, which the client may have dropped
    newest: int  # the newest delivery that it told of
    created_at: float
