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
