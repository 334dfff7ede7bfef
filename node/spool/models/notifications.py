"""The table of notifications. The conventions of mail.py hold here too."""

from sqlmodel import Field, SQLModel


class NotifyTargetRow(SQLModel, table=True):
    """A service through which a person is notified. Its URL is a secret, and is kept with the keys under `id`."""

    __tablename__ = "notify_targets"
    id: str = Field(primary_key=True)
    person: str = Field(foreign_key="persons.name")
    service: str  # Apprise's name for it
    show_mail: int
    link: str | None  # the relay's URL as the person's phone reaches it, if the person gave one
    created_at: float
    # The highest `id` and `updated_at` of the deliveries that it has been told of. Mail beyond either is new.
    last_delivery: int
    last_queued_at: float
    notified_at: float | None
    was_pressing: int  # whether the last notification was of a question or urgent mail
    streak: int  # notifications in a row that the person has not acted on
    succeeded_at: float | None  # unlike `notified_at`, a test counts
    failure: str | None  # a key of person/notify_failures.py or an HTTP status, until the next success
    failures: int
    failing_since: float | None
    failed_at: float | None
