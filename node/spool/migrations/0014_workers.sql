-- node/spool/models/steps.py says what the columns mean.

CREATE TABLE steps (
    conversation TEXT NOT NULL,
    node TEXT NOT NULL,
    agent TEXT NOT NULL,
    message_id TEXT,
    activity TEXT,
    text TEXT NOT NULL,
    began_at REAL NOT NULL,
    readers TEXT NOT NULL DEFAULT '',
    revision INTEGER NOT NULL DEFAULT 0,
    confirmed_at REAL,
    PRIMARY KEY (node, agent, conversation)
) WITHOUT ROWID;
