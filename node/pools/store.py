"""This package's SQL. The deliveries themselves are read by node/mail/queries.py."""

from agent_comm.node.mail.queries import IS_ASSIGNED, IS_TASK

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

# For report.py. Each of the first three reads an index of open mail alone.
WAITING = f"""SELECT agent, count(*) FROM deliveries d INDEXED BY deliveries_inbox
    WHERE node = '' AND status = 'queued' AND {IS_TASK} GROUP BY agent"""
DELAYED = f"""SELECT agent, count(*) FROM deliveries d INDEXED BY deliveries_held
    WHERE status = 'held' AND {IS_TASK} AND not_before IS NOT NULL GROUP BY agent"""
RUNNING = f"""SELECT t.agent, d.node, d.agent, count(*) FROM deliveries d INDEXED BY deliveries_assigned
    CROSS JOIN deliveries t ON t.message = d.message AND t.pool IS NULL AND +t.status = 'leased'
    WHERE {IS_ASSIGNED} AND d.pool = '' AND t.holder = d.agent || '@' || d.node GROUP BY 1, 2, 3"""
COUNTS = "SELECT pool, node, agent, finished, returned FROM pool_counts"
FINISHED = "SELECT pool, finished FROM pool_counts"
# No index leads to the next two, so they look only at the newest deliveries.
_RECENT_TASKS = f"""FROM deliveries d NOT INDEXED WHERE id > (SELECT max(id) FROM deliveries) - 500000 AND {IS_TASK}
    AND cancel IS NULL"""
FAILED = f"""SELECT agent, count(*) {_RECENT_TASKS} AND node = '' AND status IN ('failed', 'expired')
    AND NOT (SELECT cleaned FROM messages WHERE seq = d.message) GROUP BY agent"""
POOLS_ELSEWHERE = f"""SELECT DISTINCT node, agent {_RECENT_TASKS} AND node != ''
    AND status IN ('outbound', 'relayed', 'queued') LIMIT ?"""

# This node's queries about other nodes' pools. node/mesh/store.py has what they share with other queries.
SET_RESULT = "UPDATE state_asks SET result = ? WHERE id = ?"
DROP_OLD_ASKS = "DELETE FROM state_asks WHERE channel = 'pool' AND abs(? - asked_at) > ?"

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
