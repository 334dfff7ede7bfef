"""The tables of who may read whose conversations. The conventions are those of mail.py."""

from sqlmodel import Field, SQLModel


class SupervisorRow(SQLModel, table=True):
    """A node that may read this one, or once might. The row outlasts `deny`, so that the node can be told again."""

    __tablename__ = "supervisors"
    node: str = Field(primary_key=True)
    allowed: int
    since: float


class SupervisedRow(SQLModel, table=True):
    """A node that has said that this one may read it. The row gives no right: that node judges each query."""

    __tablename__ = "supervised"
    node: str = Field(primary_key=True)
    since: float
