-- node/tables_waking.py says what each column means.

CREATE TABLE windows (
    agent TEXT NOT NULL PRIMARY KEY,
    client TEXT NOT NULL,
    thread TEXT NOT NULL,
    pid INTEGER NOT NULL,
    program TEXT NOT NULL,
    folder TEXT NOT NULL,
    claimed_at REAL NOT NULL
);

CREATE TABLE wakes (
    id INTEGER NOT NULL PRIMARY KEY,
    agent TEXT NOT NULL,
    sure INTEGER NOT NULL,
    newest INTEGER NOT NULL,
    created_at REAL NOT NULL
);
CREATE INDEX wakes_agent ON wakes (agent);
