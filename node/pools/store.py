"""This package's SQL. The deliveries themselves are read by node/mail/queries.py."""

from agent_comm.node.mail.queries import IS_ASSIGNED

# The first pool after ?, in the order of names, that has a task in its queue
NEXT_POOL = """SELECT min(agent) FROM deliveries INDEXED BY deliveries_inbox
    WHERE node = '' AND status = 'queued' AND agent > ? AND agent < 'pool;'"""
# The place in line of a pool's first task
FIRST_TASK = """SELECT -priority, place FROM deliveries WHERE node = '' AND status = 'queued' AND agent = ?
    ORDER BY priority DESC, place, position LIMIT 1"""
# How many tasks of this node's pools each worker has
LOADS = f"SELECT node, agent, count(*) FROM deliveries d WHERE {IS_ASSIGNED} AND d.pool = '' GROUP BY 1, 2"

PAUSES = "SELECT node, agent, author, reason FROM pool_pauses WHERE ends_at - ? BETWEEN 0 AND seconds"
PAUSE_SECONDS = "SELECT seconds FROM pool_pauses WHERE node = ? AND agent = ? AND author = ?"
PAUSE = "INSERT OR REPLACE INTO pool_pauses VALUES (?, ?, ?, ?, ?, ?)"
END_PAUSE = "DELETE FROM pool_pauses WHERE node = ? AND agent = ? AND author = ''"
DROP_OLD_PAUSES = "DELETE FROM pool_pauses WHERE ends_at < ?"

COUNT = """INSERT INTO pool_counts VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (pool, node, agent) DO UPDATE
    SET finished = finished + excluded.finished, returned = returned + excluded.returned,
        updated_at = excluded.updated_at"""
DROP_OLD_COUNTS = "DELETE FROM pool_counts WHERE updated_at < ?"

DELETE_META = "DELETE FROM meta WHERE key = ?"

# The ids of what the local agent ?1 has sent under the keys that begin with ?2, oldest first
ROUNDS = """SELECT id FROM messages INDEXED BY messages_key
    WHERE sender = ?1 AND idempotency_key > ?2 AND idempotency_key < ?2 || ':' ORDER BY seq"""
LAST_DELIVERY = "SELECT ifnull(max(id), 0) FROM deliveries"
# Each of a local agent's deliveries after a given one, with the id of the message that it may answer
ANSWERED_AFTER = """SELECT d.id, ifnull(m.reply_to, m.conversation_id) FROM deliveries d
    CROSS JOIN messages m ON m.seq = d.message WHERE d.id > ? AND +d.node = '' AND +d.agent = ? ORDER BY d.id LIMIT ?"""
# Those of the tasks ?1 that have ended. With ?2, also those of which there is no word at the time ?3.
ENDED_TASKS = """SELECT m.id FROM json_each(?1) CROSS JOIN messages m ON m.id = value
    CROSS JOIN deliveries d ON d.message = m.seq WHERE d.pool IS NULL
    AND (d.status IN ('acked', 'failed', 'expired', 'cancelled') OR d.cancel IS NOT NULL
        OR (?2 AND (d.status = 'unconfirmed' OR (d.node != '' AND d.expires_at < ?3))))"""
