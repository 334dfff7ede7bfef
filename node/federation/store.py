"""This package's SQL."""

from agent_comm.node.mail.outbox import ASK, RECEIPT, URGENT_PRIORITY

# Peers
HAS_PEERS = "SELECT 1 FROM peers WHERE admitted"
ADMITTED_PEER = "SELECT id, role, epoch FROM peers WHERE id = ? AND admitted"
PEER_URLS = "SELECT id, pinned_url, good_url FROM peers"
SET_THROTTLED = "UPDATE peers SET throttled_at = ? WHERE id = ?"
CLEAR_PRESENCE = "UPDATE peers SET online_until = NULL, via = NULL, last_error = NULL"
SET_PRESENCE = """UPDATE peers SET online_until = ?, last_heard = ifnull(?, last_heard), via = ?, last_error = ?,
    good_url = ifnull(?, good_url) WHERE id = ? AND admitted"""

# Noticing new rows. The outbox is read a slice at a time, since grouping sorts its rows in memory.
HAS_ROWS_FOR = "SELECT 1 FROM outbox WHERE node = ?1 UNION ALL SELECT 1 FROM held WHERE destination = ?1 LIMIT 1"
NEW_HELD = "SELECT destination, max(seq) FROM held NOT INDEXED WHERE seq > ? GROUP BY destination"
SLICE_ROWS = 10_000
NEW_OUTBOX = f"""SELECT node, max(seq), max(kind != '{RECEIPT}' OR priority = {URGENT_PRIORITY}), count(*)
    FROM (SELECT node, seq, kind, priority FROM outbox WHERE seq > ? ORDER BY seq LIMIT {SLICE_ROWS}) GROUP BY node"""

# The next rows of a stream. Each takes the destination, the peer, the time, a priority, its cursor and a limit.
_NEXT = "AND priority = ?4 AND seq > ?5 ORDER BY seq LIMIT ?6"
NEXT_HELD = f"SELECT seq, id, created_at, created_uptime, size, priority FROM held WHERE destination = ?2 {_NEXT}"
_OUTBOX = """SELECT *, CASE WHEN transfer THEN (SELECT attachments IS NOT NULL FROM messages WHERE seq = transfer) END
    AS has_files FROM outbox WHERE node = ?1"""
NEXT_DIRECT = f"{_OUTBOX} {_NEXT}"
NEXT_FOR_HUB = f"""{_OUTBOX}
    AND NOT EXISTS (SELECT 1 FROM relayed WHERE item = seq AND hub = ?2 AND again_at > ?3) {_NEXT}"""
IS_QUEUED = "SELECT 1 FROM outbox WHERE seq = ?"

# What items are made from. The join keeps the order of the list, and a foreign key ensures that each delivery is there.
_OF_DELIVERIES = "FROM json_each(?) j CROSS JOIN deliveries d ON d.id = j.value JOIN messages m ON m.seq = d.message"
RECEIPT_COLUMNS = f"""SELECT m.seq, m.id, d.agent, d.status, d.generation, d.revision, d.attempt, d.max_attempts,
    d.last_error, d.holder, d.cancel, iif(d.pool IS NULL, NULL, d.available_at) {_OF_DELIVERIES}"""
_MESSAGE = """SELECT m.seq, m.id, d.agent, d.status, d.generation, d.created_at, d.expires_at, m.position, m.sender,
    m.address, m.priority, m.timestamp, m.conversation_id, m.ttl_hours, m.reply_to, m.depth, m.subject,
    m.choices, m.from_person, d.cancel, d.not_before, d.not_before_uptime, d.pool, d.max_attempts, m.origin,
    m.payload_type"""
