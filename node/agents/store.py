"""This package's SQL. spool/models/ says what each column means."""

from agent_comm.node.names import POOL
from agent_comm.node.spool.database import Row, Snapshot, Transaction

AGENT = "SELECT * FROM agents WHERE name = ?"
LOCAL_AGENTS = "SELECT * FROM agents ORDER BY name"
DISPLAY_NAMES = """SELECT spelling FROM agents WHERE ?1 = ''
    UNION ALL SELECT spelling FROM remote_agents WHERE node = ?1"""
REMOTE_AGENTS = """SELECT a.*, activity, folder, repo, branch FROM remote_agents a
    LEFT JOIN remote_details USING (node, name) ORDER BY name, node"""
# A peer's agents are not all known while there is no key to the feed that lists them: this node's own if it is a
# restricted guest, and otherwise the public one.
_LACKS_KEY = """SELECT applied < length FROM feeds WHERE origin = peers.id
    AND audience IN ('public', (SELECT value FROM meta WHERE key = 'node')) ORDER BY audience = 'public' LIMIT 1"""
PEERS = f"""SELECT id, name, role, admitted, hub, ifnull(online_until, 0), last_heard, via, last_error,
    ifnull(nullif(pinned_url, ''), good_url), release, features, restricted, copied,
    CASE WHEN ({_LACKS_KEY}) THEN NULL ELSE unlisted END, throttled_at FROM peers ORDER BY name, id"""
IS_MEMBER_NODE = "SELECT 1 FROM peers WHERE id = ? AND admitted AND role = 'member'"
MEMBER_NODES_WITH = """SELECT node FROM remote_agents a JOIN peers p ON p.id = a.node
    WHERE (a.name, a.node) IN (SELECT ?1, id FROM peers UNION SELECT name, node FROM aliases WHERE alias = ?1)
    AND p.admitted AND p.role = 'member' ORDER BY p.name"""
# The agents that have a capability and could be given a task, each with the value at the path ?1 of its metadata
_CAPABLE = (
    """capabilities != '[]' AND (transport != 'http' OR ifnull(json_extract(metadata, '$.relay_url'), '') = '')"""
)
CAPABLE_AGENTS = f"""SELECT '', name, capabilities, profile, json_extract(metadata, ?1),
        iif(in_session, NULL, last_seen) FROM agents WHERE {_CAPABLE}
    UNION ALL SELECT node, name, capabilities, profile, json_extract(metadata, ?1),
        iif(status = 'offline', 0, NULL) FROM remote_agents
    WHERE {_CAPABLE} AND node IN (SELECT id FROM peers WHERE admitted AND role = 'member')"""
CAPABILITIES = "SELECT capabilities FROM agents WHERE name = ? AND capabilities != '[]'"
HTTP_METADATA = "SELECT metadata FROM agents WHERE name = ? AND transport = 'http'"
REGISTER = """INSERT INTO agents (name, spelling, implicit, in_session, last_seen, transport, capabilities, metadata)
    VALUES (?, ?, ?, 0, ?, 'sqlite', '[]', '{}')
    ON CONFLICT (name) DO UPDATE SET implicit = implicit AND excluded.implicit"""
DROP_RELAY_URL = "UPDATE agents SET metadata = json_remove(metadata, '$.relay_url') WHERE name = ?"
DELETE_AGENT = "DELETE FROM agents WHERE name = ?"
ADD_META_FLAG = "INSERT OR IGNORE INTO meta VALUES (?, '1')"
HAS_SENT = "SELECT 1 FROM messages WHERE origin = '' AND sender = ? AND NOT cleaned LIMIT 1"

PERSON_NAMES = "SELECT name FROM persons"
LOCAL_PERSONS = "SELECT name FROM persons WHERE NOT removed ORDER BY name"
MEMBERS_PERSONS = """SELECT node, a.name FROM remote_agents a JOIN peers p ON p.id = a.node
    WHERE a.profile = 'person' AND p.admitted AND p.role = 'member' ORDER BY a.name, p.name"""
