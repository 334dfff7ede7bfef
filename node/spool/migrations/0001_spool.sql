-- node/tables.py says what each column means. Times are Unix seconds on this device's clock, and the empty
-- string stands for this node wherever a node id is expected.

CREATE TABLE meta (
    key TEXT NOT NULL PRIMARY KEY,
    value TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE agents (
    name TEXT NOT NULL PRIMARY KEY,
    spelling TEXT NOT NULL,
    implicit INTEGER NOT NULL,
    in_session INTEGER NOT NULL,
    last_seen REAL NOT NULL,
    transport TEXT NOT NULL,
    device TEXT,
    capabilities TEXT NOT NULL,
    metadata TEXT NOT NULL
);

CREATE TABLE messages (
    seq INTEGER NOT NULL PRIMARY KEY,
    id TEXT NOT NULL,
    origin TEXT NOT NULL,
    position INTEGER NOT NULL,
    sender TEXT NOT NULL,
    address TEXT NOT NULL,
    priority INTEGER NOT NULL,
    timestamp TEXT NOT NULL,
    conversation_id TEXT NOT NULL,
    reply_to TEXT,
    depth INTEGER NOT NULL,
    ttl_hours REAL NOT NULL,
    notice INTEGER NOT NULL,
    guest INTEGER NOT NULL,
    idempotency_key TEXT,
    digest BLOB NOT NULL,
    size INTEGER NOT NULL,
    cleaned INTEGER NOT NULL,
    payload_type TEXT,
    subject TEXT,
    metadata TEXT,
    payload_data TEXT,
    body TEXT
);
CREATE UNIQUE INDEX messages_id ON messages (id);
CREATE INDEX messages_conversation ON messages (conversation_id);
CREATE INDEX messages_reply ON messages (reply_to) WHERE reply_to IS NOT NULL;
CREATE INDEX messages_origin ON messages (origin, position) WHERE origin != '';
CREATE UNIQUE INDEX messages_key ON messages (sender, idempotency_key) WHERE idempotency_key IS NOT NULL;

CREATE TABLE deliveries (
    id INTEGER NOT NULL PRIMARY KEY,
    message INTEGER NOT NULL REFERENCES messages (seq),
    node TEXT NOT NULL,
    agent TEXT NOT NULL,
    priority INTEGER NOT NULL,
    place INTEGER NOT NULL,
    position INTEGER NOT NULL,
    status TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    max_attempts INTEGER NOT NULL,
    lease_until REAL,
    available_at REAL,
    expires_at REAL NOT NULL,
    due_at REAL,
    ask_at REAL,
    generation INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    noticed INTEGER NOT NULL,
    last_error TEXT,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL
);
CREATE UNIQUE INDEX deliveries_recipient ON deliveries (message, node, agent);
CREATE INDEX deliveries_inbox ON deliveries (agent, priority DESC, place, position)
    WHERE node = '' AND status = 'queued';
CREATE INDEX deliveries_due ON deliveries (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_ask ON deliveries (ask_at) WHERE ask_at IS NOT NULL;

CREATE TABLE outbox (
    seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    node TEXT NOT NULL,
    kind TEXT NOT NULL,
    delivery INTEGER REFERENCES deliveries (id),
    item_id TEXT,
    stream TEXT,
    drop_at REAL,
    content TEXT
);
CREATE INDEX outbox_node ON outbox (node);
CREATE UNIQUE INDEX outbox_delivery ON outbox (delivery) WHERE delivery IS NOT NULL;
CREATE INDEX outbox_item ON outbox (item_id) WHERE item_id IS NOT NULL;
CREATE INDEX outbox_stream ON outbox (node, stream) WHERE stream IS NOT NULL;
CREATE INDEX outbox_drop ON outbox (drop_at) WHERE drop_at IS NOT NULL;

CREATE TABLE relayed (
    item INTEGER NOT NULL REFERENCES outbox (seq) ON DELETE CASCADE,
    hub TEXT NOT NULL,
    rounds INTEGER NOT NULL,
    again_at REAL NOT NULL,
    PRIMARY KEY (item, hub)
) WITHOUT ROWID;

CREATE TABLE handled (
    origin TEXT NOT NULL,
    id TEXT NOT NULL,
    status TEXT NOT NULL,
    error TEXT,
    drop_at REAL,
    PRIMARY KEY (origin, id)
) WITHOUT ROWID;

CREATE TABLE held (
    seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    origin TEXT NOT NULL,
    destination TEXT NOT NULL,
    size INTEGER NOT NULL,
    created_at REAL NOT NULL,
    envelope BLOB NOT NULL
);
CREATE UNIQUE INDEX held_id ON held (id);
CREATE INDEX held_destination ON held (destination);
CREATE INDEX held_origin ON held (origin, size);

CREATE TABLE records (
    id TEXT NOT NULL PRIMARY KEY,
    kind TEXT NOT NULL,
    signer TEXT NOT NULL,
    signature TEXT NOT NULL,
    text TEXT NOT NULL
);

CREATE TABLE peers (
    id TEXT NOT NULL PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    admitted INTEGER NOT NULL,
    hub INTEGER NOT NULL,
    epoch TEXT,
    online_until REAL,
    last_heard REAL,
    via TEXT,
    last_error TEXT,
    good_url TEXT,
    pinned_url TEXT
);

CREATE TABLE remote_agents (
    name TEXT NOT NULL,
    node TEXT NOT NULL REFERENCES peers (id),
    spelling TEXT NOT NULL,
    status TEXT NOT NULL,
    last_seen REAL NOT NULL,
    transport TEXT NOT NULL,
    device TEXT,
    capabilities TEXT NOT NULL,
    metadata TEXT NOT NULL,
    PRIMARY KEY (name, node)
);

CREATE TABLE invitations (
    id TEXT NOT NULL PRIMARY KEY,
    secret BLOB NOT NULL,
    role TEXT NOT NULL,
    expires_at REAL NOT NULL,
    used_by TEXT
);
