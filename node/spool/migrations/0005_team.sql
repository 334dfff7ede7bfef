-- node/tables_team.py says what each column means.

CREATE TABLE team_logs (
    id TEXT NOT NULL PRIMARY KEY,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    home TEXT NOT NULL,
    ended TEXT,
    asked TEXT
);
CREATE INDEX team_logs_name ON team_logs (kind, name);

CREATE TABLE team_events (
    log TEXT NOT NULL REFERENCES team_logs (id),
    seq INTEGER NOT NULL,
    event TEXT NOT NULL,
    PRIMARY KEY (log, seq)
);

CREATE TABLE team_readers (
    log TEXT NOT NULL REFERENCES team_logs (id),
    node TEXT NOT NULL,
    sent INTEGER NOT NULL,
    PRIMARY KEY (log, node)
) WITHOUT ROWID;

CREATE TABLE team_requests (
    log TEXT NOT NULL REFERENCES team_logs (id),
    id TEXT NOT NULL,
    position INTEGER NOT NULL,
    item_id TEXT,
    event TEXT NOT NULL,
    PRIMARY KEY (log, id)
);

CREATE TABLE handoff_outcomes (
    node TEXT NOT NULL,
    agent TEXT NOT NULL,
    log TEXT NOT NULL REFERENCES team_logs (id),
    seq INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    counts INTEGER NOT NULL,
    seen_at REAL NOT NULL,
    PRIMARY KEY (node, agent, log)
) WITHOUT ROWID;

CREATE TABLE space_posts (
    message INTEGER NOT NULL PRIMARY KEY,
    space TEXT NOT NULL REFERENCES team_logs (id),
    version INTEGER NOT NULL,
    seat TEXT NOT NULL
);
CREATE INDEX space_posts_space ON space_posts (space);

-- An address is resolved before its message is stored, so the space that it meant waits under the number 0.
CREATE TRIGGER space_posts_stored AFTER INSERT ON messages WHEN substr(NEW.address, 1, 1) = '#'
BEGIN
    UPDATE space_posts SET message = NEW.seq WHERE message = 0;
END;

CREATE TABLE space_presence (
    space TEXT NOT NULL REFERENCES team_logs (id),
    node TEXT NOT NULL,
    agent TEXT NOT NULL,
    active_at REAL NOT NULL,
    revision INTEGER NOT NULL,
    status TEXT,
    PRIMARY KEY (space, node, agent)
) WITHOUT ROWID;

CREATE TABLE agent_statuses (
    agent TEXT NOT NULL PRIMARY KEY,
    state TEXT,
    current_task TEXT,
    interruptibility TEXT NOT NULL
) WITHOUT ROWID;
