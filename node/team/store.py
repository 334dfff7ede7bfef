"""This package's SQL. The state of a space or handoff is what its stored events add up to."""

import json
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from agent_comm.crypto.encoding import dumps
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.mail.queries import IS_RECEIVED, NOT_CLOSED
from agent_comm.node.spool.database import Snapshot, Transaction
from agent_comm.node.team.events import DROP, LEAD, MOVE, NODE_ACTIONS, Event
from agent_comm.node.team.handoff_state import FINISHED, Handoff
from agent_comm.node.team.note_state import Edit, Note, Writer
from agent_comm.node.team.space_state import Space

State = TypeVar("State", bound=Space | Handoff)

KINDS: dict[str, type[Space | Handoff]] = {Space.KIND: Space, Handoff.KIND: Handoff}

ADD_EVENT = "INSERT INTO team_events VALUES (?, ?, ?)"
SET_OUTCOME = "INSERT OR REPLACE INTO handoff_outcomes VALUES (?, ?, ?, ?, ?, ?, ?)"
HAS_NAMESAKE = "SELECT 1 FROM team_logs WHERE name = ? AND id != ?"
DROP_QUEUED_ITEMS = "DELETE FROM outbox WHERE node = ? AND stream = ? AND kind = ?"
SET_LEADER = "UPDATE team_logs SET home = ?, term = ?, ended = NULL, asked = NULL WHERE id = ?"

IS_REFUSED = "SELECT 1 FROM team_refusals WHERE log = ? AND agent = ?"
REFUSERS = "SELECT agent FROM team_refusals WHERE log = ?"
ADD_REFUSAL = "INSERT OR IGNORE INTO team_refusals VALUES (?, ?)"
DELETE_REFUSAL = "DELETE FROM team_refusals WHERE log = ? AND agent = ?"

# ?4 is the event that set the deadline. One that has been announced is not announced again.
SET_SUMMARY = """INSERT INTO handoff_summaries VALUES (?1, ?2, ?3, NULL)
    ON CONFLICT (log) DO UPDATE SET summary = ?2, announce_at = CASE WHEN announced IS NOT ?4 THEN ?3 END"""
UNSUMMARISED = "SELECT id FROM team_logs WHERE kind = 'handoff' AND id NOT IN (SELECT log FROM handoff_summaries)"
_LATEST_HANDOFFS = """SELECT id FROM team_logs l WHERE kind = 'handoff'
    ORDER BY (SELECT max(rowid) FROM team_events WHERE log = l.id) DESC LIMIT"""
# ?1 is a local agent and ?2 a state, or NULL for any. A handoff without a summary passes both tests.
SUMMARIES = f"""SELECT id, home, ended, summary, EXISTS (SELECT 1 FROM team_requests r WHERE r.log = l.id),
        EXISTS (SELECT 1 FROM team_refusals r WHERE r.log = l.id AND r.agent = ?1)
    FROM team_logs l LEFT JOIN handoff_summaries s ON s.log = l.id
    WHERE kind = 'handoff' AND (?3 < 0 OR id IN ({_LATEST_HANDOFFS} ?3)) AND (summary IS NULL OR (
        (?1 IS NULL OR ?1 IN (SELECT value FROM json_each(summary, '$.readers')))
        AND (?2 IS NULL OR json_extract(summary, '$.state') = ?2)))
    ORDER BY l.rowid DESC"""
PASSED_DEADLINES = "SELECT log FROM handoff_summaries WHERE announce_at <= ? LIMIT ?"
SET_ANNOUNCED = "UPDATE handoff_summaries SET announce_at = NULL, announced = ? WHERE log = ?"
# Changes whenever a log's events or pending commands do, or it ends
REVISION = """SELECT ended, (SELECT event FROM team_events WHERE log = ?1 ORDER BY seq DESC LIMIT 1),
        (SELECT count(*) FROM team_events WHERE log = ?1), (SELECT group_concat(id) FROM team_requests WHERE log = ?1)
    FROM team_logs WHERE id = ?1"""

