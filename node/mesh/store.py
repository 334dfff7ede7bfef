"""This package's SQL."""

RECORD_IDS = "SELECT id, signature FROM records"
RECORD = "SELECT kind, text, signature FROM records WHERE id = ?"
ADD_RECORD = "INSERT OR IGNORE INTO records (id, kind, signer, signature, text) VALUES (?, ?, ?, ?, ?)"
DELETE_RECORDS_BY = "DELETE FROM records WHERE kind = ? AND signer = ?"
DELETE_ALL_RECORDS = "DELETE FROM records"

INVITATION = "SELECT * FROM invitations WHERE id = ?"
ADD_INVITATION = "INSERT INTO invitations (id, secret, role, expires_at, share) VALUES (?, ?, ?, ?, ?)"
USE_INVITATION = "UPDATE invitations SET used_by = ? WHERE id = ?"
END_INVITATION = "UPDATE invitations SET expires_at = ? WHERE id = ?"
DELETE_ALL_INVITATIONS = "DELETE FROM invitations"

ADMIT_PEER = """INSERT INTO peers (id, name, role, admitted, restricted, hub) VALUES (?1, ?2, ?3, 1, ?4, ?5)
    ON CONFLICT (id) DO UPDATE SET name = ?2, role = ?3, admitted = 1, restricted = ?4, hub = ?5"""
SET_FROM_CARD = "UPDATE peers SET release = ?, features = ?, copied = ? WHERE id = ?"
PEER_ROLE = "SELECT role FROM peers WHERE id = ?"
UNADMIT_PEER = "UPDATE peers SET admitted = 0, online_until = NULL WHERE id = ?"
IS_HUB = "SELECT hub FROM peers WHERE id = ?"
PEER_EPOCH = "SELECT epoch FROM peers WHERE id = ?"
SET_PEER_EPOCH = "UPDATE peers SET epoch = ? WHERE id = ?"
SET_PINNED_URL = "UPDATE peers SET pinned_url = ? WHERE id = ?"
SET_GOOD_URL = "UPDATE peers SET good_url = ? WHERE id = ?"

DELETE_GUEST_SHARES = "DELETE FROM guest_shares"
ADD_GUEST_SHARE = "INSERT OR IGNORE INTO guest_shares VALUES (?, ?)"

# Feeds. Those that name one take its origin and its audience.
_OF_FEED = "origin = ? AND audience = ?"
FEEDS = "SELECT origin, audience, generation, length, min(urgent, length) FROM feeds"
FEED = f"SELECT * FROM feeds WHERE {_OF_FEED}"
OWN_FEEDS = "SELECT * FROM feeds WHERE origin = ?"
READ_FEEDS = "SELECT origin, audience, generation, key FROM feeds WHERE key IS NOT NULL AND origin != ?"
GENERATION_OF = "SELECT generation FROM feeds WHERE origin = ? LIMIT 1"
FEED_POSITION = f"SELECT generation, length FROM feeds WHERE {_OF_FEED}"
APPLIED_POSITION = f"SELECT generation, applied FROM feeds WHERE {_OF_FEED}"
FEEDS_USAGE = "SELECT total(audience != ?), total(size) FROM feeds WHERE origin = ?"
ADD_FEED = "INSERT OR IGNORE INTO feeds VALUES (?, ?, ?, 0, 0, 0, 0, NULL, 0, ?, '{}')"
GROW_FEED = f"UPDATE feeds SET length = ?, urgent = max(urgent, ?), size = size + ? WHERE {_OF_FEED}"
SET_APPLIED = f"UPDATE feeds SET applied = ? WHERE {_OF_FEED}"
SET_FEED_KEY = f"UPDATE feeds SET key = ? WHERE {_OF_FEED}"
SET_OWN_KEY = f"UPDATE feeds SET key = ?, readers = ? WHERE {_OF_FEED}"
END_OWN_SNAPSHOT = "UPDATE feeds SET snapshot_size = size WHERE origin = ?"
DELETE_FEEDS_OF = "DELETE FROM feeds WHERE origin = ?"
FEED_RECORD = f"SELECT text, signature FROM feed_records WHERE {_OF_FEED} AND seq = ?"
FEED_RECORDS = f"""SELECT text, signature FROM feed_records JOIN feeds USING (origin, audience)
    WHERE {_OF_FEED} AND generation = ? AND seq >= ? ORDER BY seq"""
