"""This package's SQL. In `incoming`, an empty destination stands for this node."""

# Outgoing transfers: those that an outbox row still needs. Mail whose TTL has ended is only asked about.
_OUTGOING = """SELECT t.*, o.node, o.priority FROM outbox o INDEXED BY outbox_transfer
    CROSS JOIN transfers t ON t.message = o.transfer JOIN deliveries d ON d.id = o.delivery
    WHERE o.node = ? AND o.transfer IS NOT NULL AND d.status != 'unconfirmed'"""
OUTGOING = f"{_OUTGOING} AND t.id = ? LIMIT 1"
FIRST_OUTGOING = (
    f"{_OUTGOING} GROUP BY t.message ORDER BY min(d.status = 'relayed'), o.priority DESC, t.message LIMIT ?"
)

SET_PROGRESS = "INSERT OR REPLACE INTO transfer_progress VALUES (?, ?, ?, ?, ?)"
DELETE_PROGRESS = "DELETE FROM transfer_progress WHERE message = ? AND destination = ? AND holder = ?"
ENDED_PROGRESS = """SELECT t.message, t.id, p.destination, p.holder
    FROM transfer_progress p JOIN transfers t USING (message)
    WHERE NOT EXISTS (SELECT 1 FROM deliveries d JOIN outbox o ON o.delivery = d.id
        WHERE d.message = p.message AND d.node = p.destination AND o.transfer IS NOT NULL) LIMIT ?"""

# Incoming and held transfers
FIRST_INCOMING = """SELECT * FROM (SELECT *, row_number() OVER (
    PARTITION BY origin, destination ORDER BY priority DESC, seq) AS place FROM incoming) WHERE place <= ?"""
INCOMING_KEYS = "SELECT origin, id, destination FROM incoming"
WAITING_ITEMS = """SELECT item, sent_at FROM waiting_items JOIN incoming i ON i.seq = transfer
    WHERE origin = ? AND id = ? AND destination = '' ORDER BY waiting_items.rowid"""
SET_INCOMING_ERROR = "UPDATE incoming SET error = ? WHERE origin = ? AND id = ? AND destination = ?"
DELETE_INCOMING = "DELETE FROM incoming WHERE origin = ? AND id = ? AND destination = ?"
_ENDED = """incoming WHERE drop_at <= ? OR origin NOT IN (SELECT id FROM peers WHERE admitted)
    OR destination NOT IN (SELECT id FROM peers WHERE admitted UNION ALL SELECT '')"""
ANY_ENDED_INCOMING = f"SELECT 1 FROM {_ENDED} LIMIT 1"
DELETE_ENDED_INCOMING = f"DELETE FROM {_ENDED}"

DROP_EARLIER_REPORT = "DELETE FROM outbox WHERE node = ? AND stream = ?"
