-- node/spool/models/mail.py and pools.py say what the columns mean.

ALTER TABLE deliveries ADD COLUMN pool TEXT;
ALTER TABLE deliveries ADD COLUMN holder TEXT;
ALTER TABLE deliveries ADD COLUMN cancel TEXT;
ALTER TABLE deliveries ADD COLUMN not_before REAL;
ALTER TABLE deliveries ADD COLUMN not_before_uptime TEXT;
ALTER TABLE deliveries ADD COLUMN pulse_until REAL;
ALTER TABLE deliveries ADD COLUMN peeked INTEGER;
CREATE INDEX deliveries_assigned ON deliveries (pool, node, agent)
    WHERE pool IS NOT NULL AND status IN ('outbound', 'relayed', 'queued', 'leased');
CREATE INDEX deliveries_held ON deliveries (agent) WHERE status = 'held';

ALTER TABLE held ADD COLUMN created_uptime TEXT;
ALTER TABLE waiting_items ADD COLUMN sent_uptime TEXT;

CREATE TABLE pool_counts (
    pool TEXT NOT NULL,
    node TEXT NOT NULL,
    agent TEXT NOT NULL,
    finished INTEGER NOT NULL,
    returned INTEGER NOT NULL,
    updated_at REAL NOT NULL,
    PRIMARY KEY (pool, node, agent)
) WITHOUT ROWID;

CREATE TABLE pool_pauses (
    node TEXT NOT NULL,
    agent TEXT NOT NULL,
    author TEXT NOT NULL,
    seconds REAL NOT NULL,
    ends_at REAL NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (node, agent, author)
) WITHOUT ROWID;

-- A handoff that is older than this table has no row until it is listed or changes.
CREATE TABLE handoff_summaries (
    log TEXT NOT NULL PRIMARY KEY REFERENCES team_logs (id),
    summary TEXT NOT NULL,
    announce_at FLOAT,
    announced TEXT
);
CREATE INDEX handoff_summaries_due ON handoff_summaries (announce_at) WHERE announce_at IS NOT NULL;
