"""When an agent is woken, that is, told by its MCP client that mail waits. Every rule for that is here.

A wake goes one of four ways: `stop`, as a turn ends; `tool`, after a tool call; `idle`, from a hook that waits between
turns; or `push`, as a notification from the MCP server. It leases nothing, so a lost wake loses no mail.

The rules:
- Unread mail wakes once. It wakes again if its lease runs out, or the turn that was to read it is cut off.
- It must be of a type that the agent's profile wakes for, and from a sender above tier 1. Its priority must be one that
  the agent lets interrupt it, unless the sender has tier 4 or more. A space's mail goes by its status in that space.
- Between tool calls, only high and urgent mail is announced.
- Mail that follows a wake which the agent has not acted on yet belongs to the same burst, and is announced only when a
  turn ends or BURST_SECONDS have passed.
- A client may silently drop a `push` or `tool` wake, so neither stands in for a wake by another way.
- An agent gets at most `[waking] per_hour` wakes in any hour.
"""

import itertools
import json
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

from agent_comm.node import liveness
from agent_comm.node.agents import bridged, profiles, registry, status, trust
from agent_comm.node.agents.store import window_row
from agent_comm.node.mail import frames, inbox
from agent_comm.node.mail.store import end_leases, expire_due
from agent_comm.node.settings import WakingSettings
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction
from agent_comm.node.wake import store
from agent_comm.node.wake.precheck import HIGH

Way = Literal["stop", "idle", "tool", "push"]
_RELIABLE: tuple[Way, ...] = ("stop", "idle")

BURST_SECONDS = 300.0
# The pause before a wake is repeated after a failed turn. It doubles with each further failure, up to BURST_SECONDS.
FIRST_RETRY_SECONDS = 5.0
# Whoever watches an inbox pauses this long before a wake: a burst is then counted whole, and an agent that is
# waiting in a poll takes its mail first.
LINGER_SECONDS = 0.5
_HOUR = 3600.0
# A notice states no type, but these team events wait for someone's decision.
_ASKING_EVENTS = {
    **dict.fromkeys(("offer", "pass", "reopen", "reassign", "invite"), "offer"),
    **dict.fromkeys(("submit", "recall", "overdue"), "request"),
}


@dataclass(frozen=True)
class Wake:
    id: int
    count: int
    way: Way
    notices: int = 0
    """How many of `count` are notices. The text gives no number for several, since a poll may fold them."""

    @property
    def text(self) -> str:
        """What the agent is told. Clients show it as the user's words, so nothing that a sender chose may be in it."""
        kind = "high-priority " if self.way == "tool" else ""
        if self.count == 1:
            return f"agent-comm: 1 {kind}message is waiting. Call comm_poll to read it."
        if self.notices <= 1:
            what = f"{self.count} {kind}messages"
        elif others := self.count - self.notices:
            what = f"{others} {kind}message{'s' * (others > 1)} and some notices"
        else:
            what = f"{kind}notices"
        return f"agent-comm: {what} are waiting. Call comm_poll to read them."


def waking_mail(db: Snapshot, name: str) -> list[int]:
    """The deliveries that may wake this agent, by id. Every way of waking asks here."""
    types = profiles.of(bridged.profile(db, name)).woken_by
    tier_of, status_in = cache(partial(trust.tier, db)), cache(partial(status.of, db, name))

    def wakes(mail: Row) -> bool:
        if mail["notice"]:
            tier = trust.GUEST if mail["guest"] else trust.MEMBER
        else:
            tier = tier_of(mail["origin"], mail["sender"])
        about = json.loads(mail["about"] or "{}")
        asks = "offer" if about.get("yours") else _ASKING_EVENTS.get(about.get("event"))
        kind = asks or frames.type_of(json.loads(mail["metadata"] or "{}"), mail["reply_to"])
        lowest = status_in(mail["space"]).lowest_priority
        return kind in types and tier > trust.GUEST and (mail["priority"] >= lowest or tier >= trust.TRUSTED)

    return [mail["id"] for mail in db.rows(store.UNREAD_WITH_SENDERS, db.now, name) if wakes(mail)]


def _heard(wakes: list[Row], way: Way, now: float) -> list[Row]:
    """The earlier wakes that the agent is taken to have heard, so that their mail needs no wake by this way."""
    heard: list[Row] = []
    for wake in wakes:
        retry_at = wake["retry_at"]
        # A turn that runs or has just ended shows that the model can be reached again, so it waits for no retry.
        if retry_at is not None and (way in ("stop", "tool") or not 0 < retry_at - now <= BURST_SECONDS):
            heard = []
        elif wake["way"] in (*_RELIABLE, way):
            heard.append(wake)
    return heard