# On the leader
FOLLOWERS = "SELECT node FROM team_readers WHERE log = ?"
DELETE_FOLLOWERS = "DELETE FROM team_readers WHERE log = ?"
SENT_COUNT = "SELECT sent FROM team_readers WHERE log = ? AND node = ?"
SET_SENT_COUNT = "INSERT OR REPLACE INTO team_readers VALUES (?, ?, ?)"
DELETE_FOLLOWER = "DELETE FROM team_readers WHERE log = ? AND node = ?"

# On a follower. A request is a local agent's command that the leader has neither appended nor refused.
LAST_REQUEST_POSITION = "SELECT max(position) FROM team_requests WHERE log = ?"
ADD_REQUEST = "INSERT OR IGNORE INTO team_requests VALUES (?, ?, ?, NULL, ?)"
SET_REQUEST_ITEM = "UPDATE team_requests SET item_id = ? WHERE log = ? AND id = ?"
REQUEST_IS_QUEUED = "SELECT 1 FROM team_requests r JOIN outbox o USING (item_id) WHERE r.log = ? AND r.id = ?"
ITEM_IS_QUEUED = "SELECT 1 FROM outbox WHERE node = ? AND item_id = ?"
SHIFT_REQUESTS = "UPDATE team_requests SET position = position + ? WHERE log = ?"
DELETE_REQUEST = "DELETE FROM team_requests WHERE log = ? AND id = ?"
DELETE_REQUESTS = "DELETE FROM team_requests WHERE log = ?"
SET_FETCH = "UPDATE team_logs SET asked = ? WHERE id = ?"
SET_ENDED = "UPDATE team_logs SET ended = ?, asked = NULL WHERE id = ?"
DELETE_EVENTS_AFTER = "DELETE FROM team_events WHERE log = ? AND seq > ?"
DELETE_OUTCOMES_AFTER = "DELETE FROM handoff_outcomes WHERE log = ? AND seq > ?"

# The nodes that still lack events of a log or mail of its conversation, and whether a hub holds all that they lack
IN_TRANSIT = """SELECT node, min(is_held) FROM (
    SELECT node, EXISTS (SELECT 1 FROM relayed WHERE item = seq) AS is_held FROM outbox
        WHERE node IN (SELECT id FROM peers WHERE admitted) AND stream = ?1
    UNION ALL SELECT d.node, d.status = 'relayed' FROM messages m CROSS JOIN deliveries d ON d.message = m.seq
        WHERE m.conversation_id = ?1 AND m.conversation_id != m.id AND d.status IN ('outbound', 'relayed')
        AND (?2 IS NULL OR m.sender = ?2) AND d.node IN (SELECT id FROM peers WHERE admitted))
    GROUP BY node"""

PRESENCE = "SELECT active_at, revision, status FROM space_presence WHERE space = ? AND node = ? AND agent = ?"
SET_ACTIVE = """INSERT INTO space_presence VALUES (?1, ?2, ?3, ?4, 0, NULL)
    ON CONFLICT (space, node, agent) DO UPDATE SET active_at = max(min(active_at, ?5), ?4)"""
SET_NEWER_STATUS = """UPDATE space_presence SET revision = ?1, status = ?2
    WHERE space = ?3 AND node = ?4 AND agent = ?5 AND revision < ?1"""
SET_LOCAL_STATUS = "INSERT OR REPLACE INTO agent_statuses VALUES (?, ?, ?, ?)"
SET_SPACE_STATUS = "INSERT OR REPLACE INTO space_statuses VALUES (?, ?, ?, ?, ?)"
DELETE_SPACE_STATUS = "DELETE FROM space_statuses WHERE space = ? AND agent = ?"

NOTE_NAMES = "SELECT name FROM space_notes WHERE space = ? AND text IS NOT NULL ORDER BY name"
# How many notes other than ?2 there are, and how many with the deleted ones. Pending ones count.
COUNT_OTHER_NOTES = """SELECT count(DISTINCT iif(is_live, name, NULL)), count(DISTINCT name) FROM (
    SELECT name, text IS NOT NULL AS is_live FROM space_notes WHERE space = ?1
    UNION ALL SELECT name, text IS NOT NULL FROM note_edits WHERE space = ?1 AND refusal IS NULL) WHERE name != ?2"""
