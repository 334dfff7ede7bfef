"""A quick check of the spool for hooks, which run on every turn and tool call and mostly find nothing.

Importing the spool's own modules would take longer than all the rest of such a hook, so this imports none of them,
and has its own SQL. It can only say that there is nothing to do: policy.py decides on a wake.
"""

import os
import sqlite3
import time

from agent_comm.node import files
from agent_comm.node.errors import LEASE_RAN_OUT
from agent_comm.node.home import Home
from agent_comm.node.spool import migrations

# The one definition of unread mail, which store.py shares. At the time ?1 the delivery `d` could be polled, and either
# never has been, or its reader let the lease run out, or a pool has given it anew.
UNREAD = f"""d.node = '' AND d.status = 'queued' AND d.expires_at > ?1
    AND (d.attempt = 0 OR d.last_error = '{LEASE_RAN_OUT}' OR d.pool IS NOT NULL)"""
# When `d` entered the inbox, if that was after it was stored, so that its id says nothing of whether it is news
ENTERED_AT = "ifnull(d.available_at, iif(d.attempt, d.updated_at, NULL))"
# The rank of `high`, from which mail is announced between tool calls
HIGH = 2

# Of the agent `a.agent`: the wakes that it has heard, which are those since the last one whose turn was cut off
_HEARD = """FROM wakes WHERE agent = a.agent AND way IN ('stop', 'idle', ?4)
    AND id > (SELECT ifnull(max(id), 0) FROM wakes WHERE agent = a.agent AND retry_at IS NOT NULL)"""
_HAS_NEWS = f"""EXISTS (
    SELECT 1 FROM deliveries d WHERE d.agent = a.agent AND {UNREAD} AND d.priority >= ?5 AND CASE
        WHEN {ENTERED_AT} IS NULL THEN d.id > (SELECT ifnull(max(newest), 0) {_HEARD})
        ELSE {ENTERED_AT} > (SELECT ifnull(max(returned_at), 0) {_HEARD}) END
) OR EXISTS (
    SELECT 1 FROM deliveries d WHERE d.due_at <= ?1 AND +d.status IN ('leased', 'held') AND +d.agent = a.agent)"""

_NAMED = """SELECT a.agent, w.activity, w.needs_brief, 1 AS certain
    FROM (SELECT ifnull((SELECT name FROM aliases WHERE alias = ?2 AND node = ''), ?2) AS agent, ?3) a
    LEFT JOIN windows w ON w.agent = a.agent"""
# The window with this thread or, if none has it, any of the client's
_AUTO = """SELECT agent, activity, needs_brief, thread = ?3 AND ?3 != '' AS certain FROM windows
    WHERE client = ?2 AND kind = 'auto' AND (thread = ?3 OR ?3 = ''
        OR NOT EXISTS (SELECT 1 FROM windows WHERE client = ?2 AND kind = 'auto' AND thread = ?3))"""
# Whether the hook would have to record a change in its window
_HAS_CHANGED = {"stop": "a.activity != 'idle'", "tool": "a.certain AND (a.activity != 'working' OR a.needs_brief)"}


def has_work(home: Home, way: str, client: str, agent: str | None, thread: str = "") -> bool:
    """False if a `stop` or `tool` hook has no mail to announce and no change to record.

    Without an `agent`, the hook is that of a window under `--agent auto`.
    """
    if not os.path.exists(home.spool_file):
        return False
    query = f"SELECT 1 FROM ({_NAMED if agent else _AUTO}) a WHERE ({_HAS_CHANGED[way]}) OR {_HAS_NEWS} LIMIT 1"
    try:
        connection = sqlite3.connect(files.sqlite_uri(home.spool_file, "mode=ro"), uri=True, timeout=1)
        try:
            if connection.execute("PRAGMA user_version").fetchone()[0] != migrations.VERSION:
                return True
            parameters = time.time(), agent or client, thread, way, HIGH if way == "tool" else 0
            return bool(connection.execute(query, parameters).fetchall())
        finally:
            connection.close()
    except sqlite3.Error:
        # Opening it properly will name the cause.
        return True
