"""This package's SQL. Shares are written and listed through their model, by the module that administers them."""

SHARE = "SELECT agent, folder, readers, files, whole_pulse FROM state_shares WHERE agent = ?"

# The state queries that this node has sent. node/mesh/store.py has what they share with other queries.
DESCRIBE_ASK = "UPDATE state_asks SET agent = ?, asker = ?, question = ?, n = ? WHERE id = ?"
SET_RESULT = "UPDATE state_asks SET result = ?, good = ? WHERE id = ?"
INVALIDATE_RESULTS = "UPDATE state_asks SET good = 0 WHERE node = ? AND agent = ? AND asker = ?"
INVALIDATE_QUESTION = f"{INVALIDATE_RESULTS} AND question = ?"
LAST_RESULT = """SELECT result, asked_at, n FROM state_asks WHERE good AND node = ? AND agent = ? AND asker = ?
    AND question = ? AND asked_at >= ? ORDER BY n >= ? DESC, rowid DESC LIMIT 1"""
# Keeps whatever was asked since ?1, and the newest good result of ?3 questions that were asked since ?2.
DROP_OLD_ASKS = """DELETE FROM state_asks WHERE channel = 'state' AND asked_at < ?1
    AND (asked_at < ?2 OR rowid NOT IN (
    SELECT max(rowid) AS newest FROM state_asks WHERE good GROUP BY node, agent, asker, question, n
    ORDER BY newest DESC LIMIT ?3))"""

TICK_COUNT = "SELECT * FROM state_tallies WHERE file = ?"
SET_TICK_COUNT = "INSERT OR REPLACE INTO state_tallies VALUES (?, ?, ?, ?, ?, ?, ?)"
DROP_OLD_TICK_COUNTS = "DELETE FROM state_tallies WHERE rowid <= (SELECT max(rowid) FROM state_tallies) - ?"
# For an in-memory database, as a fast check of JSON
JSON_ARRAY_LENGTH = "SELECT CASE WHEN json_valid(?1) THEN json_array_length(?1) END"