DELETE_EDIT = "DELETE FROM note_edits WHERE space = ? AND name = ? AND agent = ?"
TRIM_REFUSED_EDITS = """DELETE FROM note_edits WHERE rowid IN (SELECT rowid FROM note_edits
    WHERE space = ? AND agent = ? AND refusal IS NOT NULL ORDER BY rowid DESC LIMIT -1 OFFSET ?)"""
DROP_QUEUED_NOTE = f"{DROP_QUEUED_ITEMS} AND json_extract(content, '$.name') = ?"
DROP_QUEUED_EDIT = f"{DROP_QUEUED_NOTE} AND json_extract(content, '$.agent') = ?"
NOTE_READERS = "SELECT node FROM note_readers WHERE space = ?"
IS_NOTE_READER = f"{NOTE_READERS} AND node = ?"
ADD_NOTE_READER = "INSERT INTO note_readers VALUES (?, ?)"
DELETE_NOTE_READERS = "DELETE FROM note_readers WHERE space = ?"
DELETE_NOTE_READER = f"{DELETE_NOTE_READERS} AND node = ?"
FORGET_NOTE_READER = "DELETE FROM note_readers WHERE node = ?"

# The posts to all of the space ?1 from before its event ?2, among the messages after ?3, less any that was cancelled
# or is not due by ?4. Without ?3, this node's copies of earlier posts count too.
_OWN_BEFORE = """FROM space_posts p JOIN messages m ON m.seq = p.message
    WHERE p.space = ?1 AND p.version < ?2 AND p.message > ?3 AND p.seat = '' AND NOT EXISTS (SELECT 1 FROM deliveries d
        WHERE d.message = m.seq AND (d.cancel IS NOT NULL OR d.status = 'cancelled' OR d.not_before > ?4))"""
_COPIES_BEFORE = """FROM earlier_posts e WHERE space = ?1 AND version < ?2 AND NOT ?3
    AND NOT EXISTS (SELECT 1 FROM messages WHERE id = e.id)"""
COUNT_POSTS_BEFORE = f"SELECT (SELECT count(*) {_OWN_BEFORE}) + (SELECT count(DISTINCT id) {_COPIES_BEFORE})"
# The latest ?7, with the subject cut to ?5 and the body to ?6
POSTS_BEFORE = f"""SELECT m.id AS id, m.origin AS node, m.sender AS agent, p.version AS version, m.position AS position,
        m.timestamp, ifnull(length(m.subject), 0) > ?5 OR length(m.body) > ?6 OR m.attachments IS NOT NULL
            OR m.payload_data IS NOT NULL AS is_partial,
        substr(m.subject, 1, ?5) AS subject, substr(m.body, 1, ?6) AS body
    FROM (SELECT p.* {_OWN_BEFORE} AND NOT m.cleaned ORDER BY p.version DESC, m.position DESC LIMIT ?7) p
        JOIN messages m ON m.seq = p.message
    UNION SELECT id, node, agent, version, position, timestamp, is_partial, subject, body {_COPIES_BEFORE}
    ORDER BY version DESC, position DESC, id DESC LIMIT ?7"""
HAS_POST = """SELECT 1 FROM messages m WHERE id = ?1 AND ((origin = '' AND sender = ?2)
    OR EXISTS (SELECT 1 FROM deliveries WHERE message = m.seq AND node = '' AND agent = ?2))"""
ADD_EARLIER_POST = "INSERT OR IGNORE INTO earlier_posts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
TRIM_EARLIER_POSTS = """DELETE FROM earlier_posts WHERE rowid IN (SELECT rowid FROM earlier_posts
    WHERE space = ? AND reader = ? ORDER BY version DESC, position DESC LIMIT -1 OFFSET ?)"""
EARLIER_POSTS = "SELECT * FROM earlier_posts WHERE space = ?1 AND (?2 IS NULL OR reader = ?2) GROUP BY id"

