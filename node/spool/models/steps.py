"""The table of workers' last steps. mail.py has the conventions."""

from sqlmodel import Field, SQLModel


class StepRow(SQLModel, table=True):
    """What a worker of any node is doing in one conversation."""

    __tablename__ = "steps"
    conversation: str = Field(primary_key=True)
    node: str = Field(primary_key=True)
    agent: str = Field(primary_key=True)
    message_id: str | None  # the message that it works on
    activity: str | None  # working, idle or blocked; null while no turn runs
    text: str  # if this is empty too, the row only keeps an older event from counting
    began_at: float
    readers: str  # of a local worker: the nodes to tell, with spaces between
    revision: int  # of a remote worker: the highest that its node has sent
    confirmed_at: float | None  # of a remote worker: when its node last said so
