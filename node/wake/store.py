"""This package's SQL, apart from that of precheck.py, which must load without this module."""

from agent_comm.node.wake.precheck import ENTERED_AT, UNREAD

# In these three, ?1 is the time and ?2 the agent.
UNREAD_WITH_SENDERS = f"""SELECT d.id, d.priority, m.origin, m.sender, m.notice, m.guest, m.reply_to, m.metadata,
        CASE WHEN m.notice THEN m.payload_data END AS about,
        iif(m.notice, m.conversation_id, (SELECT space FROM space_posts WHERE message = m.seq)) AS space
    FROM deliveries d JOIN messages m ON m.seq = d.message WHERE {UNREAD} AND d.agent = ?2"""
# Unread mail from priority ?3 up. It is news if its id is above ?4, or it entered the inbox after ?5.
UNREAD_WITH_NEWS = f"""SELECT d.id, d.attempt, {ENTERED_AT} AS entered_at,
        ifnull({ENTERED_AT} > ?5, d.id > ?4) AS is_news
    FROM deliveries d WHERE {UNREAD} AND d.agent = ?2 AND d.priority >= ?3"""
HAS_NEWS = f"{UNREAD_WITH_NEWS} AND is_news LIMIT 1"
COUNT_NOTICES = """SELECT count(*) FROM json_each(?) j CROSS JOIN deliveries d ON d.id = j.value
    CROSS JOIN messages m ON m.seq = d.message WHERE m.notice"""

WAKES = "SELECT * FROM wakes WHERE agent = ? ORDER BY id"
ADD_WAKE = "INSERT INTO wakes (agent, way, newest, returned_at, created_at) VALUES (?, ?, ?, ?, ?)"
RETRY_NO_LATER_THAN = "UPDATE wakes SET retry_at = min(ifnull(retry_at, ?1), ?1) WHERE id = ?2"
FORGET_ANNOUNCED = "UPDATE wakes SET newest = 0, returned_at = 0 WHERE agent = ?"
DELETE_WAKE = "DELETE FROM wakes WHERE id = ?"
DELETE_OLD_WAKES = """DELETE FROM wakes WHERE agent = ?1 AND abs(?2 - created_at) >= ?3
    AND id NOT IN (SELECT max(id) FROM wakes WHERE agent = ?1 GROUP BY way)"""

AUTO_WINDOWS = "SELECT * FROM windows WHERE client = ? AND kind = 'auto' AND pid != 0 ORDER BY claimed_at DESC, agent"
CLOSED_WINDOW = "SELECT * FROM windows WHERE client = ? AND thread = ? AND closed"
SAVE_WINDOW = """INSERT INTO windows (agent, client, thread, pid, program, folder, claimed_at, kind)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT (agent) DO UPDATE
    SET client = ?2, thread = ?3, pid = ?4, program = ?5, folder = ?6, claimed_at = ?7, kind = ?8, closed = 0"""

NAME_OF_THREAD = "SELECT agent FROM window_history WHERE thread = ? AND thread != '' AND client = ? ORDER BY id DESC"
THREAD_DETAILS = "SELECT details FROM window_history WHERE agent = ? AND thread = ? AND thread != '' ORDER BY id DESC"
LATEST_THREAD = "SELECT * FROM window_history WHERE agent = ? ORDER BY id DESC LIMIT 1"
ADD_THREAD = """INSERT INTO window_history (agent, client, thread, after_seq)
    SELECT ?, ?, ?, ifnull(max(seq), 0) FROM messages"""
SET_THREAD = "UPDATE window_history SET thread = ? WHERE id = ?"
SET_THREAD_DETAILS = "UPDATE window_history SET details = ? WHERE id = ?"
KEEP_LATEST_THREADS = """DELETE FROM window_history WHERE agent = ?1
    AND id NOT IN (SELECT id FROM window_history WHERE agent = ?1 ORDER BY id DESC LIMIT ?2)"""
