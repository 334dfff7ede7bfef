-- node/spool/models/ says what each column means.

CREATE TABLE space_notes (
    space TEXT NOT NULL REFERENCES team_logs (id),
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    edit TEXT NOT NULL,
    node TEXT NOT NULL,
    agent TEXT NOT NULL,
    time TEXT NOT NULL,
    writers TEXT NOT NULL,
    text TEXT,
    PRIMARY KEY (space, name)
);

CREATE TABLE note_edits (
    space TEXT NOT NULL REFERENCES team_logs (id),
    name TEXT NOT NULL,
    agent TEXT NOT NULL,
    id TEXT NOT NULL,
    bases TEXT NOT NULL,
    refusal TEXT,
    text TEXT,
    PRIMARY KEY (space, name, agent)
);

CREATE TABLE note_readers (
    space TEXT NOT NULL REFERENCES team_logs (id),
    node TEXT NOT NULL,
    PRIMARY KEY (space, node)
) WITHOUT ROWID;

CREATE TABLE earlier_posts (
    space TEXT NOT NULL REFERENCES team_logs (id),
    reader TEXT NOT NULL,
    id TEXT NOT NULL,
    node TEXT NOT NULL,
    agent TEXT NOT NULL,
    version INTEGER NOT NULL,
    position INTEGER NOT NULL,
    timestamp TEXT NOT NULL,
    is_partial INTEGER NOT NULL,
    expires_at REAL NOT NULL,
    subject TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (space, reader, id)
);
CREATE INDEX earlier_posts_expiry ON earlier_posts (expires_at);

CREATE TABLE space_statuses (
    space TEXT NOT NULL REFERENCES team_logs (id),
    agent TEXT NOT NULL,
    state TEXT,
    current_task TEXT,
    interruptibility TEXT,
    PRIMARY KEY (space, agent)
) WITHOUT ROWID;