POST = "SELECT p.*, l.name FROM space_posts p JOIN team_logs l ON l.id = p.space WHERE message = ?"
# Every node that holds the same posts lists them in the same order. The clocks in `position` decide only that.
LATEST_POSTS = f"""SELECT m.seq, p.version, m.position, m.origin, m.sender
    FROM space_posts p JOIN messages m ON m.seq = p.message
    WHERE p.space = ?1 AND NOT m.cleaned AND (?2 IS NULL OR (m.origin = '' AND m.sender = ?2)
        OR EXISTS (SELECT 1 FROM deliveries d
            WHERE d.message = m.seq AND d.node = '' AND d.agent = ?2 AND {IS_RECEIVED}))
    ORDER BY p.version DESC, m.position DESC, m.id DESC LIMIT ?3"""

# For the brief. In the last three queries, ?1 is a local agent and ?2 the time.
NTH_NEWEST_MESSAGE = "SELECT seq FROM messages ORDER BY seq DESC LIMIT 1 OFFSET ?"
QUEUED_MAIL = """SELECT message FROM deliveries WHERE node = '' AND status = 'queued' AND agent = ?1
    AND ifnull(available_at, 0) <= ?2 AND expires_at > ?2 ORDER BY priority DESC, place, position"""
LEASED_MAIL = """SELECT message, lease_until > ?2 AS held,
    attempt < max_attempts AND expires_at > ?2 AND cancel IS NULL AS returns
    FROM deliveries INDEXED BY deliveries_due
    WHERE due_at IS NOT NULL AND status = 'leased' AND node = '' AND agent = ?1"""
_IS_ANSWER = f"""NOT r.notice AND EXISTS (
    SELECT 1 FROM deliveries d WHERE d.message = r.seq AND d.node = '' AND d.agent = ?1 AND {IS_RECEIVED})"""
# As for a sender that waits for its reply, a message that joins the question's conversation answers it too,
# unless the question has choices. A handoff's files ask nothing.
OPEN_QUESTIONS = f"""SELECT m.seq FROM messages m CROSS JOIN deliveries d ON d.message = m.seq
    WHERE m.seq > ?3 AND m.sender = ?1 AND m.origin = '' AND m.reply_to IS NULL AND NOT m.notice
    AND m.address != '*' AND m.address NOT LIKE '#%'
    AND NOT EXISTS (SELECT 1 FROM team_logs l WHERE l.id = m.conversation_id AND m.attachments IS NOT NULL)
    AND d.expires_at > ?2 AND d.status NOT IN ('failed', 'expired', 'unconfirmed', 'cancelled')
    AND d.pool IS NULL AND d.cancel IS NULL
    AND CASE WHEN m.choices IS NOT NULL THEN {NOT_CLOSED}
        ELSE NOT EXISTS (SELECT 1 FROM messages r WHERE r.reply_to = m.id AND {_IS_ANSWER})
        AND NOT EXISTS (SELECT 1 FROM messages r WHERE r.conversation_id = m.id AND r.conversation_id != r.id
            AND r.reply_to IS NULL AND {_IS_ANSWER}) END
    ORDER BY m.seq DESC"""


@dataclass
class Log(Generic[State]):
    id: str
    leader: str
    state: State
    events: list[Event]
    ended: str | None = None  # why the leader can no longer add to it
    fetch_id: str | None = None  # the outstanding fetch, whose answer may rewrite this copy
    term: int = 0  # raised whenever the leader changes

    @property
    def is_finished(self) -> bool:
        return isinstance(self.state, Handoff) and self.state.state in FINISHED

    @property
    def next_leader(self) -> str | None:
        """The node to which it is moving, until that node leads."""
        return None if (node := self.named_leader) == self.leader else node

    @property
    def named_leader(self) -> str | None:
        """The node that the latest move names, unless a node has taken the lead since."""
        last = next((event for event in reversed(self.events) if event.action in (MOVE, LEAD)), None)
        return last.whom[0].node if last and last.action == MOVE else None

    @property
    def takeover(self) -> Event | None:
        """The latest event by which a node took it over from a leader that was gone."""
        return next((event for event in reversed(self.events) if event.action == LEAD and event.take), None)

    @property
    def needs_moves(self) -> bool:
        """Whether only a node with the feature MOVES can follow it."""
        return any(event.action in NODE_ACTIONS for event in self.events)

    def has(self, event_id: str) -> bool:
        return any(event.id == event_id for event in self.events)


