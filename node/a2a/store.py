"""This package's SQL. spool/models/a2a.py says what each column means."""

from agent_comm.crypto.encoding import MAX_INTEGER
from agent_comm.node.mail.queries import IS_RECEIVED

CALLER_BY_TOKEN = "SELECT name, token, node, agent, salt FROM a2a_callers WHERE token = ?"
CALLERS = "SELECT name, token, node, agent, salt FROM a2a_callers ORDER BY name"
ANY_CALLER = "SELECT 1 FROM a2a_callers LIMIT 1"

ADD_MESSAGE = "INSERT INTO a2a_messages VALUES (?, ?, ?, ?, ?)"
# A task is kept for as long as the text of its first message is.
_KEPT = "FROM a2a_messages a JOIN messages t ON t.seq = a.task WHERE a.caller = ?1 AND NOT t.cleaned"
TASK_BY_ID = f"SELECT a.task {_KEPT} AND a.message = (SELECT seq FROM messages WHERE id = ?2) AND a.message = a.task"
TASK_OF_MESSAGE = f"SELECT a.task {_KEPT} AND a.message = ?2"
TASKS = f"SELECT a.task {_KEPT} AND a.message = a.task AND ifnull(a.context_id = ?2, 1) ORDER BY a.task"
MESSAGES_OF_TASK = """SELECT seq, id, conversation_id, message_id, context_id FROM a2a_messages
    JOIN messages ON seq = message WHERE caller = ? AND task = ? ORDER BY seq"""
METADATA = "SELECT metadata FROM messages WHERE seq = ?"
DROP_TASK = "DELETE FROM a2a_messages WHERE caller = ? AND task = ?"
CLEANED_TASKS = "SELECT DISTINCT task FROM a2a_messages JOIN messages ON seq = task WHERE caller = ? AND cleaned"
COUNT_TASKS = "SELECT count(DISTINCT task) FROM a2a_messages WHERE caller = ?"

_CALLERS_NEXT = """SELECT seq FROM messages WHERE conversation_id = ?5 AND conversation_id != id AND seq > own.seq
    AND +origin = '' AND +sender = ?1 ORDER BY seq LIMIT 1"""
# The first ?6 messages to the caller ?1, from the agent ?4 of the node ?3, that belong to the task ?2: its replies, and
# whatever answers nothing and followed one of the task's messages in the conversation ?5.
REPLIES = f"""WITH own AS (SELECT seq, id FROM a2a_messages JOIN messages ON seq = message
        WHERE caller = ?1 AND task = ?2),
    found AS (SELECT seq FROM messages WHERE reply_to IN (SELECT id FROM own)
        UNION SELECT r.seq FROM own CROSS JOIN messages r WHERE r.conversation_id = ?5 AND r.conversation_id != r.id
        AND r.seq > own.seq AND r.seq < ifnull(({_CALLERS_NEXT}), {MAX_INTEGER}) AND +r.reply_to IS NULL)
    SELECT d.id delivery, m.id, m.reply_to, m.choices, m.metadata, m.cleaned, d.peeked
    FROM found CROSS JOIN messages m ON m.seq = found.seq CROSS JOIN deliveries d ON d.message = m.seq
    WHERE +m.origin = ?3 AND +m.sender = ?4 AND NOT m.notice AND +d.node = '' AND +d.agent = ?1 AND {IS_RECEIVED}
    ORDER BY m.seq LIMIT ?6"""
# A message for the local agent ?1, in the conversation ?2 and sent by the time ?3, waits for its files.
IS_ARRIVING = """SELECT 1 FROM waiting_items WHERE agent = ?1 AND sent_at <= ?3
    AND json_extract(item, '$.content.conversation_id') = ?2 LIMIT 1"""
