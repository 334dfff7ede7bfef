-- node/spool/models/ says what each column means.

ALTER TABLE peers ADD COLUMN release TEXT;
ALTER TABLE peers ADD COLUMN features TEXT NOT NULL DEFAULT '';
ALTER TABLE peers ADD COLUMN restricted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE peers ADD COLUMN copied INTEGER NOT NULL DEFAULT 0;
ALTER TABLE peers ADD COLUMN unlisted INTEGER;
ALTER TABLE peers ADD COLUMN throttled_at REAL;
UPDATE peers SET unlisted = 0;

ALTER TABLE invitations ADD COLUMN share TEXT;

ALTER TABLE remote_agents ADD COLUMN generation INTEGER NOT NULL DEFAULT 0;
CREATE INDEX remote_agents_node ON remote_agents (node, generation);

CREATE TABLE remote_details (
    node TEXT NOT NULL,
    name TEXT NOT NULL,
    generation INTEGER NOT NULL,
    activity TEXT,
    folder TEXT,
    repo TEXT,
    branch TEXT,
    guests TEXT NOT NULL,
    PRIMARY KEY (node, name)
);

CREATE TABLE mesh_grants (
    node TEXT NOT NULL,
    agent TEXT NOT NULL,
    granter TEXT NOT NULL,
    tier INTEGER,
    version INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    PRIMARY KEY (node, agent, granter)
) WITHOUT ROWID;

CREATE TABLE access_rules (
    agent TEXT NOT NULL,
    effect TEXT NOT NULL,
    node TEXT NOT NULL,
    sender TEXT NOT NULL,
    PRIMARY KEY (agent, effect, node, sender)
) WITHOUT ROWID;

CREATE TABLE guest_shares (
    agent TEXT NOT NULL,
    guest TEXT NOT NULL,
    PRIMARY KEY (agent, guest)
) WITHOUT ROWID;

ALTER TABLE team_logs ADD COLUMN term INTEGER NOT NULL DEFAULT 0;

CREATE TABLE team_refusals (
    log TEXT NOT NULL REFERENCES team_logs (id),
    agent TEXT NOT NULL,
    PRIMARY KEY (log, agent)
) WITHOUT ROWID;

CREATE TABLE feeds (
    origin TEXT NOT NULL,
    audience TEXT NOT NULL,
    generation INTEGER NOT NULL,
    length INTEGER NOT NULL,
    urgent INTEGER NOT NULL,
    size INTEGER NOT NULL,
    applied INTEGER NOT NULL,
    key BLOB,
    snapshot_size INTEGER NOT NULL,
    basis TEXT NOT NULL,
    readers TEXT NOT NULL,
    PRIMARY KEY (origin, audience)
);

CREATE TABLE feed_records (
    origin TEXT NOT NULL,
    audience TEXT NOT NULL,
    seq INTEGER NOT NULL,
    signature TEXT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (origin, audience, seq)
);

CREATE TABLE own_entries (
    name TEXT NOT NULL PRIMARY KEY,
    due_at REAL,
    checked_at REAL NOT NULL DEFAULT 0,
    has_process INTEGER NOT NULL DEFAULT 0,
    status TEXT NOT NULL DEFAULT '',
    last_seen INTEGER NOT NULL DEFAULT 0,
    size INTEGER NOT NULL DEFAULT 0,
    entry TEXT,
    details TEXT
);
CREATE INDEX own_entries_due ON own_entries (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX own_entries_checked ON own_entries (checked_at);
CREATE INDEX own_entries_process ON own_entries (name) WHERE has_process;
CREATE INDEX own_entries_size ON own_entries (size);
INSERT INTO own_entries (name, due_at) SELECT name, 0 FROM agents;

-- Whatever may change an agent's entry makes it due, so that the relay never has to go through all agents.
CREATE TRIGGER agents_insert_due AFTER INSERT ON agents
BEGIN
    INSERT INTO own_entries (name) SELECT NEW.name WHERE NOT EXISTS (SELECT 1 FROM own_entries WHERE name = NEW.name);
    UPDATE own_entries SET due_at = 0 WHERE name = NEW.name;
END;
CREATE TRIGGER agents_update_due AFTER UPDATE ON agents
BEGIN UPDATE own_entries SET due_at = 0 WHERE name = NEW.name AND due_at IS NOT 0; END;
CREATE TRIGGER agents_delete_due AFTER DELETE ON agents
BEGIN
    DELETE FROM own_entries WHERE name = OLD.name AND status = '';
    UPDATE own_entries SET due_at = 0 WHERE name = OLD.name;
END;
CREATE TRIGGER windows_insert_due AFTER INSERT ON windows
BEGIN UPDATE own_entries SET due_at = 0 WHERE name = NEW.agent; END;
CREATE TRIGGER windows_update_due AFTER UPDATE OF activity, folder, repo, branch ON windows
BEGIN UPDATE own_entries SET due_at = 0 WHERE name = NEW.agent; END;
CREATE TRIGGER windows_delete_due AFTER DELETE ON windows
BEGIN UPDATE own_entries SET due_at = 0 WHERE name = OLD.agent; END;
CREATE TRIGGER aliases_insert_due AFTER INSERT ON aliases WHEN NEW.node = ''
BEGIN UPDATE own_entries SET due_at = 0 WHERE name = NEW.name; END;
CREATE TRIGGER signal_sources_insert_due AFTER INSERT ON signal_sources
BEGIN UPDATE own_entries SET due_at = 0 WHERE name = NEW.name; END;
CREATE TRIGGER signal_sources_delete_due AFTER DELETE ON signal_sources
BEGIN UPDATE own_entries SET due_at = 0 WHERE name = OLD.name; END;
CREATE TRIGGER access_rules_insert_due AFTER INSERT ON access_rules
BEGIN UPDATE own_entries SET due_at = 0 WHERE name = NEW.agent; END;
CREATE TRIGGER access_rules_delete_due AFTER DELETE ON access_rules
BEGIN UPDATE own_entries SET due_at = 0 WHERE name = OLD.agent; END;

-- See node/spool/cache.py.
CREATE TRIGGER access_rules_insert_stamp AFTER INSERT ON access_rules
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER access_rules_update_stamp AFTER UPDATE ON access_rules
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER access_rules_delete_stamp AFTER DELETE ON access_rules
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;

CREATE TRIGGER guest_shares_insert_stamp AFTER INSERT ON guest_shares
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER guest_shares_update_stamp AFTER UPDATE ON guest_shares
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER guest_shares_delete_stamp AFTER DELETE ON guest_shares
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;

CREATE TRIGGER mesh_grants_insert_stamp AFTER INSERT ON mesh_grants
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER mesh_grants_update_stamp AFTER UPDATE ON mesh_grants
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER mesh_grants_delete_stamp AFTER DELETE ON mesh_grants
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;

CREATE TRIGGER remote_details_insert_stamp AFTER INSERT ON remote_details
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER remote_details_update_stamp AFTER UPDATE ON remote_details
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER remote_details_delete_stamp AFTER DELETE ON remote_details
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