def _due(db: Snapshot, name: str, way: Way) -> list[Row]:
    """The mail to announce, or none if no wake is due."""
    if way == "push" and liveness.is_live(db.home, _watching(name)):
        return []
    wakes = db.rows(store.WAKES, name)
    limit = db.settings.table("waking", WakingSettings()).per_hour
    if sum(abs(db.now - wake["created_at"]) < _HOUR for wake in wakes) >= limit:
        return []
    heard = _heard(wakes, way, db.now)
    newest, returned_at = (max((wake[mark] for wake in heard), default=0) for mark in ("newest", "returned_at"))
    parameters = db.now, name, HIGH if way == "tool" else 0, newest, returned_at
    # Asked every second while an agent is idle, so an inbox that it has been told of is not read again.
    if not db.row(store.HAS_NEWS, *parameters):
        return []
    may_wake = set(waking_mail(db, name))
    mail = [row for row in db.rows(store.UNREAD_WITH_NEWS, *parameters) if row["id"] in may_wake]
    in_burst = (
        way in ("idle", "push")
        and any(row["id"] == newest and not row["attempt"] for row in mail)
        and heard[-1]["retry_at"] is None
        and abs(db.now - heard[-1]["created_at"]) < BURST_SECONDS
    )
    return mail if any(row["is_news"] for row in mail) and not in_burst else []


def is_due(spool: Spool, agent: str, way: Way) -> bool:
    expire_due(spool)
    inbox.take_tasks(spool, agent)
    with spool.read() as db:
        return bool(_due(db, registry.local_name(db, agent), way))


def claim(spool: Spool, agent: str, way: Way) -> Wake | None:
    """Takes the wake that is due, which no other caller then gets. Pass it to the client, or `withdraw` it."""
    if not is_due(spool, agent, way):
        return None
    with spool.write() as tx:
        name = registry.local_name(tx, agent)
        if not (mail := _due(tx, name, way)):
            return None
        tx.execute(store.DELETE_OLD_WAKES, name, tx.now, _HOUR)
        returned_at = max(row["entered_at"] or 0 for row in mail)
        added = tx.execute(store.ADD_WAKE, name, way, max(row["id"] for row in mail), returned_at, tx.now)
        notices = tx.value(store.COUNT_NOTICES, json.dumps([row["id"] for row in mail]))
        return Wake(added.lastrowid or 0, len(mail), way, notices)


def cut_off(tx: Transaction, name: str, *, failed: bool) -> None:
    """Records that a turn failed or that its user stopped it, so the model may not have acted on the last wake.

    New mail wakes at once. What was announced already wakes again: soon after a failure, and only after BURST_SECONDS
    if the user stopped the turn. A failed turn also gives up the mail that it had polled, unless other readers may
    share its name.
    """
    if wakes := [wake for wake in reversed(tx.rows(store.WAKES, name)) if wake["way"] in _RELIABLE]:
        failures = len(list(itertools.takewhile(lambda wake: wake["retry_at"] is not None, wakes[1:10])))
        retry_at = tx.now + (min(FIRST_RETRY_SECONDS * 2**failures, BURST_SECONDS) if failed else BURST_SECONDS)
        tx.execute(store.RETRY_NO_LATER_THAN, retry_at, wakes[0]["id"])
    if failed and (window := window_row(tx, name)) and window["kind"] == "auto":
        end_leases(tx, name)


def withdraw(spool: Spool, wake: Wake) -> None:
    """Forgets a wake that never reached the client, so that its mail may wake the agent again."""
    with spool.write() as tx:
        tx.execute(store.DELETE_WAKE, wake.id)


def start_afresh(tx: Transaction, name: str) -> None:
    """Forgets what was announced, since a new window has heard none of it. The hourly limit runs on."""
    tx.execute(store.FORGET_ANNOUNCED, name)


def watch(spool: Spool, agent: str) -> liveness.LivenessLock:
    """The lock of the hook that waits for this agent's mail. Pushes pause meanwhile, and so do older hooks."""
    with spool.write() as tx:
        return liveness.LivenessLock(tx.home, _watching(registry.local_name(tx, agent)))


def watch_window(spool: Spool, key: str) -> liveness.LivenessLock:
    """The lock of the hook that waits for one window. A later hook of the same window supersedes it."""
    with spool.write() as tx:
        return liveness.LivenessLock(tx.home, _watching(f"window:{key}"))


def _watching(name: str) -> str:
    return f"watching:{name}"
