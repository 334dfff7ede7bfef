-- node/tables_clients.py says what each column means.

CREATE TABLE nonces (
    agent TEXT NOT NULL,
    digest BLOB NOT NULL,
    drop_at REAL NOT NULL,
    PRIMARY KEY (agent, digest)
) WITHOUT ROWID;
CREATE INDEX nonces_drop ON nonces (drop_at);

CREATE TABLE secret_uses (
    fingerprint TEXT NOT NULL PRIMARY KEY,
    used_at REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE imported (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (kind, name)
) WITHOUT ROWID;