ADD_FEED_RECORD = "INSERT OR IGNORE INTO feed_records VALUES (?, ?, ?, ?, ?)"
DELETE_FEED_RECORDS_OF = "DELETE FROM feed_records WHERE origin = ?"

# This node's agents, as its feeds list them
LOCAL_ALIASES = "SELECT alias FROM aliases WHERE node = '' AND name = ? ORDER BY alias"
OWN_DUE = """SELECT * FROM own_entries WHERE due_at <= ?1
    UNION ALL SELECT * FROM own_entries WHERE checked_at > ?1 LIMIT ?2"""
OWN_WITH_PROCESS = "SELECT * FROM own_entries WHERE has_process"
OWN_LISTED = "SELECT * FROM own_entries WHERE size > 0"
OWN_LATEST_FIRST = f"{OWN_LISTED} ORDER BY last_seen DESC, name"
OWN_USAGE = "SELECT count(*), ifnull(sum(size), 0) FROM own_entries WHERE size > 0"
_IS_OMITTED = "size = 0 AND status != ''"
COUNT_OWN_COMPARED = "SELECT count(*) FROM own_entries WHERE status != ''"
COUNT_OWN_OMITTED = f"SELECT count(*) FROM own_entries WHERE {_IS_OMITTED}"
SAVE_OWN_ENTRY = """UPDATE own_entries SET due_at = ?, checked_at = ?, has_process = ?, status = ?, last_seen = ?,
    entry = ?, details = ?, size = ? WHERE name = ?"""
MAKE_ALL_DUE = "UPDATE own_entries SET due_at = 0"
MAKE_OMITTED_DUE = f"{MAKE_ALL_DUE} WHERE {_IS_OMITTED}"
DELETE_OWN_ENTRY = "DELETE FROM own_entries WHERE name = ?"