def replay(kind: type[State], events: list[Event]) -> State:
    state = kind()
    for event in events:
        state.apply(event)
    return state


def _events(db: Snapshot, sql: str, id: str) -> list[Event]:
    return [Event.from_json(json.loads(row[0])) for row in db.rows(sql, id)]


def _find(db: Snapshot, kind: type[Space | Handoff] | None, where: str, *parameters: Any) -> list[Log[Any]]:
    """The logs of one kind, or of both with the spaces first, that meet a condition. The oldest comes first."""
    of_kind, found = f"kind = '{kind.KIND}' AND" if kind else "", []
    for row in db.rows(f"SELECT * FROM team_logs WHERE {of_kind} {where} ORDER BY kind DESC, rowid", *parameters):
        events = _events(db, "SELECT event FROM team_events WHERE log = ? ORDER BY seq", row["id"])
        state = replay(KINDS[row["kind"]], events)
        found.append(Log(row["id"], row["home"], state, events, row["ended"], row["asked"], row["term"]))
    return found


def get(db: Snapshot, id: str, kind: type[Space | Handoff] | None = None) -> Log[Any] | None:
    return next(iter(_find(db, kind, "id = ?", id)), None)


def led_by(db: Snapshot, node: str, kind: type[Space | Handoff] | None = None) -> list[Log[Any]]:
    return _find(db, kind, "home = ?", node)


def naming_node(db: Snapshot, node: str) -> list[Log[Any]]:
    """The logs in which another node, or an agent of it, appears."""
    return _find(db, None, "EXISTS (SELECT 1 FROM team_events WHERE log = id AND instr(event, ?))", dumps(node))


def followed_by(db: Snapshot, node: str) -> list[Log[Any]]:
    return _find(db, None, "id IN (SELECT log FROM team_readers WHERE node = ?)", node)


def naming(db: Snapshot, kind: type[Space | Handoff], agent: str) -> list[Log[Any]]:
    """The logs that name a local agent, less those that have ended or whose last event closed them."""
    where = """ended IS NULL AND EXISTS (SELECT 1 FROM team_events WHERE log = id AND instr(event, ?))
        AND (SELECT json_extract(event, '$.move') FROM team_events WHERE log = id ORDER BY seq DESC LIMIT 1)
            NOT IN ('approve', 'cancel')"""
    return _find(db, kind, where, dumps({"node": LOCAL, "agent": agent}))


def spaces(db: Snapshot, *, ended_too: bool = False) -> list[Log[Space]]:
    return _find(db, Space, "(? OR ended IS NULL)", ended_too)


def spaces_named(db: Snapshot, name: str, *, or_id: bool = False) -> list[Log[Space]]:
    return _find(db, Space, "? IN (name, id)" if or_id else "name = ?", name)


def spaces_with_presence(db: Snapshot, agent: str) -> list[Log[Space]]:
    return _find(db, Space, "id IN (SELECT space FROM space_presence WHERE node = '' AND agent = ?)", agent)


def spaces_without_reader(db: Snapshot, node: str) -> list[Log[Space]]:
    """The spaces that a node leads or follows, and whose notes it has not been sent."""
    where = """(home = ?1 OR id IN (SELECT log FROM team_readers WHERE node = ?1))
        AND id NOT IN (SELECT space FROM note_readers WHERE node = ?1)"""
    return _find(db, Space, where, node)


def recent_spaces(db: Snapshot, limit: int) -> list[Log[Space]]:
    """The spaces in which local agents were most recently active."""
    recent = "SELECT space FROM space_presence WHERE node = '' GROUP BY 1 ORDER BY max(active_at) DESC LIMIT ?"
    return _find(db, Space, f"id IN ({recent})", limit)


def handoffs_among(db: Snapshot, ids: list[str]) -> list[Log[Handoff]]:
    return [log for id in ids for log in _find(db, Handoff, "id = ?", id)]


