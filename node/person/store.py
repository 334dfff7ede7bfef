"""This package's SQL. spool/models/ says what each column means."""

ADD_PERSON = "INSERT INTO persons VALUES (?, 0) ON CONFLICT (name) DO UPDATE SET removed = 0"
REMOVE_PERSON = "UPDATE persons SET removed = 1 WHERE name = ?"
# Whether a program has acted under a name, or could. Mail that only waits under it does not count.
WAS_AGENT = """SELECT 1 FROM agents WHERE name = ?1 UNION ALL SELECT 1 FROM aliases WHERE node = '' AND alias = ?1
    UNION ALL SELECT 1 FROM mcp_tokens WHERE agent = ?1 UNION ALL SELECT 1 FROM signal_sources WHERE name = ?1
    UNION ALL SELECT 1 FROM messages WHERE origin = '' AND sender = ?1 LIMIT 1"""
WAITING_FOR = "SELECT message FROM deliveries WHERE node = '' AND status = 'queued' AND agent = ?"

# In these queries `d` is a delivery to the person ?1, and `m` is its message.
_IS_OPEN_QUESTION = """m.choices IS NOT NULL AND d.status = 'queued' AND d.expires_at > ?3
    AND NOT EXISTS (SELECT 1 FROM closed_questions WHERE message = m.seq)"""
_OF_CONVERSATION = """FROM conversations c CROSS JOIN deliveries d ON d.message = c.seq AND d.node = '' AND d.agent = ?1
    CROSS JOIN messages m ON m.seq = c.seq WHERE c.conversation = ?2"""
THREADS = """SELECT conversation, newest, unread, urgency FROM person_threads
    WHERE person = ? AND (urgency, newest) < (?, ?) ORDER BY urgency DESC, newest DESC LIMIT ?"""
THREAD_UNREAD = "SELECT unread FROM person_threads WHERE person = ? AND conversation = ?"
UNREAD = (
    """SELECT count(*) FROM (SELECT 1 FROM deliveries WHERE node = '' AND status = 'queued' AND agent = ? LIMIT ?)"""
)
# The newest open question among a conversation's last ?4 messages, at the time ?3
OPEN_QUESTION = f"""SELECT m.id, m.choices FROM (
        SELECT seq FROM conversations WHERE conversation = ?2 ORDER BY seq DESC LIMIT ?4) c
    CROSS JOIN deliveries d ON d.message = c.seq AND d.node = '' AND d.agent = ?1
    CROSS JOIN messages m ON m.seq = c.seq WHERE {_IS_OPEN_QUESTION} ORDER BY c.seq DESC LIMIT 1"""
# The ids of the unread deliveries that reading ends, up to the `seq` ?4
READABLE = f"""SELECT d.id, c.seq {_OF_CONVERSATION} AND c.seq <= ?4 AND d.status = 'queued'
    AND NOT ({_IS_OPEN_QUESTION}) ORDER BY c.seq DESC LIMIT ?5"""
HEADING = """SELECT id, address, priority, guest, from_person, notice, substr(subject, 1, ?2) subject,
    substr(body, 1, ?2) body, attachments IS NOT NULL has_files FROM messages WHERE seq = ?1"""
# The subject of a conversation's first message, if the person sent or received that
FIRST_SUBJECT = """SELECT substr(subject, 1, ?3) FROM messages m WHERE id = ?2 AND conversation_id = ?2
    AND ((origin = '' AND sender = ?1) OR EXISTS (
        SELECT 1 FROM deliveries WHERE message = m.seq AND node = '' AND agent = ?1 AND max_attempts))"""