MESSAGE_COLUMNS = f"{_MESSAGE}, m.body, m.payload_data, m.metadata {_OF_DELIVERIES}"
MESSAGE_COLUMNS_WITHOUT_TEXTS = f"{_MESSAGE}, iif(m.cleaned, NULL, ''), NULL, NULL {_OF_DELIVERIES}"
IS_FINISHED_TASK = "SELECT 1 FROM deliveries WHERE message = ? AND pool IS NULL AND status = 'acked'"
LOCAL_ALIASES = "SELECT alias FROM aliases WHERE node = '' AND name = ?"
PREVIOUS_EVENT = "SELECT item_id FROM outbox WHERE node = ? AND stream = ? AND seq < ? ORDER BY seq DESC LIMIT 1"

# Confirms. Receipts and asks get no receipt themselves, so handing them over is the end of them.
_AMONG = "seq IN (SELECT value FROM json_each(?))"
_ONE_WAY = f"kind IN ('{RECEIPT}', '{ASK}')"
DELETE_HELD = f"DELETE FROM held WHERE {_AMONG}"
DELETE_OUTBOX = f"DELETE FROM outbox WHERE {_AMONG}"
DELETE_ONE_WAY = f"{DELETE_OUTBOX} AND {_ONE_WAY}"
DROP_ONE_WAY_BY = f"UPDATE outbox SET drop_at = min(ifnull(drop_at, ?1), ?1) WHERE seq = ?2 AND {_ONE_WAY}"
NOTE_SKIPPED = "UPDATE deliveries SET last_error = ? WHERE id = (SELECT delivery FROM outbox WHERE seq = ?)"
TRANSFER_ROWS = "SELECT seq FROM outbox WHERE transfer = ? AND node = ?"
HUBS_OF_ROW = "SELECT hub FROM relayed WHERE item = ?"
NOTE_RELAYED = """INSERT INTO relayed (item, hub, rounds, again_at) SELECT seq, ?1, 1, ?2 + ?3 FROM outbox
    WHERE seq = ?4
    ON CONFLICT (item, hub) DO UPDATE SET rounds = rounds + 1, again_at = ?2 + ?3 * (1 << min(rounds, 10))"""

# Applying items
LAST_POSITION = "SELECT max(position) FROM messages WHERE origin = ? || '' AND origin != ''"
PLACE_OF_NEXT = """SELECT d.place FROM messages m JOIN deliveries d ON d.message = m.seq AND d.node = '' AND d.agent = ?
    WHERE m.origin = ? AND m.origin != '' AND m.position > ? ORDER BY m.position LIMIT 1"""
COUNT_ANSWERS = """SELECT (SELECT count(*) FROM handled WHERE origin = ?1)
    + (SELECT count(*) FROM outbox WHERE node = ?1)"""
# A message's files count once, however many of its recipients are here. So does a transfer that is still arriving.
_UNREAD = """FROM messages m JOIN deliveries d ON d.message = m.seq
    WHERE m.origin = ?2 AND m.origin != '' AND NOT m.cleaned AND d.status != 'acked'"""
UNREAD_BYTES = f"""SELECT (SELECT total(m.size + ifnull(length(m.metadata), 0) + ?1) {_UNREAD})
    + (SELECT total(size - head_size) FROM transfers WHERE message IN (SELECT m.seq {_UNREAD}))
    + (SELECT total(size + (SELECT total(length(item)) FROM waiting_items WHERE transfer = seq)) FROM incoming
        WHERE origin = ?2 AND destination = '')"""
HANDLED_EVENT = "SELECT status, error FROM handled WHERE origin = ? AND id = ?"
NOTE_HANDLED = "INSERT INTO handled VALUES (?, ?, ?, ?, ?)"
NOTE_CANCELLED = "INSERT OR REPLACE INTO handled VALUES (?, ?, 'cancelled', NULL, ?)"
WAS_SENT_TO_POOL = "SELECT 1 FROM deliveries WHERE message = ? AND node = ? AND agent = ?"
_ANSWERED_EVENT = "FROM outbox WHERE item_id = ? AND +node = ?"
TAKE_ANSWERED_EVENT = f"SELECT kind, content {_ANSWERED_EVENT}", f"DELETE {_ANSWERED_EVENT}"

