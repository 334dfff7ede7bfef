"""The tables of persons, their threads and questions. The conventions of mail.py hold here too."""

from sqlmodel import Field, SQLModel


class PersonRow(SQLModel, table=True):
    """A name that is or was a person's. The row outlasts `person remove`, so that no agent inherits the inbox."""

    __tablename__ = "persons"
    name: str = Field(primary_key=True)
    removed: int


class PersonThreadRow(SQLModel, table=True):
    """A conversation that a person has a part in. It lets an inbox be listed without reading the mail."""

    __tablename__ = "person_threads"
    person: str = Field(primary_key=True, foreign_key="persons.name")
    conversation: str = Field(primary_key=True)
    newest: int  # the `seq` of the last message from or to the person
    unread: int  # its deliveries to the person that are `queued`
    urgency: int  # 0 if none is; see mail/store.py


class ClosedQuestionRow(SQLModel, table=True):
    """A question that takes no more answers."""

    __tablename__ = "closed_questions"
    message: int = Field(primary_key=True, foreign_key="messages.seq")
    answer: int | None = Field(foreign_key="messages.seq")
    reason: str | None  # why it was withdrawn or dismissed; with neither, its answer is on another node