NOTE_FORMER_PERSONS = """INSERT OR IGNORE INTO meta SELECT ?1 || node || '/' || name, '1' FROM remote_agents
    WHERE node = ?2 AND profile = 'person' AND name IN (SELECT agent FROM deliveries WHERE node = ?2)"""

NAME_OF_ALIAS = "SELECT name FROM aliases WHERE alias = ? AND node = ?"
COUNT_ALIASES = "SELECT count(*) FROM aliases WHERE node = '' AND name = ?"
ADD_ALIAS = "INSERT INTO aliases VALUES (?, '', ?)"
NAME_WAS_USED = """SELECT 1 FROM agents WHERE name = ?1 UNION ALL SELECT 1 FROM aliases WHERE node = '' AND alias = ?1
    UNION ALL SELECT 1 FROM mcp_tokens WHERE agent = ?1 UNION ALL SELECT 1 FROM signal_sources WHERE name = ?1
    UNION ALL SELECT 1 FROM messages WHERE origin = '' AND sender = ?1
    UNION ALL SELECT 1 FROM deliveries WHERE node = '' AND agent = ?1 LIMIT 1"""

STATUS = "SELECT state, current_task, interruptibility FROM agent_statuses WHERE agent = ?"
SPACE_STATUS = "SELECT state, current_task, interruptibility FROM space_statuses WHERE space = ? AND agent = ?"
DELETE_SPACE_STATUSES = "DELETE FROM space_statuses WHERE agent = ?"
DELETE_STATUS = "DELETE FROM agent_statuses WHERE agent = ?"

COUNT_SUBAGENTS = "UPDATE windows SET subagents = max(subagents + ?, 0) WHERE agent = ?"
WORKERS = "SELECT agent FROM windows JOIN agents ON name = agent WHERE kind = 'worker' ORDER BY agent"
ADD_WORKER_WINDOW = """INSERT INTO windows (agent, client, thread, pid, program, folder, claimed_at, kind, activity)
    VALUES (?, '', '', 0, '', '', ?, 'worker', 'idle')"""
SET_WORKER_WINDOW = """UPDATE windows SET activity = ?2, folder = ?3, repo = ?4, branch = ?5
    WHERE agent = ?1 AND kind = 'worker' AND (activity, folder, repo, branch) IS NOT (?2, ?3, ?4, ?5)"""
DELETE_OWN_STEPS = "DELETE FROM steps WHERE node = '' AND agent = ?"
DELETE_WINDOW = "DELETE FROM windows WHERE agent = ?"
DELETE_HISTORY = "DELETE FROM window_history WHERE agent = ?"
DELETE_EARLIER_THREADS = f"""{DELETE_HISTORY}
    AND thread != (SELECT thread FROM window_history WHERE agent = ?1 ORDER BY id DESC LIMIT 1)"""
DELETE_WAKES = "DELETE FROM wakes WHERE agent = ?"
# Headless names, and automatic ones last seen before ?1 or unlisted before ?2, that have no alias and no waiting mail
STALE_NAMES = """SELECT w.agent, w.kind, a.name IS NOT NULL FROM windows w LEFT JOIN agents a ON a.name = w.agent
    WHERE (w.kind = 'headless' OR (w.kind = 'auto' AND ifnull(a.last_seen < ?1, w.claimed_at < ?2)))
    AND NOT EXISTS (SELECT 1 FROM aliases WHERE node = '' AND name = w.agent)
    AND NOT EXISTS (SELECT 1 FROM deliveries d WHERE d.node = '' AND d.status = 'queued' AND d.agent = w.agent)
    AND NOT EXISTS (SELECT 1 FROM deliveries d WHERE d.status = 'held' AND d.agent = w.agent)
    AND w.agent NOT IN (SELECT agent FROM deliveries WHERE due_at IS NOT NULL AND status = 'leased' AND node = '')"""

