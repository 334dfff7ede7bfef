"""Collecting one result for each task of a `map`. mapping.py sends the tasks.

The rules:
- A task's result is its first reply. In a pool that is the first of the worker whose ack counted, so it waits for the
  ack. A reply counts even if it was read before or has expired, which is how a second run gives it again.
- A task that failed, expired or was cancelled has that as its result.
- A task is *doubtful* if it is acknowledged without a reply, or if its TTL has ended with no word from its node. It is
  given up at the timeout, or without one once nothing has come for GRACE_SECONDS.
- A look costs the same however many tasks are open. New mail leads to its task, and other endings are found by
  sweeping a part of the tasks at a time.
"""

import math
import time
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any, Literal, NamedTuple

from agent_comm.crypto.encoding import dumps
from agent_comm.node.agents.directory import Directory
from agent_comm.node.mail import inbox, pooling, queries
from agent_comm.node.mail import store as mail_store
from agent_comm.node.mail.delivery import Delivery, addressed
from agent_comm.node.mail.messages import Message
from agent_comm.node.names import POSTMASTER
from agent_comm.node.pools import store
from agent_comm.node.spool.database import Snapshot, Spool
from agent_comm.node.spool.doorbell import Doorbell

Outcome = Literal["replied", "failed", "expired", "cancelled", "no_reply", "unconfirmed", "timeout"]

GRACE_SECONDS = 30.0

_RESULTS_AT_ONCE = 100
_SWEPT_AT_ONCE = 1000
_SWEEP_SECONDS = 0.25
# An ack rings no doorbell for the task's sender, so one that should follow a reply is looked for this often.
_ACK_LOOK_SECONDS = 0.05


@dataclass(frozen=True, slots=True, kw_only=True)
class Result(Message):
    """The reply to one task of a `map`, whose id is `reply_to`. If there is none, `error` says why."""

    index: int
    """The task's place among the bodies, from 0."""
    task: str
    """The task's body."""
    outcome: Outcome
    error: str | None
    earlier_run: bool
    """Whether an earlier run sent the task."""

    def to_dict(self) -> dict[str, Any]:
        reply = {"error": self.error, "reply_to": self.reply_to} if self.error else Message.to_dict(self)
        own = {"index": self.index, "task": self.task, "outcome": self.outcome, "earlier_run": self.earlier_run}
        return own | reply


class Task(NamedTuple):
    place: int
    body: str
    id: str
    is_earlier: bool


class _State(NamedTuple):
    """How a task stands. The outcome is `timeout` while it is open."""

    delivery: Delivery
    outcome: Outcome
    error: str | None = None
    reply: Delivery | None = None
    is_doubtful: bool = False


def _state(directory: Directory, agent: str, task: Task) -> _State:
    db = directory.db
    d = addressed(queries.deliveries(db, task.id))[0]
    if reply := _reply(db, agent, task.id, d):
        if queries.has_text(db, reply.message):
            return _State(d, "replied", reply=reply)
        return _State(d, "no_reply", "A clean-up has removed its reply.")
    if d.status == "acked":
        reader = directory.address(*pooling.parse_ref(d.holder)) if d.holder else directory.address(d.node, d.agent)
        return _State(d, "no_reply", f"{reader} acknowledged it, and no reply has come.", is_doubtful=True)
    if d.is_cancelled:
        return _State(d, "cancelled", "It was cancelled.")
    if d.status == "failed":
        return _State(d, "failed", d.last_error or "Its reader gave it back each time.")
    if d.status == "expired":
        return _State(d, "expired", "Its TTL ended before it was acknowledged.")
    if d.status == "unconfirmed" or (d.node and d.expires_at < db.now):
        return _State(d, "unconfirmed", "Its node has not said what became of it.", is_doubtful=True)
    return _State(d, "timeout", "It has not ended yet.")


def _reply(db: Snapshot, agent: str, id: str, task: Delivery) -> Delivery | None:
    if queries.choices(db, task.message):
        return queries.recorded_answer(db, task.message, agent)
    if not pooling.is_pool(task.agent):
        return queries.first_reply_kept(db, id, agent)
    if task.status == "acked" and task.holder:
        return queries.first_reply_kept(db, id, agent, pooling.parse_ref(task.holder))
    return None


def is_open(directory: Directory, agent: str, task: Task) -> bool:
    return _state(directory, agent, task).outcome in ("timeout", "unconfirmed")


def needs_retry(directory: Directory, agent: str, task: Task) -> bool:
    """Whether a task has ended without a reply. One that was acknowledged a moment ago may yet get it."""
    state = _state(directory, agent, task)
    if state.is_doubtful and state.outcome == "no_reply":
        return abs(directory.db.now - state.delivery.updated_at) >= GRACE_SECONDS
    return state.outcome not in ("replied", "timeout")


