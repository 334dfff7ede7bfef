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
-- The programs that call an agent over A2A, and their messages.
CREATE TABLE a2a_callers (
    name TEXT NOT NULL PRIMARY KEY,
    token TEXT NOT NULL,
    node TEXT NOT NULL,
    agent TEXT NOT NULL,
    salt TEXT NOT NULL
);
CREATE UNIQUE INDEX a2a_callers_token ON a2a_callers (token);

CREATE TRIGGER a2a_callers_insert_stamp AFTER INSERT ON a2a_callers
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER a2a_callers_update_stamp AFTER UPDATE ON a2a_callers
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER a2a_callers_delete_stamp AFTER DELETE ON a2a_callers
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;

CREATE TABLE a2a_messages (
    message INTEGER NOT NULL PRIMARY KEY,
    caller TEXT NOT NULL REFERENCES a2a_callers (name) ON DELETE CASCADE,
    task INTEGER NOT NULL,
    message_id TEXT NOT NULL,
    context_id TEXT NOT NULL
);
CREATE INDEX a2a_messages_task ON a2a_messages (caller, task);

-- The files that an agent's owner shares by name.
ALTER TABLE state_shares ADD COLUMN files TEXT NOT NULL DEFAULT '{}';
-- An owner who made a share before this release shared only Bitcoin's keys of pulse.json.
ALTER TABLE state_shares ADD COLUMN whole_pulse INTEGER NOT NULL DEFAULT 0;
