"""A worker's last step: one line on what it is doing with a message or a handoff, or on why that has to wait.

A step is shown only while it is known to hold: a local one while its worker runs, and another node's for
LIFETIME_SECONDS after that node last said so. node/federation/step_events.py carries steps between nodes.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from agent_comm.node.agents import activity as activities
from agent_comm.node.agents import registry
from agent_comm.node.agents.activity import Activity
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.mail import store
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction

MAX_CHARACTERS = 200
# Of one node's workers. Beyond this, the oldest go.
MAX_STEPS = 1000
LIFETIME_SECONDS = 60.0


class StepReport(TypedDict, total=False):
    """The keys that a step adds to a delivery or a handoff."""

    activity: Activity | None
    step: str
    step_age_seconds: int


KEYS = tuple(StepReport.__annotations__)


class Step(NamedTuple):
    agent: str
    conversation: str
    message_id: str | None = None
    activity: Activity | None = None
    text: str = ""
    began_at: float = 0
    readers: str = ""

    @property
    def is_empty(self) -> bool:
        return not (self.activity or self.text)


def one_line(text: str) -> str:
    """An agent's text as one short line, with nothing in it that a terminal would act on."""
    start = "".join(c if c.isprintable() else " " for c in text[: 4 * MAX_CHARACTERS])
    line = " ".join(start.split())
    is_whole = len(line) <= MAX_CHARACTERS and len(start) == len(text)
    return line if is_whole else line[: MAX_CHARACTERS - 1] + "…"


def report(
    spool: Spool,
    agent: str,
    conversation: str,
    message_id: str | None,
    to: Sequence[AgentRef],
    activity: Activity | None,
    step: str,
) -> None:
    """Records a local worker's step on a message, on the handoff whose id is `conversation`, or on both.

    The relay tells the nodes of `to`. Without an activity no turn runs, and `step` says why mail waits, or is empty.
    """
    readers = " ".join(sorted({ref.node for ref in to} - {LOCAL}))
    with spool.write() as tx:
        name = registry.local_name(tx, agent)
        new = Step(name, conversation, message_id, activity, one_line(step), tx.now, readers)
        if new.is_empty:
            tx.execute(store.DELETE_STEP, LOCAL, name, conversation)
        else:
            row = tx.row(store.STEP, LOCAL, name, conversation)
            goes_on = row and (row["message_id"], row["activity"], row["text"]) == (message_id, activity, new.text)
            save(tx, LOCAL, new._replace(began_at=row["began_at"]) if row and goes_on else new)
        if readers:
            tx.ring(doorbell.RELAY)


def save(tx: Transaction, node: str, step: Step, revision: int = 0, confirmed_at: float | None = None) -> None:
    tx.execute(store.SAVE_STEP, node, *step, revision, confirmed_at)
    tx.execute(store.KEEP_LATEST_STEPS, node, MAX_STEPS)


def holds(db: Snapshot, row: Row) -> bool:
    if row["node"] == LOCAL:
        return activities.has_worker(db, row["agent"])
    return bool(abs(db.now - row["confirmed_at"]) < LIFETIME_SECONDS)


def _current(db: Snapshot, rows: list[Row]) -> list[Step]:
    found = (Step(*(row[field] for field in Step._fields)) for row in rows if holds(db, row))
    return [step for step in found if not step.is_empty]


def local(db: Snapshot) -> list[Step]:
    """The steps of the workers that run on this node."""
    return _current(db, db.rows(store.STEPS_OF_NODE, LOCAL))


def of_message(db: Snapshot, worker: AgentRef, id: str) -> StepReport:
    """A recipient's step on a message. The caller must check that its delivery has not ended."""
    return _report(db, db.rows(store.STEPS_ON_MESSAGE, *worker, id))


def of_conversation(db: Snapshot, workers: Sequence[AgentRef], conversation: str) -> StepReport:
    """The step in a conversation of the first of these agents that has one."""
    return _report(db, [row for worker in workers for row in db.rows(store.STEP, *worker, conversation)])


def _report(db: Snapshot, rows: list[Row]) -> StepReport:
    for step in _current(db, rows):
        return {"activity": step.activity, "step": step.text, "step_age_seconds": max(int(db.now - step.began_at), 0)}
    return {}


def drop_lapsed(tx: Transaction) -> None:
    for row in tx.rows(store.ALL_STEPS):
        if not holds(tx, row):
            tx.execute(store.DELETE_STEP, row["node"], row["agent"], row["conversation"])