# Workers' steps
DROP_QUEUED_EVENTS = "DELETE FROM outbox WHERE node = ? AND stream = ?"
# A task may have gone to any member's agent, whose step can come before the word that it holds the task.
WAS_SENT_TO = """SELECT 1 FROM messages m JOIN deliveries d ON d.message = m.seq
    WHERE m.id = ? AND m.conversation_id = ? || ''
        AND ((d.node = ? || '' AND d.agent = ?) OR d.agent GLOB 'pool:*')"""

# A hub's envelopes
IS_HELD = "SELECT 1 FROM held WHERE id = ?"
HELD_ENVELOPE = "SELECT envelope FROM held WHERE seq = ?"
HELD_BYTES = """SELECT total(size), total(size * (destination = ?2)) FROM (
    SELECT destination, total(size) AS size FROM held WHERE origin = ?1 GROUP BY destination
    UNION ALL SELECT destination, size + ?3 FROM incoming WHERE origin = ?1 AND destination != '')"""
HOLD = """INSERT INTO held (id, origin, destination, size, created_at, envelope, priority, created_uptime)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""

# Transfers that arrive here, with an empty destination, or that a hub holds
INCOMING = "SELECT * FROM incoming WHERE origin = ? AND id = ? AND destination = ?"
COUNT_INCOMING = "SELECT count(*) FROM incoming WHERE origin = ? AND destination = ?"
ADD_INCOMING = """INSERT INTO incoming (origin, id, destination, size, priority, key, drop_at)
    VALUES (?, ?, ?, ?, ?, ?, ?)"""
KEEP_INCOMING_UNTIL = "UPDATE incoming SET drop_at = max(drop_at, ?) WHERE seq = ?"
FIRST_WAITING_ITEM = "SELECT item FROM waiting_items WHERE transfer = ? LIMIT 1"
IS_WAITING = "SELECT 1 FROM waiting_items WHERE transfer = ? AND agent = ?"
WAIT_FOR_TRANSFER = """INSERT INTO waiting_items VALUES (?1, ?2, ?3, ?4, ?5)
    ON CONFLICT (transfer, agent) DO UPDATE SET item = ?3, sent_at = ?4, sent_uptime = ?5
    WHERE json_extract(?3, '$.generation') > json_extract(item, '$.generation')"""
_OWN_INCOMING = "origin = ?1 AND destination = ''"
STOP_WAITING = f"""DELETE FROM waiting_items WHERE agent = ?3 AND json_extract(item, '$.id') = ?2
    AND transfer IN (SELECT seq FROM incoming WHERE {_OWN_INCOMING})"""
END_UNAWAITED = f"""UPDATE incoming SET drop_at = 0 WHERE {_OWN_INCOMING}
    AND NOT EXISTS (SELECT 1 FROM waiting_items WHERE transfer = seq)"""

# Retention
HAS_EXPIRED_OUTBOX = "SELECT 1 FROM outbox WHERE drop_at <= ? LIMIT 1"
DROP_EXPIRED_OUTBOX = "DELETE FROM outbox WHERE drop_at <= ?"
DROP_OLD_INVITATIONS = "DELETE FROM invitations WHERE expires_at <= ?"
DROP_OLD_HELD = "DELETE FROM held WHERE seq IN (SELECT seq FROM held WHERE created_at < ? LIMIT ?)"
DROP_OLD_HANDLED = """DELETE FROM handled WHERE (origin, id) IN (
    SELECT origin, id FROM handled WHERE drop_at <= ? LIMIT ?)"""
DROP_ORPHANED_OUTBOX = """DELETE FROM outbox WHERE seq IN (
    SELECT seq FROM outbox WHERE node IN (SELECT id FROM peers WHERE NOT admitted) LIMIT ?)"""
