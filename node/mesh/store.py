"""This package's SQL. Every process imports it through events.py, so it imports nothing."""

RECORDS = "SELECT kind, text, signature FROM records"
ADD_RECORD = "INSERT OR IGNORE INTO records (id, kind, signer, signature, text) VALUES (?, ?, ?, ?, ?)"
DELETE_RECORDS_BY = "DELETE FROM records WHERE kind = ? AND signer = ?"
DELETE_ALL_RECORDS = "DELETE FROM records"

INVITATION = "SELECT * FROM invitations WHERE id = ?"
ADD_INVITATION = "INSERT INTO invitations (id, secret, role, expires_at) VALUES (?, ?, ?, ?)"
USE_INVITATION = "UPDATE invitations SET used_by = ? WHERE id = ?"
DELETE_ALL_INVITATIONS = "DELETE FROM invitations"

ADMIT_PEER = """INSERT INTO peers (id, name, role, admitted, hub) VALUES (?1, ?2, ?3, 1, ?4)
    ON CONFLICT (id) DO UPDATE SET name = ?2, role = ?3, admitted = 1, hub = ?4"""
SET_PEER_RELEASE = "UPDATE peers SET release = ?, features = ? WHERE id = ?"
UNADMIT_PEER = "UPDATE peers SET admitted = 0, online_until = NULL WHERE id = ?"
IS_HUB = "SELECT hub FROM peers WHERE id = ?"
PEER_EPOCH = "SELECT epoch FROM peers WHERE id = ?"
SET_PEER_EPOCH = "UPDATE peers SET epoch = ? WHERE id = ?"
SET_PINNED_URL = "UPDATE peers SET pinned_url = ? WHERE id = ?"
SET_GOOD_URL = "UPDATE peers SET good_url = ? WHERE id = ?"

SIGNAL_SOURCES = "SELECT name FROM signal_sources"
LOCAL_ALIASES = "SELECT alias, name FROM aliases WHERE node = '' ORDER BY alias"
ADD_ALIAS = "INSERT OR IGNORE INTO aliases VALUES (?, ?, ?)"
DELETE_ALIASES = "DELETE FROM aliases WHERE node = ?"
ADD_REMOTE_AGENT = """INSERT OR IGNORE INTO remote_agents (node, name, spelling, status, last_seen, transport, device,
    capabilities, metadata, profile, source) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
DELETE_REMOTE_AGENTS = "DELETE FROM remote_agents WHERE node = ?"

NEWEST_MESSAGE = "SELECT ifnull(max(seq), 0) FROM messages"
ASK_NOW = "UPDATE deliveries SET ask_at = ?1 WHERE ask_at IS NOT NULL AND node = ifnull(?2, node)"
SET_ASK_AT = "UPDATE deliveries SET ask_at = ? WHERE id = ?"
ANY_ASK_DUE = "SELECT 1 FROM deliveries WHERE ask_at <= ? LIMIT 1"
IS_IN_OUTBOX = "SELECT 1 FROM outbox WHERE delivery = ? AND kind = ?"
QUEUE_EVENT = "INSERT INTO outbox (node, kind, item_id, stream, drop_at, content) VALUES (?, ?, ?, ?, ?, ?)"
DELETE_OUTBOX_FOR = "DELETE FROM outbox WHERE node = ?"

# `held` has the envelopes that this node keeps as a hub. `relayed` says which hub has a copy of which outbox row.
DELETE_HELD_OF = "DELETE FROM held WHERE ?1 IN (origin, destination)"
DELETE_ALL_RELAYED = "DELETE FROM relayed"
DELETE_RELAYED_AT_HUB = "DELETE FROM relayed WHERE hub = ?"
DELETE_RELAYED_FOR = "DELETE FROM relayed WHERE item IN (SELECT seq FROM outbox WHERE node = ?)"
