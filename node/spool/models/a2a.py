"""The tables of A2A's callers and their messages. The conventions of mail.py hold here too."""

from sqlmodel import Field, SQLModel


class A2aCallerRow(SQLModel, table=True):
    __tablename__ = "a2a_callers"
    name: str = Field(primary_key=True)  # the local agent as which it writes
    token: str  # the id of its one token
    node: str  # these two are the agent that it calls
    agent: str
    salt: str  # random, and part of every id that is made from one of the caller's


class A2aMessageRow(SQLModel, table=True):
    """A caller's message. How its task stands is not stored, and follows from the mail."""

    __tablename__ = "a2a_messages"
    message: int = Field(primary_key=True)  # its `seq`
    caller: str = Field(foreign_key="a2a_callers.name")
    task: int  # the `seq` of the task's first message
    message_id: str  # these two are the ids by which the caller knows the message and its conversation
    context_id: str
