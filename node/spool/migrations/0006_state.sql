-- node/tables_state.py says what each column means.

CREATE TABLE state_shares (
    agent TEXT NOT NULL PRIMARY KEY,
    folder TEXT NOT NULL,
    readers TEXT NOT NULL
);

CREATE TABLE state_queries (
    origin TEXT NOT NULL,
    id TEXT NOT NULL,
    arrived_at REAL NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (origin, id)
);

CREATE TABLE state_asks (
    id TEXT NOT NULL PRIMARY KEY,
    node TEXT NOT NULL,
    agent TEXT NOT NULL,
    asker TEXT NOT NULL,
    question TEXT NOT NULL,
    n INTEGER NOT NULL,
    asked_at REAL NOT NULL,
    good INTEGER,
    error TEXT,
    message TEXT,
    result TEXT
);

CREATE TABLE state_tallies (
    file TEXT NOT NULL PRIMARY KEY,
    size INTEGER NOT NULL,
    modified_ns TEXT NOT NULL,
    counted INTEGER NOT NULL,
    fingerprint BLOB NOT NULL,
    ticks INTEGER NOT NULL,
    skipped INTEGER NOT NULL
);
