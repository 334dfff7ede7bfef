"""This package's SQL. spool/models/ says what each column means."""

from agent_comm.node.mail.queries import IS_RECEIVED

ADD_PERSON = "INSERT INTO persons VALUES (?, 0) ON CONFLICT (name) DO UPDATE SET removed = 0"
REMOVE_PERSON = "UPDATE persons SET removed = 1 WHERE name = ?"
# Whether a program has acted under a name, or could. Mail that only waits under it does not count.
WAS_AGENT = """SELECT 1 FROM agents WHERE name = ?1 UNION ALL SELECT 1 FROM aliases WHERE node = '' AND alias = ?1
    UNION ALL SELECT 1 FROM mcp_tokens WHERE agent = ?1 UNION ALL SELECT 1 FROM signal_sources WHERE name = ?1
    UNION ALL SELECT 1 FROM messages WHERE origin = '' AND sender = ?1 LIMIT 1"""
WAITING_FOR = "SELECT message FROM deliveries WHERE node = '' AND status = 'queued' AND agent = ?"

# In these queries `d` is a delivery to the person ?1, and `m` is its message.
_AWAITS_ANSWER = "m.choices IS NOT NULL AND NOT EXISTS (SELECT 1 FROM closed_questions WHERE message = m.seq)"
_OF_CONVERSATION = """FROM conversations c CROSS JOIN deliveries d ON d.message = c.seq AND d.node = '' AND d.agent = ?1
    CROSS JOIN messages m ON m.seq = c.seq WHERE c.conversation = ?2"""
THREADS = """SELECT conversation, newest, unread, urgency FROM person_threads
    WHERE person = ? AND (urgency, newest) < (?, ?) ORDER BY urgency DESC, newest DESC LIMIT ?"""
THREAD_UNREAD = "SELECT unread FROM person_threads WHERE person = ? AND conversation = ?"
UNREAD = (
    """SELECT count(*) FROM (SELECT 1 FROM deliveries WHERE node = '' AND status = 'queued' AND agent = ? LIMIT ?)"""
)
# The newest open question among a conversation's last ?3 messages, at the time ?4
OPEN_QUESTION = f"""SELECT m.seq, m.id, m.choices FROM (
        SELECT seq FROM conversations WHERE conversation = ?2 ORDER BY seq DESC LIMIT ?3) c
    CROSS JOIN deliveries d ON d.message = c.seq AND d.node = '' AND d.agent = ?1
    CROSS JOIN messages m ON m.seq = c.seq WHERE d.status = 'queued' AND d.expires_at > ?4 AND {_AWAITS_ANSWER}
    ORDER BY c.seq DESC LIMIT 1"""
# The ids of the unread deliveries that reading ends, up to the `seq` ?3
READABLE = f"""SELECT d.id, c.seq {_OF_CONVERSATION} AND c.seq <= ?3 AND d.status = 'queued'
    AND NOT ({_AWAITS_ANSWER}) ORDER BY c.seq DESC LIMIT ?4"""
# Mail that has expired is acknowledged too if it is read after all, unless it is a question.
READABLE_MESSAGE = f"""SELECT d.id FROM messages m CROSS JOIN deliveries d ON d.message = m.seq AND d.node = ''
    AND d.agent = ?1 WHERE m.id = ?2 AND (d.status = 'queued' OR m.choices IS NULL) AND NOT ({_AWAITS_ANSWER})"""
# The unread deliveries above the id ?2 that are notices, or from the agent ?4 of the node ?3
UNREAD_FROM = """SELECT d.id FROM deliveries d JOIN messages m ON m.seq = d.message
    WHERE d.node = '' AND d.status = 'queued' AND d.agent = ?1 AND d.id > ?2
    AND (m.notice OR (m.origin = ?3 AND m.sender = ?4)) ORDER BY d.id LIMIT ?5"""
HEADING = """SELECT id, address, priority, guest, from_person, notice, substr(subject, 1, ?2) subject,
    substr(body, 1, ?2) body, attachments IS NOT NULL has_files FROM messages WHERE seq = ?1"""
# The subject of a conversation's first message, if the person sent or received that
FIRST_SUBJECT = f"""SELECT substr(subject, 1, ?3) FROM messages m WHERE id = ?2 AND conversation_id = ?2
    AND ((origin = '' AND sender = ?1) OR EXISTS (
        SELECT 1 FROM deliveries d WHERE d.message = m.seq AND d.node = '' AND d.agent = ?1 AND {IS_RECEIVED}))"""

# Notifications