SIGNAL_SOURCES = "SELECT name, address FROM signal_sources ORDER BY name"
CALLERS_OF_LOCAL_AGENTS = "SELECT name, agent FROM a2a_callers WHERE node = '' ORDER BY name"
# The start of the `meta` key that marks a name whose last holder was an A2A caller
WAS_CALLER = "caller:"
DELETE_META_FLAG = "DELETE FROM meta WHERE key = ?"
# An A2A caller has the standing of a signal source.
IS_SOURCE = "SELECT 1 FROM signal_sources WHERE name = ?1 UNION ALL SELECT 1 FROM a2a_callers WHERE name = ?1"
TRUST = "SELECT granted, acked FROM trust WHERE node = ? AND agent = ?"
MESH_GRANT = """SELECT tier, granter, version FROM mesh_grants WHERE node = ? AND agent = ?
    ORDER BY version DESC, granter DESC LIMIT 1"""
EVIDENCE = """SELECT outcome, seen_at FROM handoff_outcomes WHERE node = ?1 AND agent = ?2 AND counts
    UNION ALL SELECT 'flooded', hour_began FROM floods WHERE node = ?1 AND agent = ?2"""
COUNT_ACK = """INSERT INTO trust (node, agent, acked) VALUES (?, ?, 1)
    ON CONFLICT (node, agent) DO UPDATE SET acked = acked + 1"""
RATE = "SELECT hour_began, sent FROM trust WHERE node = ? AND agent = ?"
SET_RATE = """INSERT INTO trust (node, agent, hour_began, sent) VALUES (?1, ?2, ?3, ?4)
    ON CONFLICT (node, agent) DO UPDATE SET hour_began = ?3, sent = ?4"""
ADD_FLOOD = "INSERT OR IGNORE INTO floods VALUES (?, ?, ?)"
AWAITS_REPLY_FROM = """SELECT 1 FROM messages m JOIN deliveries d ON d.message = m.seq
    WHERE m.id = ?1 AND d.node = ?2 AND d.agent = ?3
    AND NOT EXISTS (SELECT 1 FROM messages WHERE reply_to = ?1 AND origin = ?2 AND sender = ?3)"""

ACCESS_RULES = "SELECT effect, node, sender FROM access_rules WHERE agent = ?"
PEER_STANDING = "SELECT role = 'member', restricted FROM peers WHERE id = ?"
IS_SHARED = "SELECT 1 FROM guest_shares WHERE agent = ? AND guest = ?"
REMOTE_DETAILS = "SELECT * FROM remote_details WHERE node = ? AND name = ?"
IS_GOVERNED = "SELECT 1 FROM access_rules WHERE agent = ?1 UNION ALL SELECT 1 FROM guest_shares WHERE agent = ?1"
ALIASES_OF = "SELECT alias FROM aliases WHERE node = ? AND name = ?"
WROTE_TO = """SELECT 1 FROM messages m JOIN deliveries d ON d.message = m.seq
    WHERE m.id = ? AND m.origin = '' AND m.sender = ? AND d.node = ? || '' AND d.agent = ?"""
SENT_TASK = f"SELECT 1 FROM messages WHERE id = ? AND origin = '' AND sender = ? AND address GLOB '{POOL}*'"
# The key in the `extra` of a signal's metadata
SIGNAL_MARK = "agent-comm:signal"
# The local agent ?1 has yet to deal with a signal from the agent ?3 of the node ?2.
HAS_OPEN_SIGNAL = f"""SELECT 1 FROM messages WHERE seq IN (
        SELECT message FROM deliveries WHERE node = '' AND status = 'queued' AND agent = ?1 UNION ALL
        SELECT message FROM deliveries WHERE due_at IS NOT NULL AND status = 'leased' AND +node = '' AND +agent = ?1)
    AND +origin = ?2 AND +sender = ?3 AND json_extract(metadata, '$.extra."{SIGNAL_MARK}"') LIMIT 1"""
