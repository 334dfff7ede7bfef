"""The table of permission requests."""

from sqlmodel import Field, SQLModel


class PermissionRequestRow(SQLModel, table=True):
    """A question of this node whose answer is for the program that asked. The row goes when that wait ends."""

    __tablename__ = "permission_requests"
    message: int = Field(primary_key=True, foreign_key="messages.seq")