def submitted_or_naming(db: Snapshot, agent: str, limit: int) -> list[Log[Handoff]]:
    """The latest handoffs that may be submitted, or that name a local agent, less those that are over."""
    last = "SELECT {} FROM team_events WHERE log = l.id {} ORDER BY seq DESC LIMIT 1"
    move = last.format("json_extract(event, '$.move') m", "AND m NOT IN (SELECT value FROM json_each(?4))")
    where = f"""id IN (SELECT id FROM team_logs l WHERE kind = ?1 AND ended IS NULL AND CASE ({move})
            WHEN 'submit' THEN 1 WHEN 'approve' THEN 0 WHEN 'cancel' THEN 0
            ELSE EXISTS (SELECT 1 FROM team_events WHERE log = l.id AND instr(event, ?2)) END
        ORDER BY ({last.format("rowid", "")}) DESC LIMIT ?3)"""
    ref = dumps({"node": LOCAL, "agent": agent})
    return _find(db, Handoff, where, Handoff.KIND, ref, limit, dumps([DROP, *NODE_ACTIONS]))


def pending(db: Snapshot, log: Log[Any]) -> list[Event]:
    """The commands of local agents that wait for the leader's answer, in order. None waits while it has ended."""
    if log.ended:
        return []
    return _events(db, "SELECT event FROM team_requests WHERE log = ? ORDER BY position, rowid", log.id)


def set_leader(tx: Transaction, log: Log[Any], leader: str, term: int) -> None:
    """Gives a log another leader, which brings it back if it had ended."""
    log.leader, log.term, log.ended, log.fetch_id = leader, term, None, None
    tx.execute(SET_LEADER, leader, term, log.id)
    tx.execute(DELETE_FOLLOWERS, log.id)
    tx.execute(DELETE_NOTE_READERS, log.id)


def add(tx: Transaction, kind: type[State], id: str, leader: str, name: str) -> Log[State]:
    tx.execute("INSERT INTO team_logs (id, kind, name, home) VALUES (?, ?, ?, ?)", id, kind.KIND, name, leader)
    return Log(id, leader, replay(kind, []), [])


def _notes(db: Snapshot, where: str, *parameters: str) -> list[Note]:
    rows = db.rows(f"SELECT * FROM space_notes WHERE {where} ORDER BY name", *parameters)
    return [
        Note(name, version, edit, AgentRef(node, agent), time, _writers(writers), text)
        for _, name, version, edit, node, agent, time, writers, text in rows
    ]


def _writers(stored: str) -> dict[str, Writer]:
    return {node: Writer(*last) for node, last in json.loads(stored).items()}


def notes(db: Snapshot, space: str) -> list[Note]:
    """A space's notes, with the deleted ones."""
    return _notes(db, "space = ?", space)


def note(db: Snapshot, space: str, name: str) -> Note:
    return next(iter(_notes(db, "space = ? AND name = ?", space, name)), Note(name))


def save_note(tx: Transaction, space: str, note: Note) -> None:
    row = space, note.name, note.version, note.edit, *note.by, note.time, dumps(note.writers), note.text
    tx.execute("INSERT OR REPLACE INTO space_notes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)


def _edits(db: Snapshot, where: str, *parameters: str | None) -> list[Edit]:
    rows = db.rows(f"SELECT * FROM note_edits WHERE {where} ORDER BY rowid", *parameters)
    return [
        Edit(name, AgentRef(LOCAL, agent), id, tuple(json.loads(bases)), text, refusal)
        for _, name, agent, id, bases, refusal, text in rows
    ]


def pending_edits(db: Snapshot, space: str, name: str | None = None) -> list[Edit]:
    """The edits of one note, or of all, that wait for the leader, oldest first."""
    return _edits(db, "space = ?1 AND (?2 IS NULL OR name = ?2) AND refusal IS NULL", space, name)


def edits_of(db: Snapshot, space: str, agent: str | None) -> list[Edit]:
    """A local agent's pending and refused edits. The node's owner has none."""
    return _edits(db, "space = ? AND agent = ?", space, agent)


def save_edit(tx: Transaction, space: str, edit: Edit) -> None:
    row = space, edit.name, edit.by.agent, edit.id, dumps(edit.bases), edit.refusal, edit.text
    tx.execute("INSERT OR REPLACE INTO note_edits VALUES (?, ?, ?, ?, ?, ?, ?)", *row)
