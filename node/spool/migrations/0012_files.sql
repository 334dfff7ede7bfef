-- Files, transfers and priority on the link. node/spool/models/transfers.py says what the columns mean.

ALTER TABLE messages ADD COLUMN attachments TEXT;

CREATE TABLE transfers (
    message INTEGER NOT NULL PRIMARY KEY REFERENCES messages (seq),
    id TEXT NOT NULL,
    key BLOB,
    size INTEGER NOT NULL,
    head_size INTEGER NOT NULL,
    head_sha256 TEXT NOT NULL
);

CREATE TABLE transfer_progress (
    message INTEGER NOT NULL REFERENCES transfers (message),
    destination TEXT NOT NULL,
    holder TEXT NOT NULL,
    segments BLOB NOT NULL,
    error TEXT,
    PRIMARY KEY (message, destination, holder)
);

CREATE TABLE incoming (
    seq INTEGER NOT NULL PRIMARY KEY,
    origin TEXT NOT NULL,
    id TEXT NOT NULL,
    destination TEXT NOT NULL,
    size INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    key BLOB,
    drop_at REAL NOT NULL,
    error TEXT
);
CREATE UNIQUE INDEX incoming_id ON incoming (origin, id, destination);

CREATE TABLE waiting_items (
    transfer INTEGER NOT NULL REFERENCES incoming (seq) ON DELETE CASCADE,
    agent TEXT NOT NULL,
    item TEXT NOT NULL,
    sent_at REAL NOT NULL,
    PRIMARY KEY (transfer, agent)
);

ALTER TABLE outbox ADD COLUMN priority INTEGER NOT NULL DEFAULT 1;
ALTER TABLE outbox ADD COLUMN transfer INTEGER;
UPDATE outbox SET priority = (SELECT priority FROM deliveries WHERE id = delivery) WHERE kind = 'message';
DROP INDEX outbox_node;
CREATE INDEX outbox_node ON outbox (node, priority);
CREATE INDEX outbox_transfer ON outbox (transfer, node) WHERE transfer IS NOT NULL;

ALTER TABLE held ADD COLUMN priority INTEGER NOT NULL DEFAULT 1;
DROP INDEX held_destination;
CREATE INDEX held_destination ON held (destination, priority);
DROP INDEX held_origin;
CREATE INDEX held_origin ON held (origin, destination, size);
