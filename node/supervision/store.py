"""This package's SQL."""

# The nodes that may read this one
IS_SUPERVISOR = "SELECT 1 FROM supervisors WHERE node = ? AND allowed"
SUPERVISOR = "SELECT allowed FROM supervisors WHERE node = ?"
SUPERVISORS = "SELECT node, since FROM supervisors WHERE allowed ORDER BY since, node"
SET_SUPERVISOR = "INSERT OR REPLACE INTO supervisors VALUES (?, ?, ?)"
DELETE_SUPERVISOR = "DELETE FROM supervisors WHERE node = ?"
IS_ANNOUNCING = """SELECT json_extract(content, '$.allowed') IS ?3 FROM outbox WHERE node = ?1 AND kind = ?2
    ORDER BY seq DESC LIMIT 1"""

# The nodes that this one may read
SUPERVISED = "SELECT node, since FROM supervised ORDER BY since, node"
ADD_SUPERVISED = "INSERT OR IGNORE INTO supervised VALUES (?, ?)"
DELETE_SUPERVISED = "DELETE FROM supervised WHERE node = ?"
DELETE_SUPERVISED_BEFORE = f"{DELETE_SUPERVISED} AND since < ?"

# The queries that this node has sent. node/mesh/store.py has what they share with other queries.
_ASKS = "FROM state_asks WHERE channel = 'supervise'"
IS_IN_OUTBOX = "SELECT 1 FROM outbox WHERE item_id = ?"
SET_RESULT = "UPDATE state_asks SET result = ? WHERE id = ?"
DROP_SURPLUS_ASKS = f"""DELETE {_ASKS} AND result IS NOT NULL
    AND rowid NOT IN (SELECT rowid {_ASKS} AND result IS NOT NULL ORDER BY rowid DESC LIMIT ?)"""
HAS_OLD_ASKS = f"SELECT 1 {_ASKS} AND abs(? - asked_at) > ? LIMIT 1"
DROP_OLD_ASKS = f"DELETE {_ASKS} AND abs(? - asked_at) > ?"

MESSAGES_BEFORE = "SELECT seq, conversation_id FROM messages WHERE seq < ? AND NOT cleaned ORDER BY seq DESC LIMIT ?"
NEWEST_MESSAGE = "SELECT ifnull(max(seq), 0) FROM messages"
# The first delivery of the messages after a `seq` that was stored after a time. The plus keeps SQLite to their index.
FIRST_DELIVERY_AFTER = "SELECT min(+id) FROM deliveries WHERE message > ? AND created_at >= ?"
