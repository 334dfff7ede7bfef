-- Most messages start a conversation under their own id, and the index on ids finds those. Leaving them out of this
-- one spares each send a page. Look for a conversation in the view, which uses both.
DROP INDEX messages_conversation;
CREATE INDEX messages_conversation ON messages (conversation_id) WHERE conversation_id != id;

CREATE VIEW conversations (conversation, seq, id, cleaned) AS
SELECT id, seq, id, cleaned FROM messages WHERE conversation_id = id
UNION ALL
SELECT conversation_id, seq, id, cleaned FROM messages WHERE conversation_id != id;

-- Any trigger on a table makes SQLite copy each page that an insert touches. The ledger does this one's work.
DROP TRIGGER space_posts_stored;
