-- node/tables_bridges.py says what each column means.

CREATE TABLE mcp_tokens (
    id TEXT NOT NULL PRIMARY KEY,
    digest BLOB NOT NULL,
    agent TEXT NOT NULL,
    toolsets TEXT NOT NULL,
    created_at REAL NOT NULL,
    used_at REAL
);

CREATE TABLE bridge_notes (
    key TEXT NOT NULL PRIMARY KEY,
    note TEXT NOT NULL,
    drop_at REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX bridge_notes_drop ON bridge_notes (drop_at);
