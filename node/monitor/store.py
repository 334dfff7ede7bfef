"""The queries of this package. None writes."""

from agent_comm.node.mail.delivery import STATUSES, UNDELIVERED
from agent_comm.node.mail.queries import IS_ADDRESSED, IS_TASK, NOT_CLOSED, SHOWN_STATUS

# Deliveries are compared and counted in blocks of this many ids. A query for one block takes its number.
BLOCK = 1024
# Traffic is counted in ticks of this length, of which every bar of a plot is a multiple.
TICK_SECONDS = 5

_IN_BLOCK = f"d.id >= ?1 * {BLOCK} AND d.id < (?1 + 1) * {BLOCK}"
# The status of a delivery `d`, or NULL once there is nothing more to do about it. A task counts once, on its pool.
_OPEN_STATUS = f"""CASE WHEN d.status = 'acked' OR d.status = 'cancelled' OR NOT {IS_ADDRESSED} THEN NULL
    WHEN {" AND ".join(f"d.status != '{status}'" for status in UNDELIVERED)} THEN d.status
    WHEN NOT (SELECT cleaned FROM messages WHERE seq = d.message) AND {NOT_CLOSED} THEN d.status END"""
# Since when the queued delivery `d` has waited for its reader. Mail for later waits from when it is due.
_WAITS_SINCE = "iif(d.attempt, d.created_at, ifnull(d.available_at, d.created_at))"

NEWEST_DELIVERY = "SELECT ifnull(max(id), 0) FROM deliveries"
BLOCK_FINGERPRINT = f"""SELECT group_concat({_OPEN_STATUS}), total(d.attempt), total(d.updated_at) FROM deliveries d
    WHERE {_IN_BLOCK}"""
BLOCK_QUEUES = f"""SELECT d.node, d.agent, {_OPEN_STATUS} s, count(*) FROM deliveries d
    WHERE {_IN_BLOCK} AND s IS NOT NULL GROUP BY 1, 2, 3"""
# A JSON object with the status, attempt, cancel and holder of each delivery that can still change, by its id
BLOCK_STATES = f"""SELECT json_group_object(d.id || '',
        {SHOWN_STATUS} || ' ' || d.attempt || ifnull(d.cancel, '') || ifnull(d.holder, '')) FROM deliveries d
    WHERE {_IN_BLOCK} AND d.status != 'acked'"""
HELD_FOR = "SELECT id FROM deliveries WHERE status = 'held' AND agent = ?"
# Of the deliveries to this node, only those from another have a revision, which spares a join with the message.
TRAFFIC = f"""SELECT CAST(created_at / {TICK_SECONDS} AS INTEGER), iif(node != '', 'out', iif(revision, 'in', 'local')),
    count(*) FROM deliveries WHERE id > ? AND id <= ? AND created_at > ? AND ifnull(pool != '', 1) GROUP BY 1, 2"""

# The count for each of STATUSES, then when the oldest delivery in an inbox and in the outbox was stored
DELIVERY_TOTALS = f"""SELECT {", ".join(f"total(shown = '{status}')" for status in STATUSES)},
    min(CASE WHEN status = 'queued' AND node = '' AND NOT {IS_TASK} THEN {_WAITS_SINCE} END),
    min(CASE WHEN status IN ('outbound', 'relayed') THEN created_at END)
    FROM (SELECT *, {SHOWN_STATUS} shown FROM deliveries d WHERE {IS_ADDRESSED}) d"""
INBOXES = f"""SELECT agent, count(*) FROM deliveries d WHERE node = '' AND status = 'queued' AND NOT {IS_TASK}
    GROUP BY agent ORDER BY 2 DESC"""
OUTBOX_TOTALS = "SELECT count(*), total(kind = ?) FROM outbox"
HELD_COUNT = "SELECT count(*) FROM held"
HELD_BYTES = "SELECT total(size) FROM held"
# The number and size of the files of the messages in a JSON list of `seq`s
FILE_TOTALS = """SELECT count(*), ifnull(sum(json_extract(f.value, '$.size')), 0)
    FROM json_each(?) s CROSS JOIN messages m ON m.seq = s.value CROSS JOIN json_each(m.attachments) f"""
# The transfers that an outbox row needs, one for each destination, with the reason if one is held up
_OUTGOING_TRANSFERS = """(SELECT o.transfer, o.node, (SELECT max(error) FROM transfer_progress
        WHERE message = o.transfer AND destination = o.node) error
    FROM outbox o WHERE o.transfer IS NOT NULL GROUP BY 1, 2)"""
# The way that transfers go, their number, and how many of them are held up
TRANSFER_TOTALS = f"""SELECT 'out', count(*), count(error) FROM {_OUTGOING_TRANSFERS}
    UNION ALL SELECT 'in', count(*), count(error) FROM incoming WHERE destination = ''
    UNION ALL SELECT 'hub', count(*), count(error) FROM incoming WHERE destination != ''"""
FREE_BYTES = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"

MESSAGES_BEFORE = "SELECT seq, conversation_id, cleaned FROM messages WHERE seq < ? ORDER BY seq DESC LIMIT ?"
CONVERSATION_OF = "SELECT conversation_id FROM messages WHERE seq = ?"
# Whether a conversation has a message at or after a `seq`
CONVERSATION_REACHES = "SELECT 1 FROM conversations WHERE conversation = ? AND seq >= ? AND NOT cleaned LIMIT 1"
# How many of a conversation's last ?2 messages wait in an inbox on this node
CONVERSATION_UNREAD = f"""SELECT count(DISTINCT message) FROM deliveries d WHERE +node = '' AND status = 'queued'
    AND NOT {IS_TASK} AND message IN (SELECT seq FROM conversations WHERE conversation = ? ORDER BY seq DESC LIMIT ?)"""
