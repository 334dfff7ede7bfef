"""The `tail` view: the mail and status changes after a cursor, for another node's `watch`.

The watcher keeps the cursor, so mail is neither lost nor repeated when either node sleeps or restarts. Statuses are
sampled, as for a local `watch`, into a journal that all watchers share and that lasts only while one is there.
"""

import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from msgspec import structs

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.mail import queries
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.monitor import store as monitor_store
from agent_comm.node.monitor import tail
from agent_comm.node.spool.database import Snapshot, Spool
from agent_comm.node.supervision import store, views, wire
from agent_comm.node.supervision.wire import Cursor, Request

_MAX_DELIVERIES = 5000
_MAX_STATUSES = 2000
_JOURNAL_SECONDS = 120.0


class _Journal:
    def __init__(self, db: Snapshot) -> None:
        self.id = os.urandom(8).hex()
        self.count = 0
        self._sampler = tail.StatusSampler(db)
        self._latest: deque[Delivery] = deque(maxlen=_MAX_STATUSES)

    def sample(self, db: Snapshot) -> None:
        changed = self._sampler.look(db)
        self._latest += changed
        self.count += len(changed)

    def after(self, count: int) -> tuple[list[Delivery], int]:
        """The changes that came after the first `count`, and how many more of them it no longer has."""
        dropped = self.count - len(self._latest)
        return list(islice(self._latest, max(count - dropped, 0), None)), max(dropped - count, 0)


@dataclass
class News:
    """A `wire.News` before it is encoded."""

    messages: list[Json]
    cursor: Cursor
    more: bool
    statuses: list[Json] = field(default_factory=list)
    missed_statuses: int = 0

    @property
    def is_worth_sending(self) -> bool:
        return bool(self.messages or self.statuses or self.missed_statuses)

    def encode(self) -> bytes:
        return wire.encode(vars(self) | {"cursor": wire.to_json(self.cursor)}, wire.News)


class Follower:
    """Only one thread may call `look`."""

    def __init__(self, spool: Spool, timer: Callable[[], float]) -> None:
        self._spool, self._timer = spool, timer
        self._journal: _Journal | None = None
        self._used_at = timer()

    def drop_unused_journal(self) -> None:
        if self._timer() - self._used_at > _JOURNAL_SECONDS:
            self._journal = None

    def look(self, request: Request, cursor: Cursor | None, arrived_at: float) -> News:
        """The news after a cursor. Without one, the news since the request's `age` before it arrived."""
        with self._spool.read() as db:
            directory = Directory(db)
            agent = request.agent and _agent(directory, *request.agent)
            messages, position, more = _mail_after(directory, _start(db, cursor, arrived_at - request.age), agent)
            newest = queries.delivery(db, position.delivery).message if more else db.value(store.NEWEST_MESSAGE)
            journal = (cursor.journal, cursor.status) if cursor else ()
            news = News(messages, Cursor(db.meta("epoch"), *position, newest, *journal), more)
            # A status never comes before its message.
            if request.statuses and not more:
                self._add_statuses(directory, news, agent)
            return news

    def _add_statuses(self, directory: Directory, news: News, agent: AgentRef | None) -> None:
        db, self._used_at = directory.db, self._timer()
        journal = self._journal = self._journal or _Journal(db)
        count = news.cursor.status if news.cursor.journal == journal.id else journal.count
        journal.sample(db)
        changed, news.missed_statuses = journal.after(count)
        shown = (d for d in changed if tail.concerns(d, agent) and views.is_shown(db, d.message))
        news.statuses = [tail.StatusChange.of(directory, d).to_dict() for d in shown]
        news.cursor = structs.replace(news.cursor, journal=journal.id, status=journal.count)


def _agent(directory: Directory, node: str, name: str) -> AgentRef:
    node = LOCAL if node == directory.id else node
    return AgentRef(node, directory.canonical_name(node, name))


def _start(db: Snapshot, cursor: Cursor | None, began_at: float) -> tail.Position:
    if cursor and cursor.epoch == db.meta("epoch"):
        return tail.Position(cursor.delivery, cursor.reported)
    # A restored spool gives out its deliveries' ids again. A message's `seq` is a time in microseconds, and moves on.
    after, since = (cursor.newest, 0.0) if cursor else (int(max(began_at, 0) * 1e6) - 1, began_at)
    first = db.value(store.FIRST_DELIVERY_AFTER, after, since)
    return tail.Position(first - 1 if first else db.value(monitor_store.NEWEST_DELIVERY))


def _mail_after(
    directory: Directory, position: tail.Position, agent: AgentRef | None
) -> tuple[list[Json], tail.Position, bool]:
    """As much of the mail after a position as one result takes, the position after that, and whether more may wait."""
    db, found, room = directory.db, [], views.Room()
    for count, (reached, d) in enumerate(tail.steps(db, position, agent), 1):
        position = reached
        if d and queries.has_text(db, d.message) and views.is_shown(db, d.message):
            found.append(room.take(views.mail(db, queries.load(directory, d), d)))
        if room.is_full or count == _MAX_DELIVERIES:
            return found, position, True
    return found, position, False
