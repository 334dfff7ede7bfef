-- node/tables_trust.py says what each column means.

ALTER TABLE agents ADD COLUMN profile TEXT NOT NULL DEFAULT 'desktop_agent';
ALTER TABLE remote_agents ADD COLUMN profile TEXT NOT NULL DEFAULT 'desktop_agent';
ALTER TABLE remote_agents ADD COLUMN source INTEGER NOT NULL DEFAULT 0;

CREATE TABLE aliases (
    alias TEXT NOT NULL,
    node TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (alias, node)
) WITHOUT ROWID;
CREATE INDEX aliases_name ON aliases (node, name);

CREATE TABLE trust (
    node TEXT NOT NULL,
    agent TEXT NOT NULL,
    granted INTEGER,
    acked INTEGER NOT NULL DEFAULT 0,
    hour_began REAL NOT NULL DEFAULT 0,
    sent INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (node, agent)
) WITHOUT ROWID;

CREATE TABLE floods (
    node TEXT NOT NULL,
    agent TEXT NOT NULL,
    hour_began REAL NOT NULL,
    PRIMARY KEY (node, agent, hour_began)
) WITHOUT ROWID;

CREATE TABLE signal_sources (
    name TEXT NOT NULL PRIMARY KEY,
    digest BLOB NOT NULL,
    address TEXT NOT NULL,
    created_at REAL NOT NULL,
    used_at REAL
);
CREATE UNIQUE INDEX signal_sources_digest ON signal_sources (digest);