class Collector:
    """Call `look` until `is_done`, and in between wait on the `bell` for `pause` seconds. Iterating does that."""

    def __init__(self, spool: Spool, agent: str, tasks: list[Task], last_delivery: int, timeout: float | None) -> None:
        self._spool = spool
        self._agent = agent
        self._last_delivery = last_delivery
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._open = {task.id: task for task in tasks}
        # Ids in order: those to examine next, those to sweep, and among these the ones whose reply waits for its ack
        self._due = OrderedDict.fromkeys(task.id for task in tasks if task.is_earlier)
        self._swept = OrderedDict.fromkeys(self._open)
        self._answered: OrderedDict[str, None] = OrderedDict()
        self._doubtful: dict[str, None] = {}
        self._given_up: set[str] = set()
        self._news_at = self._sweep_at = -math.inf
        self._is_over = False

    def __iter__(self) -> Iterator[Result]:
        with self.bell() as bell:
            while not self.is_done:
                yield from self.look()
                bell.wait(self.pause)

    def bell(self) -> Doorbell:
        return inbox.bell(self._spool, self._agent)

    @property
    def is_done(self) -> bool:
        return not self._open

    @property
    def pause(self) -> float:
        if self._due or self.is_done:
            return 0
        left = min(self._sweep_at, self._deadline) - time.monotonic()
        return max(min(left, _ACK_LOOK_SECONDS if self._answered else left), 0)

    def look(self) -> list[Result]:
        """Returns some of the results that have come, and acknowledges their replies. It does not wait."""
        mail_store.expire_due(self._spool)
        with self._spool.read() as db:
            if not self._due:
                self._find_due(db)
            directory, count = Directory(db), min(len(self._due), _RESULTS_AT_ONCE)
            ids = [self._due.popitem(last=False)[0] for _ in range(count)]
            found = [result for id in ids if (result := self._examine(directory, self._open[id]))]
        if unread := [result.id for result, is_unread in found if is_unread]:
            with self._spool.write() as tx:
                for reply in queries.of_messages(tx, "", unread, self._agent).values():
                    mail_store.change(tx, reply, Delivery.read)
        return [result for result, _ in found]

    def _find_due(self, db: Snapshot) -> None:
        now = time.monotonic()
        if now >= self._deadline:
            self._is_over = True
            self._due.update(dict.fromkeys(self._open))
            return
        self._read_new_mail(db)
        self._sweep(db, self._answered)
        if now >= self._sweep_at:
            # Endings come in runs, as when all tasks expire, so a sweep that found one is followed by the next at once.
            self._sweep_at = now + _SWEEP_SECONDS * (not self._sweep(db, self._swept))
        if not self._due and self._deadline == math.inf and abs(db.now - self._news_at) >= GRACE_SECONDS:
            self._given_up.update(self._doubtful)
            self._due.update(self._doubtful)

    def _read_new_mail(self, db: Snapshot) -> None:
        rows = db.rows(store.ANSWERED_AFTER, self._last_delivery, self._agent, _SWEPT_AT_ONCE)
        self._last_delivery = rows[-1][0] if len(rows) == _SWEPT_AT_ONCE else db.value(store.LAST_DELIVERY)
        for id in (id for _, id in rows if id in self._open):
            self._due[id] = self._answered[id] = None
            self._news_at = db.now

    def _sweep(self, db: Snapshot, turn: OrderedDict[str, None]) -> bool:
        """Marks those of the next tasks in `turn` that have ended as due, and returns whether there were any."""
        if not (ids := list(islice(turn, _SWEPT_AT_ONCE))):
            return False
        for id in ids:
            turn.move_to_end(id)
        ended = db.rows(store.ENDED_TASKS, dumps(ids), self._deadline == math.inf, db.now)
        self._due.update((id, None) for (id,) in ended)
        return bool(ended)

    def _examine(self, directory: Directory, task: Task) -> tuple[Result, bool] | None:
        """The task's result, if it has one, and whether that is a reply which is not acknowledged yet."""
        state, id = _state(directory, self._agent, task), task.id
        is_waited_for = state.outcome == "timeout" or (state.is_doubtful and id not in self._given_up)
        # With a timeout, a task of which there is no word is waited for like any open one.
        is_pending = state.outcome == "timeout" or (state.outcome == "unconfirmed" and self._deadline < math.inf)
        if is_pending and not self._is_over:
            self._swept[id] = None
            self._doubtful.pop(id, None)
            self._given_up.discard(id)
            return None
        self._swept.pop(id, None)
        self._answered.pop(id, None)
        if is_waited_for and not self._is_over:
            since = state.delivery.updated_at if state.outcome == "no_reply" else directory.db.now
            self._doubtful[id], self._news_at = None, max(self._news_at, since)
            return None
        self._doubtful.pop(id, None)
        del self._open[id]
        return _result(directory, task, state), bool(state.reply and state.reply.status != "acked")


def _result(directory: Directory, task: Task, state: _State) -> Result:
    message = queries.load(directory, state.reply or state.delivery)
    if state.reply:
        parts = {field.name: getattr(message, field.name) for field in fields(Message)}
    else:
        parts = {name: getattr(message, name) for name in ("priority", "timestamp", "conversation_id", "ttl_hours")}
        parts |= dict.fromkeys(("subject", "payload_type", "payload_data"))
        parts |= {"id": task.id, "from_agent": POSTMASTER, "to_agent": message.from_agent, "body": "", "notice": True}
    parts |= {"reply_to": task.id, "index": task.place, "task": task.body, "earlier_run": task.is_earlier}
    return Result(**parts, outcome=state.outcome, error=state.error)