# Other nodes' agents
SAVE_REMOTE_AGENT = """INSERT OR REPLACE INTO remote_agents (node, name, spelling, status, last_seen, transport, device,
    capabilities, metadata, profile, source, generation) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
SET_REMOTE_SEEN = "UPDATE remote_agents SET status = ?, last_seen = ? WHERE node = ? AND name = ?"
DELETE_REMOTE_AGENTS = "DELETE FROM remote_agents WHERE node = ?"
DELETE_REMOTE_AGENT = f"{DELETE_REMOTE_AGENTS} AND name = ?"
DELETE_OLDER_AGENTS = f"{DELETE_REMOTE_AGENTS} AND generation < ?"
ADD_ALIAS = "INSERT OR REPLACE INTO aliases VALUES (?, ?, ?)"
DELETE_ALIASES = "DELETE FROM aliases WHERE node = ?"
DELETE_ALIASES_OF = f"{DELETE_ALIASES} AND name = ?"
DELETE_ORPHANED_ALIASES = """DELETE FROM aliases WHERE node = ?1
    AND NOT EXISTS (SELECT 1 FROM remote_agents a WHERE a.node = ?1 AND a.name = aliases.name)"""
SAVE_REMOTE_DETAILS = "INSERT OR REPLACE INTO remote_details VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
DELETE_REMOTE_DETAILS = "DELETE FROM remote_details WHERE node = ?"
DELETE_REMOTE_DETAIL = f"{DELETE_REMOTE_DETAILS} AND name = ?"
DELETE_OLDER_DETAILS = f"{DELETE_REMOTE_DETAILS} AND generation < ?"
GRANTS_BY = "SELECT node, agent, tier, version FROM mesh_grants WHERE granter = ?"
SAVE_MESH_GRANT = "INSERT OR REPLACE INTO mesh_grants VALUES (?, ?, ?, ?, ?, ?)"
DELETE_GRANTS_BY = "DELETE FROM mesh_grants WHERE granter = ?"
DELETE_REPLACED_GRANTS = f"""{DELETE_GRANTS_BY} AND EXISTS (SELECT 1 FROM mesh_grants later
    WHERE (later.node, later.agent) = (mesh_grants.node, mesh_grants.agent)
    AND (later.version, later.granter) > (mesh_grants.version, mesh_grants.granter))"""
DELETE_OLDER_GRANTS = f"{DELETE_GRANTS_BY} AND generation < ?"
# Each gives a node's rows, and roughly their size. An alias counts as the least that a listing spends on one.
AGENTS_USAGE = """SELECT count(*), total(length(capabilities) + length(metadata) + length(transport)
    + ifnull(length(device), 0)) + (SELECT total(length(alias) + 3) FROM aliases WHERE node = ?1)
    FROM remote_agents WHERE node = ?1"""
DETAILS_USAGE = """SELECT count(*) + (SELECT count(*) FROM mesh_grants WHERE granter = ?1), total(length(name)
    + length(guests) + length(ifnull(folder, '') || ifnull(repo, '') || ifnull(branch, '')))
    FROM remote_details WHERE node = ?1"""
SET_UNLISTED = "UPDATE peers SET unlisted = ?1 WHERE id = ?2 AND unlisted IS NOT ?1"
SET_UNLISTED_OF_TOTAL = """UPDATE peers SET unlisted = max(?1 - (SELECT count(*) FROM remote_agents WHERE node = ?2), 0)
    WHERE id = ?2"""

NEWEST_MESSAGE = "SELECT ifnull(max(seq), 0) FROM messages"
ASK_NOW = "UPDATE deliveries SET ask_at = ?1 WHERE ask_at IS NOT NULL AND node = ifnull(?2, node)"
SET_ASK_AT = "UPDATE deliveries SET ask_at = ? WHERE id = ?"
ANY_ASK_DUE = "SELECT 1 FROM deliveries WHERE ask_at <= ? LIMIT 1"
IS_IN_OUTBOX = "SELECT 1 FROM outbox WHERE delivery = ? AND kind = ?"
DELETE_OUTBOX_FOR = "DELETE FROM outbox WHERE node = ?"

# The queries that this node has sent, each with its result or refusal once that has come
ADD_ASK = """INSERT INTO state_asks (id, channel, node, asked_at, agent, asker, question, n)
    VALUES (?, ?, ?, ?, '', '', '', 0)"""
ASK = "SELECT * FROM state_asks WHERE id = ?"
UNANSWERED_ASK = f"{ASK} AND channel = ? AND node = ? AND result IS NULL AND error IS NULL"
SET_REFUSAL = "UPDATE state_asks SET error = ?, message = ? WHERE id = ?"
DROP_UNANSWERED_ASKS = "DELETE FROM state_asks WHERE channel = ? AND result IS NULL AND asked_at < ?"

# The queries from other nodes that the relay has yet to answer
ADD_QUERY = "INSERT OR IGNORE INTO state_queries (channel, origin, id, arrived_at, data) VALUES (?, ?, ?, ?, ?)"
LIVE_QUERIES = """SELECT origin, id, arrived_at, data FROM state_queries WHERE channel = ? AND abs(? - arrived_at) <= ?
    ORDER BY rowid"""
COUNT_QUERIES = "SELECT count(*) FROM state_queries WHERE channel = ? AND origin = ?"
DELETE_QUERY = "DELETE FROM state_queries WHERE origin = ? AND id = ?"
DROP_EXPIRED_QUERIES = "DELETE FROM state_queries WHERE abs(? - arrived_at) > ?"
_QUERIES_FROM = "FROM state_queries WHERE channel = ? AND origin = ?"
TAKE_QUERIES = f"SELECT id {_QUERIES_FROM}", f"DELETE {_QUERIES_FROM}"
_ANSWERS_TO = "FROM outbox WHERE node = ? AND kind = ?"
TAKE_ANSWERS = f"SELECT json_extract(content, '$.query') {_ANSWERS_TO}", f"DELETE {_ANSWERS_TO}"
IS_ADMITTED = "SELECT 1 FROM peers WHERE id = ? AND admitted"

# `held` has the envelopes that this node keeps as a hub. `relayed` says which hub has a copy of which outbox row.
DELETE_HELD_OF = "DELETE FROM held WHERE ?1 IN (origin, destination)"
DELETE_ALL_RELAYED = "DELETE FROM relayed"
DELETE_RELAYED_AT_HUB = "DELETE FROM relayed WHERE hub = ?"
DELETE_PROGRESS_AT = "DELETE FROM transfer_progress WHERE holder = ?"
DELETE_RELAYED_FOR = "DELETE FROM relayed WHERE item IN (SELECT seq FROM outbox WHERE node = ?)"
