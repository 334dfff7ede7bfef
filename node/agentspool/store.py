"""This package's SQL."""

DROP_OLD_NONCES = "DELETE FROM nonces WHERE drop_at < ?"
SPEND_NONCE = "INSERT OR IGNORE INTO nonces VALUES (?, ?, ?)"
DELETE_DELIVERY = "DELETE FROM deliveries WHERE id = ?"

# The outbox rows whose node is a relay's URL. The range lets SQLite use the index on `node`.
_FOR_RELAYS = """FROM outbox o JOIN deliveries d ON d.id = o.delivery JOIN messages m ON m.seq = d.message
    WHERE o.node > 'http:' AND o.node < 'httpt' AND o.node LIKE '%://%'"""
STREAMS = f"SELECT DISTINCT o.node, m.sender {_FOR_RELAYS}"
STREAM_ROWS = f"SELECT o.seq, d.id {_FOR_RELAYS} AND o.node = ? AND m.sender = ? ORDER BY o.kind != ?, o.seq LIMIT ?"
DELETE_OUTBOX_ROW = "DELETE FROM outbox WHERE seq = ? AND kind = ?"
ASK_NO_LATER_THAN = "UPDATE deliveries SET ask_at = min(ask_at, ?) WHERE id = ?"
_LACKS_ERROR = f"""id IN (SELECT d.id {_FOR_RELAYS} AND o.node = ?2 AND m.sender = ?3)
    AND status = 'outbound' AND last_error IS NOT ?1"""
STREAM_LACKS_ERROR = f"SELECT 1 FROM deliveries WHERE {_LACKS_ERROR} LIMIT 1"
SET_STREAM_ERROR = f"UPDATE deliveries SET last_error = ?1 WHERE {_LACKS_ERROR}"

NOTE_IMPORTED = "INSERT OR IGNORE INTO imported VALUES (?, ?)"
IS_REGISTERED = "SELECT 1 FROM agents WHERE name = ? AND NOT implicit"
SET_LAST_SEEN = "UPDATE agents SET last_seen = ? WHERE name = ?"
SET_DELIVERY_TIMES = "UPDATE deliveries SET created_at = ?, updated_at = ? WHERE id = ?"
