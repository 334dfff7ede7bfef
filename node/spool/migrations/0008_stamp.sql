-- A change to who is who draws a new stamp, by which every process knows that what it remembers no longer holds.
-- See node/memo.py.

INSERT INTO meta VALUES ('stamp', hex(randomblob(8)));

CREATE TRIGGER agents_insert_stamp AFTER INSERT ON agents
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER agents_update_stamp AFTER UPDATE ON agents
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER agents_delete_stamp AFTER DELETE ON agents
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;

CREATE TRIGGER aliases_insert_stamp AFTER INSERT ON aliases
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER aliases_update_stamp AFTER UPDATE ON aliases
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER aliases_delete_stamp AFTER DELETE ON aliases
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;

CREATE TRIGGER floods_insert_stamp AFTER INSERT ON floods
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER floods_update_stamp AFTER UPDATE ON floods
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER floods_delete_stamp AFTER DELETE ON floods
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;

CREATE TRIGGER handoff_outcomes_insert_stamp AFTER INSERT ON handoff_outcomes
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER handoff_outcomes_update_stamp AFTER UPDATE ON handoff_outcomes
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER handoff_outcomes_delete_stamp AFTER DELETE ON handoff_outcomes
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;

CREATE TRIGGER peers_insert_stamp AFTER INSERT ON peers
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER peers_update_stamp AFTER UPDATE ON peers
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER peers_delete_stamp AFTER DELETE ON peers
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;

CREATE TRIGGER remote_agents_insert_stamp AFTER INSERT ON remote_agents
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER remote_agents_update_stamp AFTER UPDATE ON remote_agents
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER remote_agents_delete_stamp AFTER DELETE ON remote_agents
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;

CREATE TRIGGER signal_sources_insert_stamp AFTER INSERT ON signal_sources
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER signal_sources_update_stamp AFTER UPDATE ON signal_sources
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER signal_sources_delete_stamp AFTER DELETE ON signal_sources
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;

CREATE TRIGGER trust_insert_stamp AFTER INSERT ON trust
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER trust_update_stamp AFTER UPDATE ON trust
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER trust_delete_stamp AFTER DELETE ON trust
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;

CREATE TRIGGER meta_insert_stamp AFTER INSERT ON meta WHEN NEW.key != 'stamp'
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER meta_update_stamp AFTER UPDATE ON meta WHEN NEW.key != 'stamp'
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
CREATE TRIGGER meta_delete_stamp AFTER DELETE ON meta WHEN OLD.key != 'stamp'
BEGIN UPDATE meta SET value = hex(randomblob(8)) WHERE key = 'stamp'; END;
