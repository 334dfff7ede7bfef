"""The tables of aliases, trust, windows, wakes, tokens and secrets. The conventions of mail.py hold here too."""

from sqlmodel import Field, SQLModel


class AliasRow(SQLModel, table=True):
    """A later name of an agent. Every other table, and the wire, keep its canonical name."""

    __tablename__ = "aliases"
    alias: str = Field(primary_key=True)
    node: str = Field(primary_key=True)
    name: str


class TrustRow(SQLModel, table=True):
    """The row whose agent is empty counts the mail of all of a guest node's low-tier agents."""

    __tablename__ = "trust"
    node: str = Field(primary_key=True)
    agent: str = Field(primary_key=True)
    granted: int | None  # the tier that a person has fixed
    acked: int  # counted only as far as it matters
    hour_began: float  # these two are its rate
    sent: int


class FloodRow(SQLModel, table=True):
    """An hour in which an agent broke its rate limit."""

    __tablename__ = "floods"
    node: str = Field(primary_key=True)
    agent: str = Field(primary_key=True)
    hour_began: float = Field(primary_key=True)


class SignalSourceRow(SQLModel, table=True):
    __tablename__ = "signal_sources"
    name: str = Field(primary_key=True)
    digest: bytes  # of its token
    address: str  # the only one that it can write to
    created_at: float
    used_at: float | None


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
    kind: str  # auto, headless, named for `--agent NAME`, or worker for a bridge that has no client's window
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
    way: str  # stop, idle, tool or push; see wake/policy.py
    newest: int  # the newest delivery that it announced
    returned_at: float  # the latest time at which one of those came back from a lapsed lease, or 0
    retry_at: float | None  # its turn was cut off, so its mail is announced again from then
    created_at: float


class McpTokenRow(SQLModel, table=True):
    __tablename__ = "mcp_tokens"
    id: str = Field(primary_key=True)  # the start of the digest, in hex
    digest: bytes  # SHA-256 of the token, which itself is stored nowhere
    agent: str  # or a slash and a scope, for a token that stands for no agent
    toolsets: str  # comma-separated; for a dashboard token that lapses, link or visit
    created_at: float
    used_at: float | None
    label: str | None  # of a visit, the browser that signed in


class BridgeNoteRow(SQLModel, table=True):
    """What a bridge must remember across a restart, such as the other side's id for a conversation."""

    __tablename__ = "bridge_notes"
    key: str = Field(primary_key=True)
    note: str  # a JSON object
    drop_at: float


class NonceRow(SQLModel, table=True):
    """A nonce that has been used, kept until its request's timestamp would be refused anyway."""

    __tablename__ = "nonces"
    agent: str = Field(primary_key=True)
    digest: bytes = Field(primary_key=True)  # of the nonce, which may be any text
    drop_at: float


class SecretUseRow(SQLModel, table=True):
    __tablename__ = "secret_uses"
    fingerprint: str = Field(primary_key=True)  # a hash of the agent's name and one of its secrets
    used_at: float


class ImportedRow(SQLModel, table=True):
    """What an import has brought, so that a second one does not bring back what has been removed since."""

    __tablename__ = "imported"
    kind: str = Field(primary_key=True)  # agent or secret
    name: str = Field(primary_key=True)  # the agent's name, or the secret's fingerprint
