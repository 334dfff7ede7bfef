"""This package's SQL. In `incoming`, an empty destination stands for this node."""

# Of the transfers between two nodes, in pages of ?1, the first page and the one whose turn ?2 is. So those that are
# stuck cannot keep the others out.
_TWO_PAGES = "WHERE (place - 1) / ?1 IN (0, 1 + ?2 % max((count - 1) / ?1, 1))"

# Outgoing transfers: those that an outbox row still needs. Mail whose TTL has ended is only asked about.
_OUTGOING = """FROM outbox o INDEXED BY outbox_transfer CROSS JOIN transfers t ON t.message = o.transfer
    JOIN deliveries d ON d.id = o.delivery WHERE o.transfer IS NOT NULL AND d.status != 'unconfirmed'"""
OUTGOING = f"SELECT t.*, o.node, o.priority {_OUTGOING} AND o.node = ? AND t.id = ? LIMIT 1"
SOME_OUTGOING = f"""SELECT * FROM (SELECT t.*, o.node, o.priority, count(*) OVER (PARTITION BY o.node) AS count,
    row_number() OVER (PARTITION BY o.node ORDER BY min(d.status = 'relayed'), o.priority DESC, t.message) AS place
    {_OUTGOING} GROUP BY o.node, t.message) {_TWO_PAGES}"""

SET_PROGRESS = "INSERT OR REPLACE INTO transfer_progress VALUES (?, ?, ?, ?, ?)"
DELETE_PROGRESS = "DELETE FROM transfer_progress WHERE message = ? AND destination = ? AND holder = ?"
ENDED_PROGRESS = """SELECT t.message, t.id, p.destination, p.holder
    FROM transfer_progress p JOIN transfers t USING (message)
    WHERE NOT EXISTS (SELECT 1 FROM deliveries d JOIN outbox o ON o.delivery = d.id
        WHERE d.message = p.message AND d.node = p.destination AND o.transfer IS NOT NULL) LIMIT ?"""

# Incoming and held transfers
SOME_INCOMING = f"""SELECT * FROM (SELECT *, count(*) OVER (PARTITION BY origin, destination) AS count,
    row_number() OVER (PARTITION BY origin, destination ORDER BY priority DESC, seq) AS place FROM incoming)
    {_TWO_PAGES}"""
INCOMING_KEYS = "SELECT origin, id, destination FROM incoming"
WAITING_ITEMS = """SELECT item, sent_at, sent_uptime FROM waiting_items JOIN incoming i ON i.seq = transfer
    WHERE origin = ? AND id = ? AND destination = '' ORDER BY waiting_items.rowid"""
SET_INCOMING_ERROR = "UPDATE incoming SET error = ? WHERE origin = ? AND id = ? AND destination = ?"
DELETE_INCOMING = "DELETE FROM incoming WHERE origin = ? AND id = ? AND destination = ?"
_ENDED = """incoming WHERE drop_at <= ? OR origin NOT IN (SELECT id FROM peers WHERE admitted)
    OR destination NOT IN (SELECT id FROM peers WHERE admitted UNION ALL SELECT '')"""
ANY_ENDED_INCOMING = f"SELECT 1 FROM {_ENDED} LIMIT 1"
DELETE_ENDED_INCOMING = f"DELETE FROM {_ENDED}"

DROP_EARLIER_REPORT = "DELETE FROM outbox WHERE node = ? AND stream = ?"
