"""Which notification a target is owed, and recording how a send went. transports/notifier.py does the sending.

There is no queue of notifications. A target remembers how far it has been told of its person's inbox, and each
notification is made from what is unread beyond that. So mail that was read, answered or withdrawn meanwhile drops
out, and a failure or a crash loses nothing.
"""

import math
from dataclasses import dataclass, field

from agent_comm.node import liveness, validation
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail.messages import PRIORITIES
from agent_comm.node.person import notify_pacing, notify_targets, notify_text, notify_urls, page_links, store
from agent_comm.node.person.notify_failures import Explanation, Failure
from agent_comm.node.person.notify_pacing import News
from agent_comm.node.person.notify_targets import Target
from agent_comm.node.person.notify_text import Notification, Preview
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Snapshot, Spool, SpoolReader


@dataclass(frozen=True, slots=True)
class Outgoing:
    """A notification that is ready to send. A test has no `news`."""

    target: Target
    url: str | None = field(repr=False)
    notification: Notification
    news: News | None = None
    streak: int = 0


def due(spool: SpoolReader, id: str) -> Outgoing | float:
    """The notification to send to a target now, or else the seconds until one is due if no more mail comes."""
    with spool.read() as db:
        target = notify_targets.find(db, id)
        if target is None or (news := _news(db, target)) is None:
            return math.inf
        streak = notify_pacing.streak(target, bool(db.row(store.WAS_ACTED_ON, target.last_delivery)), db.now)
        if seconds := notify_pacing.wait(target, news, streak, db.now):
            return seconds
        previews = _previews(db, target) if target.show_mail else []
        notification = notify_text.of_news(news, base_url(db, target), previews)
        return Outgoing(target, notify_urls.load(db.home).get(id), notification, news, streak + 1)


def trial(db: Snapshot, target: Target) -> Outgoing:
    """A notification that only shows that the target works."""
    return Outgoing(target, notify_urls.load(db.home).get(target.id), notify_text.of_test(base_url(db, target)))


def base_url(db: Snapshot, target: Target) -> str | None:
    """Where the target's links lead, or None if the relay has no open port."""
    return target.link or page_links.phone_base(db)


def link_problem(db: Snapshot, target: Target) -> Explanation | None:
    """Why a phone cannot follow the target's links, if the running relay shows that."""
    if target.link or not liveness.relay_note(db.home):
        return None
    proxy = "Behind a proxy, add the URL again with --link ADDRESS."
    if (base := base_url(db, target)) is None:
        cause = "The relay runs with --no-listen, so notifications have no link."
        return Explanation(cause, "To answer from a phone, start it with an open port.")
    if page_links.is_loopback(base):
        cause = f"Links lead to {base}, which only this device can open."
        return Explanation(cause, f"For a phone, start the relay with a --host that it reaches. {proxy}")
    return None


def linked_thread(spool: SpoolReader, number: object) -> str:
    """The id of the conversation that a notification's link names by the number of a message."""
    with spool.read() as db:
        found: str | None = db.value(store.THREAD_OF_MAIL, validation.integer(number, "The link's number"))
    if found is None:
        raise AgentCommError("No person on this node has that message. Look in the inbox.", code="unknown_message")
    return found


def record(spool: Spool, sent: Outgoing, failure: Failure | None) -> None:
    id, news = sent.target.id, sent.news
    with spool.write() as tx:
        if failure:
            tx.execute(store.NOTE_FAILURE, tx.now, str(failure), id)
            return
        tx.execute(store.NOTE_SUCCESS, tx.now, id)
        if news:
            told = news.last_delivery, news.last_queued_at
            tx.execute(store.NOTE_NOTIFIED, *told, tx.now, news.is_pressing, sent.streak, id)
        else:
            # A test that works ends the back-off.
            tx.ring(doorbell.inbox(sent.target.person))


def _beyond(db: Snapshot, target: Target) -> tuple[str, float, int, float]:
    """The first parameters of the queries of new mail."""
    return target.person, db.now, target.last_delivery, target.last_queued_at


def _news(db: Snapshot, target: Target) -> News | None:
    news = News(*db.rows(store.NEWS, *_beyond(db, target), PRIORITIES.index("urgent"))[0])
    return news if news.count else None


def _previews(db: Snapshot, target: Target) -> list[Preview]:
    """The new mail that matters most: questions, then by priority, then the newest."""
    rows = db.rows(store.NEWS_PREVIEWS, *_beyond(db, target), notify_text.TEXT_CHARACTERS + 1, notify_text.MAX_PREVIEWS)
    address = Directory(db).address
    return [
        Preview(address(origin, sender) + " (guest)" * guest, subject or "", text or "")
        for origin, sender, guest, subject, text in rows
    ]
