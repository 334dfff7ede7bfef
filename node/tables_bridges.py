"""The tables for agents that live outside this node: those that hold a token, and those behind a bridge."""

from sqlmodel import Field, SQLModel


class McpTokenRow(SQLModel, table=True):
    __tablename__ = "mcp_tokens"
    id: str = Field(primary_key=True)  # the start of the digest, in hex
    digest: bytes  # SHA-256 of the token, which itself is stored nowhere
    agent: str  # or a slash and a scope, for a token that stands for no agent
    toolsets: str  # comma-separated; see tokens.py for a scope's
    created_at: float
    used_at: float | None


class BridgeNoteRow(SQLModel, table=True):
    """What a bridge must remember across a restart, such as the other side's id for a conversation."""

    __tablename__ = "bridge_notes"
    key: str = Field(primary_key=True)
    note: str  # a JSON object
    drop_at: float