# With a log's id, the key in `meta` that marks a log of which this node has only another's word that it began here
HEARSAY = "hearsay:"
# The local agent ?2 offered the handoff ?1.
MADE_OFFER = f"""SELECT 1 FROM team_events WHERE log = ?1 AND seq = 1 AND json_extract(event, '$.move') = 'offer'
    AND json_extract(event, '$.by.node') = '' AND json_extract(event, '$.by.agent') = ?2
    AND NOT EXISTS (SELECT 1 FROM meta WHERE key = '{HEARSAY}' || ?1)"""
# The handoff ?1 is now with the agent ?3 of the node ?2: it has accepted the work, or is one of those who may.
HAS_WORK = """WITH turn AS (SELECT event, json_extract(event, '$.move') AS move FROM team_events WHERE log = ?1
        AND move IN ('offer', 'accept', 'pass', 'approve', 'reopen', 'cancel') ORDER BY seq DESC LIMIT 1)
    SELECT 1 FROM (SELECT json_extract(event, '$.by') AS ref FROM turn WHERE move = 'accept'
        UNION ALL SELECT value FROM turn, json_each(event, '$.whom') WHERE move IN ('offer', 'pass', 'reopen'))
    WHERE json_extract(ref, '$.node') = ?2 AND json_extract(ref, '$.agent') = ?3"""
# The event or pending command ?2 of the handoff ?1 is a submission by the agent ?4 of the node ?3.
IS_SUBMISSION = """SELECT 1 FROM (
        SELECT event FROM team_events WHERE log = ?1 UNION ALL SELECT event FROM team_requests WHERE log = ?1)
    WHERE json_extract(event, '$.id') = ?2 AND json_extract(event, '$.move') = 'submit'
    AND json_extract(event, '$.by.node') = ?3 AND json_extract(event, '$.by.agent') = ?4"""

TOKEN = "SELECT * FROM mcp_tokens WHERE id = ?"
TOKENS = "SELECT * FROM mcp_tokens ORDER BY agent, created_at"
ADD_TOKEN = "INSERT INTO mcp_tokens VALUES (?, ?, ?, ?, ?, ?, ?)"
NOTE_TOKEN_USED = "UPDATE mcp_tokens SET used_at = ? WHERE id = ?"
DELETE_TOKEN = "DELETE FROM mcp_tokens WHERE id = ? AND agent = ? AND toolsets = ?"
SECRET_USED_AT = "SELECT used_at FROM secret_uses WHERE fingerprint = ?"
NOTE_SECRET_USED = "INSERT OR REPLACE INTO secret_uses VALUES (?, ?)"

BRIDGE_NOTE = "SELECT note FROM bridge_notes WHERE key = ?"
SAVE_BRIDGE_NOTE = "INSERT OR REPLACE INTO bridge_notes VALUES (?, ?, ?)"
DELETE_BRIDGE_NOTE = "DELETE FROM bridge_notes WHERE key = ?"


def agent(db: Snapshot, node: str, name: str) -> Row | None:
    """The short columns of a local or remote agent, or None if it is not registered."""
    if node:
        remote = "SELECT spelling, profile, transport, status, source FROM remote_agents WHERE name = ? AND node = ?"
        return db.row(remote, name, node)
    return db.row(
        "SELECT spelling, profile, transport, implicit, last_seen, in_session FROM agents WHERE name = ?", name
    )


def update_agent(tx: Transaction, name: str, **columns: object) -> bool:
    """Sets columns of a local agent, and returns whether it is registered."""
    return tx.execute(f"UPDATE agents SET {_assignments(columns)} WHERE name = ?", *columns.values(), name).rowcount > 0


def window_row(db: Snapshot, name: str) -> Row | None:
    """The window that last acted under an agent's name."""
    return db.row("SELECT * FROM windows WHERE agent = ?", name)


def update_window(tx: Transaction, name: str, **columns: object) -> None:
    tx.execute(f"UPDATE windows SET {_assignments(columns)} WHERE agent = ?", *columns.values(), name)


def _assignments(columns: dict[str, object]) -> str:
    return ", ".join(f"{column} = ?" for column in columns)
