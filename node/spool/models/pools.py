"""The tables of a pool's node. The tasks and their assignments are rows of `deliveries`."""

from sqlmodel import Field, SQLModel


class PoolCountRow(SQLModel, table=True):
    """What one worker has done for one pool."""

    __tablename__ = "pool_counts"
    pool: str = Field(primary_key=True)
    node: str = Field(primary_key=True)
    agent: str = Field(primary_key=True)
    finished: int  # the tasks on which its ack counted
    returned: int  # those that it started, and gave back or lost
    updated_at: float


class PoolPauseRow(SQLModel, table=True):
    """A worker that gets no tasks for a while. The row outlasts its pause, so that the next one can be longer."""

    __tablename__ = "pool_pauses"
    node: str = Field(primary_key=True)
    agent: str = Field(primary_key=True)
    author: str = Field(primary_key=True)  # `agent@node` if only that sender's tasks are meant, or else empty
    seconds: float
    ends_at: float
    reason: str
