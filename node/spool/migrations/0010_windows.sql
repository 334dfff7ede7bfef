-- node/tables_waking.py says what each column means.

ALTER TABLE windows ADD COLUMN kind TEXT NOT NULL DEFAULT 'auto';
ALTER TABLE windows ADD COLUMN activity TEXT;
ALTER TABLE windows ADD COLUMN repo TEXT;
ALTER TABLE windows ADD COLUMN branch TEXT;
ALTER TABLE windows ADD COLUMN closed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE windows ADD COLUMN needs_brief INTEGER NOT NULL DEFAULT 0;
ALTER TABLE windows ADD COLUMN reserved_until REAL;
ALTER TABLE windows ADD COLUMN subagents INTEGER NOT NULL DEFAULT 0;
ALTER TABLE windows ADD COLUMN terminals TEXT;
ALTER TABLE windows ADD COLUMN paused_until REAL;

CREATE TABLE window_history (
    id INTEGER NOT NULL PRIMARY KEY,
    agent TEXT NOT NULL,
    client TEXT NOT NULL,
    thread TEXT NOT NULL,
    after_seq INTEGER NOT NULL,
    details TEXT
);
CREATE INDEX window_history_agent ON window_history (agent);
CREATE INDEX window_history_thread ON window_history (thread);
INSERT INTO window_history (agent, client, thread, after_seq) SELECT agent, client, thread, 0 FROM windows;

ALTER TABLE wakes RENAME TO old_wakes;
DROP INDEX wakes_agent;
CREATE TABLE wakes (
    id INTEGER NOT NULL PRIMARY KEY,
    agent TEXT NOT NULL,
    way TEXT NOT NULL,
    newest INTEGER NOT NULL,
    returned_at REAL NOT NULL,
    retry_at REAL,
    created_at REAL NOT NULL
);
CREATE INDEX wakes_agent ON wakes (agent);
INSERT INTO wakes SELECT id, agent, CASE WHEN sure THEN 'stop' ELSE 'push' END, newest, 0, NULL, created_at FROM old_wakes;
DROP TABLE old_wakes;
