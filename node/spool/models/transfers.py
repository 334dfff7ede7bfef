"""The tables of transfers, in which long mail and files cross between nodes. mail.py has the conventions."""

from sqlmodel import Field, SQLModel


class TransferRow(SQLModel, table=True):
    """A message that crosses as a transfer or, if it is from another node, has done so."""

    __tablename__ = "transfers"
    message: int = Field(primary_key=True, foreign_key="messages.seq")
    id: str
    key: bytes | None  # kept only by the origin
    size: int  # of the head and the files together
    head_size: int
    head_sha256: str


class TransferProgressRow(SQLModel, table=True):
    """What this node, as the origin, knows that a holder has of a transfer."""

    __tablename__ = "transfer_progress"
    message: int = Field(primary_key=True, foreign_key="transfers.message")
    destination: str = Field(primary_key=True)
    holder: str = Field(primary_key=True)  # the destination itself, a hub, or NATS
    segments: bytes  # a bit for each, lowest first
    error: str | None  # why no more get there


class IncomingRow(SQLModel, table=True):
    """A transfer that is arriving here or, at a hub, is held for another node. Its segments are in a file."""

    __tablename__ = "incoming"
    seq: int = Field(primary_key=True)
    origin: str
    id: str
    destination: str
    size: int
    priority: int
    key: bytes | None  # a hub has none
    drop_at: float
    error: str | None  # why it cannot be stored now


class WaitingItemRow(SQLModel, table=True):
    """A message item that is applied once its transfer is whole."""

    __tablename__ = "waiting_items"
    transfer: int = Field(primary_key=True, foreign_key="incoming.seq")
    agent: str = Field(primary_key=True)
    item: str  # JSON, as it came
    sent_at: float  # when its `ttl` began to run
    sent_uptime: str | None  # the same moment, as node/uptime.py stamps it
