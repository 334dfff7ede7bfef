"""This package's SQL. Shares are written and listed through their model, by the module that administers them."""

SHARE = "SELECT agent, folder, readers FROM state_shares WHERE agent = ?"

# The queries that this node has sent, each with its result or refusal once that has come
ADD_ASK = "INSERT INTO state_asks (id, node, agent, asker, question, n, asked_at) VALUES (?, ?, ?, ?, ?, ?, ?)"
ASK = "SELECT * FROM state_asks WHERE id = ?"
UNANSWERED_ASK = f"{ASK} AND node = ? AND result IS NULL AND error IS NULL"
SET_RESULT = "UPDATE state_asks SET result = ?, good = ? WHERE id = ?"
SET_REFUSAL = "UPDATE state_asks SET error = ?, message = ? WHERE id = ?"
INVALIDATE_RESULTS = "UPDATE state_asks SET good = 0 WHERE node = ? AND agent = ? AND asker = ?"
LAST_RESULT = """SELECT result, asked_at, n FROM state_asks WHERE good AND node = ? AND agent = ? AND asker = ?
    AND question = ? AND asked_at >= ? ORDER BY n >= ? DESC, rowid DESC LIMIT 1"""
DROP_UNANSWERED = "DELETE FROM state_asks WHERE result IS NULL AND asked_at < ?"
# Keeps whatever was asked since ?1, and the newest good result of ?3 questions that were asked since ?2.
DROP_OLD_ASKS = """DELETE FROM state_asks WHERE asked_at < ?1 AND (asked_at < ?2 OR rowid NOT IN (
    SELECT max(rowid) AS newest FROM state_asks WHERE good GROUP BY node, agent, asker, question, n
    ORDER BY newest DESC LIMIT ?3))"""

# The queries from other nodes that the relay has yet to answer
ADD_QUERY = "INSERT OR IGNORE INTO state_queries VALUES (?, ?, ?, ?)"
LIVE_QUERIES = "SELECT * FROM state_queries WHERE abs(? - arrived_at) <= ? ORDER BY rowid"
COUNT_QUERIES = "SELECT count(*) FROM state_queries WHERE origin = ?"
DELETE_QUERY = "DELETE FROM state_queries WHERE origin = ? AND id = ?"
DROP_EXPIRED_QUERIES = "DELETE FROM state_queries WHERE abs(? - arrived_at) > ?"

TICK_COUNT = "SELECT * FROM state_tallies WHERE file = ?"
SET_TICK_COUNT = "INSERT OR REPLACE INTO state_tallies VALUES (?, ?, ?, ?, ?, ?, ?)"
DROP_OLD_TICK_COUNTS = "DELETE FROM state_tallies WHERE rowid <= (SELECT max(rowid) FROM state_tallies) - ?"
# For an in-memory database, as a fast check of JSON
JSON_ARRAY_LENGTH = "SELECT CASE WHEN json_valid(?1) THEN json_array_length(?1) END"