# The id of the message ?3 places before ?2 in the conversation ?1
MESSAGE_BEFORE = """SELECT id FROM conversations WHERE conversation = ?1 AND NOT cleaned
    AND seq < (SELECT seq FROM messages WHERE id = ?2) ORDER BY seq DESC LIMIT 1 OFFSET ?3 - 1"""
_INBOX = "FROM deliveries WHERE node = '' AND status = 'queued' AND agent = ?"
URGENT = f"SELECT message {_INBOX} AND priority = ? ORDER BY place DESC LIMIT ?"
# An inbox in the order in which it is polled
WAITING = f"SELECT priority, id {_INBOX} ORDER BY priority DESC, place, position LIMIT ?"
BLOCK_OPEN = f"SELECT d.id, d.node, d.agent, {_OPEN_STATUS} s FROM deliveries d WHERE {_IN_BLOCK} AND s IS NOT NULL"
# If a `seq` is the notice of a failure that no longer holds, the `seq` of the message that it is about
RETRIED_MESSAGE = f"""SELECT m.seq FROM messages n CROSS JOIN messages m ON m.id = n.reply_to
    WHERE n.seq = ? AND n.notice AND NOT m.cleaned AND json_extract(n.payload_data, '$.message_id') = m.id
    AND NOT EXISTS (SELECT 1 FROM deliveries WHERE message = m.seq AND status IN {UNDELIVERED} AND pool IS NULL)"""
# Whether a message of this node was written on the dashboard, whose idempotency keys say so
WRITTEN_ON_PAGE = (
    "SELECT origin = '' AND (from_person OR idempotency_key LIKE 'dashboard-%') FROM messages WHERE seq = ?"
)
MARKS = "SELECT conversation_id, from_person, attachments IS NOT NULL has_files FROM messages WHERE id = ?"
# A conversation's number of messages, up to a limit, and its first `seq`
CONVERSATION_SIZE = """SELECT count(*), min(seq)
    FROM (SELECT seq FROM conversations WHERE conversation = ? ORDER BY seq LIMIT ?)"""
# Whether one of a conversation's last ?2 messages has files
CONVERSATION_HAS_FILES = """SELECT 1 FROM messages WHERE attachments IS NOT NULL
    AND seq IN (SELECT seq FROM conversations WHERE conversation = ? ORDER BY seq DESC LIMIT ?) LIMIT 1"""
SUBJECT_START = "SELECT substr(subject, 1, ?2) FROM messages WHERE seq = ?1"
HEADING = """SELECT id, address, conversation_id, priority, guest, from_person, substr(subject, 1, ?2) subject,
    substr(body, 1, ?2) body, attachments IS NOT NULL has_files, choices IS NOT NULL is_question
    FROM messages WHERE seq = ?1"""
DISTINCT_STATUSES = f"SELECT DISTINCT status FROM deliveries d WHERE message = ? AND {IS_ADDRESSED}"

# For `doctor`: mail that does not move, by node, by agent and by status
UNCONFIRMED = """SELECT node, count(*), min(created_at), sum(status = 'relayed'), max(last_error) FROM deliveries
    WHERE status IN ('outbound', 'relayed') AND pool IS NULL AND cancel IS NULL AND created_at < ? GROUP BY node"""
# A task's own cancel on its pool's node only waits for those of its assignments.
UNANSWERED_CANCELS = """SELECT node, count(*), min(updated_at) FROM deliveries
    WHERE cancel = 'requested' AND node IN (SELECT id FROM peers WHERE admitted) AND updated_at < ? GROUP BY node"""
UNREAD = f"""SELECT agent, count(*), min({_WAITS_SINCE}) FROM deliveries d
    WHERE node = '' AND status = 'queued' AND NOT {IS_TASK} AND {_WAITS_SINCE} < ? AND expires_at > ?
    AND agent NOT IN (SELECT name FROM persons) GROUP BY agent"""
DEAD_LETTERS = f"""SELECT status, count(*) FROM deliveries d JOIN messages ON seq = message
    WHERE status IN ('failed', 'expired', 'unconfirmed') AND NOT cleaned AND NOT notice AND {NOT_CLOSED}
    GROUP BY status"""
WITH_FILES = "SELECT seq, id FROM messages WHERE attachments IS NOT NULL"
# Transfers that are held up, by their way and with one of their reasons. Of outgoing ones, with the oldest's id.
HELD_UP_OUTGOING = f"""SELECT node, error, number, id FROM (SELECT node, error, count(*) number, min(transfer) oldest
    FROM {_OUTGOING_TRANSFERS} WHERE error IS NOT NULL GROUP BY node) JOIN messages ON seq = oldest"""
HELD_UP_INCOMING = """SELECT origin, destination, max(error), count(*) FROM incoming WHERE error IS NOT NULL
    GROUP BY 1, 2"""
HAS_REMOTE_WORK = "SELECT 1 FROM peers WHERE admitted UNION ALL SELECT 1 FROM outbox LIMIT 1"
