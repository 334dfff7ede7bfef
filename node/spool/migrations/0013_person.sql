-- The person and what they use. node/spool/models/ says what the columns mean.

-- Persons and questions

ALTER TABLE messages ADD COLUMN choices TEXT;
ALTER TABLE messages ADD COLUMN from_person INTEGER NOT NULL DEFAULT 0;

CREATE TABLE persons (
    name TEXT NOT NULL PRIMARY KEY,
    removed INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TRIGGER persons_insert_stamp AFTER INSERT ON persons
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER persons_update_stamp AFTER UPDATE ON persons
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER persons_delete_stamp AFTER DELETE ON persons
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;

CREATE TABLE person_threads (
    person TEXT NOT NULL REFERENCES persons (name),
    conversation TEXT NOT NULL,
    newest INTEGER NOT NULL,
    unread INTEGER NOT NULL,
    urgency INTEGER NOT NULL,
    PRIMARY KEY (person, conversation)
) WITHOUT ROWID;
CREATE INDEX person_threads_order ON person_threads (person, urgency, newest);

CREATE TABLE closed_questions (
    message INTEGER NOT NULL PRIMARY KEY REFERENCES messages (seq),
    answer INTEGER REFERENCES messages (seq),
    reason TEXT
);
-- Without it, the foreign key makes a clean-up scan this table for each message.
CREATE INDEX closed_questions_answer ON closed_questions (answer);

-- Notifications

CREATE TABLE notify_targets (
    id TEXT NOT NULL PRIMARY KEY,
    person TEXT NOT NULL REFERENCES persons (name),
    service TEXT NOT NULL,
    show_mail INTEGER NOT NULL,
    link TEXT,
    created_at REAL NOT NULL,
    last_delivery INTEGER NOT NULL DEFAULT 0,
    last_queued_at REAL NOT NULL DEFAULT 0,
    notified_at REAL,
    was_pressing INTEGER NOT NULL DEFAULT 0,
    streak INTEGER NOT NULL DEFAULT 0,
    succeeded_at REAL,
    failure TEXT,
    failures INTEGER NOT NULL DEFAULT 0,
    failing_since REAL,
    failed_at REAL
) WITHOUT ROWID;

-- Signed-in devices

ALTER TABLE mcp_tokens ADD COLUMN label TEXT;

-- Supervision

ALTER TABLE state_queries ADD COLUMN channel TEXT NOT NULL DEFAULT 'state';
ALTER TABLE state_asks ADD COLUMN channel TEXT NOT NULL DEFAULT 'state';

CREATE TABLE supervisors (
    node TEXT NOT NULL PRIMARY KEY,
    allowed INTEGER NOT NULL,
    since REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE supervised (
    node TEXT NOT NULL PRIMARY KEY,
    since REAL NOT NULL
) WITHOUT ROWID;

-- Permission requests

CREATE TABLE permission_requests (
    message INTEGER NOT NULL PRIMARY KEY REFERENCES messages (seq)
);
