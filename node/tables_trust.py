"""The tables of names, trust and signals. node/tables.py says how they are used."""

from sqlmodel import Field, SQLModel


class AliasRow(SQLModel, table=True):
    """A later name of an agent. Its first name stays its key in every other table, and on the wire."""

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
