"""This package's SQL. NATS counts as a hub in the table `relayed`."""

ANY_RELAYED = "SELECT 1 FROM relayed WHERE hub = ? LIMIT 1"
OLDEST_RELAYED = """SELECT seq FROM outbox WHERE node = ?
    AND EXISTS (SELECT 1 FROM relayed WHERE item = seq AND hub = ?) ORDER BY priority, seq LIMIT 1"""
IS_ANNOUNCED = "SELECT 1 FROM outbox JOIN relayed ON item = seq WHERE transfer = ? AND node = ? AND hub = ? LIMIT 1"
RESEND_NOW = "UPDATE relayed SET again_at = 0 WHERE hub = ? AND item IN (SELECT seq FROM outbox WHERE node = ?)"
