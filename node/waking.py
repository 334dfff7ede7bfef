"""When an agent is told that mail waits. A wake leases nothing, so one that is lost loses no mail.

The rules:
- Only unread mail wakes, and each message at most once.
- It must be of a type that the agent's profile wakes for, and from a sender above tier 1. Its priority must be one that
  the agent lets interrupt it, unless the sender has tier 4 or more.
- Mail that follows a wake which the agent has not acted on yet belongs to the same burst, and is told of only when a
  turn ends or BURST_SECONDS have passed.
- A push may be dropped without a word, so it never stands in for a wake by a hook.
- An agent gets a limited number of wakes in any hour.
"""

import json
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

from agent_comm.node import bridging, frames, profiles, registry, sessions, trust
from agent_comm.node.glance import UNREAD
from agent_comm.node.spool import Row, Snapshot, Spool, Transaction
from agent_comm.node.team import status

# At the end of a turn; by a hook that waits after it; by a notification from the MCP server
Way = Literal["stop", "idle", "push"]

BURST_SECONDS = 300.0
# Whoever watches an inbox pauses this long before a wake: a burst is then counted whole, and an agent that is
# waiting in a poll takes its mail first.
GATHER_SECONDS = 0.5
_HOUR = 3600.0
# A notice states no type, but these are of moves that wait for someone's decision.
_ASKING_EVENTS = {**dict.fromkeys(("offer", "pass", "reopen", "invite"), "offer"), "submit": "request"}


@dataclass(frozen=True)
class WakingSettings:
    per_hour: int = 60


@dataclass(frozen=True)
class Wake:
    id: int
    count: int

    @property
    def text(self) -> str:
        """Clients show this as the user's own words, so nothing that a sender chose may be in it."""
        if self.count == 1:
            return "agent-comm: 1 message is waiting. Call comm_poll to read it."
        return f"agent-comm: {self.count} messages are waiting. Call comm_poll to read them."


def _type(mail: Row) -> str:
    asks = _ASKING_EVENTS.get(json.loads(mail["about"] or "{}").get("event"))
    return asks or frames.type_of(json.loads(mail["metadata"] or "{}"), mail["reply_to"])


def waking_mail(db: Snapshot, name: str) -> list[int]:
    """The deliveries that may wake this agent, by id. Every way of waking asks here."""
    types, lowest = profiles.of(bridging.profile(db, name)).woken_by, status.of(db, name).lowest_priority
    tier_of = cache(partial(trust.tier, db))

    def wakes(mail: Row) -> bool:
        if mail["notice"]:
            tier = trust.GUEST if mail["guest"] else trust.MEMBER
        else:
            tier = tier_of(mail["origin"], mail["sender"])
        return _type(mail) in types and tier > trust.GUEST and (mail["priority"] >= lowest or tier >= trust.TRUSTED)

    unread = db.rows(
        f"""SELECT d.id, d.priority, m.origin, m.sender, m.notice, m.guest, m.reply_to, m.metadata,
            CASE WHEN m.notice THEN m.payload_data END AS about
        FROM deliveries d JOIN messages m ON m.seq = d.message WHERE {UNREAD} AND d.agent = ?2""",
        *(db.now, name),
    )
    return [mail["id"] for mail in unread if wakes(mail)]


def _due(db: Snapshot, name: str, way: Way) -> list[int]:
    """The mail to tell of, if a wake is due."""
    if way == "push" and sessions.is_live(db.home, _watching(name)):
        return []
    wakes = db.rows("SELECT way != 'push' AS sure, newest, created_at FROM wakes WHERE agent = ? ORDER BY id", name)
    limit = db.settings.table("waking", WakingSettings()).per_hour
    if sum(abs(db.now - wake["created_at"]) < _HOUR for wake in wakes) >= limit:
        return []
    wakes = [wake for wake in wakes if wake["sure"] or way == "push"]
    told = max((wake["newest"] for wake in wakes), default=0)
    # Asked every second while an agent is idle, so an inbox that it has been told of is not read again.
    if not db.row(f"SELECT 1 FROM deliveries d WHERE {UNREAD} AND d.agent = ?2 AND d.id > ?3", db.now, name, told):
        return []
    mail = waking_mail(db, name)
    in_burst = way != "stop" and told in mail and abs(db.now - wakes[-1]["created_at"]) < BURST_SECONDS
    return mail if max(mail, default=0) > told and not in_burst else []


def is_due(spool: Spool, agent: str, way: Way) -> bool:
    with spool.read() as db:
        return bool(_due(db, registry.local_name(db, agent), way))


def claim(spool: Spool, agent: str, way: Way) -> Wake | None:
    """The wake that is due, which no other caller gets. Pass it on, or `withdraw` it."""
    if not is_due(spool, agent, way):
        return None
    with spool.write() as tx:
        name = registry.local_name(tx, agent)
        if not (mail := _due(tx, name, way)):
            return None
        tx.run(
            """DELETE FROM wakes WHERE agent = ?1 AND abs(?2 - created_at) >= ?3
            AND id NOT IN (SELECT max(id) FROM wakes WHERE agent = ?1 GROUP BY way)""",
            *(name, tx.now, _HOUR),
        )
        added = tx.run(
            "INSERT INTO wakes (agent, way, newest, returned_at, created_at) VALUES (?, ?, ?, 0, ?)",
            *(name, way, max(mail), tx.now),
        )
        return Wake(added.lastrowid or 0, len(mail))


def withdraw(spool: Spool, wake: Wake) -> None:
    """It never reached the client, so its mail may wake the agent again."""
    with spool.write() as tx:
        tx.run("DELETE FROM wakes WHERE id = ?", wake.id)


def start_afresh(tx: Transaction, name: str) -> None:
    """A new window has heard nothing of what an earlier one was told. The hourly limit runs on."""
    tx.run("UPDATE wakes SET newest = 0 WHERE agent = ?", name)


def watch(spool: Spool, agent: str) -> sessions.Session:
    """Held by the hook that waits for this agent's mail. Pushes pause meanwhile, and an older hook is superseded."""
    with spool.write() as tx:
        return sessions.Session(tx.home, _watching(registry.local_name(tx, agent)))


def _watching(name: str) -> str:
    return f"watching:{name}"