_TARGETS = "SELECT t.* FROM notify_targets t JOIN persons p ON p.name = t.person AND NOT p.removed"
TARGETS = f"{_TARGETS} ORDER BY t.person, t.created_at, t.id"
TARGET = f"{_TARGETS} WHERE t.id = ?"
ADD_TARGET = "INSERT INTO notify_targets (id, person, service, show_mail, link, created_at) VALUES (?, ?, ?, ?, ?, ?)"
SET_TARGET_OPTIONS = "UPDATE notify_targets SET show_mail = ?, link = ? WHERE id = ?"
DELETE_TARGET = "DELETE FROM notify_targets WHERE id = ?"
DELETE_TARGETS_OF = "DELETE FROM notify_targets WHERE person = ?"

NOTE_SUCCESS = """UPDATE notify_targets SET succeeded_at = ?, failure = NULL, failures = 0, failing_since = NULL,
    failed_at = NULL WHERE id = ?"""
NOTE_FAILURE = """UPDATE notify_targets SET failed_at = ?1, failing_since = ifnull(failing_since, ?1), failure = ?2,
    failures = failures + 1 WHERE id = ?3"""
NOTE_NOTIFIED = """UPDATE notify_targets SET last_delivery = max(last_delivery, ?),
    last_queued_at = max(last_queued_at, ?), notified_at = ?, was_pressing = ?, streak = ? WHERE id = ?"""

# The unread mail of the person ?1 that has not expired by ?2, and is beyond the delivery ?3 or was queued again after
# ?4. The index keeps the cost to that of the person's unread mail, however much the agents have had meanwhile.
_NEWS = """FROM deliveries d INDEXED BY deliveries_inbox JOIN messages m ON m.seq = d.message
    WHERE d.node = '' AND d.status = 'queued' AND d.agent = ?1 AND d.expires_at > ?2
    AND (d.id > ?3 OR d.updated_at > ?4)"""
NEWS = f"""SELECT count(*), count(m.choices), sum(d.priority = ?5), max(d.id), min(d.updated_at), max(d.updated_at),
    CASE WHEN min(m.conversation_id) = max(m.conversation_id) THEN min(m.conversation_id) END,
    max(d.message) {_NEWS}"""
NEWS_PREVIEWS = f"""SELECT origin, sender, guest, subject, substr(body, 1, ?5) AS start FROM messages JOIN (
    SELECT d.message, m.choices IS NOT NULL AS is_question, d.priority {_NEWS} ORDER BY 2 DESC, 3 DESC, 1 DESC LIMIT ?6
) n ON seq = n.message ORDER BY is_question DESC, n.priority DESC, seq DESC"""
THREAD_OF_MAIL = """SELECT m.conversation_id FROM messages m JOIN deliveries d ON d.message = m.seq
    WHERE m.seq = ? AND d.node = '' AND d.agent IN (SELECT name FROM persons)"""
# A question that was closed without an answer does not count, since its sender may have withdrawn it.
WAS_ACTED_ON = """SELECT 1 FROM deliveries d WHERE d.id = ? AND d.status = 'acked'
    AND NOT EXISTS (SELECT 1 FROM closed_questions q WHERE q.message = d.message AND q.answer IS NULL)"""

# Permission requests

_REQUESTS = "FROM permission_requests r CROSS JOIN messages m ON m.seq = r.message"
PERMISSION_REQUESTS = f"SELECT m.sender, m.id {_REQUESTS} ORDER BY r.message"
COUNT_PERMISSION_REQUESTS = f"SELECT count(*) {_REQUESTS} WHERE m.sender = ?"
ADD_PERMISSION_REQUEST = "INSERT INTO permission_requests SELECT seq FROM messages WHERE id = ?"
DROP_PERMISSION_REQUEST = "DELETE FROM permission_requests WHERE message = (SELECT seq FROM messages WHERE id = ?)"
# On the person's node, which has only the asker's word for it
SHOWS_PERMISSION_REQUEST = "SELECT json_type(payload_data, '$.permission') FROM messages WHERE id = ?"
# How a question was closed, with the answer if it has one
PERMISSION_ANSWER = """SELECT c.reason, a.origin, a.sender, a.from_person, a.body
    FROM messages q JOIN closed_questions c ON c.message = q.seq LEFT JOIN messages a ON a.seq = c.answer
    WHERE q.id = ?"""

# The dashboard

# The reader and id of each unread notice that a message was not delivered
UNREAD_FAILURE_NOTICES = """SELECT d.agent, m.id FROM messages m CROSS JOIN deliveries d ON d.message = m.seq
    WHERE m.reply_to = ?1 AND m.notice AND json_extract(m.payload_data, '$.message_id') = ?1 AND d.status = 'queued'"""
