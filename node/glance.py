"""A look at the spool for hooks, which run on every turn and mostly find nothing.

Importing the spool's own modules would take longer than all the rest of such a hook, so this imports none of them.
It only rules a wake out: waking.py decides on one.
"""

import sqlite3
import time

from agent_comm.node import migrations
from agent_comm.node.home import Home

# Of a delivery `d`, at the time ?1: it could be polled, and never has been.
UNREAD = "d.node = '' AND d.status = 'queued' AND d.attempt = 0 AND d.expires_at > ?1"


def might_wake(home: Home, client: str, agent: str | None) -> bool:
    """False if no wake can be due for this agent or, without one, for any window of this client."""
    if not home.spool.exists():
        return False
    named = "SELECT ifnull((SELECT name FROM aliases WHERE alias = ?2 AND node = ''), ?2) AS agent"
    agents = "SELECT agent FROM windows WHERE client = ?2" if agent is None else named
    try:
        connection = sqlite3.connect(f"{home.spool.as_uri()}?mode=ro", uri=True, timeout=1)
        try:
            if connection.execute("PRAGMA user_version").fetchone()[0] != migrations.VERSION:
                return True
            found = connection.execute(
                f"""SELECT 1 FROM ({agents}) a CROSS JOIN deliveries d ON d.agent = a.agent WHERE {UNREAD}
                AND d.id > (SELECT ifnull(max(newest), 0) FROM wakes WHERE agent = a.agent AND way != 'push')
                LIMIT 1""",
                (time.time(), agent or client),
            )
            return bool(found.fetchall())
        finally:
            connection.close()
    except sqlite3.Error:
        # Opening it properly will name the cause.
        return True
